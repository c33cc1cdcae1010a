"""`view`, for every result of this package. Those not named in this folder show their shapes."""

import numpy as np
import pandas as pd

from ..common.grids import Grid, listed
from ..common.views import Section, View, view
from ..distributions.distribution import Distribution
from ..io.embeddings.base import Embeddings
from ..repair.transforms import Repair
from ..search.neighbors import Neighbors
from . import audit, queries  # noqa: F401
from .estimates import index_columns


@view.register
def _(law: Distribution) -> View:
    return View([law.label])


@view.register
def _(found: Repair) -> View:
    steps = [type(step).__name__ for step in found.steps]
    return View([f"steps {listed(steps, 12)}." if steps else "no steps, so it changes nothing."])


@view.register
def _(neighbors: Neighbors) -> View:
    def frame() -> pd.DataFrame:
        places = {name: column.repeat(k) for name, column in index_columns(batch, "query").items()}
        ranks = np.arange(indices.size) % k + 1
        return pd.DataFrame(places | {"rank": ranks, "row": indices, "score": scores})

    (*batch, k), (scores, indices) = np.shape(neighbors.indices), map(np.ravel, neighbors)
    rows = [(f"{n + 1}", f"{indices[n]}", f"{scores[n]:.4g}") for n in range(k)]
    whose = f"each of {indices.size // k:,} queries. Those of the first:" if batch else "one query."
    table = Grid(("Rank", "Row", "Score"), rows, 0)
    return View([f"the best {k:,} rows for {whose}"], [Section(table=table)], frame=frame)


@view.register
def _(table: Embeddings) -> View:
    (items, dim), ids = table.vectors.shape, table.ids
    named = f", named {listed(ids, 3)}" if ids else ""
    finding = f"{items:,} rows of {dim:,} {table.vectors.dtype} entries{named}."
    return View([finding], frame=lambda: pd.DataFrame(table.vectors, ids and list(ids), copy=True))

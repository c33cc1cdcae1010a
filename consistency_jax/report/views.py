"""`view`, for every result of this package. Those not named in this folder show their shapes."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..common.drawing import BLUE, GREY, Place, canvas, dots, name_rows
from ..common.grids import Grid, listed
from ..common.margins import MEANING, estimated, margin
from ..common.views import Section, View, view
from ..distributions.distribution import Distribution
from ..io.embeddings.base import Embeddings
from ..queries.comparison import MeanRecall, QueryComparison
from ..queries.methods import KINDS, QueryMethod
from ..repair.choice import RepairResult
from ..repair.transforms import Repair
from ..search.neighbors import Neighbors
from . import audit, queries  # noqa: F401
from .estimates import index_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@view.register
def _(law: Distribution) -> View:
    return View([law.label])


@view.register
def _(found: QueryComparison) -> View:
    notes = [*queries.remarks(found), MEANING]
    return View([queries.verdict(found)], queries.sections(found), notes, found.rows.copy)


@view.register
def _(found: QueryMethod) -> View:
    settings = "".join(f"; {name} {value:g}" for name, value in found.settings.items())
    return View([f"{found.name!r}, {KINDS[found.name].meaning}{settings}."])


@view.register
def _(found: MeanRecall) -> View:
    if found.withheld:
        return View([f"Recall@20 cannot be told, because {found.withheld}."])
    return View([f"Recall@20 is {estimated(found.recall, found.stderr)} (a 95% margin)."])


@view.register
def _(found: RepairResult) -> View:
    rows = [
        (
            row["figure"].capitalize() + ("" if pd.isna(row["k"]) else f" at k = {row['k']:g}"),
            *(estimated(row[when], row[f"{when}_stderr"], ".4f") for when in ("before", "after")),
            "" if pd.isna(row["floor"]) else f"{row['floor']:.4f}",
        )
        for row in found.figures[: -1 if found.withheld else None].to_dict("records")
    ]
    chart = functools.partial(
        _repair_chart, [name for name, *_ in rows], found.figures[: len(rows)]
    )
    section = Section(table=Grid(("Figure", "Before", "After", "Floor"), rows), charts=[chart])
    return View(queries.repair_findings(found), [section], [MEANING], found.figures.copy)


def _repair_chart(names: list[str], rows: pd.DataFrame, on: Place = None) -> "Figure":
    figure, axes = canvas(on, 1.3, rows=len(names))
    places = name_rows(axes, names)
    for when, shift, color in (("before", -0.12, GREY), ("after", 0.12, BLUE)):
        reach = margin(rows[f"{when}_stderr"])
        dots(axes, places + shift, rows[when], reach, color=color, label=when.capitalize())
    axes.set_xlabel("With 95% margin")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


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

"""How each result of this package looks. Those not named here show an outline of their parts."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..common.drawing import BLUE, GREY, Place, canvas, dots, name_rows
from ..common.grids import Grid, listed
from ..common.margins import MEANING, estimated, margin
from ..common.views import View, chart, frame, index_columns, view
from ..diagnosis.causes import Diagnosis
from ..distributions.distribution import Distribution
from ..io.embeddings.base import Embeddings
from ..measure.audit import Audit
from ..measure.estimate import Estimate
from ..measure.inspection import OddRows
from ..measure.real_sets import SetAudit
from ..queries.comparison import MeanRecall, QueryComparison
from ..queries.methods import KINDS, QueryMethod
from ..repair.choice import RepairResult
from ..repair.transforms import Repair
from ..search.neighbors import Neighbors
from ..simulation.plans import Plan
from ..simulation.sweeps import Sweep
from . import diagnosis, estimates, queries
from .audit import oddities, usual_row
from .plots import curve_figure, sweep_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Writing out every cell of a larger array would make a `repr` slow.
_MOST_CELLS = 10**5


@view.register
def _(found: Estimate) -> View | None:
    if not (shape := np.shape(found.value)):
        text, trials = estimates.cells(found)[0], int(found.trials)
        return View([f"{text} (a 95% margin, from {trials:,} trials)" if trials else text])
    if np.size(found.value) > _MOST_CELLS:
        return None
    columns = {
        "Index": [", ".join(map(str, place)) for place in np.ndindex(shape)],
        "Value": estimates.cells(found),
        "Trials": estimates.counts(np.broadcast_to(found.trials, shape)),
    }
    return View([f"figures of shape {shape}."], [estimates.by_columns(dict(columns), 1)], [MEANING])


@frame.register
def _(found: Estimate) -> pd.DataFrame:
    return pd.DataFrame(index_columns(np.shape(found.value), "index") | found.columns("value"))


@view.register
def _(found: Audit) -> View:
    at = usual_row(found.k)
    share = estimates.cells(found.estimate, ".1%")[at]
    finding = f"The average of {found.k[at]} random items brings back {share} of them."
    table = estimates.curve_table(found.k, found.estimate, "Trials")
    return View([finding], [table], [MEANING, *oddities(found.odd_rows)])


@chart.register(Audit)
def _(found: Audit, on: Place = None) -> "Figure":
    return curve_figure({"this table": found.to_frame()}, on=on)


@view.register
def _(found: SetAudit) -> View:
    own, random = (estimates.cells(e, ".1%")[0] for e in (found.overall, found.overall_random))
    finding = f"A set's average brings back {own} of its items, against {random} for random sets."
    table = estimates.curve_table(found.k, found.estimate, "Sets", Random=found.random)
    return View([finding], [table], [MEANING, *oddities(found.odd_rows)])


@chart.register(SetAudit)
def _(found: SetAudit, on: Place = None) -> "Figure":
    random = dataclasses.replace(found, estimate=found.random).to_frame()
    return curve_figure({"the given sets": found.to_frame(), "random sets": random}, on=on)


@view.register
def _(found: OddRows) -> View:
    return View(oddities(found) or ["none."])


@frame.register
def _(found: OddRows) -> pd.DataFrame:
    rows = [(kind, row) for kind, own in vars(found).items() for row in own.tolist()]
    return pd.DataFrame(rows, columns=["kind", "row"])


@view.register
def _(found: Sweep) -> View:
    table = estimates.sweep_table(found.to_frame(), found.estimate)
    points = f"{len(table.rows):,} points"
    return View([f"consistency of random tables at {points}."], [table], [MEANING])


@chart.register(Sweep)
def _(found: Sweep, on: Place = None) -> "Figure":
    return sweep_figure(found.to_frame(), on=on)


@view.register
def _(found: Plan) -> View:
    limit = ["The search ends there; the target held for every value tried."] * found.at_limit
    return View([estimates.answer(found), *limit], notes=[MEANING])


@frame.register
def _(found: Plan) -> pd.DataFrame:
    answer = {name: own for name, own in vars(found).items() if name != "estimate"}
    return pd.DataFrame(answer | found.estimate.columns("consistency"))


@view.register
def _(found: Distribution) -> View:
    return View([found.label])


@view.register
def _(found: Diagnosis) -> View:
    figures = (
        f"{found.rows:,} rows of this table score {estimated(found.consistency, found.stderr)}, "
        f"and as many normal rows {estimated(found.normal, found.normal_stderr)}."
    )
    tables = [diagnosis.causes_table(found), diagnosis.groups_table(found)]
    return View([diagnosis.verdict(found), figures], [t for t in tables if t.rows], [MEANING])


@frame.register
def _(found: Diagnosis) -> pd.DataFrame:
    return found.causes


chart.register(Diagnosis, diagnosis.causes_chart)


@view.register
def _(found: QueryComparison) -> View:
    notes = [*queries.remarks(found), MEANING]
    table = queries.methods_table(found)
    whole = dataclasses.replace(table, leading=range(len(table.rows)))
    return View([queries.verdict(found)], [whole], notes)


@frame.register
def _(found: QueryComparison) -> pd.DataFrame:
    return found.rows


chart.register(QueryComparison, queries.gains_chart)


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
    return View(queries.repair_findings(found), [estimates.repair_table(found)], [MEANING])


@frame.register
def _(found: RepairResult) -> pd.DataFrame:
    return found.figures


@chart.register(RepairResult)
def _(found: RepairResult, on: Place = None) -> "Figure":
    names = [row[0] for row in estimates.repair_table(found).rows]
    (figure, axes), rows = canvas(on, 1.3, rows=len(names)), found.figures[: len(names)]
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
def _(found: Neighbors) -> View:
    *batch, k = np.shape(found.indices)
    queries = int(np.prod(batch))
    first = (np.asarray(own[(0,) * len(batch)]).tolist() for own in (found.indices, found.scores))
    rows = [(f"{n}", f"{i}", f"{s:.4g}") for n, (i, s) in enumerate(zip(*first, strict=True), 1)]
    whose = f"each of {queries:,} queries. Those of the first:" if queries > 1 else "one query."
    return View([f"the best {k:,} rows for {whose}"], [Grid(("Rank", "Row", "Score"), rows, 0)])


@frame.register
def _(found: Neighbors) -> pd.DataFrame:
    *batch, k = np.shape(found.indices)
    queries = {name: own.repeat(k) for name, own in index_columns(batch, "query").items()}
    ranks = np.arange(np.size(found.indices)) % k + 1
    best = {"rank": ranks, "row": np.ravel(found.indices), "score": np.ravel(found.scores)}
    return pd.DataFrame(queries | best)


@view.register
def _(found: Embeddings) -> View:
    (items, dim), ids = found.vectors.shape, found.ids
    named = f", named {listed(ids, 3)}" if ids else ""
    return View([f"{items:,} rows of {dim:,} {found.vectors.dtype} entries{named}."])


@frame.register
def _(found: Embeddings) -> pd.DataFrame:
    return pd.DataFrame(found.vectors, index=found.ids and list(found.ids), copy=False)

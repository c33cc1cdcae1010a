"""How each result of this package looks. Those not named here show an outline of their parts."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from consistency_jax.common.drawing import BLUE, ORANGE, Place, canvas, name_rows
from consistency_jax.common.errors import InputError
from consistency_jax.common.grids import MOST_ROWS, Grid, listed
from consistency_jax.common.margins import MEANING, estimated, figure
from consistency_jax.common.views import View, chart, frame, view

from ..config.defaults import BASELINES
from ..data.dataset import Dataset
from ..data.groups import Groups
from ..data.interactions import Interactions
from ..data.splits import PARTS, Split
from ..evaluation.accuracy import Accuracy
from ..evaluation.comparison import Interval
from ..evaluation.protocol import Evaluation
from ..evaluation.rankings import Rankings
from ..frontiers import Frontier
from ..inclusion.offsets import Inclusion
from ..io.comparisons import Comparison
from ..recommender import Explanation, Recommender, item_names, term_name
from ..run import Run
from ..sweeps.folder import SweepResult
from . import charts, comparisons, examples, figures, groups, inclusion, sweeps

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@view.register
def _(data: Interactions) -> View:
    times = "with" if data.has_times else "without"
    return View([f"{_size(data, data.matrix.nnz)}, {times} times."])


@frame.register
def _(data: Interactions) -> pd.DataFrame:
    return _pairs(data, data.matrix)


@view.register
def _(data: Dataset) -> View:
    sides = {"items": data.groups, "users": data.user_groups}
    said = [f"The {side} are in {_groups(own)}." for side, own in sides.items() if own]
    return View([*view(data.interactions).findings, *said])  # type: ignore[union-attr]


@frame.register
def _(data: Dataset) -> pd.DataFrame:
    return frame(data.interactions)


@view.register
def _(split: Split) -> View:
    sizes = ", ".join(f"{getattr(split, part).nnz:,} {part}" for part in PARTS)
    return View([f"{_size(split, split.interactions)}; {split.kind}: {sizes}."])


@frame.register
def _(split: Split) -> pd.DataFrame:
    parts = (_pairs(split, getattr(split, part)).assign(part=part) for part in PARTS)
    return pd.concat(parts, ignore_index=True)


@view.register
def _(found: Groups) -> View:
    rows = frame(found).sort_values(["role", "members"], ascending=False, kind="stable")
    cells = [(name, role, f"{n:,}") for name, role, n in rows.fillna("").itertuples(index=False)]
    return View([f"{_groups(found)}."], [Grid(("Group", "Role", "Members"), cells, 2)])


@frame.register
def _(found: Groups) -> pd.DataFrame:
    roles = dict.fromkeys(found.over, "over") | dict.fromkeys(found.under, "under")
    columns = {"group": found.names, "role": [roles.get(name) for name in found.names]}
    return pd.DataFrame(columns).assign(members=found.membership.sum(0))


@view.register
def _(run: Run) -> View:
    said = [f"{listed([run.name])} on {_size(run.split, run.split.interactions)}; seed {run.seed}."]
    if run.is_refitted:
        how = "Since its update it trains" if run.is_updated else "It was refitted"
        said.append(f"{how} on all the data, so nothing is left to test it on.")
    elif kept := [row for row in run.history if row["epoch"] == run.best_epoch]:
        step = "setting" if run.name in BASELINES else "epoch"
        score = figure(kept[0].get("validation_ndcg"), None, ".4f")
        said.append(
            f"Kept {step} {run.best_epoch} of {len(run.history)}: validation NDCG@10 {score}."
        )
    if run.inclusion:
        said.append(f"Inclusion is {run.aims.inclusion:g}.")
    return View(said)


@frame.register
def _(run: Run) -> pd.DataFrame:
    return pd.DataFrame(run.history)


@chart.register(Run)
def _(run: Run, on: Place = None) -> "Figure":
    if not run.history:
        raise InputError("This run has no history of training to plot. Plot its `evaluate()`.")
    return charts.learning_curve(run, on)


view.register(Recommender, lambda model: view(model.run))
frame.register(Recommender, lambda model: frame(model.run))
chart.register(Recommender, lambda model, on=None: chart(model.run, on))


@view.register
def _(found: Inclusion) -> View:
    return View(["what is added to each group's scores."], [inclusion.offsets_table(found)])


@frame.register
def _(found: Inclusion) -> pd.DataFrame:
    return pd.DataFrame(found.rows)


@view.register
def _(found: Evaluation) -> View:
    findings = [figures.accuracy_finding(found), figures.fairness_finding(found)]
    return View(findings, [figures.exposure_table(found)], [MEANING])


@frame.register
def _(found: Evaluation) -> pd.DataFrame:
    """A row for each group, pool and band of items."""
    kinds = {"group": found.groups, "pool": found.pooled.values(), "band": found.bands}
    return pd.DataFrame(
        {"kind": kind}
        | dataclasses.asdict(group)
        | dict(zip(("ratio", "ratio_stderr"), groups.ratio(group), strict=True))
        for kind, own in kinds.items()
        for group in own
    )


@chart.register(Evaluation)
def _(found: Evaluation, on: Place = None) -> "Figure":
    named, leading = groups.named(found)
    return charts.exposure_over_demand([named[place] for place in leading], on)


@view.register
def _(found: Accuracy) -> View:
    hits = estimated(found.hit_rate, found.hit_rate_stderr, ".4f")
    gain = estimated(found.ndcg, found.ndcg_stderr, ".4f")
    return View([f"HR@10 {hits}, NDCG@10 {gain} (95% margins over {found.users:,} users)"])


@view.register
def _(found: Interval) -> View:
    return View([figure(found.value, found.margin, ".4g")])


@view.register
def _(found: Rankings) -> View:
    users, listed = np.shape(found.top_items)
    held_out = f"{int(found.held_out.sum()):,} held-out items"
    return View([f"the best {listed:,} items of {users:,} users, who have {held_out}."])


@frame.register
def _(found: Rankings) -> pd.DataFrame:
    """Users and items are rows of the split. Ranks count from 1."""
    if np.ndim(best := np.asarray(found.top_items)) != 2:
        raise InputError("These are several rankings. Take one of them with `jax.tree.map`.")
    rows, places = np.nonzero(best >= 0)
    users = np.asarray(found.users)[rows]
    return pd.DataFrame({"user": users, "rank": places + 1, "item": best[rows, places]})


@view.register
def _(found: Explanation) -> View:
    digits = examples.decimals(found.score)
    tables = [
        Grid(
            ("Term", "Like", "Adds", "Beyond the average"),
            [
                (
                    term_name(row),
                    ", ".join(item_names(row)[:2]),
                    *(
                        figure(row[name], None, f"+.{digits}f")
                        for name in ("contribution", "specific")
                    ),
                )
                for row in found.rows.to_dict("records")
            ],
            labels=2,
        )
    ]
    if found.because is not None:
        rows = [(name, figure(adds, None, f"+.{digits}f")) for name, adds in _reasons(found)]
        tables.insert(0, Grid(("Item of the history", "Adds"), rows))
    return View([f"a score of {found.score:z.{digits}f}, and what adds up to it."], tables)


@frame.register
def _(found: Explanation) -> pd.DataFrame:
    return found.rows


@chart.register(Explanation)
def _(found: Explanation, on: Place = None) -> "Figure":
    names, values = zip(*_reasons(found)[:MOST_ROWS], strict=True)
    names, values = (*names, "Everything else"), (*values, found.score - sum(values))
    drawn, axes = canvas(on, 0.9, rows=len(names))
    axes.barh(name_rows(axes, names), values, color=[BLUE if v > 0 else ORANGE for v in values])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(f"Part of the score of {found.score:.3g}")
    return drawn


@view.register
def _(found: Frontier) -> View:
    notes = [f"Exposure, hit rate and items are those of {listed(found.pool)} together.", MEANING]
    return View([inclusion.frontier_finding(found)], [inclusion.frontier_table(found)], notes)


@frame.register
def _(found: Frontier) -> pd.DataFrame:
    return found.rows


chart.register(Frontier, charts.accuracy_against_exposure)


@view.register
def _(found: Comparison) -> View:
    main = found.summary["figure"].isin(comparisons.main_figures(found)[:3])
    (overview, notes), *_ = dataclasses.replace(found, summary=found.summary[main]).tables()
    if found.differences is not None:
        table, more = comparisons.differences_table(found)
        overview, notes = [*overview, table], [*notes, *more]
    return View(comparisons.findings(found), overview, notes)


@frame.register
def _(found: Comparison) -> pd.DataFrame:
    """A row for each model and figure, with its difference from the baseline if it was compared."""
    if found.differences is None:
        return found.summary
    return found.summary.merge(found.differences.drop(columns="value"), "left", ["model", "figure"])


chart.register(Comparison, comparisons.models_chart)


@view.register
def _(found: SweepResult) -> View:
    return View(sweeps.findings(found), [sweeps.ranking_table(found)], sweeps.notes(found))


@frame.register
def _(found: SweepResult) -> pd.DataFrame:
    return found.ranking


chart.register(SweepResult, sweeps.ranking_chart)


def _size(data: Interactions | Split, pairs: int) -> str:
    return f"{len(data.user_ids):,} users, {len(data.item_ids):,} items, {pairs:,} interactions"


def _pairs(data: Interactions | Split, matrix: Any) -> pd.DataFrame:
    users, items = matrix.tocoo().coords
    named = pd.Index(data.user_ids)[users], pd.Index(data.item_ids)[items]
    return pd.DataFrame(dict(zip(("user", "item"), named, strict=True)))


def _groups(found: Groups) -> str:
    roles = {"under": found.under, "over": found.over}
    marked = "".join(f"; {role}-represented: {listed(own)}" for role, own in roles.items() if own)
    return f"{len(found.names):,} groups{marked}"


def _reasons(found: Explanation) -> list[tuple[str, float]]:
    """The items of the history if the model adds those up, and else its terms; leading first."""
    if found.because is None:
        # A whole contribution is mostly what any user and item would get.
        return [(term_name(row), row["specific"]) for row in found.rows.to_dict("records")]
    rows = found.because.to_dict("records")
    return [(row.get("title") or row["item"], row["contribution"]) for row in rows]

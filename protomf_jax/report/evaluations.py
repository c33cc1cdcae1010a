"""How an evaluation looks: accuracy, each group's exposure, and the listeners' side."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from consistency_jax.common.grids import MOST_ROWS, Grid, first_rows, listed
from consistency_jax.common.margins import WITH_RANGES, bounded, estimated, rate, rate_interval
from consistency_jax.common.views import Section, View, view
from consistency_jax.measure.estimate import mean_and_stderr

from ..evaluation.accuracy import Accuracy
from ..evaluation.fairness import GroupFigures
from ..evaluation.metric_names import family, figure_label
from ..evaluation.metrics import CUTOFF
from ..evaluation.protocol import Evaluation
from ..evaluation.user_groups import Mix, UserGroupFigures
from .charts import exposure_chart

_POOLS = {
    "under": "All under-represented",
    "over": "All over-represented",
    "no_group": "No group",
    "long_tail": "Least popular tenth",
}
_LISTS = {
    "coverage": ("Coverage: the share of the items in some list", ".1%"),
    "gini": ("Gini: how unequally items are listed, from 0 to 1", ".3f"),
    "mean_popularity": ("Popularity: a listed item's number of users", ".1f"),
    "novelty": ("Novelty: how rare a listed item is, in bits", ".2f"),
}
_ACCURACY = (
    "Some of each user's items were held out of training. The hit rate is the share of users with "
    "one in their list, and recall the share of those items that are in it. NDCG also rewards a "
    "high place. Sampled figures rank among only 100 items, which is far easier."
)
_EXPOSURE = (
    "Exposure is a group's share of the top-10 lists, and demand its share of what people chose. "
    "Its hit rate is the share of its held-out items that reach their user's list. Its sampled "
    "mean rank is among 100 items, where below 49.5 is favoured. Popularity bands each have a "
    "fifth of the demand, and band-1 has the most popular items."
)
_MIX = (
    " The mix gap is the share of a top 10 that must change group to match its user's history; "
    "groups of under 30 users have none."
)
_LOCAL = " Local items are those of the group that has the name of the user's."


@view.register
def _(evaluation: Evaluation) -> View:
    hits, ndcg = _hits_and_ndcg(evaluation.full)
    accuracy = (
        f"On the {evaluation.fingerprint.part} part, {hits} of users have a held-out item in their "
        f"top 10 of all items, and NDCG@10 is {ndcg}."
    )
    sections = _accuracy(evaluation), _exposure(evaluation), *_listeners(evaluation)
    findings, frame = [accuracy, *_fairness(evaluation)], functools.partial(_frame, evaluation)
    return View(findings, [*sections, _lists(evaluation)], [WITH_RANGES], frame)


@view.register
def _(accuracy: Accuracy) -> View:
    hits, ndcg = _hits_and_ndcg(accuracy)
    return View(
        [f"HR@10 {hits} and NDCG@10 {ndcg}, over {accuracy.users:,} users."], notes=[WITH_RANGES]
    )


def _fairness(evaluation: Evaluation) -> list[str]:
    def told(subject: str, group: GroupFigures) -> str:
        times = f": {bounded(*_ratio(evaluation, group), '.2f')} times as much" * (group.demand > 0)
        exposure, demand = _shares(group)
        return f"{subject} {exposure} of the recommendations for {demand} of the demand{times}."

    findings, pooled = [], evaluation.pooled
    if under := pooled.get("under"):
        names = listed([group.group for group in evaluation.groups if group.role == "under"])
        findings.append(told(f"The groups marked as under-represented ({names}) get", under))
    if lowest := _lowest(evaluation):
        name = listed([lowest.group])
        findings.append(told(f"Of all groups, {name} gets least for its demand, with", lowest))
    if ungrouped := pooled.get("no_group"):
        findings.append(told("The items in no group get", ungrouped))
    return [*findings, told("The least popular tenth of the items gets", pooled["long_tail"])]


def _accuracy(evaluation: Evaluation) -> Section:
    def cell(name: str, style: str) -> str:
        values = evaluation.by_user.get(name, np.zeros(0))
        return rate(*mean_and_stderr(values), len(values), style) if len(values) else ""

    lengths = (name.partition("full_ndcg@")[2] for name in evaluation.by_user)
    lists = [("full", top) for top in sorted(map(int, filter(None, lengths)))]
    rows = [
        (
            f"Top {top:,} of {'all' if ranking == 'full' else '100 sampled'} items",
            cell(f"{ranking}_hr@{top}", ".1%"),
            cell(f"{ranking}_recall@{top}", ".1%"),
            cell(f"{ranking}_ndcg@{top}", ".4f"),
            f"{getattr(evaluation, ranking).users:,}",
        )
        for ranking, top in (*lists, ("sampled", CUTOFF))
    ]
    header = "List", "Hit rate", "Recall", "NDCG", "Users"
    return Section("Accuracy", _ACCURACY, Grid(header, rows, 1, range(len(rows))))


def _exposure(evaluation: Evaluation) -> Section:
    groups = sorted(evaluation.groups, key=lambda g: (g.role is None, g.role == "over", -g.demand))
    named = [(_name(group), group) for group in groups]
    named += [(_POOLS[key], pool) for key, pool in evaluation.pooled.items()]
    bands = [(f"Popularity {band.group}", band) for band in evaluation.bands]
    ratios = [_ratio(evaluation, group) for _, group in named + bands]
    rows = [
        (
            name,
            bounded(*ratio, ".2f"),
            *_shares(group),
            rate(group.hit_rate, group.hit_rate_stderr, group.users),
            f"{group.shown:,} of {group.items:,}",
            estimated(group.mean_rank, group.mean_rank_stderr, ".1f"),
        )
        for (name, group), ratio in zip(named + bands, ratios, strict=True)
    ]
    lowest = _lowest(evaluation)
    worst = [place for place, group in enumerate(groups) if group is lowest]
    worst += np.argsort([high for *_, high in ratios[: len(groups)]], kind="stable").tolist()
    largest = np.argsort([-group.demand for group in groups], kind="stable").tolist()
    pools = range(len(groups), len(named) if groups else len(rows))
    leading = [*sorted(_leading(groups, largest, worst)), *pools]
    chart = functools.partial(exposure_chart, [(rows[n][0], *ratios[n]) for n in leading])
    header = "Exposure ÷ demand", "Exposure", "Demand", "Hit rate", "Items shown"
    table = Grid(("Group", *header, "Sampled mean rank"), rows, leading=leading)
    return Section("Exposure against demand", _EXPOSURE, table, [chart])


def _listeners(evaluation: Evaluation) -> list[Section]:
    def cells(accuracy: Accuracy, mix: Mix | None) -> list[str]:
        pairs = np.reshape(dataclasses.astuple(mix) if mix else [math.nan] * 6, (3, 2))
        mixes = (rate(value, stderr, accuracy.users) for value, stderr in pairs)
        return [f"{accuracy.users:,}", *_hits_and_ndcg(accuracy), *mixes]

    if not evaluation.user_groups and evaluation.mix is None:
        return []
    groups = sorted(evaluation.user_groups, key=lambda group: -group.users)
    # The mix of a few users would tell what they have chosen.
    rows = [[_name(g), *cells(g.full, None if g.too_small else g.mix)] for g in groups]
    highs = [rate_interval(g.full.ndcg, g.full.ndcg_stderr, g.full.users)[1] for g in groups]
    leading = _leading(groups, range(len(groups)), np.argsort(highs, kind="stable").tolist())
    header = "Group", "Users", "Hit rate", "NDCG@10", "Mix gap", "Local in list", "Local in history"
    everyone = ["All users", *cells(evaluation.full, evaluation.mix)]
    table = Grid(header, [*rows, everyone], leading=[*leading, len(rows)])
    text = "Accuracy is in the top 10 of all items." + _MIX * bool(mix := evaluation.mix)
    text += _LOCAL * bool(mix and not math.isnan(mix.local))
    return [Section("The listeners' side", text, table)]


def _lists(evaluation: Evaluation) -> Section:
    rows = []
    for name, values in evaluation.by_user.items():
        if family(name) == 1:
            label, style = _LISTS.get(name, (figure_label(name), ".4f"))
            rows.append((label, estimated(*mean_and_stderr(values), style)))
    return Section("What the top-10 lists hold", table=Grid(("Figure", "Value"), rows))


def _frame(evaluation: Evaluation) -> pd.DataFrame:
    """A row for each group, pool and band of items."""
    pools = evaluation.pooled.values()
    rows = pd.DataFrame(
        {"kind": kind} | dataclasses.asdict(group)
        for kind, groups in (
            ("group", evaluation.groups),
            ("pool", pools),
            ("band", evaluation.bands),
        )
        for group in groups
    )
    demand = rows["demand"].where(rows["demand"] > 0)
    return rows.assign(ratio=rows.exposure / demand, ratio_stderr=rows.exposure_stderr / demand)


def _ratio(evaluation: Evaluation, group: GroupFigures) -> tuple[float, float, float]:
    """Exposure ÷ demand, and the ends of its interval. Demand is a count, so it adds no error."""
    places, demand = CUTOFF * evaluation.full.users, group.demand or math.nan
    low, high = rate_interval(group.exposure, group.exposure_stderr, places)
    return group.exposure / demand, low / demand, high / demand


def _lowest(evaluation: Evaluation) -> GroupFigures | None:
    groups = (group for group in evaluation.groups if group.demand > 0)
    return min(groups, key=lambda g: (g.exposure / g.demand, -g.demand), default=None)


def _leading(
    groups: Sequence[GroupFigures | UserGroupFigures], largest: Sequence[int], worst: Sequence[int]
) -> list[int]:
    """The marked groups, and then the worst served and the largest in turn."""
    # Folding away a row or two would save nothing.
    if len(groups) <= MOST_ROWS + 2:
        return list(range(len(groups)))
    marked = ([n for n in largest if groups[n].role == role] for role in ("under", "over"))
    return first_rows([*first_rows(*marked, most=MOST_ROWS - 2), *first_rows(worst, largest)])


def _name(group: GroupFigures | UserGroupFigures) -> str:
    return (group.group or _POOLS["no_group"]) + (f" ({group.role})" if group.role else "")


def _shares(group: GroupFigures) -> list[str]:
    # A small culture's share would round to nothing at one decimal.
    return [f"{share:.{1 + (group.demand < 0.01)}%}" for share in (group.exposure, group.demand)]


def _hits_and_ndcg(accuracy: Accuracy) -> tuple[str, str]:
    hits = rate(accuracy.hit_rate, accuracy.hit_rate_stderr, accuracy.users)
    return hits, rate(accuracy.ndcg, accuracy.ndcg_stderr, accuracy.users, ".4f")

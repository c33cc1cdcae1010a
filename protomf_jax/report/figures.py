"""What a run's page says of accuracy and fairness."""

import dataclasses

import numpy as np

from consistency_jax.common.page import Grid, Section

from ..evaluation.accuracy import Accuracy
from ..evaluation.fairness import GroupFigures
from ..evaluation.protocol import Evaluation
from ..evaluation.user_groups import Mix
from .charts import Z, exposure_against_demand

_MOST_CHARTED = 20
_LEAST_DEMAND_TO_NAME = 0.01
_TOO_SMALL = "too small"
_POOLS = {
    "under": "Under-represented",
    "over": "Over-represented",
    "no_group": "No group",
    "long_tail": "Least popular tenth",
}


def findings(own: Evaluation, popular: Evaluation, items: int) -> list[str]:
    lead = own.by_user["full_hr@10"] - popular.by_user["full_hr@10"]
    is_clear = len(lead) > 1 and abs(lead.mean()) > Z * lead.std(ddof=1) / len(lead) ** 0.5
    verdict = (
        ("beats" if lead.mean() > 0 else "trails") if is_clear else "is not clearly apart from"
    )
    found = [
        f"For {own.full.hit_rate:.1%} of users, ten recommendations out of {items:,} items include "
        f"one that they really chose and that was hidden from the model. This {verdict} a list of "
        f"the most popular items, which manages {popular.full.hit_rate:.1%}."
    ]
    if under := own.pooled.get("under"):
        names = ", ".join(group.group for group in own.groups if group.role == "under")
        return [*found, f"The groups marked as under-represented ({names}) get {_shares(under)}."]
    if sizable := [group for group in own.groups if group.demand >= _LEAST_DEMAND_TO_NAME]:
        least = min(sizable, key=lambda group: group.exposure / group.demand)
        return [
            *found,
            f"Of the larger groups, {least.group} fares worst: it gets {_shares(least)}.",
        ]
    return [
        *found,
        f"The least popular tenth of the items gets {_shares(own.pooled['long_tail'])}.",
    ]


def accuracy(own: Evaluation, popular: Evaluation) -> Section:
    rows = [
        [name, ranking, *_hits(getattr(evaluation, field))]
        for ranking, field in (("All items", "full"), ("100 items", "sampled"))
        for name, evaluation in (("This model", own), ("Most popular", popular))
        if getattr(evaluation, field).users
    ]
    text = (
        "Some of each user's items were hidden from training. The hit rate is the share of users "
        "with a hidden item in their top 10; NDCG also rewards a higher place. Ranking among all "
        "items is what users would see. Papers often rank among 100, which is far easier. "
        "Each ± is a 95% margin over users."
    )
    return Section("Accuracy", text, table=Grid(("List", "Among", "Hit rate", "NDCG"), rows, 2))


def exposure(own: Evaluation) -> Section:
    groups = sorted(own.groups, key=lambda group: (group.role is None, -group.demand))
    named = [(group.group + (f" ({group.role})" if group.role else ""), group) for group in groups]
    pools = [(_POOLS[name], pool) for name, pool in own.pooled.items()]
    rows = [
        [
            name,
            f"{g.demand:.1%}",
            _percent(g.exposure, g.exposure_stderr),
            f"{g.catalogue:.1%}",
            _TOO_SMALL if g.too_small else _percent(g.hit_rate, g.hit_rate_stderr),
            f"{g.shown:,} of {g.items:,}",
        ]
        for name, g in (*named, *pools, *((band.group, band) for band in own.bands))
    ]
    text = (
        "Demand is a group's share of what people chose, and exposure its share of the top-10 "
        "lists, with a 95% margin. A group whose exposure is below its demand is recommended less "
        "than people want it. Exposure is wanted if the group's hidden items are found (hit rate), "
        "and broad if many of its items are shown. An item can be in several groups. The bands "
        "go from the most popular items to the least."
    )
    header = "Group", "Demand", "Exposure", "Of all items", "Hit rate", "Items shown"
    chart = exposure_against_demand([*named[:_MOST_CHARTED], *pools])
    return Section("Exposure against demand", text, [chart], Grid(header, rows, 1, "Every group"))


def listeners(own: Evaluation) -> list[Section]:
    if not own.user_groups and own.mix is None:
        return []
    groups = sorted(own.user_groups, key=lambda group: -group.users)
    rows = [["All", f"{own.full.users:,}", *_hits(own.full), *_mix(own.mix)]]
    for g in groups:
        figures = [*_hits(g.full), *_mix(g.mix)]
        shown = [_TOO_SMALL, *[""] * (len(figures) - 1)] if g.too_small else figures
        rows.append([g.group or "No group", f"{g.users:,}", *shown])
    header = "Group", "Users", "Hit rate", "NDCG", "Mix gap", "Local", "Local before"
    text = "Accuracy is among all items."
    if own.mix:
        text += (
            " The mix gap is the share of a top 10 that would have to change group to match its "
            "listener's own history. Local items are those of the group that has the name of the "
            "listener's, in the top 10 and in the history before."
        )
    return [Section("The listeners' side", text, table=Grid(header[: len(rows[0])], rows))]


def _mix(mix: Mix | None) -> list[str]:
    values = np.reshape(dataclasses.astuple(mix) if mix else (), (-1, 2))
    return [_percent(value, stderr) if value == value else "n/a" for value, stderr in values]


def _shares(group: GroupFigures) -> str:
    demand = f"{group.demand:.1%} of what people chose"
    return f"{group.exposure:.1%} of the recommendations, against {demand}"


def _hits(found: Accuracy) -> list[str]:
    if found.users < 2:
        return ["too few users"] * 2
    gain = f"{found.ndcg:.3f} ± {Z * found.ndcg_stderr:.3f}"
    return [_percent(found.hit_rate, found.hit_rate_stderr), gain]


def _percent(value: float, stderr: float) -> str:
    return f"{value:.1%}" + (f" ± {100 * Z * stderr:.1f}" if stderr == stderr else "")

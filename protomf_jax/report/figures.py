"""What a run's page says of accuracy and fairness."""

from consistency_jax.io.html.page import Grid, Section

from ..evaluation.accuracy import Accuracy
from ..evaluation.fairness import GroupFigures
from ..evaluation.protocol import Evaluation
from .charts import Z, exposure_against_demand

_MOST_CHARTED = 20
_LEAST_DEMAND_TO_NAME = 0.01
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
        [name, f"{g.demand:.1%}", _percent(g.exposure, g.exposure_stderr), f"{g.catalogue:.1%}"]
        for name, g in (*named, *pools)
    ]
    text = (
        "Demand is a group's share of what people chose, and exposure its share of the top-10 "
        "lists, with a 95% margin. A group whose exposure is below its demand is recommended less "
        "than people want it. An item can be in several groups."
    )
    table = Grid(("Group", "Demand", "Exposure", "Of all items"), rows, summary="Every group")
    chart = exposure_against_demand([*named[:_MOST_CHARTED], *pools])
    return Section("Exposure against demand", text, [chart], table)


def user_groups(own: Evaluation) -> list[Section]:
    rows = [[g.group or "No group", f"{g.users:,}", *_hits(g.full)] for g in own.user_groups]
    table = Grid(("Group", "Users", "Hit rate", "NDCG"), rows)
    return [Section("Accuracy by group of users", "Among all items.", table=table)] if rows else []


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

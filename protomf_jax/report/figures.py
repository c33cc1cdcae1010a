"""What a run's page says of accuracy and fairness."""

import dataclasses

import numpy as np

from consistency_jax.common.grids import Grid, listed
from consistency_jax.common.margins import estimated, margin
from consistency_jax.common.page import Section

from ..evaluation.accuracy import Accuracy
from ..evaluation.protocol import Evaluation
from ..evaluation.user_groups import Mix
from . import groups
from .charts import exposure_over_demand

_TOO_SMALL = "too small"


def findings(own: Evaluation, popular: Evaluation, items: int) -> list[str]:
    lead = own.by_user["full_hr@10"] - popular.by_user["full_hr@10"]
    is_clear = len(lead) > 1 and abs(lead.mean()) > margin(lead.std(ddof=1) / len(lead) ** 0.5)
    verdict = (
        ("beats" if lead.mean() > 0 else "trails") if is_clear else "is not clearly apart from"
    )
    return [
        f"For {own.full.hit_rate:.1%} of users, ten recommendations out of {items:,} items include "
        f"one that they really chose and that was hidden from the model. This {verdict} a list of "
        f"the most popular items, which manages {popular.full.hit_rate:.1%}.",
        fairness_finding(own),
    ]


def accuracy_finding(own: Evaluation) -> str:
    hits, gain = _hits(own.full)
    if own.full.users < 2:
        return "There are too few users to measure accuracy."
    return (
        f"On the {own.fingerprint[1]} part, {hits} of users have a held-out item in their top 10 "
        f"of all items, and NDCG@10 is {gain}."
    )


def fairness_finding(own: Evaluation) -> str:
    if group := own.pooled.get("under"):
        names = listed([group.group for group in own.groups if group.role == "under"])
        subject = f"The groups marked as under-represented ({names}) get"
    elif worst := groups.worst_first(own.groups):
        group = own.groups[worst[0]]
        subject = f"Of the groups large enough to measure, {listed([group.group])} fares worst with"
    else:
        group, subject = own.pooled["long_tail"], "The least popular tenth of the items gets"
    times = f": {estimated(*groups.ratio(group), '.2f')} times as much" * (group.demand > 0)
    return (
        f"{subject} {group.exposure:.1%} of the recommendations, against {group.demand:.1%} of "
        f"what people chose{times}."
    )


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
        "items is what users would see. Papers often rank among 100, which is far easier."
    )
    return Section("Accuracy", text, table=Grid(("List", "Among", "Hit rate", "NDCG"), rows, 2))


def exposure_table(own: Evaluation) -> Grid:
    named, leading = groups.named(own)
    rows = [
        [
            name,
            estimated(*groups.ratio(g), ".2f"),
            estimated(g.exposure, g.exposure_stderr, groups.share_style(g)),
            f"{g.demand:{groups.share_style(g)}}",
            _TOO_SMALL if g.too_small else estimated(g.hit_rate, g.hit_rate_stderr, ".1%"),
            f"{g.shown:,} of {g.items:,}",
        ]
        for name, g in (*named, *((band.group, band) for band in own.bands))
    ]
    header = "Group", "Exposure ÷ demand", "Exposure", "Demand", "Hit rate", "Items shown"
    return Grid(header, rows, leading=leading)


def exposure(own: Evaluation) -> Section:
    named, leading = groups.named(own)
    text = (
        "Demand is a group's share of what people chose, and exposure its share of the top-10 "
        "lists. At a ratio of 1, a group is recommended as much as people choose it; orange is "
        "clearly less, and blue clearly more. Exposure is wanted if the group's hidden items are "
        "found (hit rate), and broad if many of its items are shown. An item can be in several "
        "groups. The whole table ends with bands, from the most popular items to the least."
    ) + f" {groups.FOLDED}" * (len(leading) < len(named))
    chart = exposure_over_demand([named[place] for place in leading])
    return Section("Exposure against demand", text, [chart], exposure_table(own))


def listeners(own: Evaluation) -> list[Section]:
    if not own.user_groups and own.mix is None:
        return []
    ordered, leading = groups.listeners(own)
    rows = [["All", f"{own.full.users:,}", *_hits(own.full), *_mix(own.mix)]]
    for g in ordered:
        figures = [*_hits(g.full), *_mix(g.mix)]
        shown = [_TOO_SMALL, *[""] * (len(figures) - 1)] if g.too_small else figures
        rows.append([groups.name(g), f"{g.users:,}", *shown])
    header = "Group", "Users", "Hit rate", "NDCG", "Mix gap", "Local", "Local before"
    table = Grid(header[: len(rows[0])], rows, leading=[0, *(place + 1 for place in leading)])
    text = "Accuracy is among all items."
    if own.mix:
        text += (
            " The mix gap is the share of a top 10 that would have to change group to match its "
            "listener's own history."
        )
    if "Local" in table.filled().header:
        text += (
            " Local items are those of the group that has the name of the listener's, in the top "
            "10 and in the history before."
        )
    return [Section("The listeners' side", text, table=table)]


def _mix(mix: Mix | None) -> list[str]:
    values = np.reshape(dataclasses.astuple(mix) if mix else (), (-1, 2))
    return [estimated(value, stderr, ".1%") for value, stderr in values]


def _hits(found: Accuracy) -> list[str]:
    if found.users < 2:
        return ["too few users"] * 2
    hits = estimated(found.hit_rate, found.hit_rate_stderr, ".1%")
    return [hits, estimated(found.ndcg, found.ndcg_stderr)]

"""How inclusion looks: its offsets, who gained and who paid, and its frontier."""

import functools
from typing import Any

import pandas as pd

from consistency_jax.common.grids import Grid, first_rows, listed
from consistency_jax.common.margins import WITH_RANGES, bounded, figure, margin, with_unseen
from consistency_jax.common.views import Section, View, view

from ..evaluation.comparison import Interval
from ..frontiers import Frontier
from ..inclusion.offsets import Inclusion
from ..inclusion.shares import CATALOGUE, DEMAND, given_floors
from .charts import frontier_chart

Effect = dict[Any, Any]
"""A row of `Run.inclusion_effects`."""

_TARGETS = {DEMAND: "its share of the demand", CATALOGUE: "its share of the items"}
_NAMED_GROUPS = 3
_GAINS = (
    "Each arrow goes from without inclusion to with it. The aim is the share of the top-10 lists "
    "that inclusion was to give the group. A change in its hit rate is in percentage points."
)
_PLACES = (
    "A place is one line of one user's top 10. A group's listeners are the users who already have "
    "one of its items. Pushing one hit on everybody would raise the top item's share of the "
    "group's places, and leave the items shown flat."
)


@view.register
def _(inclusion: Inclusion) -> View:
    rows = [
        (
            row["group"],
            *(figure(row[name], None, ".2%") for name in ("before", "target", "after")),
            f"{row['offset']:+z.2f}",
        )
        for row in sorted(inclusion.rows, key=lambda row: -abs(row["after"] - row["before"]))
    ]
    table = Grid(("Group", "Exposure before", "Aim", "Exposure after", "Added to scores"), rows)
    frame = functools.partial(pd.DataFrame, inclusion.rows)
    return View([_asked(inclusion.settings)], [Section(table=table)], frame=frame)


@view.register
def _(frontier: Frontier) -> View:
    steps, pool = frontier.rows.to_dict("records"), listed(frontier.pool)
    changes = [
        _relative(Interval(step["ndcg_change"], step["ndcg_change_margin"]), steps[0]["ndcg"])
        for step in steps
    ]
    rows = [
        (
            f"{step['inclusion']:g}",
            figure(step["ndcg"], step["ndcg_margin"], ".4f"),
            change * bool(step["inclusion"]),
            _share(step["exposure"], step["exposure_margin"], ".2%"),
            _share(step["hit_rate"], step["hit_rate_margin"], ".1%"),
            f"{step['shown']:,.0f}",
        )
        for step, change in zip(steps, changes, strict=True)
    ]
    finding = (
        f"Inclusion {steps[-1]['inclusion']:g} takes the exposure of {pool} from "
        f"{steps[0]['exposure']:.2%} to {steps[-1]['exposure']:.2%}, and changes NDCG@10 by "
        f"{changes[-1]}."
    )
    text = f"At each inclusion S. Exposure, hit rate and items are those of {pool} together."
    text += f" Their target is {frontier.target:.2%}." * pd.notna(frontier.target)
    header = "Inclusion", "NDCG@10", "Change in NDCG@10", "Exposure", "Hit rate", "Items shown"
    chart = functools.partial(frontier_chart, frontier)
    section = Section("The price of inclusion", text, Grid(header, rows, 0), [chart])
    return View([finding], [section], [WITH_RANGES], frontier.rows.copy)


def effects_view(
    inclusion: Inclusion, effects: list[Effect], plain_ndcg: float, change: Interval | None
) -> View:
    """What was asked for, what was reached, and what it cost. `change` is that in NDCG@10."""
    aims = {row["group"]: row["target"] for row in inclusion.rows}
    effects = sorted(
        (
            row | {"aim": aims.get(row["group"]), "name": row["group"] or "No group"}
            for row in effects
        ),
        key=lambda row: row["exposure_before"] - row["exposure_after"],
    )
    # Beside floors, the other small groups only keep what they had.
    floors = {name.casefold() for name in given_floors(inclusion.settings.inclusion_floors or "")}
    aimed = [r for r in effects if r["aim"] and (not floors or r["name"].casefold() in floors)]
    furthest = sorted(aimed, key=lambda row: row["exposure_after"] / row["aim"])[:_NAMED_GROUPS]
    reached = "; ".join(
        f"{listed([row['name']])} has {row['exposure_after']:.2%} of the places for an aim of "
        f"{row['aim']:.2%}"
        for row in furthest
    )
    rest = " No other group is further below its aim." * (len(aimed) > len(furthest))
    paid = [row["name"] for row in effects[::-1] if row["exposure_after"] < row["exposure_before"]]
    cost = f"accuracy (NDCG@10) changes by {_relative(change, plain_ndcg)}, and " if change else ""
    findings = [
        f"Asked for: {_asked(inclusion.settings)}",
        f"Reached: {reached or 'every group is too small to be given an aim'}.{rest}",
        f"Cost: {cost}the places come from {listed(paid, _NAMED_GROUPS) or 'no group'}.",
    ]
    places = range(len(effects))
    leading = first_rows(map(effects.index, furthest), places, places[::-1])
    tables = (
        Grid(list(rows[0]), [list(row.values()) for row in rows], leading=leading)
        for rows in (list(map(_gains, effects)), list(map(_new_places, effects)))
    )
    titles = "Who gained and who paid", "Where the new places went"
    return View(findings, list(map(Section, titles, (_GAINS, _PLACES), tables)))


def _asked(settings: Any) -> str:
    way = "all" if settings.inclusion == 1 else f"{settings.inclusion:.0%} of"
    target = _TARGETS.get(settings.inclusion_target, f"its share ({settings.inclusion_target})")
    floors = [
        f"{name} at {target if share is None else f'{share:.2%}'}"
        for name, share in given_floors(settings.inclusion_floors or "").items()
    ]
    whose, aim = (
        ("some groups'", f"a floor: {listed(floors)}") if floors else ("each group's", target)
    )
    moves = f"moves {whose} share of the top-10 lists {way} the way to {aim}"
    return f"inclusion {settings.inclusion:g}, which {moves}."


def _gains(row: Effect) -> dict[str, str]:
    change = "too few items" * bool(row["held_out"])
    if not row["too_small"]:
        reach = with_unseen(margin(row["hit_rate_change_stderr"]), row["held_out"])
        change = figure(100 * (row["hit_rate_after"] - row["hit_rate_before"]), 100 * reach, "+.1f")
    return {
        "Group": row["name"],
        "Demand": f"{row['demand']:.2%}",
        "Aim": "none" if row["aim"] is None else f"{row['aim']:.2%}",
        "Exposure": _moved(row, "exposure", ".2%"),
        "Hit rate": "" if row["too_small"] else _moved(row, "hit_rate", ".1%"),
        "Change in hit rate": change,
    }


def _new_places(row: Effect) -> dict[str, str]:
    return {
        "Group": row["name"],
        "Items shown": _moved(row, "shown", ",.0f"),
        "Top item's share": _moved(row, "top_item", ".0%"),
        "Places won": f"{row['new_places']:,}",
        "Items that won them": f"{row['new_places_items']:,}",
        "Won from listeners": figure(row["new_places_listeners"], None, ".0%"),
        "Users who are listeners": f"{row['listeners']:.0%}",
    }


def _moved(row: Effect, name: str, style: str) -> str:
    return " → ".join(figure(row[f"{name}_{when}"], None, style) for when in ("before", "after"))


def _share(share: float, reach: float, style: str) -> str:
    return bounded(share, max(share - reach, 0), min(share + reach, 1), style)


def _relative(change: Interval, base: float) -> str:
    return figure(change.value / (base or 1), change.margin / (base or 1), "+.1%")

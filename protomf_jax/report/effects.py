"""Who gained from inclusion and who paid, in words and as a table."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from consistency_jax.common.grids import Grid, first_rows, listed
from consistency_jax.common.margins import margin

Row = dict[str, Any]
"""Of `Run.inclusion_effects`."""

LEGEND = (
    "Each arrow goes from without inclusion to with it. Top item is the share of a group's places "
    "that its most listed item has. New places are those that it won: over how many items, and the "
    "share that went to users who already have one of its items, beside their share of all users. "
    "± is the 95% margin of a change; * marks too few held-out items to measure."
)


def gains_and_payments(rows: Sequence[Row]) -> str:
    def named(own: Iterable[Row]) -> str:
        return listed([f"{_name(row)} {100 * _change(row):+z.2f}" for row in own]) or "none"

    rising = sorted(rows, key=_change)
    gained = named(row for row in reversed(rising) if _change(row) > 0)
    paid = named(row for row in rising if _change(row) < 0)
    return f"Inclusion, in points of exposure. Gained: {gained}. Paid: {paid}."


def effects_table(rows: Sequence[Row]) -> Grid:
    """From the largest gain to the largest loss, with both ends leading."""
    rows = sorted(rows, key=_change, reverse=True)
    lines = [
        [
            _name(row),
            f"{100 * row['demand']:.2f}",
            _moved(row, "exposure", 2),
            f"{row['shown_before']:,} → {row['shown_after']:,} of {row['items']:,}",
            _moved(row, "top_item", 0),
            _hit_rates(row),
            _new_places(row),
        ]
        for row in rows
    ]
    header = "Group", "Demand %", "Exposure %", "Items shown", "Top item %", "Hit rate %"
    places = range(len(rows))
    return Grid((*header, "New places"), lines, leading=first_rows(places, reversed(places)))


def _change(row: Row) -> float:
    return row["exposure_after"] - row["exposure_before"]


def _name(row: Row) -> str:
    return "No group" if pd.isna(row["group"]) else row["group"]


def _moved(row: Row, name: str, digits: int) -> str:
    values = (row[f"{name}_{when}"] for when in ("before", "after"))
    return " → ".join("n/a" if pd.isna(own) else f"{100 * own:.{digits}f}" for own in values)


def _hit_rates(row: Row) -> str:
    if not row["held_out"]:
        return ""
    doubt = " *" if row["too_small"] else f" ± {100 * margin(row['hit_rate_change_stderr']):.1f}"
    return _moved(row, "hit_rate", 1) + doubt


def _new_places(row: Row) -> str:
    if not row["new_places"]:
        return "0"
    return (
        f"{row['new_places']:,} on {row['new_places_items']:,} items; "
        f"{row['new_places_listeners']:.0%} vs {row['listeners']:.0%}"
    )

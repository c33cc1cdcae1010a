"""A diagnosis in words and tables, for the page and for the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..common.drawing import Place, canvas, dots, name_rows
from ..common.grids import Grid, first_rows
from ..common.margins import estimated, figure, margin
from ..common.page import Section
from ..diagnosis.causes import MEANINGS, Diagnosis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CAUSES = (
    "Each row is a random table that keeps one property of yours, and is normal otherwise. Its "
    "loss is what that property costs alone, at k = {}. Causes overlap, so shares need not add up "
    "to 100%."
)
_HUBS = "The items that most often take a member's place among those that a mean retrieves."
_SAMPLED = " Only a random sample of {:,} rows was looked at."
_GROUPS = "Sets of {} drawn within one group, and searched for in the whole table."


def verdict(found: Diagnosis) -> str:
    """It gives no consistency: beside an audit's, a second estimate at the same k confuses."""
    at = f"at k = {found.k}"
    if found.main_cause:
        return f"The largest cause is {MEANINGS[found.main_cause]}, {at}."
    if found.causes["share"].isna().all():
        return f"There is no clear gap to explain {at}."
    return f"No single property explains a clear part of the gap {at}."


def causes_table(found: Diagnosis) -> Grid:
    rows = [
        (
            MEANINGS[row["cause"]].capitalize(),
            estimated(row["loss"], row["stderr"]),
            figure(row["share"], None, ".0%"),
        )
        for row in found.causes.to_dict("records")
    ]
    return Grid(("Property", "Loss", "Of the gap"), rows)


def groups_table(found: Diagnosis) -> Grid:
    """Led by the largest groups and the least consistent."""
    rows = [
        (str(name), f"{items:,}", estimated(value, stderr) if value == value else "too small")
        for name, items, value, stderr in found.groups.itertuples(index=False)
    ]
    lowest = np.argsort(found.groups["consistency"].to_numpy(float), kind="stable").tolist()
    return Grid(
        ("Group", "Items", "Consistency"), rows, leading=first_rows(range(len(rows)), lowest)
    )


def diagnosis_sections(
    found: Diagnosis, ids: Sequence[str] | None, figures: Sequence["Figure"] = ()
) -> list[Section]:
    hubs = [
        (str(ids[row]) if ids else f"row {row}", f"{crowds:.1%}", f"{percentile:.1f}")
        for row, crowds, percentile in found.hubs.itertuples(index=False)
    ]
    sampled = _SAMPLED.format(found.rows) * found.is_sampled
    sections = [
        Section(
            "Why it falls short", _CAUSES.format(found.k) + sampled, figures, causes_table(found)
        ),
        Section(
            "Hubs", _HUBS + sampled, table=Grid(("Item", "Sets crowded", "Norm percentile"), hubs)
        ),
        Section("By group", _GROUPS.format(found.k) + sampled, table=groups_table(found)),
    ]
    return [section for section in sections if section.table and section.table.rows]


def causes_chart(found: Diagnosis, on: Place = None) -> "Figure":
    drawn, axes = canvas(on, 1.3, rows=len(causes := found.causes))
    dots(axes, name_rows(axes, list(causes["cause"])), causes["loss"], margin(causes["stderr"]))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.axvline(found.normal - found.consistency, color="black", linestyle=":")
    axes.set_xlabel(f"Consistency lost at k = {found.k}, with 95% margin\nDotted: the whole gap")
    return drawn

"""A diagnosis in words and tables, for the page and for the terminal."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from ..common.page import Grid, Section
from ..diagnosis.causes import MEANINGS, Diagnosis

_CAUSES = (
    "Each row is a random table that keeps one property of yours, and is normal otherwise. Its "
    "loss is what that property costs alone. Causes overlap, so shares need not add up to 100%."
)
_HUBS = "The items that most often take a member's place among those that a mean retrieves."
_SAMPLED = " Only a random sample of {:,} rows was looked at."
_GROUPS = "Sets drawn within one group, and searched for in the whole table."


def verdict(found: Diagnosis) -> str:
    figures = (
        f"At k = {found.k}, {found.rows:,} rows of this table score {found.consistency:.3f} and as "
        f"many normal rows {found.normal:.3f}."
    )
    if found.main_cause:
        return f"{figures} The largest cause is {MEANINGS[found.main_cause]}."
    if found.causes["share"].isna().all():
        return f"{figures} There is no clear gap to explain."
    return f"{figures} No single property explains a clear part of the gap."


def diagnosis_sections(found: Diagnosis, ids: Sequence[str] | None) -> list[Section]:
    causes = [
        (
            MEANINGS[row["cause"]].capitalize(),
            f"{row['consistency']:.3f}",
            f"{row['loss']:.3f} ± {row['stderr']:.3f}",
            f"{row['share']:.0%}".replace("nan%", "n/a"),
        )
        for row in found.causes.to_dict("records")
    ]
    hubs = [
        (str(ids[row]) if ids else f"row {row}", f"{crowds:.1%}", f"{percentile:.1f}")
        for row, crowds, percentile in found.hubs.itertuples(index=False)
    ]
    groups = [
        (name, f"{items:,}", f"{value:.3f} ± {stderr:.3f}" if value == value else "too small")
        for name, items, value, stderr in found.groups.itertuples(index=False)
    ]
    sampled = _SAMPLED.format(found.rows) * found.is_sampled
    header = "Property", "Consistency", "Loss ± s.e.", "Of the gap"
    sections = [
        Section("Why it falls short", _CAUSES, [_chart(found)], Grid(header, causes)),
        Section(
            "Hubs", _HUBS + sampled, table=Grid(("Item", "Sets crowded", "Norm percentile"), hubs)
        ),
        Section(
            "By group",
            _GROUPS + sampled,
            table=Grid(("Group", "Items", "Consistency ± s.e."), groups),
        ),
    ]
    return [section for section in sections if section.table and section.table.rows]


def _chart(found: Diagnosis) -> Figure:
    figure = Figure(figsize=(5.4, 2.6), layout="constrained")
    axes, causes = figure.subplots(), found.causes[::-1]
    axes.barh(causes["cause"], causes["loss"], xerr=1.96 * causes["stderr"], color="#0072B2")
    axes.axvline(found.normal - found.consistency, color="black", linestyle=":", label="Whole gap")
    axes.set(xlabel=f"Consistency lost at k = {found.k}, with 95% margin")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right")
    return figure

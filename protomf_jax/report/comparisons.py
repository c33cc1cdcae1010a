"""A comparison of models in words and charts, and its page."""

import dataclasses
from typing import TYPE_CHECKING

from consistency_jax.common.drawing import Place, as_written, canvas, dots, name_rows
from consistency_jax.common.grids import MOST_ROWS, Grid, listed
from consistency_jax.common.margins import figure
from consistency_jax.common.page import Section, render

from ..io.comparisons import Comparison, figure_label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAIN, _MOST_CHARTS = "full_ndcg@10", 4
_MODELS = (
    "Full figures rank among all items, and sampled ones among 100. Under and over are the groups "
    "marked as under- and over-represented; the long tail is the least popular tenth of the items."
)


def main_figures(found: Comparison) -> list[str]:
    """Those that were compared: accuracy among all items first, then exposure."""
    names = (found.summary if found.differences is None else found.differences)["figure"].unique()
    return sorted(
        names, key=lambda name: (name != _MAIN, "exposure" not in name, "full" not in name)
    )


def findings(found: Comparison) -> list[str]:
    name = main_figures(found)[0]
    if (rows := found.differences) is None:
        own = found.summary[found.summary["figure"] == name].iloc[0]
        value = figure(own["value"], own["margin"], ".4f")
        return [f"{listed([own['model']])} has a {figure_label(name)} of {value}."]
    rows = rows[rows["figure"] == name]
    differs, is_judged = rows["differs"].fillna(False), rows["differs"].notna()
    verdicts = {
        "Clearly higher": differs & (rows["difference"] > 0),
        "Clearly lower": differs & (rows["difference"] < 0),
        "No clear difference": is_judged & ~differs,
        "Too few seeds for a verdict": ~is_judged,
    }
    changes = rows["model"] + rows["difference"].map(" ({:+z.4f})".format)
    baseline, value = listed([rows["baseline"].iloc[0]]), rows["baseline_value"].iloc[0]
    return [
        f"The baseline, {baseline}, has a {figure_label(name)} of {value:.4f}.",
        *(
            f"{what}: {listed(list(changes[own]), 3)}."
            for what, own in verdicts.items()
            if any(own)
        ),
    ]


def differences_table(found: Comparison) -> tuple[Grid, list[str]]:
    """With its notes. A long one is led by the main figures."""
    assert found.differences is not None
    (table,), notes = found.tables()[1]
    ranks = found.differences["figure"].map(main_figures(found).index)
    leading = ranks.argsort(kind="stable").tolist()[:MOST_ROWS]
    return dataclasses.replace(table, leading=leading), notes


def models_chart(found: Comparison, on: Place = None, *, name: str | None = None) -> "Figure":
    name = name or main_figures(found)[0]
    rows = found.summary[found.summary["figure"] == name]
    drawn, axes = canvas(on, 1.1, rows=len(rows))
    dots(axes, name_rows(axes, list(rows["model"])), rows["value"], rows["margin"])
    text = f"{figure_label(name)}\nwith {100 * found.level:g}% margin"
    axes.set_xlabel(text, **as_written(text))
    return drawn


def comparison_page(found: Comparison) -> bytes:
    overview, notes = found.tables()[0]
    charts = [models_chart(found, name=name) for name in main_figures(found)[:_MOST_CHARTS]]
    first, *others = overview
    sections = [Section("The models", " ".join([_MODELS, *notes]), charts, first, more=others)]
    if found.differences is not None:
        table, notes = differences_table(found)
        sections.append(Section("Differences", " ".join(notes), table=table))
    key = f"Each ± is a {100 * found.level:g}% margin."
    return render("Comparison of models", findings(found), sections, key)

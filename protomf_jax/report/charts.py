"""The charts of runs, evaluations, explanations and frontiers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from consistency_jax.common import drawing
from consistency_jax.common.drawing import BLUE, GREY, ORANGE, Place, canvas

from ..frontiers import Frontier

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Labels nearer than this share of the plot's width and height would touch.
_ROOM_OF_LABEL = (0.2, 0.08)


def learning_curve(
    points: pd.DataFrame, kept: int, step: str, name: str, on: Place = None
) -> "Figure":
    figure, axes = canvas(on, 3.0)
    axes.plot(*points.to_numpy().T, color=BLUE, marker="o", markersize=3)
    axes.axvline(kept, color="black", linestyle=":", label="Kept")
    axes.set(xlabel=step, ylabel=name[0].upper() + name[1:])
    axes.locator_params(axis="x", nbins=6, integer=True, min_n_ticks=1)
    axes.legend()
    return figure


def exposure_chart(ratios: Sequence[tuple[Any, ...]], on: Place = None) -> "Figure":
    """A dot for each name, ratio, low and high. From 1 on, the axis is logarithmic."""
    ratios = [row for row in ratios if np.isfinite(row[1])]
    figure, axes = canvas(on, 1.2, rows=len(ratios))
    places = drawing.name_rows(axes, [name for name, *_ in ratios])
    for place, (_, ratio, low, high) in zip(places, ratios, strict=True):
        color = ORANGE if high < 1 else BLUE if low > 1 else GREY
        drawing.dots(axes, [place], [ratio], [[ratio - low], [high - ratio]], color=color)
    axes.axvline(1, color="black", linewidth=0.8)
    doublings = np.ceil(np.log2(max([2, *(high for *_, high in ratios)])))
    ticks = [0, 0.5, *2 ** np.unique(np.linspace(0, doublings, 3).round())]
    axes.set_xscale("symlog", base=2, linthresh=1, linscale=max(1, doublings / 2))
    axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
    axes.set_xlim(-0.06, ticks[-1] ** 1.12)
    axes.set_xlabel("Exposure ÷ demand\nwith 95% interval")
    return figure


def contributions_chart(
    reasons: Sequence[tuple[str, float]], score: float, on: Place = None
) -> "Figure":
    rest = "Everything else", score - sum(value for _, value in reasons)
    names, values = zip(*reasons, rest, strict=True)
    figure, axes = canvas(on, 0.9, rows=len(names))
    colors = [BLUE if value > 0 else ORANGE for value in values]
    axes.barh(drawing.name_rows(axes, names), values, color=colors)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(f"Part of the score of {score:.3g}")
    return figure


def frontier_chart(frontier: Frontier, on: Place = None) -> "Figure":
    (figure, axes), rows = canvas(on, 3.4), frontier.rows
    scale = rows["ndcg"][0] or 1
    places = rows["exposure"], rows["ndcg_change"] / scale
    margins = rows["ndcg_change_margin"] / scale, rows["exposure_margin"]
    axes.errorbar(*places, *margins, color=BLUE, ecolor=GREY, marker="o")
    if pd.notna(frontier.target):
        axes.axvline(frontier.target, color="black", linestyle=":", label="Target")
        axes.legend(loc="lower left")
    axes.margins(x=0.2, y=0.12)
    spans = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    labelled: list[list[float]] = []
    for strength, *place in zip(rows["inclusion"], *places, strict=True):
        if all((abs(np.subtract(place, p)) > spans * _ROOM_OF_LABEL).any() for p in labelled):
            labelled.append(place)
            axes.annotate(f"S = {strength:g}", place, (4, 5), textcoords="offset points", size=8)  # type: ignore[arg-type]
    first, *others = frontier.pool
    pool = f"{len(frontier.pool)} groups" if others else drawing.label(first)
    axes.set_xlabel(f"Share of the top 10: {pool}", **drawing.as_written(pool))
    axes.set_ylabel("Change in NDCG@10, 95% margins")
    for axis in (axes.xaxis, axes.yaxis):
        drawing.in_percent(axis)
    return figure

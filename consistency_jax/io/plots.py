"""Plots of consistency curves."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def curve_figure(curves: Mapping[str, pd.DataFrame], *, title: str) -> Figure:
    """Consistency against k, from frames with the columns k, consistency, low and high."""
    figure = Figure(figsize=(7, 4.5), dpi=150, layout="constrained")
    axes = figure.subplots()
    draw_curves(axes, curves)
    axes.set_title(title, parse_math=False, wrap=False)
    return figure


def draw_curves(axes: Axes, curves: Mapping[str, pd.DataFrame]) -> None:
    """One line per curve, inside its 95% band."""
    lines = []
    for curve in curves.values():
        curve = curve.sort_values("k")
        (line,) = axes.plot(curve["k"], curve["consistency"], marker="o", markersize=2.5)
        axes.fill_between(
            curve["k"], curve["low"], curve["high"], color=line.get_color(), alpha=0.25
        )
        lines.append(line)
    axes.set(xlabel="Set size k", ylabel="Consistency, with 95% band")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, list(curves)).get_texts():
        text.set_parse_math(False)

"""Plots of consistency curves."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_AXES = {"k": "Set size k", "items": "Catalogue size N", "dim": "Width d"}
_NAMES = {"distribution": "{}", "items": "N = {:,}", "dim": "d = {}", "k": "k = {}"}
_MOST_IN_LEGEND = 20


def curve_figure(curves: Mapping[str, pd.DataFrame], *, title: str, along: str = "k") -> Figure:
    """One line in its 95% band per frame, from the columns `along`, consistency, low and high."""
    figure = Figure(figsize=(7, 4.5), dpi=150, layout="constrained")
    axes, lines = figure.subplots(), []
    for curve in curves.values():
        curve = curve.sort_values(along)
        lines += axes.plot(curve[along], curve["consistency"], marker="o", markersize=2.5)
        color = lines[-1].get_color()
        axes.fill_between(curve[along], curve["low"], curve["high"], color=color, alpha=0.25, lw=0)
    axes.set(xlabel=_AXES[along], ylabel="Consistency, with 95% band", ylim=(0, 1.02))
    axes.set_title("".join(filter(str.isprintable, title)), parse_math=False)
    if along == "items":
        axes.set_xscale("log")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
    if len(curves) <= _MOST_IN_LEGEND:
        for text in axes.legend(lines, list(curves), fontsize="small").get_texts():
            text.set_parse_math(False)
    return figure


def sweep_figure(frame: pd.DataFrame, *, title: str) -> Figure:
    """A sweep along whichever of k, N and d has the most values."""
    along = max(_AXES, key=lambda axis: frame[axis].nunique())
    others = [axis for axis in _NAMES if axis != along]
    curves = {
        ", ".join(
            _NAMES[axis].format(value) for axis, value in zip(others, values, strict=True)
        ): curve
        for values, curve in frame.groupby(others, sort=False)
    }
    return curve_figure(curves, title=title, along=along)

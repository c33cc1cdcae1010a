"""Plots of consistency curves, gains and repairs."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from ..common.drawing import BLUE, GREY, ORANGE, Place, as_written, canvas, dots, name_rows
from ..common.grids import shortened
from ..common.margins import Z, margin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AXES = {"k": "Set size k", "items": "Catalogue size N", "dim": "Width d"}
_NAMES = {"distribution": "{}", "items": "N = {:,}", "dim": "d = {}", "k": "k = {}"}
# Ten colours in two kinds of line.
_MOST_IN_LEGEND, _COLOURS = 20, 10
# More names than this would cover the curves, so they stand beneath the plot.
_MOST_INSIDE, _HEIGHT_OF_NAME = 3, 0.18
_LONGEST_NAME, _LONGEST_TITLE = 48, 48
# Sizes that span more than this factor crowd together on a linear axis.
_WIDEST_LINEAR = 100


def curve_figure(
    curves: Mapping[str, pd.DataFrame], on: Place = None, *, title: str = "", along: str = "k"
) -> "Figure":
    """One line in its 95% band per frame, from the columns `along`, consistency, low and high."""
    is_beneath = _MOST_INSIDE < len(curves) <= _MOST_IN_LEGEND
    (figure, axes), lines = canvas(on, 3.4 + is_beneath * _HEIGHT_OF_NAME * len(curves)), []
    for number, curve in enumerate(curves.values()):
        curve, line = curve.sort_values(along), "--" if number // _COLOURS % 2 else "-"
        lines += axes.plot(curve[along], curve["consistency"], f"o{line}", markersize=2.5)
        band, color = (curve[along], curve["low"], curve["high"]), lines[-1].get_color()
        if len(curve) == 1:
            axes.vlines(*band, color=color)
        axes.fill_between(*band, color=color, alpha=0.25, lw=0)
    axes.set(xlabel=_AXES[along], ylabel="Consistency, with 95% band", ylim=(0, 1.02))
    if title:
        axes.set_title(shortened(title, _LONGEST_TITLE), size="medium", **as_written(title))
    places = list(itertools.chain.from_iterable(curve[along] for curve in curves.values()))
    if along == "items" or max(places) > _WIDEST_LINEAR * min(places):
        axes.set_xscale("log")
    else:
        axes.locator_params(axis="x", nbins=6, integer=True, min_n_ticks=1)
    if len(curves) <= _MOST_IN_LEGEND:
        names = [shortened(name, _LONGEST_NAME) for name in curves]
        legend = axes.legend(lines, names, fontsize="small", frameon=not is_beneath)
        if is_beneath:
            legend.set_loc("upper center")
            legend.set_bbox_to_anchor((0.5, -0.2))
        for text in legend.get_texts():
            text.set(**as_written(*names))
    return figure


def sweep_figure(frame: pd.DataFrame, on: Place = None, *, title: str = "") -> "Figure":
    """A sweep along whichever of k, N and d has the most values."""
    along = max(_AXES, key=lambda axis: frame[axis].nunique())
    others = [axis for axis in _NAMES if axis != along]
    curves = {
        ", ".join(
            _NAMES[axis].format(value) for axis, value in zip(others, values, strict=True)
        ): curve
        for values, curve in frame.groupby(others, sort=False)
    }
    return curve_figure(curves, on, title=title, along=along)


def gains_figure(rows: pd.DataFrame, on: Place = None) -> "Figure":
    rows = rows[1:].dropna(subset="gain").sort_values("gain", ascending=False)
    figure, axes = canvas(on, 1.2, rows=len(rows))
    colors = [BLUE if own == "table" else ORANGE for own in rows["changes"]]
    places = name_rows(axes, list(rows["method"]))
    axes.barh(places, rows["gain"], xerr=Z * rows["gain_stderr"].fillna(0), color=colors)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel="Gain in Recall@20, with 95% margin\nBlue needs a new index; orange does not")
    return figure


def repair_figure(names: list[str], rows: pd.DataFrame, on: Place = None) -> "Figure":
    (figure, axes), rows = canvas(on, 1.3, rows=len(names)), rows[: len(names)]
    places = name_rows(axes, names)
    for when, shift, color in (("before", -0.12, GREY), ("after", 0.12, BLUE)):
        reach = margin(rows[f"{when}_stderr"])
        dots(axes, places + shift, rows[when], reach, color=color, label=when.capitalize())
    axes.set_xlabel("With 95% margin")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure

"""The charts of a run's page."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from consistency_jax.common import drawing
from consistency_jax.common.drawing import BLUE, GREY, ORANGE, Place, canvas
from consistency_jax.common.margins import Z, margin

from ..config.defaults import BASELINES
from ..evaluation.fairness import GroupFigures
from ..frontiers import Frontier
from ..run import Run
from .groups import ratio

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SCORES, _MOST_USERS, _BINS = 2 * 10**7, 500, 10
_CURVES = {"loss": "Training loss", "validation_ndcg": "Validation NDCG@10"}
_CURVES["validation_sampled_ndcg"] = "Sampled validation NDCG@10"
# Labels nearer than this share of the plot's width and height would touch.
_ROOM_OF_LABEL = (0.2, 0.08)


def learning_curves(run: Run) -> list["Figure"]:
    return [learning_curve(run, column=column) for column in ("loss", None)]


def learning_curve(run: Run, on: Place = None, *, column: str | None = None) -> "Figure":
    history, (figure, axes) = pd.DataFrame(run.history), canvas(on, 3.0)
    # The runs of earlier releases have only the sampled figure.
    column = column or next(n for n in [*_CURVES][1:] if n in history and history[n].notna().all())
    axes.plot(history["epoch"], history[column], color=BLUE, marker="o", markersize=3)
    axes.axvline(run.best_epoch, color="black", linestyle=":", label="Kept")
    step = "Setting tried" if run.name in BASELINES else "Pass over the data"
    axes.set(xlabel=step, ylabel=_CURVES[column])
    axes.locator_params(axis="x", nbins=6, integer=True, min_n_ticks=1)
    axes.legend()
    return figure


def exposure_over_demand(groups: Sequence[tuple[str, GroupFigures]], on: Place = None) -> "Figure":
    """A dot for each group, on an axis that sets a half and a double equally far from 1."""
    groups = [(name, group) for name, group in groups if group.demand > 0]
    figure, axes = canvas(on, 1.2, rows=len(groups))
    places = drawing.name_rows(axes, [name for name, _ in groups])
    values, stderrs = np.reshape([ratio(group) for _, group in groups], (-1, 2)).T
    reach = np.nan_to_num(margin(stderrs))
    colors = np.select([values + reach < 1, values - reach > 1], [ORANGE, BLUE], GREY)
    for place, value, own, color in zip(places, values, reach, colors, strict=True):
        drawing.dots(axes, [place], [value], [[min(own, value)], [own]], color=str(color))
    axes.axvline(1, color="black", linewidth=0.8)
    doublings = int(np.ceil(np.log2((values + reach).max(initial=2))))
    # Each step to the right is as long as that from 0.5 to 1, and at most three fit.
    base = 2 ** -(-doublings // 3)
    ticks = [0, 0.5, *(base**power for power in range(-(-doublings // int(np.log2(base))) + 1))]

    def spread(x: Any) -> Any:
        return np.minimum(x, 1) + np.emath.logn(base, np.maximum(x, 1)) / 2

    def gathered(x: Any) -> Any:
        return np.where(x < 1, x, float(base) ** (2 * (np.asarray(x) - 1)))

    axes.set_xscale("function", functions=(spread, gathered))
    axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
    axes.set_xlim(-0.06, ticks[-1] * base**0.12)
    axes.set_xlabel("Exposure ÷ demand\nwith 95% interval")
    return figure


def accuracy_against_exposure(found: Frontier, on: Place = None) -> "Figure":
    (figure, axes), rows = canvas(on, 3.4), found.rows
    scale = rows["ndcg"][0] or 1
    places = rows["exposure"], rows["ndcg_change"] / scale
    margins = rows["ndcg_change_margin"] / scale, rows["exposure_margin"]
    axes.errorbar(*places, *margins, color=BLUE, ecolor=GREY, marker="o")
    if found.target == found.target:
        axes.axvline(found.target, color="black", linestyle=":", label="Target")
        axes.legend(loc="lower left")
    axes.margins(x=0.2, y=0.12)
    spans = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    labelled: list[list[float]] = []
    for strength, *place in zip(rows["inclusion"], *places, strict=True):
        if all((abs(np.subtract(place, own)) > spans * _ROOM_OF_LABEL).any() for own in labelled):
            labelled.append(place)
            axes.annotate(f"S = {strength:g}", place, (4, 5), textcoords="offset points", size=8)  # type: ignore[arg-type]
    pool = drawing.label(found.pool[0]) if len(found.pool) == 1 else f"{len(found.pool)} groups"
    axes.set_xlabel(f"Share of the top 10: {pool}", **drawing.as_written(pool))
    axes.set_ylabel("Change in NDCG@10, 95% margins")
    for axis in (axes.xaxis, axes.yaxis):
        drawing.in_percent(axis)
    return figure


def rank_against_popularity(run: Run) -> "Figure":
    from scipy import stats

    users, items = run.split.train.shape
    count = min(_MOST_USERS, max(2, _MOST_SCORES // items))
    sample = np.random.default_rng(0).permutation(users)[:count]
    scores = np.asarray(run.model().scores(sample, run.split.history()[sample]))
    places = 100 * (stats.rankdata(-scores, axis=1) - 0.5) / items
    demand = run.split.train.sum(0)
    tenths = np.array_split(np.argsort(demand, kind="stable"), min(_BINS, items))
    by_user = np.stack([places[:, own].mean(1) for own in tenths])
    errors = Z * by_user.std(1) / max(len(sample) - 1, 1) ** 0.5
    figure, axes = canvas(None, 3.0)
    axes.errorbar(np.arange(len(tenths)) + 1, by_user.mean(1), errors, color=BLUE, marker="o")
    axes.axhline(50, color="black", linestyle=":")
    axes.set(xlabel="Tenth of the items, from least to most popular", ylim=(100, 0))
    axes.set(ylabel="Mean place in 100 (0 is first)", xticks=np.arange(len(tenths)) + 1)
    return figure

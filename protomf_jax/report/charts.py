"""The charts of a run's page."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy import stats

from ..evaluation.fairness import GroupFigures
from ..frontiers import Frontier
from ..run import Run

Z = 1.96
_BLUE, _GREY = "#0072B2", "#B8BFC6"
_LONGEST_LABEL = 22
_MOST_SCORES, _MOST_USERS, _BINS = 2 * 10**7, 500, 10


def learning_curves(run: Run) -> list[Figure]:
    history, figures = pd.DataFrame(run.history), []
    for column, label in (("loss", "Training loss"), ("validation_ndcg", "Validation NDCG@10")):
        figure, axes = _canvas()
        axes.plot(history["epoch"], history[column], color=_BLUE, marker="o", markersize=3)
        axes.axvline(run.best_epoch, color="black", linestyle=":", label="Pass kept")
        axes.set(xlabel="Pass over the data", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
        figures.append(figure)
    return figures


def exposure_against_demand(groups: Sequence[tuple[str, GroupFigures]]) -> Figure:
    figure, axes = _canvas(height=1.3 + 0.3 * len(groups))
    places, figures = np.arange(len(groups)), [group for _, group in groups]
    axes.barh(places - 0.2, [g.demand for g in figures], 0.4, color=_GREY, label="Demand")
    errors = np.nan_to_num([Z * g.exposure_stderr for g in figures])
    exposures = [g.exposure for g in figures]
    axes.barh(places + 0.2, exposures, 0.4, xerr=errors, color=_BLUE, label="Exposure")
    axes.set_yticks(places, [_label(name) for name, _ in groups], parse_math=False)
    axes.set(ylim=(len(groups) - 0.4, -0.6), xlim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False, axis="y")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def accuracy_against_exposure(found: Frontier) -> Figure:
    (figure, axes), rows = _canvas(3.4), found.rows
    scale = rows["ndcg"][0] or 1
    places = rows["exposure"], rows["ndcg_change"] / scale
    margins = rows["ndcg_change_margin"] / scale, rows["exposure_margin"]
    axes.errorbar(*places, *margins, color=_BLUE, ecolor=_GREY, marker="o")
    for strength, *place in zip(rows["inclusion"], *places, strict=True):
        axes.annotate(f"S = {strength:g}", place, (4, 5), textcoords="offset points", size=8)  # type: ignore[arg-type]
    if found.target == found.target:
        axes.axvline(found.target, color="black", linestyle=":", label="Target")
        axes.legend(loc="lower left")
    axes.set_xlabel(f"Share of the top 10: {_label(', '.join(found.pool))}", parse_math=False)
    axes.set_ylabel("Change in NDCG@10, 95% margins")
    axes.margins(x=0.12)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure


def rank_against_popularity(run: Run) -> Figure:
    users, items = run.split.train.shape
    count = min(_MOST_USERS, max(2, _MOST_SCORES // items))
    sample = np.random.default_rng(0).permutation(users)[:count]
    scores = np.asarray(run.model().scores(sample, run.split.history()[sample]))
    places = 100 * (stats.rankdata(-scores, axis=1) - 0.5) / items
    demand = run.split.train.sum(0)
    tenths = np.array_split(np.argsort(demand, kind="stable"), min(_BINS, items))
    by_user = np.stack([places[:, own].mean(1) for own in tenths])
    errors = Z * by_user.std(1) / max(len(sample) - 1, 1) ** 0.5
    figure, axes = _canvas()
    axes.errorbar(np.arange(len(tenths)) + 1, by_user.mean(1), errors, color=_BLUE, marker="o")
    axes.axhline(50, color="black", linestyle=":")
    axes.set(xlabel="Tenth of the items, from least to most popular", ylim=(100, 0))
    axes.set(ylabel="Mean place in 100 (0 is first)", xticks=np.arange(len(tenths)) + 1)
    return figure


def _canvas(height: float = 3.0) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.7, height), layout="constrained")
    axes = figure.subplots()
    axes.grid(alpha=0.3)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _label(name: str) -> str:
    name = "".join(filter(str.isprintable, name))
    return name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"

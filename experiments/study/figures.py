"""Figures 1–3: the item space, nearness against popularity, and rank against popularity."""

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from protomf_jax import Run, interval

from ..drawing import panels, save
from . import plan
from .bench import Bench
from .geometry import directions, measure

# Okabe and Ito's colours, with a marker each.
_STYLES = {
    plan.BASELINE: ("#000000", "o"),
    plan.FILTER: ("#E69F00", "s"),
    plan.SPREAD: ("#0072B2", "^"),
    plan.BOTH: ("#CC79A7", "D"),
}


def run(bench: Bench) -> None:
    summaries, curves = [], []
    first: dict[str, Run] = {}
    for name in _STYLES:
        for trained in bench.runs(bench.chosen()[name], plan.FINAL_SEEDS):
            summary, curve = measure(trained)
            summaries.append({"model": name, "seed": trained.seed, **summary})
            curves.append(curve.assign(model=name, seed=trained.seed))
            first.setdefault(name, trained)
    table = pd.concat(curves)
    bench.write("geometry", pd.DataFrame(summaries))
    bench.write("curves", table)
    nearness = {"nearest": "Cosine to the nearest prototype", "mean_cosine": "Mean cosine to all"}
    drawn = (
        _spaces({name: first[name] for name in (plan.BASELINE, plan.SPREAD)}),
        _curves(table, nearness),
        _curves(table, {"rank": "Mean rank (0 is first)"}),
    )
    for number, figure in enumerate(drawn, 1):
        figure.suptitle(bench.name)
        save(figure, bench.out / bench.name / f"figure-{number}.png")


def _spaces(runs: dict[str, Run]) -> Figure:
    figure, grid = panels(1, len(runs), (4.4, 3.8))
    for axes, (name, trained) in zip(grid.flat, runs.items(), strict=True):
        items, prototypes = directions(trained)
        counts = np.maximum(trained.split.train.sum(0), 1)
        plane = np.linalg.eigh(np.cov(items.T))[1][:, :-3:-1]
        order = np.argsort(counts)
        dots = axes.scatter(
            *(items[order] @ plane).T, c=counts[order], s=3, norm=LogNorm(), cmap="cividis"
        )
        axes.scatter(
            *(prototypes @ plane).T,
            s=45,
            marker="^",
            c="white",
            edgecolors="black",
            label="Prototypes",
        )
        axes.set(title=name, xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
        axes.set(xlabel="First principal axis of the items", ylabel="Second axis")
    grid[0, 0].legend(loc="lower left")
    figure.colorbar(dots, ax=grid, label="An item's training interactions")
    return figure


def _curves(table: pd.DataFrame, labels: dict[str, str]) -> Figure:
    figure, grid = panels(1, len(labels), (4.6, 3.6))
    for axes, (column, label) in zip(grid.flat, labels.items(), strict=True):
        for name, (color, marker) in _STYLES.items():
            tenths = table[table["model"] == name].groupby("tenth")
            x, y = tenths["interactions"].mean(), tenths[column]
            axes.errorbar(
                x,
                y.mean(),
                y.agg(lambda seeds: interval(seeds).margin),
                color=color,
                marker=marker,
                ms=4,
                lw=1,
                capsize=3,
                label=name,
            )
        axes.set(xscale="log", xlabel="Training interactions, by tenth of the items", ylabel=label)
        axes.grid(alpha=0.3)
    grid[0, 0].legend(title="95% over seeds", fontsize="small", title_fontsize="small")
    return figure

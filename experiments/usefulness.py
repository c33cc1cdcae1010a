"""Does consistency predict recall? python -m experiments.usefulness DATA."""

import functools
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import typer
from scipy import stats

import consistency_jax as cj
import protomf_jax as pm

from . import bridge, drawing
from .records import RESULTS, Records
from .set_tables import als_table, bpr_table, recalls, sets_of, svd_table

PREDICTORS = {
    "consistency": "Consistency of random sets",
    "precision": "Precision of real sets",
}
_NAMES = ("ml-latest-small", "lastfm-2k-countries")
_K, _SETS, _RESAMPLES = 5, 2000, 2000
_WIDTHS = 16, 32, 64
_PLOT = Path(__file__).parents[1] / "docs/figures/usefulness.png"
_REPAIRS: dict[str, Callable[[np.ndarray], cj.Repair]] = {
    "centred": cj.centering,
    "whitened": cj.whitening,
    "lengths half even": lambda table: cj.tempering(table, 0.5),
    "unit length": lambda table: cj.tempering(table, 1.0),
}


def _makers(split: pm.Split) -> dict[str, Callable[[], np.ndarray]]:
    base = functools.cache(lambda: als_table(split, 64))

    def repaired(label: str) -> np.ndarray:
        return np.asarray(_REPAIRS[label](base())(base()))

    trainers = {"SVD": svd_table, "ALS": als_table}
    return (
        {f"{n} {d}": functools.partial(f, split, d) for n, f in trainers.items() for d in _WIDTHS}
        | {"BPR 64": functools.partial(bpr_table, split, 64)}
        | {f"ALS 64, {label}": functools.partial(repaired, label) for label in _REPAIRS}
    )


def _figures(table: np.ndarray, split: pm.Split) -> dict[str, float]:
    key, rng, sets = jax.random.key(0), np.random.default_rng(0), sets_of(split)
    large = [own for own in sets if len(own) >= _K]
    drawn = [rng.choice(large[n], _K, replace=False) for n in rng.integers(len(large), size=_SETS)]
    found = recalls(table, split)
    return {
        "consistency": float(cj.consistency(key, table, _K, trials=_SETS).value),
        "precision": float(cj.set_precision(table, np.array(drawn)).mean()),
        "recall": found.mean(),
        "recall_stderr": found.std(ddof=1) / len(found) ** 0.5,
    }


def correlations(found: pd.DataFrame) -> pd.DataFrame:
    """Spearman's, with recall. The 95% intervals resample the tables within each data set."""
    rng, rows = np.random.default_rng(0), []
    for predictor in PREDICTORS:
        samples = {}
        for name, own in found.groupby("data", sort=False):
            at = np.vstack(
                [np.arange(len(own)), rng.integers(len(own), size=(_RESAMPLES, len(own)))]
            )
            ranks = (stats.rankdata(own[n].to_numpy()[at], axis=1) for n in (predictor, "recall"))
            samples[name] = stats.pearsonr(*ranks, axis=1).statistic
        for name, own in (samples | {"mean": np.mean([*samples.values()], 0)}).items():
            rows.append((name, predictor, own[0], *np.nanquantile(own[1:], [0.025, 0.975])))
    return pd.DataFrame(rows, columns=["data", "predictor", "correlation", "low", "high"])


def _plot(found: pd.DataFrame, path: Path) -> None:
    figure, (panels,) = drawing.panels(1, len(PREDICTORS), (3.6, 3.4))
    for axes, (predictor, label) in zip(panels, PREDICTORS.items(), strict=True):
        for name, own in found.groupby("data", sort=False):
            errors = 1.96 * own["recall_stderr"]
            axes.errorbar(own[predictor], own["recall"], errors, fmt="o", markersize=4, label=name)
        axes.set(xlabel=label, ylabel="Test Recall@20 of the mean")
    panels[-1].legend(fontsize="small")
    drawing.save(figure, path)


def main(
    data: Path,
    names: str = ",".join(_NAMES),
    out: Path = RESULTS / "usefulness.csv",
    plot: Path = _PLOT,
) -> None:
    """Add the tables that OUT lacks."""
    records = Records(out)
    for name in names.split(","):
        split = bridge.loaded(name, data).split()
        for label, make in _makers(split).items():
            if not records.find(**(row := {"data": name, "table": label})):
                table = np.asarray(make(), np.float32)
                print(records.add(row | _figures(table, split)), flush=True)
    _plot(records.frame(), plot)
    print(correlations(records.frame()))


if __name__ == "__main__":
    typer.run(main)

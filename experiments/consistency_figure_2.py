"""Figure 2 of Bendada et al.: Eq. 4 against simulation, with the conditional estimate."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import typer

from consistency_jax import normal, rademacher, simulate, uniform

from .drawing import panels, save


def main(out: Path = Path("runs/figure-2.png"), quick: bool = False, seed: int = 0) -> pd.DataFrame:
    """Draw the three methods at the paper's sizes, and return their figures side by side."""
    laws = [normal()] if quick else [normal(), rademacher(), uniform()]
    shape: dict[str, Any] = {"items": [1000, 10**6], "dim": 128, "k": range(2, 51)}
    if quick:
        shape |= {"items": [1000], "k": [2, 10, 20]}
    budgets: dict[Any, Any] = {
        "formula": {},
        "conditional": {"tolerance": 0.001},
        "catalog": {"trials": 1000},
    }
    results = {}
    for method, budget in budgets.items():
        found = simulate(
            jax.random.key(seed),
            laws,
            method=method,
            allow_long=True,
            progress=_log,
            **shape,
            **budget,
        )
        results[method] = found.to_frame().set_index(["items", "distribution", "k"])
    frame = pd.concat(results, axis=1)

    figure, grid = panels(len(shape["items"]), len(laws), (4.0, 3.0))
    curves = frame.groupby(["items", "distribution"])
    for axes, ((items, law), curve) in zip(grid.flat, curves, strict=True):
        k, value = curve.index.get_level_values("k"), curve.xs("consistency", axis=1, level=1)
        bars = np.abs(curve["catalog"][["low", "high"]].sub(value["catalog"], axis=0)).T
        axes.plot(k, value["formula"], "--", color="C3", label="Eq. 4")
        axes.plot(k, value["conditional"], color="C0", label="conditional estimate")
        axes.errorbar(k, value["catalog"], bars, fmt="k.", ms=3, lw=0.8, label="simulation, 95%")
        axes.set(title=f"{law}, N = {items:,}", ylim=(0, 1.03))
        axes.grid(alpha=0.3)
        errors = value.sub(value["conditional"], axis=0)
        worst = errors["formula"].abs().idxmax()
        spread = np.hypot(curve["catalog", "stderr"], curve["conditional", "stderr"]).clip(
            lower=1e-3
        )
        print(
            f"{law}, N = {items:,}: Eq. 4 is off by {errors['formula'][worst]:+.3f} "
            f"at k = {worst[-1]}; simulation "
            f"by at most {(errors['catalog'] / spread).abs().max():.1f} standard errors"
        )
    grid[0, 0].legend()
    figure.supxlabel("Set size k, at d = 128")
    figure.supylabel("Consistency")
    save(figure, out)
    return frame


def _log(done: int, planned: int) -> None:
    typer.echo(f"{done:,} of {planned:,} trials", err=True, nl=False)
    typer.echo("\r", err=True, nl=False)


if __name__ == "__main__":
    typer.run(main)

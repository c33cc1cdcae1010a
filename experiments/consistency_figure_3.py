"""Figure 3 of Bendada et al.: centred tables of yours against normal ones of the same shape."""

from pathlib import Path

import jax
import pandas as pd
import typer

from consistency_jax import audit, load_table, normal, simulate

from .drawing import panels, save


def main(
    tables: list[Path],
    out: Path = Path("runs/figure-3.png"),
    quick: bool = False,
    seed: int = 0,
    column: list[str] | None = None,
) -> list[dict[str, pd.DataFrame]]:
    """Draw one panel per table, or per --column of each, and return each panel's curves."""
    sources = [(path, name or None) for path in tables for name in column or [""]]
    figure, grid = panels(1, len(sources), (4.0, 3.2))
    key, tolerance, drawn = jax.random.key(seed), 0.02 if quick else 0.002, []
    for axes, (path, chosen) in zip(grid.flat, sources, strict=True):
        table, title = load_table(path, column=chosen), chosen or path.name
        items, dim = table.shape
        k = [size for size in ([2, 10] if quick else range(2, 51)) if size <= items]
        noise = simulate(key, normal(), items=items, dim=dim, k=k, tolerance=tolerance)
        real = audit(key, table, k, tolerance=tolerance, center=True)
        drawn.append({"the table, centred": real.to_frame(), "normal entries": noise.to_frame()})
        for name, curve in drawn[-1].items():
            axes.plot(k, curve["consistency"], label=name)
            axes.fill_between(k, curve["low"], curve["high"], alpha=0.25)
            peak = curve.loc[curve["consistency"].idxmax()]
            print(f"{title}, {name}: peaks at {peak.consistency:.3f}, at k = {peak.k:.0f}")
        axes.set_title(f"{title}\n{items:,} × {dim}", parse_math=False)
        axes.set(ylim=(0, 1.03), xlabel="Set size k")
        axes.grid(alpha=0.3)
    grid[0, 0].set_ylabel("Consistency, with 95% band")
    grid[0, 0].legend()
    save(figure, out)
    return drawn


if __name__ == "__main__":
    typer.run(main)

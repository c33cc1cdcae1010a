"""Figure 1 of Bendada et al.: inner products of random vectors against a normal law."""

from pathlib import Path

import jax
import numpy as np
import typer
from scipy import stats

from consistency_jax import Distribution, beta, normal, score_moments, uniform

from .drawing import panels, save

LAWS = {"N(0.5, 1)": normal(0.5, 1), "Beta(2, 2)": beta(2, 2), "U(0, 1)": uniform(0, 1)}
_draw = jax.jit(Distribution.sample, static_argnums=2)


def main(
    out: Path = Path("runs/figure-1.png"), quick: bool = False, seed: int = 0
) -> dict[str, float]:
    """Histogram all pairs among 1,000 vectors, and return each panel's Kolmogorov distance."""
    vectors, widths = (200, (2, 64)) if quick else (1000, (2, 10, 32, 64, 128))
    figure, grid = panels(len(LAWS), len(widths), (2.5, 2.0))
    distances = {}
    for row, (name, law) in zip(grid, LAWS.items(), strict=True):
        entries = np.asarray(_draw(law, jax.random.key(seed), (vectors, widths[-1])))
        for axes, dim in zip(row, widths, strict=True):
            products = (entries[:, :dim] @ entries[:, :dim].T)[np.triu_indices(vectors, 1)]
            mean, variance = map(float, score_moments(law, dim=dim, k=1).pair)
            theory, title = stats.norm(mean, variance**0.5), f"{name}, d = {dim}"
            x = mean + variance**0.5 * np.linspace(-4, 4, 81)
            axes.hist(products, x, density=True, alpha=0.6, label="pairs")
            axes.plot(x, theory.pdf(x), color="black", linewidth=1, label="normal law")
            axes.set(title=title, yticks=[])
            distances[title] = float(stats.kstest(products, theory.cdf, method="asymp").statistic)
            print(f"{title}: Kolmogorov distance {distances[title]:.3f}")
    grid[0, 0].legend(fontsize="x-small", loc="upper right")
    figure.supxlabel("Inner product of two vectors")
    save(figure, out)
    return distances


if __name__ == "__main__":
    typer.run(main)

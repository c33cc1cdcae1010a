"""How often the intervals of comparisons and of hit rates hold a known truth."""

import itertools

import numpy as np
import typer
from scipy import stats

from consistency_jax.common.margins import rate_interval
from protomf_jax import Evaluation, compare
from protomf_jax.evaluation.protocol import Fingerprint

# The standard deviation of each model's figure between seeds.
SPREADS = {"none": (0.0, 0.0), "equal": (0.005, 0.005), "unequal": (0.02, 0.002)}
_USERS, _MEANS = 2000, (0.10, 0.12)


def simulated_arm(
    rng: np.random.Generator, ease: np.ndarray, mean: float, spread: float, seeds: range
) -> dict[int, Evaluation]:
    """A user's hit depends on their `ease`, on the seed's quality, and on luck."""
    qualities = mean + spread * rng.normal(size=(len(seeds), 1))
    hits = (rng.random((len(seeds), len(ease))) < qualities * ease).astype(float)
    test = Fingerprint("", "test", 0, None)
    return {
        seed: Evaluation(None, None, [], {}, {"full_hr@10": row}, test)  # type: ignore[arg-type]
        for seed, row in zip(seeds, hits, strict=True)
    }


def comparisons(
    seeds: int, spreads: tuple[float, float], *, paired: bool, repeats: int
) -> tuple[float, float]:
    """The share of the intervals that hold the true difference, and their median margin."""
    rng, ends = np.random.default_rng(0), []
    for _ in range(repeats):
        ease, start = 4 * rng.beta(0.3, 0.9, _USERS), 0 if paired else seeds
        numbers = range(seeds), range(start, start + seeds)
        arms = (simulated_arm(rng, ease, *x) for x in zip(_MEANS, spreads, numbers, strict=True))
        ends.append(compare(dict(zip("ab", arms, strict=True))).loc[0, ["low", "high"]])
    (low, high), truth = np.array(ends, float).T, _MEANS[1] - _MEANS[0]
    return float(np.mean((low <= truth) & (truth <= high))), float(np.median(high - low) / 2)


def least_coverage(users: int) -> float:
    """Of a hit rate's interval, over true rates up to a half. It is exact, and draws nothing."""
    rates, truths = np.arange(users + 1) / users, np.geomspace(0.01 / users, 0.5, 2000)[:, None]
    stderrs = np.sqrt(rates * (1 - rates) / (users - 1))
    low, high = np.array([rate_interval(*x, users) for x in zip(rates, stderrs, strict=True)]).T
    chances = stats.binom.pmf(np.arange(users + 1), users, truths)
    return float((chances * ((low <= truths) & (truths <= high))).sum(1).min())


def main(repeats: int = 1000) -> None:
    for users in (5, 30, 100, 1000):
        print(f"A hit rate of {users} users is covered in at least {least_coverage(users):.1%}")
    for name, paired, seeds in itertools.product(SPREADS, (True, False), (3, 4, 5)):
        covered, margin = comparisons(seeds, SPREADS[name], paired=paired, repeats=repeats)
        print(f"Spread {name}, {paired=}, {seeds} seeds: covers {covered:.1%}, ± {margin:.3f}")


if __name__ == "__main__":
    typer.run(main)

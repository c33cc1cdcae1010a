"""A Monte Carlo figure together with its uncertainty."""

import dataclasses
import functools
import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array

from ..common.results import Result

_Z_95 = statistics.NormalDist().inv_cdf(0.975)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Estimate(Result):
    """A mean, its standard error and the number of trials behind it, as a pytree of arrays."""

    value: Any
    stderr: Any
    trials: Any
    freedom: Any
    """The standard error's degrees of freedom: fewer than the trials if they share tables."""

    @classmethod
    def exact(cls, value: Array) -> "Estimate":
        """A figure that took no trials."""
        none = jnp.zeros(value.shape, int)
        return cls(value, jnp.zeros_like(value), none, none)

    @classmethod
    def of_samples(cls, samples: Array) -> "Estimate":
        """Summarise independent samples along the last axis."""
        trials = samples.shape[-1]
        value = samples.mean(-1)
        stderr = _root(jnp, samples.var(-1, ddof=1) / trials)
        count = jnp.full(value.shape, trials)
        return cls(value, stderr, count, count - 1)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """A confidence interval for a figure that lies between 0 and 1.

        It is Wilson's, for as many coin flips as would give this standard error, with Student's
        t. Unlike value ± 2·stderr, it leans away from 0 and 1, and is wide where all trials hit.
        """
        return _compiled_wilson(self, ndtri((1 + level) / 2))

    def columns(self, name: str) -> dict[str, np.ndarray]:
        """Flat columns for a data frame: `name`, stderr, the 95% interval and trials."""
        # In NumPy, which spares a command a compilation.
        low, high = _wilson(np, jax.tree.map(np.asarray, self), _Z_95)
        figures = {name: self.value, "stderr": self.stderr, "low": low, "high": high}
        columns = {label: np.ravel(figure).astype(float) for label, figure in figures.items()}
        return {**columns, "trials": np.ravel(self.trials).astype(int)}


def mean_and_stderr(samples: np.ndarray) -> tuple[float, float]:
    """In float64, with NaN for what too few samples leave unknown."""
    count = len(samples)
    mean = float(samples.mean(dtype=float)) if count else np.nan
    return mean, float(samples.std(ddof=1, dtype=float)) / count**0.5 if count > 1 else np.nan


def _root(xp: Any, variance: Any) -> Any:
    """Its gradient at 0 is 0."""
    return xp.sqrt(variance + (variance == 0)) * (variance != 0)


def _wilson(xp: Any, estimate: Estimate, z: Any) -> tuple[Array, Array]:
    value, variance = estimate.value, estimate.stderr**2
    flip_variance = value * (1 - value)
    unanimous = xp.where(estimate.trials > 0, 1 / xp.maximum(estimate.trials, 1), 0)
    per_flip = xp.where(
        flip_variance > 0, variance / (flip_variance + (flip_variance == 0)), unanimous
    )
    pull = _student(z, xp.maximum(estimate.freedom, 1)) ** 2 * per_flip
    centre, reach = value + pull / 2, _root(xp, pull * flip_variance + pull**2 / 4)
    low, high = (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)
    return xp.clip(low, 0, value), xp.clip(high, value, 1)


_compiled_wilson = jax.jit(functools.partial(_wilson, jnp))


def _student(z: Array, freedom: Array) -> Array:
    """Fisher's series for the t quantile. At 95% it is within 1% from 2 degrees of freedom."""
    x = z**2
    terms: list[Any] = [
        ((((79 * x + 776) * x + 1482) * x - 1920) * x - 945) / 92160,
        (((3 * x + 19) * x + 17) * x - 15) / 384,
        ((5 * x + 16) * x + 3) / 96,
        (x + 1) / 4,
        1.0,
    ]
    return z * functools.reduce(lambda total, term: total / freedom + term, terms)

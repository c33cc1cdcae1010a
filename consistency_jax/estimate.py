"""A Monte Carlo figure together with its uncertainty."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Estimate:
    """A mean, its standard error and the number of trials behind it, as a pytree."""

    value: Array
    stderr: Array
    trials: Array

    @classmethod
    def of_samples(cls, samples: Array) -> "Estimate":
        """Summarise independent samples along the last axis."""
        trials = samples.shape[-1]
        value = samples.mean(-1)
        stderr = jnp.sqrt(lax.stop_gradient(samples).var(-1, ddof=1) / trials)
        return cls(value, stderr, jnp.full(value.shape, trials))

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """A confidence interval for a figure that lies between 0 and 1.

        It is Wilson's, for as many coin flips as would give this standard error. Unlike
        value ± 2·stderr, it leans away from 0 and 1 and keeps a width when all trials agree.
        """
        return _wilson(self, level)

    def columns(self, name: str) -> dict[str, np.ndarray]:
        """Flat columns for a data frame: `name`, stderr, the 95% interval and trials."""
        low, high = self.interval()
        figures = {name: self.value, "stderr": self.stderr, "low": low, "high": high}
        columns = {label: np.ravel(figure).astype(float) for label, figure in figures.items()}
        return {**columns, "trials": np.ravel(self.trials).astype(int)}


@jax.jit
def _wilson(estimate: Estimate, level: float) -> tuple[Array, Array]:
    value, variance = estimate.value, estimate.stderr**2
    spread = value * (1 - value)
    per_flip = jnp.where(spread > 0, variance / jnp.maximum(spread, 1e-30), 1 / estimate.trials)
    pull = ndtri((1 + level) / 2) ** 2 * per_flip
    centre, reach = value + pull / 2, jnp.sqrt(pull * spread + pull**2 / 4)
    low, high = (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)
    return jnp.clip(low, 0, value), jnp.clip(high, value, 1)

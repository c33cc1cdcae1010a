"""A Monte Carlo figure together with its uncertainty."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax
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

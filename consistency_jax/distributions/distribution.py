"""A law as a value: a family of functions, with parameters that JAX can trace."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..common.errors import InputError
from ..common.results import Result, acts_as


@acts_as(Result)
class Moments(NamedTuple):
    """The kurtosis of a normal law is 3."""

    mean: Any
    variance: Any
    skewness: Any
    kurtosis: Any


@dataclasses.dataclass(frozen=True)
class Family:
    """Functions that define laws. Call it with parameters to get a `Distribution`.

    A sampler alone serves the catalogue method. The cumulant generating function of a
    continuous law adds the conditional method and the closed forms.

    >>> gamma = Family(
    ...     "gamma",
    ...     sample=lambda key, shape, a: jax.random.gamma(key, a, shape),
    ...     cgf=lambda t, a: -a * jnp.log1p(-t),
    ...     cgf_domain=lambda a: (-jnp.inf, 1.0),
    ... )
    >>> float(gamma(4.0, shift=-4.0).moments().skewness)
    1.0
    """

    name: str
    _: dataclasses.KW_ONLY
    sample: Callable[..., Array]
    """`(key, shape, *parameters)`, written with `jax.random`."""
    cgf: Callable[..., Array] | None = None
    """`(t, *parameters)`: log E[exp(t·X)], entry by entry, and smooth at 0."""
    cgf_domain: Callable[..., tuple[Any, Any]] | None = None
    """`(*parameters)`: the open interval on which the CGF is finite, if not everywhere."""
    moments: Callable[..., tuple[Any, Any, Any, Any]] | None = None
    """`(*parameters)`: as in `Moments`. By default they come from the CGF's derivatives."""

    def __call__(
        self, *parameters: ArrayLike, shift: ArrayLike = 0.0, scale: ArrayLike = 1.0
    ) -> "Distribution":
        values = tuple(number(f"parameter of {self.name}", value) for value in parameters)
        shift = number(f"shift of {self.name}", shift)
        return Distribution(self, values, shift, number(f"scale of {self.name}", scale, above=0))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Distribution(Result):
    """The law of shift + scale × X, with X from a family. It is a pytree."""

    family: Family = dataclasses.field(metadata={"static": True})
    parameters: tuple[Any, ...]
    shift: Any
    scale: Any

    def shifted(self, by: Any) -> "Distribution":
        """The law of an entry plus `by`."""
        return self.family(*self.parameters, shift=self.shift + by, scale=self.scale)

    def scaled(self, by: Any) -> "Distribution":
        """The law of an entry times `by`, which must be positive."""
        return self.family(*self.parameters, shift=self.shift * by, scale=self.scale * by)

    def centered(self) -> "Distribution":
        """The same law with mean 0."""
        return dataclasses.replace(self, shift=-self.scale * self._unit_moments().mean)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """Independent entries."""
        draws = self.family.sample(key, shape, *self.parameters)
        if isinstance(key, jax.core.Tracer) and not isinstance(draws, jax.core.Tracer):
            raise InputError(
                f"The sampler of {self.family.name} ignores its key, so compilation would freeze "
                "one draw. Write it with jax.random."
            )
        return self.shift + self.scale * jnp.asarray(draws, float)

    def cgf(self, t: ArrayLike) -> Array:
        """log E[exp(t × entry)]"""
        t = jnp.asarray(t, float)
        return self.shift * t + self._unit_cgf(self.scale * t)

    def moments(self) -> Moments:
        """Mean, variance, skewness and kurtosis."""
        mean, variance, *shape = self._unit_moments()
        return Moments(self.shift + self.scale * mean, self.scale**2 * variance, *shape)

    @property
    def label(self) -> str:
        """A name such as `beta(2, 2, shift=-0.5)`."""
        parts = [f"{value:g}" for value in self.parameters]
        parts += [f"shift={self.shift:g}"] * bool(self.shift != 0)
        parts += [f"scale={self.scale:g}"] * bool(self.scale != 1)
        return self.family.name + (f"({', '.join(parts)})" if parts else "")

    def _unit_cgf(self, t: Array) -> Array:
        if self.family.cgf is None:
            raise InputError(
                f"The law {self.family.name} has no CGF. Give its family one, or use the "
                "catalog method, which needs only a sampler."
            )
        return self.family.cgf(t, *self.parameters)

    def _unit_moments(self) -> Moments:
        if self.family.moments is not None:
            return Moments(*self.family.moments(*self.parameters))
        derivative, cumulants = self._unit_cgf, []
        for _ in range(4):
            derivative = jax.grad(derivative)
            cumulants.append(derivative(jnp.zeros(())))
        mean, variance, third, fourth = cumulants
        return Moments(mean, variance, third / variance**1.5, 3 + fourth / variance**2)


def standardized(law: Distribution) -> tuple[Distribution, Array]:
    """The law at mean 0 and variance 1, and its mean in standard deviations.

    Consistency ignores scale, so the two say all that matters.
    """
    unit = dataclasses.replace(law, shift=0.0, scale=1.0)
    mean, variance, _, _ = unit.moments()
    sd = jnp.sqrt(variance)
    standard = dataclasses.replace(law, shift=-mean / sd, scale=1 / sd)
    return standard, (law.shift / law.scale + mean) / sd


def number(what: str, value: Any, *, above: float = -math.inf, below: float = math.inf) -> Any:
    """One finite number within bounds. A traced value cannot be checked, and passes."""
    if isinstance(value, jax.core.Tracer):
        return value
    if np.ndim(value) or not (above < value < below and abs(value) < 1e30):
        bounds = f" above {above:g}" * (above > -math.inf) + f" and below {below:g}" * (
            below < math.inf
        )
        raise InputError(f"The {what} must be one finite number{bounds}, not {value}.")
    return float(value)

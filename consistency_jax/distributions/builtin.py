"""The built-in laws, and how the command line writes them."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..common.errors import InputError, unknown_name
from ..common.keys import fused
from . import beta as beta_law
from .distribution import Distribution, Family, number


@jax.custom_jvp
def _uniform_cgf(t: Array) -> Array:
    """log(sinh t / t), by its series where the closed form would cancel."""
    is_small = jnp.abs(t) < 1
    x, size = jnp.where(is_small, t, 0) ** 2, jnp.where(is_small, 1, jnp.abs(t))
    series = x * (1 / 6 + x * (-1 / 180 + x * (1 / 2835 + x * (-1 / 37800 + x / 467775))))
    return jnp.where(is_small, series, size + jnp.log((1 - jnp.exp(-2 * size)) / (2 * size)))


@jax.custom_jvp
def _uniform_slope(t: Array) -> Array:
    """coth t − 1 / t. Written out, the derivatives take half the time of those that JAX finds."""
    x, far = jnp.minimum(t * t, 1), jnp.maximum(jnp.abs(t), 1)
    series = t * (1 / 3 + x * (-1 / 45 + x * (2 / 945 + x * (-1 / 4725 + x * 2 / 93555))))
    return jnp.where(x < 1, series, jnp.sign(t) * (1 / jnp.tanh(far) - 1 / far))


def _uniform_bend(t: Array) -> Array:
    x, far = jnp.minimum(t * t, 1), jnp.maximum(jnp.abs(t), 1)
    series = 1 / 3 + x * (-1 / 15 + x * (2 / 189 + x * (-1 / 675 + x * 2 / 10395)))
    # A `where` would become a branch around the divisions, which a CPU does not vectorise.
    return (x < 1) * series + (x >= 1) * (1 - 1 / jnp.tanh(far) ** 2 + 1 / far**2)


_uniform_cgf.defjvps(lambda change, _, t: change * _uniform_slope(t))
_uniform_slope.defjvps(lambda change, _, t: change * _uniform_bend(t))


def _bernoulli_moments(p: Any) -> tuple[Any, Any, Any, Any]:
    variance = p * (1 - p)
    return p, variance, (1 - 2 * p) / variance**0.5, 1 / variance - 3


NORMAL = Family(
    "normal",
    sample=lambda key, shape: jax.random.normal(fused(key), shape),
    cgf=lambda t: t**2 / 2,
    moments=lambda: (0.0, 1.0, 0.0, 3.0),
)
UNIFORM = Family(
    "uniform",
    sample=lambda key, shape: jax.random.uniform(fused(key), shape, minval=-1),
    cgf=_uniform_cgf,
    moments=lambda: (0.0, 1 / 3, 0.0, 1.8),
)
RADEMACHER = Family(
    "rademacher",
    sample=lambda key, shape: jax.random.rademacher(fused(key), shape),
    cgf=lambda t: jnp.logaddexp(t, -t) - math.log(2),
    moments=lambda: (0.0, 1.0, 0.0, 1.0),
)
BERNOULLI = Family(
    "bernoulli",
    sample=lambda key, shape, p: jax.random.bernoulli(fused(key), p, shape),
    cgf=lambda t, p: jnp.logaddexp(jnp.log1p(-p), jnp.log(p) + t),
    moments=_bernoulli_moments,
)
BETA = Family("beta", sample=beta_law.sample, cgf=beta_law.cgf, moments=beta_law.moments)
LAPLACE = Family(
    "laplace",
    sample=lambda key, shape: jax.random.laplace(fused(key), shape),
    cgf=lambda t: -jnp.log1p(-(t**2)),
    cgf_domain=lambda: (-1.0, 1.0),
    moments=lambda: (0.0, 2.0, 0.0, 6.0),
)
EXPONENTIAL = Family(
    "exponential",
    sample=lambda key, shape: jax.random.exponential(fused(key), shape),
    cgf=lambda t: -jnp.log1p(-t),
    cgf_domain=lambda: (-math.inf, 1.0),
    moments=lambda: (1.0, 1.0, 2.0, 9.0),
)


def normal(mean: Any = 0.0, sd: Any = 1.0) -> Distribution:
    """Normal entries."""
    return NORMAL(shift=mean, scale=sd)


def uniform(low: Any = -1.0, high: Any = 1.0) -> Distribution:
    """Entries spread evenly from `low` to `high`."""
    width = number("width of uniform, high − low,", high - low, above=0)
    return UNIFORM(shift=(low + high) / 2, scale=width / 2)


def rademacher(shift: Any = 0.0, scale: Any = 1.0) -> Distribution:
    """shift ± scale, with equal chances."""
    return RADEMACHER(shift=shift, scale=scale)


def bernoulli(p: Any = 0.5, shift: Any = 0.0, scale: Any = 1.0) -> Distribution:
    """shift + scale with chance p, and otherwise shift."""
    return BERNOULLI(number("p of bernoulli", p, above=0, below=1), shift=shift, scale=scale)


def beta(a: Any = 2.0, b: Any = 2.0, shift: Any = 0.0, scale: Any = 1.0) -> Distribution:
    """Beta(a, b) between shift and shift + scale."""
    shapes = (number("a and b of beta each", value, above=0.01, below=1e4) for value in (a, b))
    return BETA(*shapes, shift=shift, scale=scale)


def laplace(mean: Any = 0.0, scale: Any = 1.0) -> Distribution:
    """A density in proportion to exp(−|x − mean| / scale)."""
    return LAPLACE(shift=mean, scale=scale)


def exponential(scale: Any = 1.0, shift: Any = 0.0) -> Distribution:
    """Entries above `shift`, by `scale` on average."""
    return EXPONENTIAL(shift=shift, scale=scale)


_LAWS: dict[str, Callable[..., Distribution]] = {
    law.__name__: law
    for law in (normal, uniform, rademacher, bernoulli, beta, laplace, exponential)
}


def parse_distribution(text: str) -> Distribution:
    """A law written as its name, then its arguments after colons.

    >>> parse_distribution("Beta:2:5:-0.5").label
    'beta(2, 5, shift=-0.5)'
    """
    name, *fields = (part.strip() for part in text.lower().split(":"))
    if name not in _LAWS:
        raise unknown_name("distribution", name, _LAWS)
    arguments = inspect.signature(_LAWS[name]).parameters
    form = f"Valid: {':'.join([name, *arguments])}, with numbers; the last ones may be left out."
    try:
        return _LAWS[name](*map(float, fields))
    except InputError as error:
        raise InputError(f"In {text!r}: {error} {form}") from None
    except (TypeError, ValueError):
        raise InputError(f"Cannot read the distribution {text!r}. {form}") from None

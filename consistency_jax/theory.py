"""The closed forms of Bendada et al. (2023), as differentiable functions."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import log_ndtr, ndtr
from jaxtyping import Array, ArrayLike

from .common.errors import InputError
from .common.results import Result, acts_as
from .distributions.binomial import binomial_pmf, log_coefficients
from .distributions.distribution import Distribution, standardized
from .distributions.shapes import as_floats, check_point, check_shapes, is_traced

_CENTRED = 1e-5  # A mean this close to 0, in standard deviations, is rounding.
_REACH = 6.0


class MeanAndVariance(NamedTuple):
    mean: Array
    variance: Array


@acts_as(Result)
class ScoreMoments(NamedTuple):
    """Moments of inner products. Members and outsiders are scored against the set's mean."""

    pair: MeanAndVariance
    """Of two independent items."""
    outsider: MeanAndVariance
    member: MeanAndVariance
    margin: MeanAndVariance
    """A member's score less an outsider's."""


def score_moments(distribution: Distribution, *, dim: ArrayLike, k: ArrayLike) -> ScoreMoments:
    """Exact moments, for any mean. `dim` and `k` broadcast, and may be fractional.

    The member's variance has 2(k + 1)μγσ³ where the paper's simplified form has 4μγσ³.
    """
    for name, value in (("dim", dim), ("k", k)):
        if not is_traced(value) and not (np.asarray(value) > 0).all():
            raise InputError(f"{name} must be above 0, not {np.min(value)}.")
    mu, variance, gamma, kappa = distribution.moments()
    d, k = jnp.broadcast_arrays(as_floats(dim), as_floats(k))
    fourth, mixed, skewed = variance**2, mu**2 * variance, mu * gamma * variance**1.5
    member = (kappa + k - 2) * fourth + 2 * (k + 1) * skewed + k * (k + 3) * mixed
    margin = (kappa + 2 * k - 2) * fourth + 2 * k * skewed + 2 * k**2 * mixed
    return ScoreMoments(
        pair=MeanAndVariance(d * mu**2, d * (fourth + 2 * mixed)),
        outsider=MeanAndVariance(d * mu**2, d * (fourth + (k + 1) * mixed) / k),
        member=MeanAndVariance(d * (mu**2 + variance / k), d * member / k**2),
        margin=MeanAndVariance(d * variance / k, d * margin / k**2),
    )


def member_beats_outsider(distribution: Distribution, *, dim: ArrayLike, k: ArrayLike) -> Array:
    """Proposition 1: the normal approximation to P(a member outscores an outsider)."""
    law, offset = standardized(distribution)
    margin = score_moments(law.shifted(offset), dim=dim, k=k).margin
    return ndtr(margin.mean / jnp.sqrt(margin.variance))


def formula_consistency(
    distribution: Distribution, *, items: Any, dim: Any, k: Any, max_k: int | None = None
) -> Array:
    """Proposition 2 (Eq. 4), which treats all scores as independent and normal.

    The result has the axes of `items`, then those of `k`; a traced k needs `max_k`. The formula
    assumes entries of mean 0: any other law is refused, or gives NaN if it is traced.

    >>> from consistency_jax import normal
    >>> round(formula_consistency(normal(), items=1e6, dim=128, k=3).item(), 3)
    0.925
    """
    check_point(distribution, dim)
    max_k = check_shapes(items, dim, k, max_k)
    if not is_traced(distribution):
        with jax.ensure_compile_time_eval():
            mean, variance, _, _ = map(float, distribution.moments())
        if abs(mean) > _CENTRED * variance**0.5:
            raise InputError(
                f"Eq. 4 assumes entries of mean 0, but {distribution.label} has mean {mean:g}. "
                "Use the conditional method, or shift the law."
            )
    return _formula(distribution, as_floats(items), as_floats(dim), as_floats(k), max_k)


@functools.partial(jax.jit, static_argnames="max_k")
def _formula(distribution: Distribution, items: Array, dim: Array, k: Array, max_k: int) -> Array:
    law, offset = standardized(distribution)
    # The trapezoid rule; the integrand rises over a width that shrinks as 1 / √k.
    z = jnp.linspace(-_REACH, _REACH, 256 * math.isqrt(max(max_k, 64)))
    weights, log_below = jax.nn.softmax(-(z**2) / 2), log_ndtr(z)

    def one(shape: tuple[Array, Array]) -> Array:
        items, k = shape
        _, outsider, member, _ = score_moments(law.shifted(offset), dim=dim, k=k)
        scores = member.mean - outsider.mean + z * jnp.sqrt(jnp.maximum(member.variance, 1e-12))
        log_beaten = log_ndtr(-scores / jnp.sqrt(outsider.variance))
        # Summed over order statistics, Eq. 4 asks that no more outsiders lie above a member
        # than fellow members lie below it.
        n = items - k
        at_most = jnp.cumsum(binomial_pmf(log_coefficients(n, max_k), n, log_beaten), -1)
        at_most = jnp.where(jnp.arange(max_k) >= n, 1, jnp.minimum(at_most, 1))
        fellows = binomial_pmf(log_coefficients(k - 1, max_k), k - 1, log_below)
        value = jnp.sum(weights * (fellows * at_most).sum(-1) / fellows.sum(-1))
        return jnp.where((k >= 1) & (k <= max_k) & (n >= 0), jnp.minimum(value, 1), jnp.nan)

    grid = jnp.meshgrid(items.ravel(), k.ravel(), indexing="ij")
    values = lax.map(one, (grid[0].ravel(), grid[1].ravel())).reshape(items.shape + k.shape)
    return jnp.where(jnp.abs(offset) <= _CENTRED, values, jnp.nan)

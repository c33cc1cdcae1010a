"""Any continuous law with a CGF, by the saddlepoint approximation to an outsider's tail."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Float

from ...distributions.distribution import Distribution, standardized
from .members import Trials

_NEAR_MEAN = 0.15  # In standard deviations. Closer in, the saddlepoint cancels in float32.
# The same, for a narrow and a wide table. One more Newton step follows, which squares it.
_CLOSE_ENOUGH = 0.003, 0.05
_NARROW = 64  # Up to this width the first-order formula's error, about 1 / 12d, is worth mending.
_CUMULANT_STEP = 0.05
_MOST_STEPS = 40
_MOST_TILT = 1e5


class _Tilted(NamedTuple):
    """An outsider's CGF at some tilt, with its first two derivatives."""

    cgf: Array
    mean: Array
    variance: Array


def log_beaten(
    law: Distribution, dim: Array, max_dim: int, trials: Trials
) -> Float[Array, "members trials"]:
    """Draw the members, and find the tail of Σ query_j × entry_j beyond each one's score."""
    law, offset = standardized(law)
    shape = (max_dim,)
    total, members = trials.draw(lambda key: law.sample(key, shape))
    mean = total / trials.k[:, None]
    query = (offset + mean) * (jnp.arange(max_dim) < dim)
    query *= lax.rsqrt(jnp.sum(query**2, -1, keepdims=True) + 1e-30)
    _, _, skewness, kurtosis = law.moments()
    third, fourth = skewness * jnp.sum(query**3, -1), (kurtosis - 3) * jnp.sum(query**4, -1)
    is_narrow = max_dim <= _NARROW

    def tail(slot: Array) -> Array:
        score = jnp.sum(query * members[slot], -1)
        side = jnp.where(score < 0, -1, 1)
        distance = jnp.maximum(side * score, _NEAR_MEAN)
        # The tilt to second order in the cumulants, where that is a small change.
        stretch = 1 - side * third * distance / 2 + (third**2 / 2 - fourth / 6) * distance**2
        guess = distance * jnp.clip(stretch, 0.5, 2)
        far = _log_upper_tail(law, side[:, None] * query, distance, guess, is_narrow)
        far = jnp.where(score < 0, jnp.log1p(-jnp.exp(far)), far)
        near = log_ndtr(-_cornish_fisher(jnp.clip(score, -1, 1), third, fourth))
        # A gradual handover keeps the estimate continuous in the law's parameters.
        share = jnp.clip(side * score / _NEAR_MEAN - 1, 0, 1)
        return near + share * (far - near)

    return trials.each_member(tail)[1]


def _cornish_fisher(x: Array, third: Array, fourth: Array) -> Array:
    """Where a standard normal has the same tail, from the third and fourth cumulants."""
    skew = -third * (x**2 - 1) / 6 + third**2 * (4 * x**3 - 7 * x) / 36
    return x + skew - fourth * (x**3 - 3 * x) / 24


def _log_upper_tail(
    law: Distribution, query: Array, score: Array, guess: Array, second_order: bool
) -> Array:
    """Lugannani and Rice's formula, with Daniels's next term if asked."""
    limit = _largest_tilt(*lax.stop_gradient((law, query)))

    def solve(_: Any, start: Array) -> tuple[Array, Array]:
        close = _CLOSE_ENOUGH[not second_order]
        return _solve(lambda t: _tilted(law, query, t), score, start, limit, close)

    tilt, is_root = lax.custom_root(
        lambda t: _tilted(law, query, t).mean - score,
        lax.stop_gradient(jnp.minimum(guess, limit / 2)),
        solve,
        lambda slope, y: y / jnp.maximum(slope(jnp.ones_like(y)), 1e-12),
        has_aux=True,
    )
    tilt = jnp.where(is_root > 0, tilt, lax.stop_gradient(tilt))
    there = _tilted(law, query, tilt)
    w = jnp.sqrt(2 * jnp.maximum(tilt * score - there.cgf, 1e-6))
    u = jnp.maximum(tilt * jnp.sqrt(there.variance), 1e-3)
    log_density = -(w**2) / 2 - math.log(2 * math.pi) / 2
    near = jnp.minimum(w, 12)  # Beyond it Mills's ratio is 1 / w for our purpose.
    ratio = jnp.exp(log_ndtr(-near) + near**2 / 2) * math.sqrt(2 * math.pi) - 1 / near + 1 / u
    if second_order:
        # Differences of the variance give the next two cumulants at little cost in compilation.
        step = lax.stop_gradient(_CUMULANT_STEP * tilt / jnp.maximum(u, 1))
        varied = jax.vmap(lambda t: _tilted(law, query, t).variance / there.variance)
        below, above = varied(jnp.stack([tilt - step, jnp.minimum(tilt + step, limit * 0.9999)]))
        width = step * u / tilt
        third, fourth = (above - below) / (2 * width), (above + below - 2) / width**2
        term = (fourth / 8 - 5 * third**2 / 24) / u - third / (2 * u**2) - 1 / u**3 + 1 / near**3
        ratio += jnp.clip(term, -ratio / 2, ratio / 2)
    return jnp.minimum(log_density + jnp.log(jnp.maximum(ratio, 1e-6)), -1e-3)


@jax.jit
def _tilted(law: Distribution, query: Array, tilt: Array) -> _Tilted:
    def with_slope(x: Array) -> tuple[Array, Array]:
        return jax.jvp(law.cgf, (x,), (query,))

    (cgf, mean), (_, variance) = jax.jvp(with_slope, (tilt[:, None] * query,), (query,))
    return _Tilted(cgf.sum(-1), mean.sum(-1), jnp.maximum(variance.sum(-1), 1e-12))


def _largest_tilt(law: Distribution, query: Array) -> Array:
    """Where the first coordinate leaves the domain of its CGF."""
    if law.family.cgf_domain is None:
        return jnp.full(len(query), _MOST_TILT, query.dtype)
    low, high = law.family.cgf_domain(*law.parameters)
    pull = law.scale * jnp.maximum(query.max(-1) / high, query.min(-1) / low)
    return 1 / jnp.maximum(pull, 1 / _MOST_TILT)


def _solve(
    tilted: Callable[[Array], _Tilted], score: Array, start: Array, limit: Array, close: float
) -> tuple[Array, Array]:
    """The tilt that moves the mean to `score`, by Newton's steps within a shrinking bracket.

    With it comes 1 where it was found, and else 0.
    """

    def step(state: tuple) -> tuple:
        tilt, low, high, _, count = state
        _, mean, variance = tilted(tilt)
        low, high = jnp.where(mean < score, tilt, low), jnp.where(mean < score, high, tilt)
        newton = jnp.minimum(tilt + (score - mean) / variance, 4 * tilt)
        is_close = jnp.abs(score - mean) < close * jnp.sqrt(variance)
        is_inside = (newton >= low) & (newton <= high) & (newton < limit)
        tilt = jnp.where(is_inside, newton, jnp.where(is_close, tilt, (low + high) / 2))
        return tilt, low, high, is_close, count + 1

    first = start, 0 * score, limit, jnp.zeros(score.shape, bool), jnp.array(0)
    last = lax.while_loop(lambda state: ~state[3].all() & (state[4] < _MOST_STEPS), step, first)
    return last[0], last[3].astype(score.dtype)

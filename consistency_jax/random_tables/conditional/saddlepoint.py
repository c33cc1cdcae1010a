"""Any continuous law with a CGF, by the saddlepoint approximation to an outsider's tail."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Float

from ..laws.distribution import Distribution, standardized
from .members import Trials

_NEAR_MEAN = 0.2  # In standard deviations. Closer in, the saddlepoint cancels in float32.
_CLOSE_ENOUGH = 0.03  # The same; one more Newton step follows.
_MOST_STEPS = 40
_MOST_TILT = 1e5


class _Tilted(NamedTuple):
    """An outsider's CGF at some tilt, with its first two derivatives."""

    cgf: Array
    mean: Array
    variance: Array


def log_beaten(law: Distribution, trials: Trials) -> Float[Array, "members trials"]:
    """Draw the members, and find the tail of Σ query_j × entry_j beyond each one's score."""
    law, offset = standardized(law)
    shape = (trials.max_dim,)
    members = trials.draw(lambda key: law.sample(key, shape), jnp.zeros(shape))
    mean = (members * trials.is_member[..., None]).sum(0) / trials.k[:, None]
    query = (offset + mean) * (jnp.arange(trials.max_dim) < trials.dim)
    query *= lax.rsqrt(jnp.sum(query**2, -1, keepdims=True) + 1e-30)
    skewness = law.moments().skewness * jnp.sum(query**3, -1)

    def tail(slot: Array) -> Array:
        score = jnp.sum(query * members[slot], -1)
        side = jnp.where(score < 0, -1, 1)
        far = _normal_level(law, side[:, None] * query, jnp.maximum(side * score, _NEAR_MEAN))
        near = score - skewness * (score**2 - 1) / 6
        return log_ndtr(-jnp.where(side * score < _NEAR_MEAN, near, side * far))

    return trials.each_member(tail, jnp.zeros(len(query)))


def _normal_level(law: Distribution, query: Array, score: Array) -> Array:
    """Barndorff-Nielsen's r*: where a standard normal has the tail that lies beyond `score`."""
    fixed_law, fixed_query, fixed_score = lax.stop_gradient((law, query, score))
    limit = _largest_tilt(fixed_law, fixed_query)
    tilt = _solve(lambda t: _tilted(fixed_law, fixed_query, t), fixed_score, limit)
    # This last step also carries the root's derivative.
    there = _tilted(law, query, tilt)
    refined = tilt + (score - there.mean) / lax.stop_gradient(there.variance)
    tilt = jnp.where((refined > tilt / 2) & (refined < jnp.minimum(2 * tilt, limit)), refined, tilt)
    there = _tilted(law, query, tilt)
    w = jnp.sqrt(2 * jnp.maximum(tilt * score - there.cgf, 1e-6))
    return w + jnp.log(tilt * jnp.sqrt(there.variance) / w) / w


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


def _solve(tilted: Callable[[Array], _Tilted], score: Array, limit: Array) -> Array:
    """The tilt that moves the mean to `score`, by Newton's steps within a shrinking bracket."""

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        tilt, low, high, _, count = state
        _, mean, variance = tilted(tilt)
        low, high = jnp.where(mean < score, tilt, low), jnp.where(mean < score, high, tilt)
        newton = jnp.minimum(tilt + (score - mean) / variance, 4 * tilt)
        is_close = jnp.abs(score - mean) < _CLOSE_ENOUGH * jnp.sqrt(variance)
        is_inside = (newton >= low) & (newton <= high) & (newton < limit)
        tilt = jnp.where(is_inside, newton, jnp.where(is_close, tilt, (low + high) / 2))
        return tilt, low, high, is_close.all(), count + 1

    start = jnp.minimum(score, limit / 2), 0 * score, limit, jnp.array(False), jnp.array(0)
    return lax.while_loop(lambda state: ~state[3] & (state[4] < _MOST_STEPS), step, start)[0]

"""From each member's chance of being beaten to the set's expected precision."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ...common.arrays import map_chunks
from ...common.devices.sizes import sizes
from ...distributions.binomial import binomial_pmf, log_coefficients
from ...distributions.builtin import BERNOULLI, NORMAL, RADEMACHER
from ...distributions.distribution import Distribution
from ...distributions.shapes import as_floats, check_point, check_shapes, is_traced, whole_number
from ...measure.estimate import Estimate
from ...measure.random_sets import trial_keys
from ...measure.trials import DEFAULT_TRIALS, Budget
from . import lattice, normal, saddlepoint
from .members import Trials
from .premises import checked_law

_TAILS = {NORMAL: normal.log_beaten, RADEMACHER: lattice.log_beaten, BERNOULLI: lattice.log_beaten}


def conditional_consistency(
    key: PRNGKeyArray,
    distribution: Distribution,
    *,
    items: Any,
    dim: Any,
    k: Any,
    trials: int = DEFAULT_TRIALS,
    max_k: int | None = None,
) -> Estimate:
    """Consistency of a random table, from sampled members alone.

    The result has the axes of `items`, then those of `k`. A traced k needs `max_k`. `items` and
    the law may be traced, and so may `dim` if the law is normal.

    >>> from consistency_jax import normal
    >>> found = conditional_consistency(jax.random.key(0), normal(), items=1e9, dim=128, k=3)
    >>> round(found.value.item(), 1)
    0.7
    """
    Budget(trials)
    check_point(distribution, dim)
    max_k, max_dim = check_shapes(items, dim, k, max_k), static_width(distribution, dim)
    shapes = as_floats(items), as_floats(dim), jnp.asarray(k, jnp.int32)
    return _estimate(key, checked_law(distribution, dim), *shapes, int(trials), max_k, max_dim)


def static_width(law: Distribution, dim: Any) -> int:
    """How many entries to draw for each member; for normal entries, a floor on the width."""
    if law.family == NORMAL:
        return normal.WIDE if not is_traced(dim) and dim >= normal.WIDE else 1
    return whole_number("dim", dim, "only normal entries are free of it")


@functools.partial(jax.jit, static_argnums=(5, 6, 7))
def _estimate(
    key: PRNGKeyArray,
    law: Distribution,
    items: Array,
    dim: Array,
    k: Array,
    trials: int,
    max_k: int,
    max_dim: int,
) -> Estimate:
    def compute(chunk: tuple[Array, Array]) -> Array:
        drawn = Trials(trial_keys(key, *chunk), chunk[0], max_k, max_k)
        return expected_precisions(log_beaten(law, dim, max_dim, drawn), items.ravel(), drawn)

    jobs = jnp.repeat(k.ravel(), trials), jnp.tile(jnp.arange(trials), k.size)
    samples = map_chunks(compute, jobs, chunk_size(law, max_k, max_dim))
    return Estimate.of_samples(samples.T.reshape(*items.shape, *k.shape, trials))


def chunk_size(law: Distribution, max_k: int, max_dim: int) -> int:
    """Trials whose members fit a CPU's cache, or fill an accelerator."""
    entries = max_k * (1 if law.family == NORMAL else max_dim)
    return max(1, min(sizes().conditional_trials, sizes().conditional_entries // entries))


def log_beaten(law: Distribution, dim: Array, max_dim: int, trials: Trials) -> Array:
    """Draw the members, and give the logarithm of each one's chance of being beaten."""
    valid = trials._replace(k=jnp.clip(trials.k, 1, trials.max_k))
    return _TAILS.get(law.family, saddlepoint.log_beaten)(law, dim, max_dim, valid)


def expected_precisions(
    log_beaten: Float[Array, "members trials"], items: Float[Array, "*trials sizes"], trials: Trials
) -> Float[Array, "trials sizes"]:
    """E[precision | members], or NaN for a bad k.

    The i-th best member is retrieved if at most k − i outsiders beat it.
    """
    k, slots = trials.k[:, None], jnp.arange(trials.max_k)
    outsiders = items - k
    coefficients = log_coefficients(outsiders, trials.max_k)

    def chance(slot: Array) -> Array:
        member = log_beaten[slot]
        is_behind = jnp.where(slots[:, None] > slot, log_beaten >= member, log_beaten > member)
        allowed = jnp.sum(is_behind & trials.is_member, 0, dtype=items.dtype)[:, None]
        pmf = binomial_pmf(coefficients, outsiders, member[:, None])
        at_most = jnp.minimum(jnp.where(slots <= allowed[..., None], pmf, 0).sum(-1), 1)
        return jnp.where(slot < k, jnp.where(allowed >= outsiders, 1, at_most), 0)

    shares = trials.each_member(chance)[0] / jnp.maximum(k, 1)
    return jnp.where((k >= 1) & (k <= trials.max_k) & (outsiders >= 0), shares, jnp.nan)

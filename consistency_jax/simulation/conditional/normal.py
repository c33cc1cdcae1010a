"""Normal entries, exactly, at a cost free of d as well."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammainc, gammaln, log_ndtr, ndtr
from jaxtyping import Array, Float

from ...common.keys import fused
from ...distributions.distribution import Distribution
from .members import Trials

WIDE = 80
"""As `max_dim`, it promises at least this width, where a series can replace a search."""
_NEWTON_STEPS = 4
# Beyond this shape the cube of a normal errs by less than float32's `gammainc` does.
_CUBE_SUFFICES = 200.0


def log_beaten(
    law: Distribution, dim: Array, max_dim: int, trials: Trials
) -> Float[Array, "members trials"]:
    """Along the query an outsider is N(0, 1), and member i is r + g_i − ḡ for normal g."""
    draws = jax.vmap(lambda key: jax.random.normal(key, (trials.max_k + 2,)), 0, 1)(
        fused(trials.keys)
    )
    # √k times the members' mean noise: its part along (1, …, 1), and the square of the rest.
    quantile = chi_square_series if max_dim == WIDE else chi_square_quantile
    along, across = draws[0], quantile(draws[1], dim - 1)
    query = along + law.shift / law.scale * jnp.sqrt(dim * trials.k)
    lead = (along * query + across) * lax.rsqrt(trials.k * (query**2 + across) + 1e-30)
    deviations = draws[2:] - (draws[2:] * trials.is_member).sum(0) / trials.k
    return log_ndtr(-lead - deviations)


def chi_square_series(z: Array, freedom: Array) -> Array:
    """`chi_square_quantile` by the Cornish–Fisher expansion, which compiles far sooner."""
    x = z**2
    terms = [
        z * ((9 * x + 256) * x - 433) / 38880,
        -((3 * x + 7) * x - 16) / 810,
        z * (x - 7) / 36,
        (x - 1) / 3,
        z,
        jnp.ones_like(z),
    ]
    return freedom * jnp.polyval(jnp.stack(terms), lax.rsqrt(freedom / 2))


def chi_square_quantile(z: Array, freedom: Array) -> Array:
    """The χ² value at the level of a standard normal z: a draw that is smooth in `freedom`."""
    a = jnp.maximum(freedom / 2, 1e-3)
    cube = a * jnp.maximum(1 - 1 / (9 * a) + z / jnp.sqrt(9 * a), 1e-9) ** 3
    small, level = jnp.minimum(a, _CUBE_SUFFICES), ndtr(jnp.clip(z, -5, 4))

    def newton(log_x: Array, a: Array) -> Array:
        log_density = lax.stop_gradient(a * log_x - jnp.exp(log_x) - gammaln(a))
        step = (gammainc(a, jnp.exp(log_x)) - level) * jnp.exp(-jnp.maximum(log_density, -30))
        return jnp.maximum(log_x - jnp.clip(step, -1, 1), -60)

    near_zero = (jnp.log(level) + gammaln(small + 1)) / small
    start = jnp.maximum(jnp.log(cube * small / a), jnp.maximum(near_zero, -60))
    fixed = lax.stop_gradient(small)
    root = lax.fori_loop(0, _NEWTON_STEPS, lambda _, x: newton(x, fixed), lax.stop_gradient(start))
    # One more step carries the root's derivative.
    solved = jnp.where((a < _CUBE_SUFFICES) & (z < 4), jnp.exp(newton(root, small)), cube)
    return jnp.where(freedom > 0, 2 * solved, 0)

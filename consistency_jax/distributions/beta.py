"""The Beta law's sampler and CGF, both smooth in its parameters."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ..common.keys import fused

_GAUSS_NODES = 16
_GRID, _QUANTILES = 1024, 512
_LOGISTIC_REACH = 17.0  # No float32 logistic draw lies further out.


def sample(key: PRNGKeyArray, shape: tuple[int, ...], a: Array, b: Array) -> Array:
    """Invert a table of the distribution function, which is many times faster than rejection.

    From the logit of a probability to the logit of its quantile, the map is nearly straight.
    """
    sd = jnp.sqrt(1 / a + 1 / b)
    ends = (jnp.arcsinh(7 + 20 / (side * sd)) for side in (a, b))
    stretch = jnp.linspace(-next(ends), next(ends), 2 * _GRID + 1)
    logits = jnp.log(a / b) + sd * jnp.sinh(stretch)
    middles = logits[1::2]
    log_mass = a * jax.nn.log_sigmoid(middles) + b * jax.nn.log_sigmoid(-middles)
    mass = jax.nn.softmax(log_mass + jnp.log(jnp.cosh(stretch[1::2]))) + 1e-15
    odds = jnp.log(lax.cumsum(mass)[:-1]) - jnp.log(lax.cumsum(mass, reverse=True)[1:])
    levels = jnp.linspace(-_LOGISTIC_REACH, _LOGISTIC_REACH, _QUANTILES + 1)
    quantiles = jnp.interp(levels, odds, logits[2:-1:2])

    place = (jax.random.logistic(fused(key), shape) / _LOGISTIC_REACH + 1) * _QUANTILES / 2
    cell = jnp.clip(place.astype(jnp.int32), 0, _QUANTILES - 1)
    return jax.nn.sigmoid(quantiles[cell] + jnp.diff(quantiles)[cell] * (place - cell))


def cgf(t: Array, a: Array, b: Array) -> Array:
    """By Gauss–Jacobi quadrature, which is exact for the first 31 moments."""
    nodes, weights = _gauss_jacobi(a, b)
    edge = lax.stop_gradient(jnp.where(t > 0, nodes[-1], nodes[0]))

    def add_node(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
        return total + node[1] * jnp.exp(t * (node[0] - edge)), None

    return t * edge + jnp.log(lax.scan(add_node, jnp.zeros_like(edge), (nodes, weights))[0])


def moments(a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    total, product = a + b, a * b
    skewness = 2 * (b - a) * (total + 1) ** 0.5 / ((total + 2) * product**0.5)
    excess = 6 * ((a - b) ** 2 * (total + 1) / (product * (total + 2)) - 1) / (total + 3)
    return a / total, product / (total**2 * (total + 1)), skewness, 3 + excess


def _gauss_jacobi(a: Array, b: Array) -> tuple[Array, Array]:
    """Golub and Welsch's method: the eigenvalues of the polynomials' three-term recurrence."""
    mean, variance, _, _ = moments(a, b)
    n = jnp.arange(1.0, _GAUSS_NODES)
    s = 2 * n + a + b - 2
    diagonal = jnp.append(mean, 0.5 + (a - b) * (a + b - 2) / (2 * s * (s + 2)))
    n, s = n[1:], s[1:]
    squares = n * (n + a - 1) * (n + b - 1) * (n + a + b - 2) / (s**2 * (s**2 - 1))
    beside = jnp.sqrt(jnp.append(variance, squares))
    nodes, vectors = jnp.linalg.eigh(
        jnp.diag(diagonal) + jnp.diag(beside, 1) + jnp.diag(beside, -1)
    )
    return nodes, vectors[0] ** 2 + 1e-30

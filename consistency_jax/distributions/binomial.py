"""Binomial probabilities that stay right in float32 for a trillion draws.

`betainc` and differences of `gammaln` are useless there, but the first few terms are enough.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

_LEAST_LOG_P, _MOST_LOG_P = -80.0, -1e-7


def log_coefficients(n: Float[Array, " *batch"], terms: int) -> Float[Array, "*batch terms"]:
    """log(C(n, j) / n^j) for j below `terms`. Entries past j = n are finite, and meaningless."""
    n, earlier = jnp.maximum(n, 1)[..., None], jnp.arange(terms) - 1.0
    share = jnp.where(earlier < n, earlier / n, 0)
    factors = jnp.log1p(-share) - jnp.log(jnp.maximum(earlier + 1, 1))
    return jnp.cumsum(jnp.where(earlier < 0, 0, factors), -1)


def binomial_pmf(
    coefficients: Float[Array, "*batch terms"], n: Array, log_p: Array
) -> Float[Array, "*batch terms"]:
    """The chance of 0, 1, 2… successes in n draws, smooth in n and p."""
    j, n = jnp.arange(coefficients.shape[-1]), n[..., None]
    log_p = jnp.clip(log_p, _LEAST_LOG_P, _MOST_LOG_P)[..., None]
    is_rare = log_p < -1
    log_miss = jnp.where(
        is_rare, jnp.log1p(-jnp.exp(jnp.minimum(log_p, -1))), jnp.log(-jnp.expm1(log_p))
    )
    log_terms = coefficients + j * (jnp.log(jnp.maximum(n, 1)) + log_p) + (n - j) * log_miss
    return jnp.exp(jnp.where(j <= n, log_terms, -jnp.inf))

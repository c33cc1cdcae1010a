"""The least-squares problem that ALS solves for one set (Hu, Koren and Volinsky, 2008)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg
from jaxtyping import Array, ArrayLike, Float
from scipy import sparse

from ..common.arrays import product
from .sets import map_sets


def ridge_in_white(
    rows: Float[Array, "members d"], weights: Float[Array, " members"], confidence: ArrayLike
) -> Float[Array, " d"]:
    """Solve (I + confidence · Σ w z zᵀ) x = Σ w z, in the smaller of its two forms."""
    weighted, eye = rows * weights[:, None], jnp.eye(min(rows.shape))
    if len(rows) < rows.shape[1]:
        # The symmetric form needs roots of the weights, which have no derivative at 0.
        shares = jnp.linalg.solve(eye + confidence * product(weighted, rows.T), weights)
        return product(shares, rows)
    factor = linalg.cho_factor(eye + confidence * product(rows.T, weighted))
    return linalg.cho_solve(factor, weighted.sum(0))


@jax.jit
def _solve(white: Array, members: Array, weights: Array, confidence: float) -> Array:
    return jax.vmap(ridge_in_white, (0, 0, None))(white[members], weights, confidence)


def ridge_of_sets(white: Array, sets: sparse.csr_array, confidence: float) -> np.ndarray:
    """`ridge_in_white` for each set, whose entries are the weights."""
    return map_sets(lambda members, weights: _solve(white, members, weights, confidence), sets)


def half_sweep(
    table: np.ndarray, sets: sparse.csr_array, confidence: float, l2: float
) -> np.ndarray:
    """ALS's vector for each set, where a member counts 1 + `confidence` times an outsider."""
    variances, axes = np.linalg.eigh((table.T @ table).astype(float))
    basis = (axes / np.sqrt(np.maximum(variances + l2, 1e-6 * variances[-1]))).astype(np.float32)
    found = ridge_of_sets(jax.device_put(table @ basis), sets, confidence)
    return found @ (np.float32(1 + confidence) * basis.T)

"""EASE (Steck, 2019): a ridge regression of each item on all the others."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float
from scipy import sparse

from consistency_jax.common.arrays import ceil_div
from consistency_jax.common.devices.sizes import check_fits, device_bytes
from consistency_jax.common.errors import InputError
from consistency_jax.common.results import Result

from .recency import marks_of, recency_weights

# Items × items matrices: the Gram matrix, its factor, the inverse, the result, and the best one
# so far while tuning.
_MATRICES = 5
# Six panels take 0.84 n³ operations where one takes 2 n³ and endlessly many 0.67 n³.
_PANELS = 6
# From here on, the users' side takes fewer operations.
_ITEMS_PER_USER = 2


@dataclasses.dataclass(frozen=True, eq=False)
class EASE(Result):
    weights: Float[np.ndarray, "items items"]
    """What the row's item in a history adds to the score of the column's."""
    recency: float

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return recency_weights(histories, self.recency) @ self.weights


def check_ease_fits(items: int) -> None:
    job = f"EASE, whose matrix of {items:,} × {items:,} items is {4 * items**2 / 1e9:,.1f} GB,"
    remedy = "Raise `min_item`, or choose `model='als'` or `model='knn'`."
    check_fits(job, _MATRICES * 4 * items**2, device_bytes(), remedy)


def ease_weights(histories: sparse.csr_array, ridge: float) -> Float[np.ndarray, "items items"]:
    """B = I − P / diag(P) for P = (XᵀX + `ridge` I)⁻¹, where X marks the histories' items."""
    (users, items), marks = histories.shape, marks_of(histories)
    check_ease_fits(items)
    if _ITEMS_PER_USER * users < items:
        weights = _from_users((marks @ marks.T).toarray(), marks.toarray(), ridge)
    else:
        weights = _from_items((marks.T @ marks).toarray(), ridge)
    if not np.isfinite(np.asarray(weights).sum()):
        raise InputError(f"EASE has no solution in float32 at a `ridge` of {ridge:g}. Raise it.")
    return np.asarray(weights)


@jax.jit
def _from_items(gram: Array, ridge: float) -> Array:
    """A trailing block of P is the inverse for that block of the factor, which saves most work."""
    factor, items = _factor(gram, ridge), len(gram)
    size, lower = ceil_div(items, _PANELS), []
    for start in range(0, items, size):
        identity = jnp.eye(items - start, min(size, items - start))
        panel = cho_solve((factor[start:, start:], True), identity)
        lower.append(jnp.pad(panel, ((start, 0), (0, 0))))
    inverse = jnp.concatenate(lower, 1)
    off_diagonal = jnp.tril(inverse, -1)
    return (off_diagonal + off_diagonal.T) / -jnp.diag(inverse)


@jax.jit
def _from_users(gram: Array, marks: Array, ridge: float) -> Array:
    """Woodbury: `ridge` P = I − Xᵀ(XXᵀ + `ridge` I)⁻¹X, which inverts the smaller matrix."""
    half = solve_triangular(_factor(gram, ridge), marks, lower=True)
    hat = jnp.matmul(half.T, half, precision="highest")
    return jnp.where(jnp.eye(len(hat), dtype=bool), 0, hat / (1 - jnp.diag(hat)))


def _factor(gram: Array, ridge: float) -> Array:
    return jnp.linalg.cholesky(gram + ridge * jnp.eye(len(gram)), symmetrize_input=False)

"""Item-based nearest neighbours (Deshpande and Karypis, 2004)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from consistency_jax.common.progress import Progress
from consistency_jax.common.results import Result
from consistency_jax.search.selection import largest

from .recency import marks_of, recency_weights

# 16 MB of similarities.
_ENTRIES_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True, eq=False)
class ItemKNN(Result):
    """Each item of a history adds its similarity to the score of each of its neighbours."""

    similarities: Float[np.ndarray, "items k"]
    neighbors: Int[np.ndarray, "items k"]
    recency: float

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return (recency_weights(histories, self.recency) @ self._votes).toarray()

    @functools.cached_property
    def _votes(self) -> sparse.csr_array:
        items, k = self.neighbors.shape
        entries = self.similarities.ravel(), self.neighbors.ravel(), k * np.arange(items + 1)
        votes = sparse.csr_array(entries, (items, items), copy=True)
        votes.eliminate_zeros()
        return votes


def nearest_items(
    histories: sparse.csr_array, neighbors: int, shrinkage: float, progress: Progress | None = None
) -> tuple[Float[np.ndarray, "items k"], Int[np.ndarray, "items k"]]:
    """Each item's largest similarities to others, and those others. Earlier ones win ties.

    A similarity is n_ij / (√(n_i n_j) + `shrinkage`), where n counts the users of the items.
    """
    by_user, items = marks_of(histories), histories.shape[1]
    by_item, size = by_user.T.tocsr(), min(items, max(1, _ENTRIES_AT_ONCE // items))
    counts, found = jnp.asarray(np.diff(by_item.indptr), jnp.float32), []
    for start in range(0, items, size):
        rows = np.minimum(start + np.arange(size), items - 1)
        shared = (by_item[rows] @ by_user).toarray()
        best = _nearest(shared, rows, counts, shrinkage, min(neighbors, items))
        found.append(jax.device_get(best))
        if progress:
            progress(int(rows[-1]) + 1, items)
    similarities, others = (np.concatenate(part)[:items] for part in zip(*found, strict=True))
    return similarities, others


@functools.partial(jax.jit, static_argnums=4)
def _nearest(shared: Array, rows: Array, counts: Array, shrinkage: float, k: int) -> tuple:
    scale = jnp.sqrt(counts[rows, None] * counts) + shrinkage
    is_other = (shared > 0) & (rows[:, None] != jnp.arange(len(counts)))
    return largest(jnp.where(is_other, shared / scale, 0), k)

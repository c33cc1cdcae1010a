"""A fitted model's scores, a batch of users at a time, and checked before they are used."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import entry_rows, power_of_two
from consistency_jax.common.devices.sizes import is_cpu, sizes
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress
from consistency_jax.search.selection import largest
from consistency_jax.search.unseen import best_unseen

from ..data.splits import Split
from ..models.fitted import FittedModel, VectorModel
from .ranks import candidate_scores

# 16 MB of float32: enough to hide the cost of a call.
_ENTRIES_AT_ONCE = 2**22
# Below this squared length no inner product overflows.
_LONGEST = 1e38
# On a CPU, scoring this many items costs no more than gathering a user's candidates.
_FEW_ITEMS = 4096
_scores, _top_k = jax.jit(candidate_scores), jax.jit(largest, static_argnums=1)


class VectorBatch(NamedTuple):
    """Scores that are never written out."""

    users: np.ndarray
    items: jax.Array

    def best(self, seen: sparse.csr_array, top: int, progress: Progress | None) -> np.ndarray:
        return best_unseen(self.users, self.items, seen, top, progress)[1]

    def at(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """All from one program, so that equal items tie. `rows` is broadcast to `items`."""
        shape, rows, items = items.shape, np.broadcast_to(rows, items.shape).ravel(), items.ravel()
        if not len(rows):
            return np.zeros(shape, np.float32)
        size = min(8 * sizes().gathered_rows, power_of_two(len(rows)))
        pairs = np.pad(np.array([rows, items], np.int32), ((0, 0), (0, -len(rows) % size)))
        chunks, users = np.split(pairs, pairs.shape[1] // size, axis=1), jax.device_put(self.users)
        found = [_scores(users, self.items, own, theirs[:, None]) for own, theirs in chunks]
        return np.concatenate(found)[: len(rows), 0].reshape(shape)


class DenseBatch(NamedTuple):
    scores: np.ndarray

    def best(self, seen: sparse.csr_array, top: int, progress: Progress | None) -> np.ndarray:
        users, items = self.scores.shape
        scores = np.zeros((power_of_two(users), items), np.float32)
        # Adding 0 turns −0 into 0, which top_k would rank apart.
        np.add(self.scores, 0, out=scores[:users])
        scores[entry_rows(seen), seen.indices] = -np.inf
        best, found = (np.asarray(part)[:users] for part in _top_k(scores, top))
        return np.where(best > -np.inf, found, -1)

    def at(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.scores[rows, items]


Batch = VectorBatch | DenseBatch


def scored_batches(
    model: FittedModel, split: Split, users: np.ndarray, histories: sparse.csr_array, kept: int
) -> Iterator[tuple[slice, Batch]]:
    """Batches for a caller who keeps `kept` entries of each user."""
    (total, items), name = histories.shape, f"The model {type(model).__name__}"
    if not isinstance(model, FittedModel):
        raise InputError(f"{name} has no method scores(users, histories).")
    size = power_of_two(max(1, _ENTRIES_AT_ONCE // items))
    if isinstance(model, VectorModel):
        table = model.item_vectors()
        if np.ndim(table) != 2 or len(table) != items:
            raise InputError(
                f"{name} gave item vectors of shape {np.shape(table)} for {items:,} items."
            )
        check_sound(np.asarray(table, np.float32), split.item_ids, f"{name}'s vector of item")
        is_dense = items <= _FEW_ITEMS and is_cpu()
        searched: Any = _distinct_rows(table) if is_dense else jax.device_put(table)
        most = power_of_two(_ENTRIES_AT_ONCE // kept + 1) // 2 or 1
        for start in range(0, total, most):
            rows = slice(start, start + most)
            vectors = model.user_vectors(own := users[rows], histories[rows])
            vectors = _shaped(vectors, (len(own), table.shape[1]), f"{name} gave user vectors")
            check_sound(vectors, split.user_ids, f"{name}'s vector of user", own)
            if not is_dense:
                yield rows, VectorBatch(vectors, searched)
                continue
            for first in range(0, len(vectors), size):
                scores = (vectors[first : first + size] @ searched[0].T)[:, searched[1]]
                yield slice(start + first, start + first + len(scores)), DenseBatch(scores)
        return

    largest = np.finfo(np.float32).max
    for start in range(0, total, size):
        rows = slice(start, start + size)
        scores = model.scores(own := users[rows], histories[rows])
        # A copy, since the model may write its next scores to the same array.
        scores = _shaped(scores, (len(own), items), f"{name} gave scores").copy()
        if not np.isfinite(scores).all():
            if (is_nan := np.isnan(scores).any(1)).any():
                raise InputError(f"{name} gave NaN for user {split.user_ids[own[is_nan][0]]!r}.")
            # −∞ marks what is left out, and infinite scores would not tie.
            scores = scores.clip(-largest, largest)
        yield rows, DenseBatch(scores)


def _distinct_rows(table: Any) -> tuple[np.ndarray, Any]:
    """And where each row is among them: a matrix product may round equal rows apart."""
    table = np.asarray(table, np.float32)
    distinct, places = np.unique(table, axis=0, return_inverse=True)
    return (table, slice(None)) if len(distinct) == len(table) else (distinct, places.ravel())


def check_sound(
    vectors: np.ndarray, ids: Sequence[str], subject: str, rows: np.ndarray | None = None
) -> None:
    """Refuse a vector that could overflow a score. `rows` are their places in `ids`, if not all."""
    if not (is_sound := np.einsum("nd,nd->n", vectors, vectors) < _LONGEST).all():
        row = is_sound.argmin() if rows is None else rows[is_sound.argmin()]
        raise InputError(f"{subject} {ids[row]!r} is not finite, or too long.")


def _shaped(values: Any, shape: tuple[int, int], source: str) -> np.ndarray:
    values = values.toarray() if sparse.issparse(values) else values
    if np.shape(values) != shape:
        raise InputError(f"{source} of shape {np.shape(values)}, where {shape} was due.")
    return np.asarray(values, np.float32)

"""A model's exact top lists, among all its items or among some."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import ceil_div, power_of_two
from consistency_jax.common.progress import Progress

from ..data.splits import pair_matrix
from ..evaluation.rankings import best_items
from ..models.fitted import FittedModel, Tables, VectorModel

# Shorter lists of items share one compilation.
_LEAST_ROWS = 32
# Their vectors take about 100 MB.
_USERS_AT_ONCE = 2**18
# About 100 MB of excluded pairs.
_PAIRS_AT_ONCE = 2**22
_LOWEST = np.finfo(np.float32).min


@dataclasses.dataclass(frozen=True)
class _Sunk:
    """Scores under which every item that is not allowed ranks last."""

    model: FittedModel
    is_allowed: np.ndarray

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        scores: Any = self.model.scores(users, histories)
        scores = np.maximum(scores.toarray() if sparse.issparse(scores) else scores, _LOWEST / 2)
        return np.minimum(scores, np.where(self.is_allowed, -_LOWEST, _LOWEST), out=scores)


class Search:
    """Moving a large table takes longer than searching it, so a server keeps two on the device:
    the whole one, and that of the latest allowed items."""

    def __init__(self, model: FittedModel) -> None:
        self._model = model
        self._latest: tuple[np.ndarray, jax.Array] | None = None

    def best(
        self,
        users: np.ndarray | None,
        histories: sparse.csr_array,
        seen: sparse.csr_array,
        top: int,
        allowed: np.ndarray | None = None,
        progress: Progress | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `best_items`, among the rising item rows `allowed`."""
        model = self._model
        if isinstance(model, VectorModel):
            return self._by_vectors(model, users, histories, seen, top, allowed, progress)
        if allowed is None:
            return best_items(model, users, histories, seen, top, progress)
        is_allowed = np.bincount(allowed, minlength=seen.shape[1]) > 0
        scores, items = best_items(_Sunk(model, is_allowed), users, histories, seen, top, progress)
        return np.where(scores > _LOWEST, scores, -np.inf), np.where(scores > _LOWEST, items, -1)

    def _by_vectors(
        self,
        model: VectorModel,
        users: np.ndarray | None,
        histories: sparse.csr_array,
        seen: sparse.csr_array,
        top: int,
        allowed: np.ndarray | None,
        progress: Progress | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        found, (total, count) = [], seen.shape
        if allowed is not None and (count - len(allowed)) * total <= count:
            # So few pairs are cheaper to leave out than the table is to copy.
            blocked = np.flatnonzero(np.bincount(allowed, minlength=count) == 0)
            seen, allowed = _also_seen(seen, blocked), None
        for start in range(0, total, _USERS_AT_ONCE):

            def report(done: int, _: int, start: int = start) -> None:
                if progress:
                    progress(start + done, total)

            at = slice(start, start + _USERS_AT_ONCE)
            vectors = model.user_vectors(None if users is None else users[at], histories[at])
            found.append(
                _best_rows(vectors, self._whole, seen[at], top, report)
                if allowed is None
                else _best_among(vectors, self._table_of(allowed), allowed, seen[at], top, report)
            )
        scores, items = map(np.concatenate, zip(*found, strict=True))
        return scores, items

    @functools.cached_property
    def _whole(self) -> jax.Array:
        assert isinstance(self._model, VectorModel)
        return jax.device_put(self._model.item_vectors())

    def _table_of(self, allowed: np.ndarray) -> jax.Array:
        """Padded to a power of two, or to the catalogue, so that few sizes are ever compiled."""
        assert isinstance(self._model, VectorModel)
        if (latest := self._latest) is None or latest[0] is not allowed:
            items, count = np.asarray(self._model.item_vectors(), np.float32), len(allowed)
            size = min(len(items), power_of_two(max(count, _LEAST_ROWS)))
            table = items.take(np.pad(allowed, (0, size - count)), 0)
            # The mean row has the mean score, so it seldom reaches a list.
            table[count:] = table[: count : ceil_div(count, 2**12)].mean(0)
            self._latest = latest = allowed, jax.device_put(table)
        return latest[1]


def _best_rows(
    vectors: np.ndarray,
    table: jax.Array,
    seen: sparse.csr_array,
    top: int,
    progress: Progress | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    return best_items(Tables(vectors, table), np.arange(len(vectors)), seen, seen, top, progress)


def _best_among(
    vectors: np.ndarray,
    table: jax.Array,
    allowed: np.ndarray,
    seen: sparse.csr_array,
    top: int,
    progress: Progress | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The first rows of `table` are the allowed items, and the rest are padding."""
    count, size, seen = len(allowed), len(table), seen[:, allowed]
    seen.resize(len(vectors), size)
    scores, rows = _best_rows(vectors, table, seen, length := min(top, size), progress)
    # Padding that reached a list may have displaced an item, so these search again without it.
    again, step = np.flatnonzero((rows >= count).any(1)), ceil_div(_PAIRS_AT_ONCE, size)
    for own in (again[start : start + step] for start in range(0, len(again), step)):
        hidden = _also_seen(seen[own], np.arange(count, size))
        scores[own], rows[own] = _best_rows(vectors[own], table, hidden, length)
    items, padding = np.where(rows >= 0, allowed[rows], -1), ((0, 0), (0, top - length))
    return np.pad(scores, padding, constant_values=-np.inf), np.pad(
        items, padding, constant_values=-1
    )


def _also_seen(seen: sparse.csr_array, items: np.ndarray) -> sparse.csr_array:
    owners = np.repeat(np.arange(seen.shape[0]), len(items))
    return seen + pair_matrix(owners, np.tile(items, seen.shape[0]), seen.shape)

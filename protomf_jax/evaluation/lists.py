"""A model's exact top lists, under a request's rules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import ceil_div, entry_rows, power_of_two, room_for
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress
from consistency_jax.search.unseen import best_unseen

from ..models.fitted import FittedModel, Tables, VectorModel
from .rankings import shifted

# So few lists are made on the host, where no request waits for a compilation.
_FEW_USERS = 32
# 16 MB of scores at a time, and about 100 MB of users' vectors.
_SCORES_AT_ONCE, _USERS_AT_ONCE = 2**22, 2**18
MANY_LISTS = 100
"""From this many on, a request's lists can meet the shares of inclusion by themselves."""

Lists = tuple[np.ndarray, np.ndarray]
"""Scores and items, a row for each user. Where too few items are left, they end in −∞ and −1."""


class Request(NamedTuple):
    """Whose lists to make, and from which items."""

    model: FittedModel
    users: np.ndarray | None
    histories: sparse.csr_array
    seen: sparse.csr_array
    """The pairs that are not to be listed."""
    top: int
    allowed: np.ndarray | None = None
    """Whether each item may be listed."""
    adjust: Callable[[np.ndarray], Any] | None = None
    """Changes some users' written-out scores in place, before the best are chosen."""

    def rows(self, at: Any) -> "Request":
        users = None if self.users is None else self.users[at]
        return self._replace(users=users, histories=self.histories[at], seen=self.seen[at])

    def embedded(self) -> "Request":
        """With the users' vectors at hand, for repeated searches."""
        if not isinstance(self.model, VectorModel):
            return self
        vectors = self.model.user_vectors(self.users, self.histories)
        tables = Tables(vectors, self.model.item_vectors())
        return self._replace(model=tables, users=np.arange(len(vectors)))

    def lists(self, offsets: np.ndarray | None = None, progress: Progress | None = None) -> Lists:
        """`offsets` are added to the items' scores. Among tied items the earlier come first."""
        (total, items), parts = self.seen.shape, []
        is_searched = isinstance(self.model, VectorModel) and total > _FEW_USERS and not self.adjust
        size = _USERS_AT_ONCE if is_searched else ceil_div(_SCORES_AT_ONCE, items)
        for start in range(0, total, size):
            piece = self if total <= size else self.rows(slice(start, start + size))
            report = shifted(progress, start, total)
            if is_searched:
                parts.append(piece._searched(offsets, report))
                continue
            scores = piece.scores(offsets)
            if self.adjust:
                self.adjust(scores)
            parts.append(_best_of(scores, self.top))
            report(len(scores), total)
        scores, rows = map(np.concatenate, zip(*parts, strict=True))
        return scores, np.where(scores > -np.inf, rows, -1)

    def scores(self, offsets: np.ndarray | None = None) -> np.ndarray:
        """Of every item, with −∞ for what is not to be listed."""
        given: Any = self.model.scores(self.users, self.histories)
        given = np.asarray(given.toarray() if sparse.issparse(given) else given, np.float32)
        if np.isnan(given).any():
            raise InputError(f"The model {type(self.model).__name__} gave scores that are NaN.")
        scores = np.nan_to_num(given if offsets is None else given + offsets)
        scores[entry_rows(self.seen), self.seen.indices] = -np.inf
        return scores if self.allowed is None else np.where(self.allowed, scores, -np.inf)

    def _searched(self, offsets: np.ndarray | None, progress: Progress) -> Lists:
        """The table is padded, so that few sizes are ever compiled."""
        assert isinstance(self.model, VectorModel)
        vectors = self.model.user_vectors(self.users, self.histories)
        items = self.model.item_vectors()
        at: Any = slice(None) if self.allowed is None else np.flatnonzero(self.allowed)
        rows, seen = np.arange(len(items))[at], self.seen[:, at]
        table = np.zeros((room_for(max(len(rows), _FEW_USERS)), items.shape[1] + 1), np.float32)
        table[: len(rows), :-1] = items[at]
        table[: len(rows), -1] = 0 if offsets is None else offsets[at]
        queries = np.column_stack([vectors, np.ones(len(vectors), np.float32)])
        longest = np.prod([np.sqrt(np.einsum("nd,nd->n", x, x).max()) for x in (queries, table)])
        if not np.isfinite(longest):
            raise InputError(
                f"The model {type(self.model).__name__} has a vector that is not finite."
            )
        table[len(rows) :, -1] = -2 * longest - 1
        depth = min(len(table), self.top if self.top <= 10 else power_of_two(self.top))
        scores, places = best_unseen(queries, jax.device_put(table), seen, max(depth, 10), progress)
        padding = (0, 0), (0, max(0, self.top - scores.shape[1]))
        scores = np.where((places >= 0) & (places < len(rows)), scores, -np.inf)[:, : self.top]
        listed = rows.take(places[:, : self.top], mode="clip")
        return np.pad(scores, padding, constant_values=-np.inf), np.pad(listed, padding)


def _best_of(scores: np.ndarray, top: int) -> Lists:
    """Of the items that tie for the last place, it takes the earliest."""
    last = np.partition(scores, -top)[:, -top, None]
    is_above, is_tied = scores > last, scores == last
    is_tied &= np.cumsum(is_tied, 1, np.int32) <= top - is_above.sum(1, keepdims=True)
    items = np.nonzero(is_above | is_tied)[1].reshape(-1, top)
    best = np.take_along_axis(scores, items, 1)
    order = np.argsort(-best, kind="stable")
    return np.take_along_axis(best, order, 1), np.take_along_axis(items, order, 1)

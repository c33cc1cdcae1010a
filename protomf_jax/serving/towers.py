"""Two towers and their parameters as a fitted model."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from scipy import sparse

from consistency_jax.common.arrays import padded_rows, power_of_two
from consistency_jax.common.errors import InputError

from ..data.interactions import entry_rows
from ..data.splits import Split
from ..data.strengths import strengths_in
from ..hyperparameters import Hyperparameters
from ..models.history import history_contributions, pooled_rows
from ..models.towers import OF_EACH_ITEM, Encoding, Parameters, TwoTowers, encode, map_items
from .new_users import fitted_rows
from .vectors import InnerProduct

_encode = jax.jit(encode, static_argnums=0)
# A tower's intermediate values are several times its result, so large tables go in pieces.
_ROWS_AT_ONCE = 2**16
# Each user who is folded in scores the whole catalogue at every step.
_FOLDED_AT_ONCE = 256
# Histories up to this length share one compilation.
_LEAST_LENGTH = 64


@dataclasses.dataclass(frozen=True)
class TowerModel(InnerProduct):
    towers: TwoTowers
    params: Parameters
    hyper: Hyperparameters
    split: Split

    def __post_init__(self) -> None:
        """Flax ignores parameters that it does not expect, so the scores would be wrong."""
        widths = self.towers.row_widths
        rows = (np.zeros((1, width), np.float32) for width in widths)
        made = jax.eval_shape(self.towers.init, jax.random.key(0), *rows, self.hyper)
        expected = _shapes(made.get("params", {})) | {
            f"the {side} table": (count, width)
            for side, count, width in zip(
                ("user", "item"), self.split.train.shape, widths, strict=True
            )
        }
        found = _shapes(self.params.towers) | {
            "the user table": np.shape(self.params.users),
            "the item table": np.shape(self.params.items),
        }
        if self.params.history is not None:
            for name in OF_EACH_ITEM:
                expected[f"the {name}"] = (len(self.split.item_ids),)
                found[f"the {name}"] = np.shape(self.params.history.get(name, ()))
        for name in expected | found:
            if expected.get(name) != found.get(name):
                raise InputError(
                    f"The parameters do not fit {type(self.towers).__name__} on this split: "
                    f"{name} is {found.get(name, 'absent')} and should be "
                    f"{expected.get(name, 'absent')}. For a model of your own, pass `towers` to "
                    "train, or its vectors to Run.from_vectors."
                )

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        if self.params.history is not None:
            return self._pooled(histories)
        return (
            self._vectors_of(self.folded_rows(histories)) if users is None else self._users[users]
        )

    def item_vectors(self) -> np.ndarray:
        return self._items

    def encodings(self) -> tuple[Encoding, Encoding]:
        params = self.params
        if params.history is not None:
            params = dataclasses.replace(params, users=pooled_rows(params, self.split.history()))
        return _encode(self.towers, params, self.hyper)

    def contributions(self, history: sparse.csr_array, item: int) -> tuple[np.ndarray, float]:
        """Where users are histories: what each entry of one adds to a score, and the bias."""
        return history_contributions(
            self.towers, self.params, self.hyper, history, self._items[item]
        )

    @functools.cached_property
    def _users(self) -> np.ndarray:
        return np.asarray(self._encoded(self.params.users, slice(1))[0].vectors)

    @functools.cached_property
    def _items(self) -> np.ndarray:
        count, user = len(self.params.items), self.params.users[:1]
        first = np.asarray(self._encoded(user, slice(_ROWS_AT_ONCE))[1].vectors)
        if count <= _ROWS_AT_ONCE:
            return first
        items = np.pad(first, ((0, count - len(first)), (0, 0)))
        for start in range(_ROWS_AT_ONCE, count, _ROWS_AT_ONCE):
            at = slice(min(start, count - _ROWS_AT_ONCE), start + _ROWS_AT_ONCE)
            items[at] = self._encoded(user, at)[1].vectors
        return items

    def _encoded(self, user_rows: Any, items: slice) -> tuple[Encoding, Encoding]:
        piece = map_items(lambda table: np.asarray(table)[items], self.params)
        piece = dataclasses.replace(piece, users=np.asarray(user_rows))  # type: ignore[arg-type]
        return _encode(self.towers, piece, self.hyper)

    def _vectors_of(self, rows: np.ndarray) -> np.ndarray:
        padded = np.pad(rows, ((0, power_of_two(len(rows)) - len(rows)), (0, 0)))
        return np.asarray(self._encoded(padded, slice(1))[0].vectors)[: len(rows)]

    def _pooled(self, histories: sparse.csr_array) -> np.ndarray:
        pieces = []
        for start in range(0, max(histories.shape[0], 1), _ROWS_AT_ONCE):
            rows = np.asarray(pooled_rows(self.params, histories[start : start + _ROWS_AT_ONCE]))
            pieces.append(self._vectors_of(rows))
        return np.concatenate(pieces)

    def folded_rows(self, histories: sparse.csr_array) -> np.ndarray:
        """Where users are a table: the rows that these histories would have in it."""
        hyper, total = self.hyper, float(self.split.train.nnz)
        if self.split.train_age is None:
            hyper = dataclasses.replace(hyper, recency=0.0)
        oldest_first = np.lexsort((-histories.data, entry_rows(histories)))
        lists, strengths = np.split(oldest_first, histories.indptr[1:-1]), strengths_in(histories)
        size = min(_FOLDED_AT_ONCE, power_of_two(len(lists)))
        shape, found = (size, power_of_two(max(_LEAST_LENGTH, *map(len, lists)))), []
        items = np.append(histories.indices, -1).astype(np.int32)
        for at in range(0, len(lists), size):
            entries = padded_rows(lists[at : at + size], shape)
            own = None if strengths is None else np.append(strengths, np.float32(0))[entries]
            known = self.towers, self.params, hyper
            found.append(fitted_rows(*known, items[entries], total, strengths=own))
        return np.concatenate(found)[: len(lists)]


def _shapes(tree: Any) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(leaf) for name, leaf in flatten_dict(dict(tree), sep="/").items()}

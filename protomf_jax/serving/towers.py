"""Two towers and their parameters as a fitted model."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from scipy import sparse

from consistency_jax.common.arrays import power_of_two
from consistency_jax.common.devices.sizes import sizes
from consistency_jax.common.errors import InputError

from ..data.batches import Histories
from ..data.splits import Split
from ..hyperparameters import Hyperparameters
from ..models.encoding import encode_items, encode_users, encoder_of
from ..models.history import history_contributions
from ..models.towers import Encoding, Parameters, TwoTowers, map_items
from ..models.users import UserEncoder
from .vectors import InnerProduct

_items, _users, _contributions = (
    jax.jit(function, static_argnums=0)
    for function in (encode_items, encode_users, history_contributions)
)
# Shorter histories share one compilation.
_LEAST_ENTRIES = 2**10


@dataclasses.dataclass(frozen=True)
class TowerModel(InnerProduct):
    towers: TwoTowers
    params: Parameters
    hyper: Hyperparameters
    split: Split
    encoder: UserEncoder

    def __post_init__(self) -> None:
        """Flax ignores parameters that it does not expect, so the scores would be wrong."""
        data = self.split.train.shape, self.split.train_age is not None, 1.0
        init = functools.partial(self.encoder.init, jax.random.key(0), self.towers)
        expected, actual = map(
            _shapes, (jax.eval_shape(lambda: init(self.hyper, *data)), self.params)
        )
        for name in (n for n in expected | actual if expected.get(n) != actual.get(n)):
            raise InputError(
                f"The parameters do not fit {type(self.towers).__name__} on this split: {name} is "
                f"{actual.get(name, 'absent')} and should be {expected.get(name, 'absent')}. For a "
                "model of your own, pass `towers` to train, or its vectors to Run.from_vectors."
            )

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        pieces = self._in_pieces(_users, users, histories)
        return np.concatenate([np.asarray(piece.vectors)[:count] for piece, count in pieces])

    def item_vectors(self) -> np.ndarray:
        return self._item_vectors

    def user_rows(self, histories: sparse.csr_array) -> np.ndarray:
        """The embeddings of new users."""
        pieces = self._in_pieces(_user_rows, None, histories)
        return np.concatenate([np.asarray(rows)[:count] for rows, count in pieces])

    def encodings(self) -> tuple[Encoding, Encoding]:
        users = self._in_pieces(_users, np.arange(len(self.split.user_ids)), self.split.history())
        return _joined(list(users)), _joined(list(self._item_pieces()))

    def contributions(
        self, history: sparse.csr_array, item: int
    ) -> tuple[np.ndarray, float] | None:
        """What each entry of one history adds to a score, and the bias; None for a table."""
        if self.params.history is None:
            return None
        entries, vector = _padded(history, 1), self._item_vectors[item]
        shares = _contributions(self.towers, self._on_device, self.hyper, entries, vector[:-1])
        return np.asarray(shares, float)[: history.nnz], float(vector[-1])

    @functools.cached_property
    def _on_device(self) -> Parameters:
        return jax.device_put(self.params)

    @functools.cached_property
    def _item_vectors(self) -> np.ndarray:
        return np.concatenate([np.asarray(piece.vectors)[:n] for piece, n in self._item_pieces()])

    def _item_pieces(self) -> Any:
        """A tower's intermediate values are several times its result, so it takes pieces."""
        total, params = len(self.params.items), jax.device_get(self.params)
        size = min(8 * sizes().gathered_rows, power_of_two(total))
        for start in range(0, total, size):
            rows = np.arange(start, start + size)
            piece = map_items(lambda table, rows=rows: table.take(rows, 0, mode="clip"), params)
            piece = dataclasses.replace(piece, users=None)
            yield _items(self.towers, piece, self.hyper), total - start

    def _in_pieces(
        self, function: Any, users: np.ndarray | None, histories: sparse.csr_array
    ) -> Any:
        """The results for padded pieces of the users, each with the count that is real."""
        total, hyper, pairs = histories.shape[0], self.hyper, float(self.split.train.nnz)
        size = 1 if total == 1 else min(sizes().scan_queries, max(32, power_of_two(total)))
        if self.split.train_age is None:
            hyper = dataclasses.replace(hyper, recency=0.0)
        for start in range(0, max(total, 1), size):
            rows = None if users is None else np.resize(users[start : start + size], size)
            entries = _padded(histories[start : start + size] if total > size else histories, size)
            yield function(self.towers, self._on_device, hyper, rows, entries, pairs), total - start


@functools.partial(jax.jit, static_argnums=0)
def _user_rows(towers: TwoTowers, params: Parameters, *request: Any) -> jax.Array:
    return encoder_of(params).user_rows(towers, params, *request)


def _padded(histories: sparse.csr_array, users: int) -> Histories:
    return Histories.from_matrix(histories, users, power_of_two(max(histories.nnz, _LEAST_ENTRIES)))


def _joined(pieces: list[tuple[Encoding, int]]) -> Encoding:
    vectors, similarities = (
        np.concatenate([np.asarray(getattr(piece, name))[:count] for piece, count in pieces])
        for name in ("vectors", "similarities")
    )
    return Encoding(vectors, similarities, pieces[0][0].prototypes)  # type: ignore[arg-type]


def _shapes(params: Parameters) -> dict[str, tuple[int, ...]]:
    leaves = flatten_dict(vars(params), sep="/")
    return {name: np.shape(leaf) for name, leaf in leaves.items() if leaf is not None}

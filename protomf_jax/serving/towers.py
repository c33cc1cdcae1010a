"""Two towers and their parameters as a fitted model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from scipy import sparse

from consistency_jax.common.arrays import power_of_two, room_for
from consistency_jax.common.devices.sizes import sizes
from consistency_jax.common.errors import InputError

from ..data.batches import Histories
from ..data.splits import Split
from ..hyperparameters import Hyperparameters
from ..models.acf import ACF
from ..models.encoding import encode_items, encode_users, encoder_of
from ..models.history import history_contributions
from ..models.pooling import log_decays, with_gains
from ..models.sparse import mixed_vectors
from ..models.towers import (
    Encoding,
    Parameters,
    TwoTowers,
    inverse_lengths,
    map_items,
    unit_rows,
    widened,
)
from ..models.users import UserEncoder
from .vectors import InnerProduct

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
        return self._of_users(_jit(encode_users, "vectors"), users, histories)

    def item_vectors(self) -> np.ndarray:
        return self._item_vectors

    def user_rows(self, histories: sparse.csr_array) -> np.ndarray:
        """The embeddings of new users."""
        return self._of_users(_jit(_user_rows), None, histories)

    def encodings(self) -> tuple[Encoding, Encoding]:
        everyone = np.arange(len(self.split.user_ids)), self.split.history()
        nearness = (
            self._of_users(_jit(encode_users, "similarities"), *everyone),
            self._of_items(_jit(encode_items, "similarities")),
        )
        vectors = self.user_vectors(*everyone), self._item_vectors
        rows = (np.zeros((1, width), np.float32) for width in self.towers.row_widths)
        sides: Any = self.towers.apply({"params": self.params.towers}, *rows, self.hyper)
        prototypes = (side.prototypes for side in sides)
        first, second = map(Encoding, vectors, nearness, prototypes)  # type: ignore[arg-type]
        return first, second

    def memberships(self) -> sparse.csr_array | None:
        """Items × sparse prototypes. Times the prototypes' vectors, they give the items'."""
        if self.params.members is None:
            return None
        weights = self._of_items(_jit(_item_weights))
        (items, slots), count = weights.shape, len(self.params.towers["prototypes"])
        places = np.asarray(self.params.members, np.int32).ravel(), slots * np.arange(items + 1)
        matrix = sparse.csr_array((weights.ravel(), *places), (items, count))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def linear_pooling(self) -> dict[str, np.ndarray]:
        """For NumPy: a history's query is the sum over `decays` of its decayed `rows` at unit
        length times their `maps`, brought to the length `scale`. Empty if the model is not so."""
        towers, pooling = self.towers.for_unit_length(), self.params.history
        if pooling is None or self.hyper.k_user is not None or isinstance(towers, ACF):
            return {}
        decays, (count, width) = np.exp(log_decays(pooling)), self.params.items.shape
        maps = np.reshape(pooling.get("mixing", np.eye(width)), (len(decays) * width, -1))
        plain = dataclasses.replace(self.hyper, score_scale=1.0)
        maps = UserEncoder().served(towers, self.params, "user", maps, plain).vectors
        arrays = {
            "rows": with_gains(pooling, unit_rows(self.params.items), jax.numpy.arange(count)),
            "decays": decays,
            "maps": maps.reshape(len(decays), width, -1),
            "scale": self.hyper.score_scale,
        }
        return {name: np.asarray(array, np.float32) for name, array in arrays.items()}

    def contributions(
        self, users: Any, history: sparse.csr_array, vector: np.ndarray
    ) -> np.ndarray:
        """What each entry of one history adds to its query's product with `vector`."""
        entries = _padded(history, 1)
        shares = _jit(history_contributions)(
            self.towers, self._on_device, self.hyper, entries, vector
        )
        return np.asarray(shares, float)[: history.nnz]

    @functools.cached_property
    def _on_device(self) -> Parameters:
        """Histories only look items up, so spare rows let a grown catalogue reuse the programs."""
        spare = room_for(len(self.params.items)) - len(self.params.items)
        is_known = np.arange(len(self.params.items) + spare * (self.params.users is None))
        return jax.device_put(widened(self.params, is_known < len(self.params.items)))

    @functools.cached_property
    def _item_vectors(self) -> np.ndarray:
        return self._of_items(_jit(encode_items, "vectors"))

    def _of_items(self, function: Callable) -> np.ndarray:
        """A tower's intermediate values are several times its result, so it takes pieces."""
        total, params = len(self.params.items), dataclasses.replace(self.params, users=None)
        size, pieces = min(8 * sizes().gathered_rows, power_of_two(total)), []
        for start in range(0, total, size):
            rows = np.arange(start, start + size)
            piece = map_items(lambda t, rows=rows: np.asarray(t).take(rows, 0, mode="clip"), params)
            pieces.append(np.asarray(function(self.towers, piece, self.hyper))[: total - start])
        return np.concatenate(pieces)

    def _of_users(
        self, function: Callable, users: np.ndarray | None, histories: sparse.csr_array
    ) -> np.ndarray:
        total, hyper, pairs = histories.shape[0], self.hyper, float(self.split.train.nnz)
        size, pieces = next(n for n in (1, 32, sizes().scan_queries) if n >= min(total, 33)), []
        users = None if self.params.users is None else users  # One program serves all histories.
        if self.split.train_age is None:
            hyper = dataclasses.replace(hyper, recency=0.0)
        for start in range(0, max(total, 1), size):
            rows = None if users is None else np.resize(users[start : start + size], size)
            entries = _padded(histories[start : start + size] if total > size else histories, size)
            piece = function(self.towers, self._on_device, hyper, rows, entries, pairs)
            pieces.append(np.asarray(piece)[: total - start])
        return np.concatenate(pieces)


@functools.cache
def _jit(function: Callable, field: str | None = None) -> Any:
    """With a `field`, it computes only that part of an encoding."""

    def part(*arguments: Any) -> jax.Array:
        return getattr(function(*arguments), field or "")

    return jax.jit(part if field else function, static_argnums=0)


def _user_rows(towers: TwoTowers, params: Parameters, *request: Any) -> jax.Array:
    return encoder_of(params).user_rows(towers, params, *request)


@jax.default_matmul_precision("highest")
def _item_weights(towers: Any, params: Any, hyper: Hyperparameters) -> jax.Array:
    weights = towers.kept_weights(params.weights, hyper)
    vectors = mixed_vectors(params.towers["prototypes"], params.members.astype(int), weights)
    return weights * inverse_lengths(vectors)


def _padded(histories: sparse.csr_array, users: int) -> Histories:
    """To a power of four times the least size, so that few shapes are ever compiled."""
    doublings = (max(histories.nnz - 1, 0) // _LEAST_ENTRIES).bit_length()
    return Histories.from_matrix(histories, users, _LEAST_ENTRIES << doublings + doublings % 2)


def _shapes(params: Parameters) -> dict[str, tuple[int, ...]]:
    leaves = flatten_dict(vars(params), sep="/")
    # Pooling takes any number of averages.
    names = (name for name in leaves if name not in ("history/decay", "history/mixing"))
    return {name: np.shape(leaves[name]) for name in names if leaves[name] is not None}

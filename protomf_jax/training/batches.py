"""Training data on the device, in batches of users, of parts of users or of interactions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy import sparse

from consistency_jax.common.arrays import ceil_div, take_rows
from consistency_jax.common.errors import InputError, unknown_name

from ..data.candidates import draw_candidates
from ..data.interactions import entry_rows, item_counts
from ..data.splits import Split
from ..hyperparameters import Hyperparameters
from .negatives import NegativeSampler
from .shared_negatives import SharedNegatives

_VALIDATION_STREAM = 3  # Apart from the streams of `evaluate`.
SEGMENT = 64
"""On a sampled catalogue, a user with more positives than this is cut into equal segments."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Users, and positives of theirs as a flat, padded list of pairs."""

    users: Int[Array, " users"]
    user_mask: Bool[Array, " users"]
    user_activity: Int[Array, " users"]
    pair_user: Int[Array, " pairs"]
    pair_item: Int[Array, " pairs"]
    pair_mask: Bool[Array, " pairs"]
    pair_log_age: Float[Array, " pairs"]
    log_age_ladder: Float[Array, " most_activity"]
    """The first n are the log ages of a user with n positives."""
    negatives: NegativeSampler | SharedNegatives
    has_whole_users: bool = dataclasses.field(metadata={"static": True})

    def weights(self, hyper: Hyperparameters) -> tuple[Array, Array]:
        """Each user's and each pair's share of the loss."""
        activity = jnp.maximum(self.user_activity, 1)
        totals = take_rows(jnp.cumsum(jnp.exp(-self.log_age_ladder * hyper.recency)), activity - 1)
        users = self.user_mask * jnp.exp(jnp.log(activity) * (1 - hyper.activity_discount))
        pairs = jnp.exp(-self.pair_log_age * hyper.recency) * self.pair_mask
        pairs *= take_rows(users / totals, self.pair_user)
        if isinstance(self.negatives, SharedNegatives):
            users = jax.ops.segment_sum(pairs, self.pair_user, len(users))
        elif not self.has_whole_users:
            users = pairs
        total = jnp.maximum(users.sum(), 1e-12)
        return users / total, pairs / total


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _ByUser:
    """Users are sorted by activity and cut into strata, one per slot of a batch. Every batch takes
    one user from each stratum, so all hold about as many positives and need little padding."""

    slots: Int[Array, "batch steps"]
    pair_slot: Int[Array, " pairs"]
    pair_offset: Int[Array, " pairs"]

    @classmethod
    def of(cls, train: sparse.csr_array, batch_size: int) -> "_ByUser":
        return cls.of_sizes(np.diff(train.indptr), batch_size)

    @classmethod
    def of_sizes(cls, activity: np.ndarray, batch_size: int) -> "_ByUser":
        strata = _padded(np.argsort(-activity, kind="stable"), batch_size)
        room = activity[strata[:, 0]]
        slot = np.repeat(np.arange(len(strata)), room)
        offset = np.arange(len(slot)) - (np.cumsum(room) - room)[slot]
        return cls(*(jnp.asarray(array.astype(np.int32)) for array in (strata, slot, offset)))

    def shuffle(self, key: PRNGKeyArray) -> Array:
        return jax.random.permutation(key, self.slots, axis=1, independent=True).T

    def pairs(self, row_starts: Array, row: Array) -> tuple[Array, Array, Array, Array]:
        """The users, and each pair's slot, entry and mask."""
        users = jnp.maximum(row, 0)
        entries = take_rows(take_rows(row_starts, users), self.pair_slot) + self.pair_offset
        stops = take_rows(row_starts, row + 1)
        return users, self.pair_slot, entries, entries < take_rows(stops, self.pair_slot)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _ByInteraction:
    """Each slot of a batch is one pair, so a user may fill several."""

    slots: Int[Array, "batch steps"]
    owners: Int[Array, " interactions"]

    @classmethod
    def of(cls, train: sparse.csr_array, batch_size: int) -> "_ByInteraction":
        arrays = _padded(np.arange(train.nnz), batch_size), entry_rows(train)
        return cls(*(jnp.asarray(array.astype(np.int32)) for array in arrays))

    def shuffle(self, key: PRNGKeyArray) -> Array:
        # Padding stays in the last slot, so that no batch is empty.
        order = jnp.append(jax.random.permutation(key, len(self.owners)), -1)
        return order[self.slots].T

    def pairs(self, row_starts: Array, row: Array) -> tuple[Array, Array, Array, Array]:
        entries = jnp.maximum(row, 0)
        return take_rows(self.owners, entries), jnp.arange(len(row)), entries, row >= 0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _BySegment:
    """Segments take the place of users. Of a user's m segments, each has every m-th positive."""

    strata: _ByUser
    owners: Int[Array, " segments"]
    numbers: Int[Array, " segments"]

    @classmethod
    def of(cls, train: sparse.csr_array, batch_size: int) -> "_BySegment":
        activity = np.diff(train.indptr)
        counts = segment_counts(activity)
        owners = np.repeat(np.arange(len(counts)), counts)
        numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        strata = _ByUser.of_sizes(ceil_div(activity[owners] - numbers, counts[owners]), batch_size)
        return cls(strata, *(jnp.asarray(array.astype(np.int32)) for array in (owners, numbers)))

    @property
    def slots(self) -> Array:
        return self.strata.slots

    def shuffle(self, key: PRNGKeyArray) -> Array:
        return self.strata.shuffle(key)

    def pairs(self, row_starts: Array, row: Array) -> tuple[Array, Array, Array, Array]:
        users, slot = take_rows(self.owners, row), self.strata.pair_slot
        starts, stops = take_rows(row_starts, users), take_rows(row_starts, users + 1)
        firsts, strides = starts + take_rows(self.numbers, row), segment_counts(stops - starts)
        entries = take_rows(firsts, slot) + take_rows(strides, slot) * self.strata.pair_offset
        return users, slot, entries, entries < take_rows(jnp.where(row < 0, 0, stops), slot)


def segment_counts(activity: Any) -> Any:
    return ceil_div(activity, SEGMENT) + (activity == 0)


LAYOUTS: dict[str, type[_ByUser | _ByInteraction]] = {
    "users": _ByUser,
    "interactions": _ByInteraction,
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingData:
    """What training may know of a split. Nothing in it depends on the test part."""

    row_starts: Int[Array, " users_plus_1"]
    positives: Int[Array, " interactions"]
    log_ages: Float[Array, " interactions"]
    log_age_ladder: Float[Array, " most_activity"]
    layout: _ByUser | _ByInteraction | _BySegment
    negatives: NegativeSampler | SharedNegatives
    item_counts: Int[Array, " items"] | None = None
    """Kept only for a sampled catalogue."""
    validation_users: Int[Array, " n"]
    validation_candidates: Int[Array, "n candidates"]
    items: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        split: Split,
        *,
        batch_size: int = 256,
        batch: str = "users",
        negative_power: float = 0.0,
        shared_negatives: int | None = None,
        seed: int = 0,
    ) -> "TrainingData":
        """Lay out batches of at most `batch_size` users, or interactions.

        Training negatives go by count^`negative_power`. `seed` draws validation negatives.
        `shared_negatives` chooses the path for large catalogues: each step then sees a sample of
        that many items, takes segments of users, and updates only the rows that it touches.
        """
        if batch not in LAYOUTS:
            raise unknown_name("batch", batch, LAYOUTS)
        if batch_size < 1:
            raise InputError(f"A batch needs a size of at least 1, not {batch_size}.")
        if shared_negatives is not None and (shared_negatives < 1 or batch != "users"):
            raise InputError(
                "Shared negatives need batches of users and a size of at least 1, not "
                f"{batch} and {shared_negatives}."
            )
        train, rng = split.train, np.random.default_rng([seed, _VALIDATION_STREAM])
        candidates = draw_candidates(rng, split.validation, train + split.validation)
        ages = np.zeros(train.nnz) if split.train_age is None else split.train_age
        ladder = np.arange(np.diff(train.indptr).max()) * (split.train_age is not None)
        if shared_negatives is None:
            drawing: dict[str, Any] = {
                "layout": LAYOUTS[batch].of(train, batch_size),
                "negatives": NegativeSampler.from_pairs(train, negative_power),
            }
        else:
            counts = item_counts(train).astype(np.int32)
            drawing = {
                "layout": _BySegment.of(train, batch_size),
                "negatives": SharedNegatives.from_counts(counts, shared_negatives),
                "item_counts": counts,
            }
        on_host = cls(
            row_starts=train.indptr.astype(np.int32),
            positives=train.indices.astype(np.int32),
            log_ages=jnp.asarray(np.log1p(ages, dtype=np.float32)),
            log_age_ladder=np.log1p(ladder, dtype=np.float32),
            validation_users=jnp.asarray(candidates.users),
            validation_candidates=jnp.asarray(candidates.items),
            items=train.shape[1],
            **drawing,
        )
        return jax.device_put(on_host)

    @property
    def users(self) -> int:
        return len(self.row_starts) - 1

    @property
    def is_sampled(self) -> bool:
        """Whether a step sees a sample of the catalogue, and updates its own rows alone."""
        return isinstance(self.negatives, SharedNegatives)

    @property
    def steps(self) -> int:
        """Batches in an epoch."""
        return self.layout.slots.shape[1]

    def shuffle(self, key: PRNGKeyArray) -> Int[Array, "steps batch"]:
        """An epoch's batches, padded with −1. Each user, segment or pair appears once."""
        return self.layout.shuffle(key)

    def batch(self, row: Int[Array, " batch"]) -> Batch:
        """The batch for one row of `shuffle`."""
        users, pair_user, entries, pair_mask = self.layout.pairs(self.row_starts, row)
        return Batch(
            users=users,
            user_mask=row >= 0,
            user_activity=take_rows(self.row_starts, users + 1) - take_rows(self.row_starts, users),
            pair_user=pair_user,
            pair_item=take_rows(self.positives, entries),
            pair_mask=pair_mask,
            pair_log_age=take_rows(self.log_ages, entries),
            log_age_ladder=self.log_age_ladder,
            negatives=self.negatives,
            has_whole_users=isinstance(self.layout, _ByUser),
        )


def _padded(numbers: np.ndarray, batch_size: int) -> np.ndarray:
    """Slots × steps."""
    steps = ceil_div(len(numbers), batch_size)
    return np.pad(numbers, (0, -len(numbers) % steps), constant_values=-1).reshape(-1, steps)

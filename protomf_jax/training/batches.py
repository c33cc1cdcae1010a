"""Training data on the device, and batches of users with all their positives.

Users are sorted by activity and cut into strata, one per slot of a batch. Every batch takes one
user from each stratum, so all batches hold about as many positives and need little padding.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from consistency_jax.errors import InputError
from consistency_jax.tiling import ceil_div, take_rows

from ..data.candidates import draw_candidates
from ..data.interactions import item_counts
from ..data.splits import Split

_VALIDATION_STREAM = 3  # Apart from the streams of `evaluate`.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Users, and their positives as a flat, padded list of pairs."""

    users: Int[Array, " users"]
    user_mask: Bool[Array, " users"]
    pair_user: Int[Array, " pairs"]
    pair_item: Int[Array, " pairs"]
    pair_mask: Bool[Array, " pairs"]
    pair_log_age: Float[Array, " pairs"]
    user_activity: Int[Array, " users"]
    item_counts: Int[Array, " items"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainingData:
    """What training may know of a split. Nothing in it depends on the test part."""

    row_starts: Int[Array, " users_plus_1"]
    positives: Int[Array, " interactions"]
    item_counts: Int[Array, " items"]
    strata: Int[Array, "batch steps"]
    pair_slot: Int[Array, " pairs"]
    pair_offset: Int[Array, " pairs"]
    validation_users: Int[Array, " n"]
    validation_candidates: Int[Array, "n candidates"]
    log_ages: Float[Array, " interactions"]

    @classmethod
    def of(cls, split: Split, *, batch_size: int = 256, seed: int = 0) -> "TrainingData":
        """Lay out batches of at most `batch_size` users; `seed` draws validation negatives."""
        if batch_size < 1:
            raise InputError(f"A batch needs at least one user, not {batch_size}.")
        train = split.train
        activity = np.diff(train.indptr)
        steps = ceil_div(len(activity), batch_size)
        ranked = np.argsort(-activity, kind="stable")
        strata = np.pad(ranked, (0, -len(ranked) % steps), constant_values=-1).reshape(-1, steps)
        room = activity[strata[:, 0]]
        slot = np.repeat(np.arange(len(strata)), room)
        offset = np.arange(len(slot)) - (np.cumsum(room) - room)[slot]
        rng = np.random.default_rng([seed, _VALIDATION_STREAM])
        candidates = draw_candidates(rng, split.validation, train + split.validation)
        arrays = train.indptr, train.indices, item_counts(train), strata, slot, offset, *candidates
        ages = np.zeros(train.nnz) if split.train_age is None else split.train_age
        whole = [array.astype(np.int32) for array in arrays]
        return cls(*jax.device_put([*whole, np.log1p(ages, dtype=np.float32)]))

    @property
    def users(self) -> int:
        return len(self.row_starts) - 1

    @property
    def items(self) -> int:
        return len(self.item_counts)

    @property
    def steps(self) -> int:
        """Batches in an epoch."""
        return self.strata.shape[1]

    def shuffle(self, key: PRNGKeyArray) -> Int[Array, "steps batch"]:
        """An epoch's batches of users, padded with −1. Each user appears once."""
        return jax.random.permutation(key, self.strata, axis=1, independent=True).T

    def batch(self, users: Int[Array, " batch"]) -> Batch:
        """The batch for one row of `shuffle`."""
        is_real, users = users >= 0, jnp.maximum(users, 0)
        starts = take_rows(self.row_starts, users)
        activity = (take_rows(self.row_starts, users + 1) - starts) * is_real
        entries = take_rows(starts, self.pair_slot) + self.pair_offset
        return Batch(
            users=users,
            user_mask=is_real,
            pair_user=self.pair_slot,
            pair_item=take_rows(self.positives, entries),
            pair_mask=self.pair_offset < take_rows(activity, self.pair_slot),
            pair_log_age=take_rows(self.log_ages, entries),
            user_activity=activity,
            item_counts=self.item_counts,
        )


def user_weights(batch: Batch) -> Float[Array, " users"]:
    """Each user's share of the batch's positives."""
    return batch.user_activity / jnp.maximum(batch.user_activity.sum(), 1)


def pair_weights(batch: Batch, recency: ArrayLike) -> Float[Array, " pairs"]:
    """Each user's weight, divided among their positives."""
    weights = jnp.exp(-batch.pair_log_age * recency) * batch.pair_mask
    totals = jax.ops.segment_sum(weights, batch.pair_user, len(batch.users), True)
    scales = user_weights(batch) / jnp.where(totals > 0, totals, 1)
    return weights * take_rows(scales, batch.pair_user)


def draw_negatives(
    key: PRNGKeyArray, batch: Batch, count: int, power: float
) -> Int[Array, "pairs count"]:
    """Items outside each pair's user's positives, in proportion to their count^power.

    They are drawn with replacement by inverting each user's cumulative weights, so nothing is
    rejected. A user with no such item gets −1.
    """
    items = len(batch.item_counts)
    weights = jnp.maximum(batch.item_counts, 1) ** float(power)
    # Whole weights make the cumulative sum exact, so that a positive is never drawn.
    weights = jnp.ceil(weights / weights.sum() * 2**29).astype(jnp.int32)
    positives = jnp.where(batch.pair_mask, batch.pair_item, items)
    weights = jnp.broadcast_to(weights, (len(batch.users), items))
    cumulative = jnp.cumsum(weights.at[batch.pair_user, positives].set(0, mode="drop"), -1)
    totals = cumulative[batch.pair_user, -1:]
    uniform = jax.random.uniform(key, (len(totals), count), jnp.float32)
    draws = jnp.minimum((uniform * totals).astype(jnp.int32), totals - 1)
    row_starts, levels = batch.pair_user[:, None] * items, items.bit_length()

    def descend(level: Array, passed: Array) -> Array:
        further = passed + (1 << (levels - 1 - level))
        reached = take_rows(cumulative.ravel(), row_starts + jnp.minimum(further, items) - 1)
        return jnp.where(reached <= draws, further, passed)

    return jnp.where(totals > 0, lax.fori_loop(0, levels, descend, jnp.zeros_like(draws)), -1)

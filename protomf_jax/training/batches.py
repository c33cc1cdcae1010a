"""Training data on the device, in batches of users, of parts of users or of interactions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from consistency_jax.common.arrays import ceil_div, take_rows
from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.results import Result

from ..data.candidates import draw_candidates
from ..data.interactions import item_counts
from ..data.splits import Split
from ..data.strengths import strengths
from ..hyperparameters import Hyperparameters
from .layouts import ByInteraction, ByUser, ByWindow, Layout, user_layout
from .negatives import NegativeSampler
from .shared_negatives import SharedNegatives

_VALIDATION_STREAM = 3  # Apart from the streams of `evaluate`.
# Their rows and scores take some tens of megabytes.
_VALIDATED_AT_ONCE = 2**14


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Timeline:
    """Where a batch of windows finds the rest of its users' histories."""

    starts: Int[Array, " windows"]
    stops: Int[Array, " windows"]
    past_starts: Int[Array, " windows"]
    by_age: Int[Array, " interactions"]
    positives: Int[Array, " interactions"]
    log_ages: Float[Array, " interactions"]
    levels: int = dataclasses.field(metadata={"static": True})
    """Of a binary search in the longest history."""
    strengths: Float[Array, " interactions"] | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch(Result):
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
    is_pooled: bool = dataclasses.field(default=False, metadata={"static": True})
    timeline: Timeline | None = None
    pair_strength: Float[Array, " pairs"] | None = None

    def weights(self, hyper: Hyperparameters) -> tuple[Array, Array]:
        """Each user's and each pair's share of the loss."""
        activity = jnp.maximum(self.user_activity, 1)
        totals = take_rows(jnp.cumsum(jnp.exp(-self.log_age_ladder * hyper.recency)), activity - 1)
        users = self.user_mask * jnp.exp(jnp.log(activity) * (1 - hyper.activity_discount))
        pairs = jnp.exp(-self.pair_log_age * hyper.recency) * self.pair_mask
        pairs *= take_rows(users / totals, self.pair_user)
        if self.pair_strength is not None:
            pairs *= self.pair_strength
        if not self.has_whole_users or self.pair_strength is not None:
            users = jax.ops.segment_sum(pairs, self.pair_user, len(users))
        total = jnp.maximum(users.sum(), 1e-12)
        return users / total, pairs / total


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingData(Result):
    """What training may know of a split. Nothing in it depends on the test part."""

    row_starts: Int[Array, " users_plus_1"]
    positives: Int[Array, " interactions"]
    log_ages: Float[Array, " interactions"]
    log_age_ladder: Float[Array, " most_activity"]
    strengths: Float[Array, " interactions"] | None = None
    """From the split's weights, if it has any."""
    layout: Layout
    negatives: NegativeSampler | SharedNegatives
    item_counts: Int[Array, " items"] | None = None
    """Kept only for a sampled catalogue."""
    validation_users: Int[Array, " n"]
    validation_candidates: Int[Array, "n candidates"]
    validation_piece: tuple[int, int] = dataclasses.field(
        default=(_VALIDATED_AT_ONCE, 0), metadata={"static": True}
    )
    """The users who are validated at once, and the most training items that they have."""
    items: int = dataclasses.field(metadata={"static": True})
    is_pooled: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether a user is the average of their items, and has no row to learn."""

    @classmethod
    def from_split(
        cls,
        split: Split,
        *,
        batch_size: int = 256,
        batch: str = "users",
        negative_power: float = 0.0,
        shared_negatives: int | None = None,
        seed: int = 0,
        users: str = "table",
    ) -> "TrainingData":
        """Lay out batches of at most `batch_size` users, or interactions.

        Training negatives go by count^`negative_power`. `seed` draws validation negatives.
        `shared_negatives` chooses the path for large catalogues: each step then sees a sample of
        that many items, takes segments of users, and updates only the rows that it touches.
        `users="history"` trains a model whose users are averages of their items.
        """
        if users not in (kinds := ("table", "history")):
            raise unknown_name("kind of users", users, kinds)
        if users == "history" and batch != "users":
            raise InputError(f"Histories need batches of users, not of {batch}.")
        if batch not in (batches := ("users", "interactions")):
            raise unknown_name("batch", batch, batches)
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
                "negatives": NegativeSampler.from_pairs(train, negative_power),
            }
        else:
            counts = item_counts(train).astype(np.int32)
            drawing = {
                "negatives": SharedNegatives.from_counts(counts, shared_negatives),
                "item_counts": counts,
            }
        layout: Layout
        if batch == "interactions":
            layout = ByInteraction.from_pairs(train, batch_size)
        else:
            pools, is_sampled = users == "history", shared_negatives is not None
            layout = user_layout(train, split.train_age, batch_size, pools, is_sampled)
        weights: Any = None if split.weights is None else strengths(split.weights_of(train))
        on_host = cls(
            row_starts=train.indptr.astype(np.int32),
            positives=train.indices.astype(np.int32),
            log_ages=jnp.asarray(np.log1p(ages, dtype=np.float32)),
            log_age_ladder=np.log1p(ladder, dtype=np.float32),
            validation_users=jnp.asarray(candidates.users),
            validation_candidates=jnp.asarray(candidates.items),
            validation_piece=_validation_piece(np.diff(train.indptr)[candidates.users]),
            items=train.shape[1],
            is_pooled=users == "history",
            strengths=weights,
            layout=layout,
            **drawing,
        )
        return jax.device_put(on_host)

    of = from_split

    @property
    def users(self) -> int:
        return len(self.row_starts) - 1

    @property
    def is_sampled(self) -> bool:
        """Whether a step sees a sample of the catalogue, and updates its own rows alone."""
        return isinstance(self.negatives, SharedNegatives)

    @property
    def scored_items(self) -> int:
        """In one step."""
        return getattr(self.negatives, "size", self.items)

    @property
    def has_windows(self) -> bool:
        """Whether histories are read in their order in time."""
        return isinstance(self.layout, ByWindow)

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
        starts, stops = take_rows(self.row_starts, users), take_rows(self.row_starts, users + 1)
        timeline = None
        if isinstance(self.layout, ByWindow):
            arrays = self.layout.past_starts(self.row_starts, row), self.layout.by_age
            levels = len(self.log_age_ladder).bit_length()
            pairs = self.positives, self.log_ages
            timeline = Timeline(starts, stops, *arrays, *pairs, levels, self.strengths)
        return Batch(
            users=users,
            user_mask=row >= 0,
            user_activity=stops - starts,
            pair_user=pair_user,
            pair_item=take_rows(self.positives, entries),
            pair_mask=pair_mask,
            pair_log_age=take_rows(self.log_ages, entries),
            log_age_ladder=self.log_age_ladder,
            negatives=self.negatives,
            has_whole_users=isinstance(self.layout, ByUser),
            is_pooled=self.is_pooled,
            timeline=timeline,
            pair_strength=None if self.strengths is None else take_rows(self.strengths, entries),
        )


def _validation_piece(activity: np.ndarray) -> tuple[int, int]:
    """In the equal pieces of `map_chunks`, which fills the last with its last user."""
    pieces = max(1, ceil_div(len(activity), _VALIDATED_AT_ONCE))
    filled = np.append(activity, activity[-1:].repeat(-len(activity) % pieces))
    return _VALIDATED_AT_ONCE, int(filled.reshape(pieces, -1).sum(1).max())

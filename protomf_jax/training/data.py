"""All that training may know of a split, on the device."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from consistency_jax.common.arrays import item_counts, power_of_two
from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.results import Result

from ..data.batches import Batch, Cut, Histories, Layout
from ..data.splits import Split
from ..models.encoding import ENCODERS
from ..models.users import UserEncoder
from .samplers import PairNegatives, Sampler, SharedNegatives
from .validation import Validation


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingData(Result):
    """The training part in batches, and the validation part. Nothing depends on the test part."""

    layout: Layout
    sampler: Sampler
    item_counts: Int[Array, " items"]
    validation: Validation | None
    encoder: UserEncoder = dataclasses.field(metadata={"static": True})
    is_sampled: bool = dataclasses.field(metadata={"static": True})
    """Whether a step sees a sample of the catalogue, and moves only the rows that it read."""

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
        padded: bool = False,
    ) -> "TrainingData":
        """Lay out batches of at most `batch_size` users, pieces of users, or interactions.

        Training negatives go by count^`negative_power`. `seed` draws validation negatives.
        `shared_negatives` is the size of the sample that each step scores, in place of all items.
        `users="history"` trains a model whose users are averages of their items.
        `padded` rounds the sizes of histories and items up, so that similar data share programs.
        """
        if users not in ENCODERS:
            raise unknown_name("kind of users", users, ENCODERS)
        if batch not in (batches := ("users", "interactions")):
            raise unknown_name("batch", batch, batches)
        is_sampled, encoder = shared_negatives is not None, ENCODERS[users]
        size = shared_negatives if is_sampled or users == "table" else len(split.item_ids)
        if batch_size < 1 or (size is not None and size < 1):
            raise InputError(f"Sizes must be at least 1, not {batch_size} and {shared_negatives}.")
        if size is not None and batch != "users":
            raise InputError(f"Histories and shared negatives need batches of users, not {batch}.")
        histories, counts = split.history("validation"), item_counts(split.train)
        has_times = split.train_age is not None
        cut = encoder.cut(np.diff(histories.indptr), has_times, is_sampled)
        cut = cut if batch == "users" else Cut(1)
        sampler: Sampler
        if size is None:
            sampler = PairNegatives.from_pairs(split.train, negative_power)
        else:
            spare = (power_of_two(len(counts)) - len(counts)) * padded
            size = power_of_two(min(size, len(counts)) + 1) // 2 if padded else size
            sampler = SharedNegatives.from_counts(counts, size, spare)
            counts = np.pad(counts, (0, spare))
        on_host = cls(
            layout=Layout.from_matrix(histories, has_times, cut, batch_size, padded),
            sampler=sampler,
            item_counts=counts.astype(np.int32),  # type: ignore[arg-type]
            validation=Validation.from_split(split, seed) if split.validation.nnz else None,
            encoder=encoder,
            is_sampled=is_sampled,
        )
        return jax.device_put(on_host)

    @property
    def histories(self) -> Histories:
        """Every user's training items."""
        return self.layout.histories

    @property
    def users(self) -> int:
        return len(self.histories.starts) - 1

    @property
    def items(self) -> int:
        return len(self.item_counts)

    @property
    def steps(self) -> int:
        """Batches in an epoch."""
        return self.layout.steps

    def shuffle(self, key: PRNGKeyArray) -> Int[Array, "steps batch"]:
        """An epoch's batches, padded with −1. Each user, piece or pair appears once."""
        return self.layout.shuffle(key)

    def batch(self, row: Int[Array, " batch"]) -> Batch:
        """The batch for one row of `shuffle`."""
        return self.layout.batch(row, self.sampler)

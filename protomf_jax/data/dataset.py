"""Interactions together with what is known of their items and users."""

import dataclasses
from typing import Any

from scipy import sparse

from consistency_jax.common.results import Result

from .features import ItemFeatures
from .groups import Groups
from .interactions import Interactions
from .splits import Split, given_split, leave_one_out, random_split


@dataclasses.dataclass(frozen=True, eq=False)
class LeftOut:
    """The pairs that were read, but that some filter kept from the interactions."""

    user_ids: tuple[str, ...]
    item_ids: tuple[str, ...]
    matrix: sparse.csr_array
    """Boolean, over these ids, which are all that the log named."""
    low_rated: sparse.csr_array
    """Those of the pairs whose latest rating is below the limit."""


@dataclasses.dataclass(frozen=True)
class Dataset(Result):
    """`groups` and `titles` follow `interactions.item_ids`, and `user_groups` its `user_ids`."""

    interactions: Interactions
    groups: Groups | None = None
    titles: tuple[str, ...] | None = None
    user_groups: Groups | None = None
    sources: tuple[dict[str, Any], ...] = ()
    """What was read from each file."""
    test_share: float | None = None
    """Asks for a random split."""
    features: ItemFeatures | None = None
    """Of each item. With them, some items may have no interaction."""
    left_out: LeftOut | None = None
    """None where no file or frame was read."""

    def split(self, seed: int = 0) -> Split:
        """The split that `load_dataset` was asked for, and leave-one-out by default."""
        if self.test_share is not None:
            return random_split(self.interactions, self.test_share, seed=seed)
        if self.interactions.cuts is not None:
            return given_split(self.interactions, seed=seed)
        return leave_one_out(self.interactions, seed=seed)

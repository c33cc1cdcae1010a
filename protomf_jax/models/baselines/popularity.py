"""The same list for everyone."""

import dataclasses

import numpy as np
from jaxtyping import Float
from scipy import sparse

from consistency_jax.common.errors import InputError
from consistency_jax.common.results import Result

from ...data.splits import Split

_DAY = 86_400


@dataclasses.dataclass(frozen=True, eq=False)
class Popularity(Result):
    """An item's score is the number of users who trained on it, which may fade with time."""

    counts: Float[np.ndarray, "items 1"]

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return self.user_vectors(users, histories) @ self.counts.T

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return np.ones((histories.shape[0], 1), np.float32)

    def item_vectors(self) -> np.ndarray:
        return self.counts


def fading_counts(split: Split, half_life: float) -> Float[np.ndarray, "items 1"]:
    """Each training pair counts half as much for every `half_life` days before the latest one."""
    if split.log is None or split.log.first is None or not split.log.is_dated:
        raise InputError(
            "The model trending needs real times. Name their column with `time_column`."
        )
    times = split.log.first[split.parts() == 0]
    weights = np.exp2((times - times.max()) / (half_life * _DAY))
    counts = np.bincount(split.train.indices, weights, len(split.item_ids))
    return counts.astype(np.float32)[:, None]

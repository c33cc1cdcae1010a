"""The same list for everyone."""

import dataclasses

import numpy as np
from jaxtyping import Float
from scipy import sparse

from consistency_jax.common.results import Result


@dataclasses.dataclass(frozen=True, eq=False)
class Popularity(Result):
    """An item's score is the number of users who trained on it."""

    counts: Float[np.ndarray, "items 1"]

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return self.user_vectors(users, histories) @ self.counts.T

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return np.ones((histories.shape[0], 1), np.float32)

    def item_vectors(self) -> np.ndarray:
        return self.counts

"""Training, validation and test parts."""

import dataclasses

import numpy as np
from scipy import sparse

from consistency_jax.errors import InputError

from .fingerprints import fingerprint
from .interactions import Interactions, entry_rows

PARTS = ("train", "validation", "test")
_MIN_TO_HOLD_OUT = 3


@dataclasses.dataclass(frozen=True)
class Split:
    """Three disjoint boolean users × items matrices that add up to the interactions."""

    user_ids: tuple[str, ...]
    item_ids: tuple[str, ...]
    train: sparse.csr_array
    validation: sparse.csr_array
    test: sparse.csr_array
    train_age: np.ndarray | None = None
    """For each stored entry of `train`, how many of its user's came later. None without times."""

    @property
    def interactions(self) -> int:
        return int(self.train.nnz + self.validation.nnz + self.test.nnz)

    def fingerprint(self) -> str:
        """Equal for equal ids, parts and order in time."""
        ages = [] if self.train_age is None else [self.train_age]
        parts = self.train, self.validation, self.test
        return fingerprint([self.user_ids, self.item_ids], parts, *ages)


def leave_one_out(interactions: Interactions, *, seed: int = 0) -> Split:
    """Hold out each user's last item for testing, and the one before it for validation.

    Equal times keep their input order; with no times, the order is drawn from `seed`.
    A user with one or two items only trains.
    """
    matrix = interactions.matrix.sorted_indices()
    users, sizes = entry_rows(matrix), np.diff(matrix.indptr)
    if sizes.max() < _MIN_TO_HOLD_OUT:
        raise InputError(
            f"No user has the {_MIN_TO_HOLD_OUT} items needed to hold one out for validation and "
            f"one for testing; the most is {sizes.max()}."
        )
    times = (
        matrix.data if interactions.has_times else np.random.default_rng(seed).random(len(users))
    )
    from_last = np.empty(len(users), np.int64)
    from_last[np.lexsort((times, users))] = matrix.indptr[users + 1] - 1 - np.arange(len(users))
    part = np.where(sizes[users] >= _MIN_TO_HOLD_OUT, np.maximum(2 - from_last, 0), 0)
    train, validation, test = (
        pair_matrix(users[part == number], matrix.indices[part == number], matrix.shape)
        for number in range(len(PARTS))
    )
    age = (from_last - 2 * (sizes[users] >= _MIN_TO_HOLD_OUT))[part == 0]
    return Split(
        interactions.user_ids,
        interactions.item_ids,
        train,
        validation,
        test,
        age.astype(np.int32) if interactions.has_times else None,
    )


def pair_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A boolean matrix with sorted rows that is true at the given places."""
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)

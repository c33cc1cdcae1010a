"""How much each pair counts, given its weight: a number of plays, say."""

from typing import Any

import numpy as np
from scipy import sparse

from .interactions import entry_rows, with_values


def strengths(weights: sparse.csr_array) -> np.ndarray:
    """For each stored weight w: log(1 + w), scaled so that a user's strengths average 1.

    Counts span many powers of ten, and users differ in how much they play at all.

    >>> strengths(sparse.csr_array([[1, 0, 7], [0, 500, 0]])).tolist()
    [0.5, 1.5, 1.0]
    """
    return averaging_one(np.log1p(weights.data, dtype=float), weights)


def averaging_one(values: np.ndarray, matrix: sparse.csr_array) -> np.ndarray:
    """Positive values, one for each stored entry, scaled to a mean of 1 in each row."""
    owners = entry_rows(matrix)
    scales = np.diff(matrix.indptr)[owners] / np.bincount(owners, values)[owners]
    return (values * scales).astype(np.float32)


class WeightedHistories(sparse.csr_array):
    """Rows of `Split.history` that also know their `strengths`. Taking rows keeps them."""

    strengths: np.ndarray | None = None
    """One for each stored entry. The result of any arithmetic has none."""

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        if self.strengths is not None and isinstance(found, WeightedHistories):
            found.strengths = with_values(self, self.strengths)[key].data
        return found


def weighted(histories: sparse.csr_array, weights: sparse.csr_array) -> sparse.csr_array:
    """The same histories, with the strengths of `weights`, which holds the same entries."""
    found = WeightedHistories(histories.sorted_indices())
    found.strengths = strengths(weights.sorted_indices())
    return found


def strengths_in(histories: sparse.csr_array) -> np.ndarray | None:
    return getattr(histories, "strengths", None)

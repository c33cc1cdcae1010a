"""How much each item of a history counts."""

import numpy as np
from scipy import sparse

from ...data.interactions import with_values
from ...data.strengths import averaging_one, strengths_in


def recency_weights(histories: sparse.csr_array, recency: float) -> sparse.csr_array:
    """The n-th latest item weighs n to the power −`recency`, times its strength if it has one.

    A user's weights average 1.

    >>> recency_weights(sparse.csr_array([[3, 0, 1]]), 1.0).toarray().tolist()
    [[0.5, 0.0, 1.5]]
    """
    weights = histories.data.astype(float) ** -recency
    if (strengths := strengths_in(histories)) is not None:
        weights *= strengths
    return with_values(histories, averaging_one(weights, histories))


def marks_of(histories: sparse.csr_array) -> sparse.csr_array:
    """1 for each item of a history."""
    return with_values(histories, np.ones(histories.nnz, np.float32))

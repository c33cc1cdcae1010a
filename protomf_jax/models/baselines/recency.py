"""How much each item of a history counts."""

import numpy as np
from scipy import sparse

from ...data.interactions import entry_rows


def recency_weights(histories: sparse.csr_array, recency: float) -> sparse.csr_array:
    """The n-th latest item weighs n to the power −`recency`, scaled so a user's weights average 1.

    >>> recency_weights(sparse.csr_array([[3, 0, 1]]), 1.0).toarray().tolist()
    [[0.5, 0.0, 1.5]]
    """
    sizes, weights = np.diff(histories.indptr), histories.data.astype(float) ** -recency
    owners = entry_rows(histories)
    weights *= sizes[owners] / np.bincount(owners, weights)[owners]
    entries = weights.astype(np.float32), histories.indices, histories.indptr
    return sparse.csr_array(entries, histories.shape)

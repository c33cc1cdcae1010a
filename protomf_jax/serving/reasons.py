"""The score of EASE or kNN as a sum over the items of a history."""

import numpy as np
from scipy import sparse

from ..data.splits import pair_matrix
from ..models.baselines.recency import recency_weights
from ..models.fitted import FittedModel

# 64 MB of scores at a time.
_SCORES_AT_ONCE = 2**24


def additive_contributions(
    model: FittedModel, history: sparse.csr_array, item: int, recency: float
) -> np.ndarray:
    """What each item of the history gives `item` when it is alone, times its weight there."""
    count, items = history.nnz, history.shape[1]
    alone = pair_matrix(np.arange(count), history.indices, (count, items)).astype(np.int32)
    size, scores = max(1, _SCORES_AT_ONCE // items), np.zeros(count)
    for at in (slice(start, start + size) for start in range(0, count, size)):
        scores[at] = np.asarray(model.scores(None, alone[at]))[:, item]
    return scores * recency_weights(history, recency).data

"""What the top lists hold, whatever the users went on to choose.

Each gives a value per user. Their mean is the figure, and their standard error is the figure's,
so coverage and Gini, which belong to all lists together, get paired tests like any other.
"""

import numpy as np
from jaxtyping import Float

from .metrics import check_depth
from .rankings import CUTOFF, Rankings

ByUser = Float[np.ndarray, " users"]


def coverage(rankings: Rankings, *, cutoff: int = CUTOFF) -> ByUser:
    """The share of the catalogue that is in some list.

    The values spread as the jackknife's: by the items that one user alone is shown.
    """
    lists, shown = _lists(rankings, cutoff)
    alone = _sums(shown == 1, lists)
    return ((shown > 0).sum() + (len(lists) - 1) * (alone - alone.mean())) / len(shown)


def gini(rankings: Rankings, *, cutoff: int = CUTOFF) -> ByUser:
    """The Gini index of how often each item is listed: 0 if all equally, near 1 if only a few.

    The values spread as the jackknife's: an item that loses a list falls below all its equals.
    """
    lists, shown = _lists(rankings, cutoff)
    rising, items = np.sort(shown), len(shown)
    weights = (2 * np.arange(items) + 1) / items - 1
    pulls = _mean_over_places(weights[np.searchsorted(rising, shown)], lists)
    return weights @ rising / rising.sum() + pulls - pulls.mean()


def novelty(rankings: Rankings, *, cutoff: int = CUTOFF) -> ByUser:
    """The mean of −log₂(the share of users who trained on a listed item), with at least one."""
    shares = np.maximum(rankings.popularity, 1) / rankings.training_users
    return _mean_over_places(-np.log2(shares), _lists(rankings, cutoff)[0])


def mean_popularity(rankings: Rankings, *, cutoff: int = CUTOFF) -> ByUser:
    """The mean number of users who trained on a listed item."""
    return _mean_over_places(rankings.popularity, _lists(rankings, cutoff)[0])


def _lists(rankings: Rankings, cutoff: int) -> tuple[np.ndarray, np.ndarray]:
    """The lists, and how many of them each item is in."""
    check_depth(rankings, cutoff)
    lists = np.asarray(rankings.top_items)[:, :cutoff]
    return lists, np.bincount(lists[lists >= 0], minlength=len(rankings.popularity))


def _sums(of_item: np.ndarray, lists: np.ndarray) -> np.ndarray:
    return np.asarray(of_item)[lists].sum(1, dtype=float, where=lists >= 0)


def _mean_over_places(of_item: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """With lists of one length, each list's mean. Otherwise each weighs by its length."""
    sums, lengths = _sums(of_item, lists), (lists >= 0).sum(1)
    mean = sums.sum() / lengths.sum()
    return mean + (sums - mean * lengths) / lengths.mean()

"""The accuracy of finished lists, in plain NumPy."""

import numpy as np
from scipy import sparse


def hits_of(lists: np.ndarray, wanted: sparse.csr_array) -> np.ndarray:
    """Whether each place holds an item that its user wants. Lists are rows of items, or −1."""
    owners = np.arange(len(lists)).repeat(lists.shape[1])
    return (wanted[owners, lists.ravel()].reshape(lists.shape) > 0) & (lists >= 0)


def ndcg_of(lists: np.ndarray, wanted: sparse.csr_array) -> np.ndarray:
    discounts = 1 / np.log2(np.arange(lists.shape[1]) + 2)
    ideals = np.cumsum(discounts)[np.minimum(np.diff(wanted.indptr), lists.shape[1]) - 1]
    return hits_of(lists, wanted) @ discounts / ideals

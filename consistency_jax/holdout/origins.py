"""Was the table trained on the sets? If so it remembers the items that are held out of them.

Methods that sharpen that memory would look several times as good as they are, so they are judged on
a *stand-in*: the table that training without the held-out pairs would have given.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from ..common.arrays import directions, entry_rows, item_counts
from .sets import with_entries
from .twins import Als, Svd

# Tables of ALS and SVD have misfits under 0.04, and those of other models over 0.25.
_EXACT_MISFIT, _MOST_MISFIT, _FAR_MISFIT = 0.02, 0.1, 0.5
# Without memory the ratio is at least 1 but for chance. Trained tables score 0.1 to 0.8.
_LEAST_SCATTER = 1.1
_MOST_RARE_ITEMS, _MOST_RARE_PAIRS = 5000, 2**17


class Origin(NamedTuple):
    name: Literal["svd", "als", "independent", "unknown"]
    """`independent` shows no memory of the sets. `unknown` may; its stand-in is a likeness."""
    stand_in: Callable[[sparse.csr_array], np.ndarray]
    """From the kept pairs."""


def find_origin(table: np.ndarray, sets: sparse.csr_array) -> Origin:
    sets = with_entries(sets)
    if not table[sets.indices[:: 1 + sets.nnz // 2**16]].any():
        return Origin("independent", lambda _: table)
    model: Svd | Als
    model = svd = Svd.fit(table, sets)
    if svd.misfit > _FAR_MISFIT and scatter_ratio(table, sets) > _LEAST_SCATTER:
        return Origin("independent", lambda _: table)
    if _EXACT_MISFIT < svd.misfit < np.inf:
        model = als if (als := Als.fit(table, sets)).misfit < svd.misfit else svd
    if model.misfit > _MOST_MISFIT or (model is svd and not svd.is_leading(table, sets)):
        return Origin("unknown", lambda kept: svd.likeness(table, sets, with_entries(kept)))
    return Origin(
        "svd" if model is svd else "als",
        lambda kept: model.twin(table, sets, with_entries(kept)).astype(np.float32),
    )


def scatter_ratio(table: np.ndarray, sets: sparse.csr_array) -> float:
    """How far the mean of a rare item's sets lies off the item's row, against chance.

    A row that never saw the sets cannot tell which way their mean errs, so the ratio of the two
    variances is at least 1. Training pulls the row towards that very mean.
    """
    rows = directions(table)
    rows = rows - rows.mean(0)
    variances, axes = np.linalg.eigh(rows.T @ rows)
    rows = directions(rows @ (axes / np.sqrt(np.abs(variances) + 1e-3 * variances.mean() + 1e-30)))
    counts = item_counts(sets)
    rare = np.flatnonzero((counts > 1) & table.any(1))
    rare = rare[np.argsort(counts[rare], kind="stable")][: min(len(rare) // 3, _MOST_RARE_ITEMS)]
    rare = rare[: 1 + np.searchsorted(counts[rare].cumsum(), _MOST_RARE_PAIRS)]
    if len(rare) < 2 * table.shape[1]:
        return np.nan
    holders, counts = sets.T.tocsr()[rare], counts[rare, None]
    items = entry_rows(holders)
    others = directions((sets @ rows)[holders.indices] - rows[rare][items])

    def by_item(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, holders.indptr[:-1])

    along = directions(rows[rare] @ np.linalg.lstsq(rows[rare], by_item(others) / counts)[0])[items]
    across = others - along * np.sum(others * along, 1, keepdims=True)
    means = by_item(across) / counts
    within = by_item(np.square(across - means[items])) / (counts - 1)
    return float(np.sum(counts * means**2) / max(within.sum(), 1e-30))

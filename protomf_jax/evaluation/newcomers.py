"""Accuracy for the users who first appear after a split's date, from their first few events."""

from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import entry_rows
from consistency_jax.measure.estimate import mean_and_stderr

from ..data.dataset import Dataset
from ..data.growth import places_in
from ..data.splits import Split, first_items, whole
from ..models.fitted import FittedModel
from .lists import Request
from .metrics import CUTOFF, list_ndcg

FIRST_EVENTS = 5


def beyond_the_test(model: FittedModel, split: Split, dataset: Dataset) -> dict[str, Any]:
    """The count of all `later_pairs`, and the figures of `new_users`."""
    if dataset.whole is None:
        return {}
    log, everything = dataset.interactions, dataset.whole.interactions
    assert log.ticks is not None and log.cuts is not None and everything.ticks is not None
    is_later = everything.ticks > log.ticks[log.matrix.data < log.cuts.test].max()
    is_new = ~np.isin(np.arange(len(everything.user_ids)), entry_rows(everything.matrix)[~is_later])
    figures = _new_user_figures(model, split, whole(everything), is_new)
    return {"later_pairs": int(is_later.sum()), "new_users": figures}


def _new_user_figures(
    model: FittedModel, split: Split, everyone: Split, is_new: np.ndarray
) -> dict[str, Any]:
    """NDCG and hit rate at 10 on their further items. Only items that the model knows count."""
    items = places_in(everyone.item_ids, split.item_ids)
    places = sparse.csr_array(everyone.history()[is_new][:, np.maximum(items, 0)] * (items >= 0))
    places.eliminate_zeros()
    places = places[np.diff(places.indptr) > FIRST_EVENTS].sorted_indices()
    figures: dict[str, Any] = {"all_users": int(is_new.sum()), "users": places.shape[0]}
    if not places.shape[0]:
        return figures
    histories = first_items(places, FIRST_EVENTS, has_times=True)
    wanted, top = places.astype(bool) > histories.astype(bool), min(CUTOFF, places.shape[1])
    lists = Request(model, None, histories, histories, top).lists()[1]
    owners = np.arange(len(lists)).repeat(top)
    hits = wanted[owners, lists.ravel()].reshape(lists.shape) & (lists >= 0)
    gains = list_ndcg(hits, np.diff(wanted.indptr))
    for name, values in (("ndcg@10", gains), ("hr@10", hits.any(1))):
        mean, stderr = mean_and_stderr(values)
        figures |= {name: mean, f"{name}_stderr": None if np.isnan(stderr) else stderr}
    return figures | {"first_events": FIRST_EVENTS}

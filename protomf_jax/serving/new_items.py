"""Rows for items that have features and no history.

A trained item's row is its features' part, a linear map that all items share, plus a rest of its
own. The map is fitted to the trained rows, and an item with no history has that part alone.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import directions
from consistency_jax.common.errors import InputError

from ..data.features import ItemFeatures
from ..data.interactions import item_counts
from ..data.splits import Split
from ..evaluation.lists import Request
from ..evaluation.metrics import CUTOFF
from ..models.fitted import Tables
from ..models.ridge import predicted
from ..models.sparse import with_memberships
from ..models.towers import Parameters, map_items
from .towers import TowerModel

_WITHOUT_ROWS = ("popularity", "trending", "knn", "ease")
# Enough users to place an item's audience, and to count the places of lists.
_AUDIENCE_USERS, _LISTED_USERS = 2**16, 2**11
# Of the users' mean variance. It keeps directions in which they hardly differ from counting.
_SHRINKAGE = 0.3
# Of a new row. More finds more of its listeners, and fewer of those who would play it next.
_AUDIENCE_SHARE = 0.75
# Guesses are worse than trained rows, so together they get at most this share of the top 10.
_MOST_PLACES = 0.01
# From this many pairs, an item's exposure rests on evidence.
_ENOUGH_PAIRS = 10
_PEERS, _PEER_QUANTILE, _ITEMS_AT_ONCE = 32, 0.9, 2**12


def new_items(features: ItemFeatures | None, split: Split) -> np.ndarray:
    """For each item, whether its row comes from its features alone."""
    is_unheard = split.demand() == 0
    return is_unheard & (features is not None and features.is_described)


def check_takes_features(model: str, features: ItemFeatures, split: Split) -> None:
    if model in _WITHOUT_ROWS:
        raise InputError(
            f"The model {model} has no embedding of an item, so it takes no `item_features`. "
            "Choose `model='als'`, or the default."
        )
    if not len(_taught(features, split)):
        raise InputError(
            f"None of the {features.is_described.sum():,} items that `item_features` describes "
            "has a training pair, so nothing shows what the features mean."
        )


def with_feature_rows(model: Any, params: Any, features: ItemFeatures, split: Split) -> Any:
    """`params` with the rows of `new_items` predicted. `model` is what they make."""
    new, taught = np.flatnonzero(new_items(features, split)), _taught(features, split)
    if not len(new):
        return params
    if getattr(params, "history", None) is not None:
        return _with_pooled_rows(model, features, taught, new)

    def filled(table: Any) -> np.ndarray:
        rows = predicted(features.values, taught, np.asarray(table)[taught], new)
        return _with_rows(table, new, rows)

    return map_items(filled, params)


def _with_pooled_rows(
    model: TowerModel, features: ItemFeatures, taught: np.ndarray, new: np.ndarray
) -> Parameters:
    """Where users are histories, a row is a direction, and popularity goes into the bias."""
    params, split = model.params, model.split
    pooling: Any = params.history
    drawn = np.random.default_rng(0).permutation(len(split.user_ids))[:_AUDIENCE_USERS]
    histories, vectors = split.history("validation")[drawn], model.item_vectors()[taught]
    users, pairs = model.user_vectors(drawn, histories)[:, :-1], split.train[drawn]
    mean_user = np.average(users, 0, np.diff(pairs.indptr)).astype(np.float32)

    rows = directions(np.asarray(params.items)[taught])
    log_counts = np.log(item_counts(split.train)[taught])
    targets = [rows, np.column_stack([np.asarray(pooling["gain"])[taught], log_counts])]
    if split.train_age is not None:
        targets.append(_audiences(users - mean_user, pairs)[taught])
    found = predicted(features.values, taught, np.hstack(targets), new)
    guesses, gains, popularity, audiences = np.split(found, rows.shape[1] + np.arange(3), 1)
    if audiences.size:
        as_rows = np.linalg.lstsq(vectors[:, :-1], rows, rcond=1e-3)[0]
        by_audience = _AUDIENCE_SHARE * directions(audiences @ as_rows)
        guesses = (1 - _AUDIENCE_SHARE) * directions(guesses) + by_audience
    params = dataclasses.replace(params, items=_with_rows(params.items, new, directions(guesses)))
    params = with_memberships(params, new)

    table = np.array(dataclasses.replace(model, params=params).item_vectors())
    usual = np.mean(vectors @ np.append(mean_user, 1))
    table[new, -1] = usual + popularity[:, 0] - log_counts.mean() - table[new, :-1] @ mean_user
    served = split.history()[drawn[:_LISTED_USERS]]
    queries = model.user_vectors(drawn[:_LISTED_USERS], served)
    bias = table[new, -1] - _excess(queries, table, served.astype(bool), new)
    changed = {
        "gain": _with_rows(pooling["gain"], new, gains[:, 0]),
        "bias": _with_rows(pooling["bias"], new, bias),
    }
    return dataclasses.replace(params, history=pooling | changed)


def _audiences(users: np.ndarray, pairs: sparse.csr_array) -> np.ndarray:
    """For each item, the direction that best tells its users' vectors from the others.

    With times, a trained row says what follows an item at once, and a user's vector leans to their
    latest items. A new item also needs those who would like it at any time.
    """
    activity, counts = np.diff(pairs.indptr), np.maximum(item_counts(pairs), 1)
    spread = users.T * activity @ users / activity.sum()
    spread += (_SHRINKAGE * np.diag(spread).mean() + 1e-12) * np.eye(len(spread))
    found = pairs.T @ users / np.sqrt(counts)[:, None] @ np.linalg.inv(spread)
    return found / max(np.linalg.norm(found, axis=1).mean(), 1e-30)


def _excess(users: np.ndarray, items: Any, seen: sparse.csr_array, new: np.ndarray) -> float:
    """By how much the new items' scores must fall to keep within their share of the lists."""
    is_new = np.isin(np.arange(len(items)), new)
    request = Request(Tables(users, items), np.arange(len(users)), seen, seen, CUTOFF)
    known, guessed = (
        request._replace(top=min(CUTOFF, own.sum()), allowed=own).lists()[0]
        for own in (~is_new, is_new)
    )
    # The best new item takes the last place, the second the one before, and so on.
    margins = guessed[:, : known.shape[1]] - known[:, ::-1][:, : guessed.shape[1]]
    margins = np.sort(np.append(margins[np.isfinite(margins)], 0))[::-1]
    return max(float(margins[min(int(_MOST_PLACES * known.size), len(margins) - 1)]), 0.0)


def with_modest_biases(model: TowerModel, before: np.ndarray) -> Parameters:
    """A rare item that has gained pairs since `before` is listed no more than other rare ones.

    A short training fits its few pairs, and has no time to learn who does not want it. Recent pairs
    count for more, so an item with n pairs may match those with n².
    """
    params, split, counts = model.params, model.split, item_counts(model.split.train)
    is_young = (counts > before) & (counts < _ENOUGH_PAIRS)
    young, old = np.flatnonzero(is_young), np.flatnonzero((counts > 0) & ~is_young)
    if params.history is None or not len(young) or not len(old):
        return params
    drawn = np.random.default_rng(0).permutation(len(split.user_ids))[:_LISTED_USERS]
    histories, seen = split.history()[drawn], split.known()[drawn]
    users, items = model.user_vectors(drawn, histories), model.item_vectors()
    request = Request(
        Tables(users, items), np.arange(len(users)), histories, seen, min(CUTOFF, len(old))
    )
    scores, listed = request._replace(allowed=(counts > 0) & ~is_young).lists()
    places = np.bincount(listed[listed >= 0], minlength=len(counts))[old]
    last = np.where(listed[:, -1] >= 0, scores[:, -1], np.inf)
    allowed = np.array([_usual_places(places, counts[old], n * n) for n in range(_ENOUGH_PAIRS)])
    allowed = np.minimum(allowed, len(drawn) - 1)
    bias: Any = np.array(params.history["bias"])
    for own in np.split(young, range(_ITEMS_AT_ONCE, len(young), _ITEMS_AT_ONCE)):
        margins = np.where(seen[:, own].toarray(), -np.inf, users @ items[own].T - last[:, None])
        first_too_many = np.sort(margins, 0)[-1 - allowed[counts[own]], np.arange(len(own))]
        bias[own] -= np.maximum(first_too_many + 1e-3, 0)
    return dataclasses.replace(params, history=params.history | {"bias": bias})


def _usual_places(places: np.ndarray, counts: np.ndarray, count: int) -> int:
    """What few exceed of the items with about this count: the nearest below it, or the rarest."""
    rising, size = np.sort(counts), min(_PEERS, len(counts) // 4 + 1)
    end = max(int(np.searchsorted(rising, count, "right")), size)
    is_peer = (counts >= rising[end - size]) & (counts <= rising[end - 1])
    return int(np.quantile(places[is_peer], _PEER_QUANTILE, method="lower"))


def _taught(features: ItemFeatures, split: Split) -> np.ndarray:
    return np.flatnonzero((item_counts(split.train) > 0) & features.is_described)


def _with_rows(table: Any, places: np.ndarray, rows: np.ndarray) -> Any:
    table = np.array(table)
    table[places] = rows
    return table

"""A made-up catalogue with majority and minority cultures."""

import numpy as np
from scipy import optimize

from consistency_jax.common.errors import InputError

from .dataset import Dataset
from .groups import Groups
from .interactions import Interactions
from .splits import pair_matrix

_CULTURES = {"major-1": 0.45, "major-2": 0.35, "minor-1": 0.09, "minor-2": 0.07, "minor-3": 0.04}
_TASTE_DIMENSIONS = 8
_HOME_PULL = 2.0
_MAJORITY_PULL = 0.7
_IS_MAJORITY = np.array([name.startswith("major") for name in _CULTURES])
_USERS_AT_ONCE = 256
_RING, _NEARBY, _ATTEMPTS = 2**22, 0.01, 6


def synthetic_dataset(
    *, users: int = 2000, items: int = 1200, interactions: int | None = None, seed: int = 0
) -> Dataset:
    """Listeners who follow their taste, popularity, their own culture and the majority's.

    Each picks about 30 items without replacement from a softmax of those four pulls. With a number
    of `interactions`, the cost is free of users × items, and popularity follows Zipf's law with
    every item played. LFM-2b has 15,258 users, 4,082,530 items and 30 million interactions.
    """
    if users < 1 or items < 20:
        raise InputError(f"A synthetic catalogue needs a user and 20 items, not {users}, {items}.")
    if interactions is not None and not items <= interactions <= users * items // 8:
        raise InputError(
            f"Interactions must be from the {items:,} items to an eighth of users × items "
            f"({users * items // 8:,}), not {interactions:,}."
        )
    rng = np.random.default_rng(seed)
    names, shares = list(_CULTURES), list(_CULTURES.values())
    user_culture, item_culture = (rng.choice(len(names), n, p=shares) for n in (users, items))
    if interactions is None:
        listeners, played = _by_taste(rng, user_culture, item_culture)
    else:
        listeners, played = _long_tailed(rng, user_culture, item_culture, interactions)

    item_ids = [f"item-{item}" for item in range(items)]
    user_ids = [f"user-{user}" for user in range(users)]
    log = Interactions.from_codes(user_ids, listeners, item_ids, played)
    used, columns = np.unique(
        item_culture[np.bincount(played, minlength=items) > 0], return_inverse=True
    )
    membership = pair_matrix(np.arange(len(columns)), columns, (len(columns), len(used)))
    groups = Groups(tuple(names[culture] for culture in used), membership)
    under = [name for name in groups.names if name.startswith("minor")]
    over = [name for name in groups.names if name.startswith("major")]
    return Dataset(log, groups.compared(under=under, over=over))


def _by_taste(
    rng: np.random.Generator, user_culture: np.ndarray, item_culture: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    users, items = len(user_culture), len(item_culture)
    tastes, styles = (rng.normal(0, 0.75, (n, _TASTE_DIMENSIONS)) for n in (users, items))
    appeal = rng.normal(0, 1, items) + _MAJORITY_PULL * _IS_MAJORITY[item_culture]
    sizes = np.clip(rng.lognormal(3.2, 0.6, users).astype(int), 5, items // 2)
    picks = []
    for start in range(0, users, _USERS_AT_ONCE):
        at = slice(start, start + _USERS_AT_ONCE)
        logits = tastes[at] @ styles.T + appeal
        logits += _HOME_PULL * (user_culture[at, None] == item_culture)
        ranked = np.argsort(-(logits + rng.gumbel(size=logits.shape)))
        picks.append(ranked[np.arange(items) < sizes[at, None]])
    return np.repeat(np.arange(users), sizes), np.concatenate(picks)


def _long_tailed(
    rng: np.random.Generator, user_culture: np.ndarray, item_culture: np.ndarray, total: int
) -> tuple[np.ndarray, np.ndarray]:
    """Users stand on a ring by culture and taste, each as wide as they are active. An item has a
    place on it, and most of its listeners come from nearby."""
    users, items = len(user_culture), len(item_culture)
    ring = np.argsort(user_culture, kind="stable")
    ends = np.cumsum(rng.lognormal(0, 1, users))
    owners = ring[np.searchsorted(ends, np.linspace(0, ends[-1], _RING, endpoint=False))]
    bounds = np.append(0, np.cumsum(list(_CULTURES.values())))
    places = rng.uniform(bounds[item_culture], bounds[item_culture + 1])
    order = np.argsort(-(rng.normal(0, 1, items) + _MAJORITY_PULL * _IS_MAJORITY[item_culture]))
    counts = np.empty(items, int)
    counts[order] = _zipf_counts(items, total, max(1, users // 4))

    pairs, missing = np.zeros(0, np.int64), counts
    for attempt in range(_ATTEMPTS):
        played = np.repeat(np.arange(items), missing)
        reach = (_NEARBY + counts[played] / users) * 2**attempt
        points = (places[played] + reach * rng.laplace(size=len(played))) % 1
        drawn = played * users + owners[np.minimum(points * _RING, _RING - 1).astype(int)]
        # The second sort merges two sorted runs.
        pairs = np.sort(np.append(pairs, np.sort(drawn)), kind="stable")
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        missing = counts - np.bincount(pairs // users, minlength=items)
    return pairs % users, pairs // users


def _zipf_counts(items: int, total: int, most: int) -> np.ndarray:
    """Falling as 1 / rank between `most` and 1."""
    ranks = np.arange(1, items + 1)

    def counts(log_scale: float) -> np.ndarray:
        return np.clip(np.exp(log_scale) / ranks, 1, most).astype(int)

    def excess(log_scale: float) -> int:
        return counts(log_scale).sum() - min(total, items * most)

    return counts(optimize.brentq(excess, 0, np.log(items * most) + 1, xtol=1e-7))

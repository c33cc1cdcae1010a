"""A made-up catalogue with majority and minority cultures."""

import numpy as np

from consistency_jax.errors import InputError

from .dataset import Dataset
from .groups import Groups
from .interactions import Interactions

_CULTURES = {"major-1": 0.45, "major-2": 0.35, "minor-1": 0.09, "minor-2": 0.07, "minor-3": 0.04}
_TASTE_DIMENSIONS = 8
_HOME_PULL = 2.0
_MAJORITY_PULL = 0.7
_USERS_AT_ONCE = 256


def synthetic_dataset(*, users: int = 2000, items: int = 1200, seed: int = 0) -> Dataset:
    """Listeners who follow their taste, popularity, their own culture and the majority's.

    Each picks about 30 items without replacement from a softmax of those four pulls.
    """
    if users < 1 or items < 20:
        raise InputError(f"A synthetic catalogue needs a user and 20 items, not {users}, {items}.")
    rng = np.random.default_rng(seed)
    names, shares = list(_CULTURES), list(_CULTURES.values())
    user_culture, item_culture = (rng.choice(len(names), n, p=shares) for n in (users, items))
    tastes, styles = (rng.normal(0, 0.75, (n, _TASTE_DIMENSIONS)) for n in (users, items))
    is_majority = np.array([name.startswith("major") for name in names])
    appeal = rng.normal(0, 1, items) + _MAJORITY_PULL * is_majority[item_culture]
    sizes = np.clip(rng.lognormal(3.2, 0.6, users).astype(int), 5, items // 2)

    picks = []
    for start in range(0, users, _USERS_AT_ONCE):
        at = slice(start, start + _USERS_AT_ONCE)
        logits = tastes[at] @ styles.T + appeal
        logits += _HOME_PULL * (user_culture[at, None] == item_culture)
        ranked = np.argsort(-(logits + rng.gumbel(size=logits.shape)))
        picks.append(ranked[np.arange(items) < sizes[at, None]])

    item_ids = [f"item-{item}" for item in range(items)]
    interactions = Interactions.from_codes(
        [f"user-{user}" for user in range(users)],
        np.repeat(np.arange(users), sizes),
        item_ids,
        np.concatenate(picks),
    )
    labels = {item: [names[culture]] for item, culture in zip(item_ids, item_culture, strict=True)}
    groups = Groups.from_labels(interactions.item_ids, labels)
    under = [name for name in groups.names if name.startswith("minor")]
    over = [name for name in groups.names if name.startswith("major")]
    return Dataset(interactions, groups.compared(under=under, over=over))

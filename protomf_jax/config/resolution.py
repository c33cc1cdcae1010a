"""From the settings that were given, and the data's shape, to a value for every setting."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from consistency_jax.common.arrays import ceil_div

from ..data.interactions import item_counts
from ..data.splits import Split
from ..training.layouts import slot_count, window_length
from .defaults import BASELINES, MODELS, Situation, defaults

# Twice the width and less L2 won on validation from about this many users and items.
_LARGE_FROM = 5000
# From here an epoch over all items costs several times one over a sample.
_SAMPLED_FROM = 30_000
# Memory and the cost of a full ranking grow with the width, so a vast catalogue is narrow.
_VAST_FROM = 1_000_000
# Fewer steps leave Adam unconverged, and larger batches no longer speed a product up.
_STEPS_PER_EPOCH, _LEAST_SLOTS, _MOST_SLOTS, _INTERACTIONS = 12, 16, 512, 1024
# Windows train for few epochs, and the fewer pairs share a sample, the less noise it adds.
_WINDOW_STEPS, _WINDOW_PAIRS = 24, 3072
# From here, twice the width costs minutes on a small machine.
_MANY_PAIRS = 400_000
# The mean training interactions of an item at which `l2_growth` changes nothing.
_USUAL_COUNT = 25
TABLE_ONLY = ("l2", "l2_total", "l2_growth", "tower_l2_factor", "row_l2_power")


class DataShape(NamedTuple):
    """All that the settings may know of the data."""

    activity: np.ndarray
    """Each user's number of training items."""
    items: int
    items_in_training: int
    has_times: bool

    @classmethod
    def from_split(cls, split: Split) -> "DataShape":
        used = int(np.count_nonzero(item_counts(split.train)))
        activity = np.diff(split.train.indptr)
        return cls(activity, split.train.shape[1], used, split.train_age is not None)


def resolve(given: Mapping[str, Any], data: DataShape) -> dict[str, Any]:
    """Every setting that has a default: as given, else the preset's, else the model's.

    `users` is chosen first, then `catalogue`, then the values that are tuned for the two, and
    last those that scale with the data.
    """
    users = kind_of_users(given)
    catalogue = given.get("catalogue", "auto")
    if catalogue == "auto":
        is_worth = users == "history" or data.items >= _SAMPLED_FROM
        catalogue = "sampled" if is_worth and can_sample(given) else "whole"
    is_sampled = catalogue == "sampled"
    size = data.items if is_sampled else min(len(data.activity), data.items)
    pairs, is_vast = int(data.activity.sum()), data.items >= _VAST_FROM
    situation = Situation(
        size >= _LARGE_FROM, is_sampled, is_vast, data.has_times, pairs < _MANY_PAIRS
    )
    values = {**_tuned(given, situation), **given, "users": users, "catalogue": catalogue}
    if values["model"] in BASELINES:
        return values | {"catalogue": "whole"}

    slots = slot_count(data.activity, users == "history", is_sampled, data.has_times)
    steps, most = _STEPS_PER_EPOCH, _MOST_SLOTS
    if users == "history" and data.has_times:
        steps, most = _WINDOW_STEPS, min(most, _WINDOW_PAIRS // window_length(data.activity))
    batch_size = min(max(ceil_div(slots, steps), _LEAST_SLOTS), most)
    growth = (pairs / data.items_in_training / _USUAL_COUNT) ** values["l2_growth"]
    return {
        "batch_size": batch_size if values["batch"] == "users" else _INTERACTIONS,
        "l2": values["l2_total"] * growth / pairs,
    } | values


def for_any_data(given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that no data can change. The others are None."""
    first, *others = (
        _tuned(given, Situation(*flags)) for flags in itertools.product((False, True), repeat=5)
    )
    return {n: v if all(own.get(n) == v for own in others) else None for n, v in first.items()}


def for_small_data(given: Mapping[str, Any]) -> dict[str, Any]:
    return _tuned(given, Situation())


def kind_of_users(given: Mapping[str, Any]) -> str:
    """`auto` is a history, which all towers do better with, unless a setting needs a table."""
    if (users := given.get("users", "table")) != "auto":
        return str(users)
    suits = given["model"] in MODELS and given["preset"] == "tuned" and can_sample(given)
    return "history" if suits and not any(name in given for name in TABLE_ONLY) else "table"


def can_sample(given: Mapping[str, Any]) -> bool:
    values = {**defaults(given["model"], given["preset"], "table", Situation()), **given}
    return (values["loss"], values["batch"]) == ("softmax", "users")


def _tuned(given: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
    recipe = given["model"], given["preset"], kind_of_users(given)
    values = defaults(*recipe, situation, given.get("dim"))
    if "l2_total" in given or "l2_growth" in given:
        values.pop("l2", None)
    # Samples and histories have fewer prototypes, which must not refuse a k that a table takes.
    for users in (recipe[2], "table"):
        whole = defaults(*recipe[:2], users, situation._replace(is_sampled=False))
        for side in ("user", "item"):
            if given.get(f"k_{side}", -1) > values[name := f"{side}_prototypes"]:
                values[name] = max(values[name], whole[name])
    return values

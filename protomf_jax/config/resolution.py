"""From the settings that were given, and the data's shape, to a value for every setting."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from consistency_jax.common.arrays import ceil_div, item_counts

from ..data.splits import Split
from ..models.encoding import ENCODERS
from .defaults import BASELINES, Situation, defaults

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
# Fewer prototypes cost accuracy, and more leave each too few items for a theme.
_PROTOTYPES_PER_ROOT, _ITEMS_PER_PROTOTYPE, _MOST_PROTOTYPES, _SLOTS = 32, 3, 4096, 16
_SPARSE_EPOCHS, _MOST_SLOTS_OF_ITEM = 1.4, 256
TABLE_ONLY = ("l2", "l2_total", "l2_growth", "tower_l2_factor", "row_l2_power")
DENSE_ONLY = (
    *("user_prototypes", "centering", "prototype_init", "prototype_std"),
    *("grounding_user", "grounding_item", "coverage_user", "coverage_item"),
)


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


SMALL_DATA = DataShape(np.full(1000, _USUAL_COUNT), 1000, 1000, has_times=False)


def resolve(given: Mapping[str, Any], data: DataShape) -> dict[str, Any]:
    """Every setting that the model reads: as given, else the preset's, else the model's.

    `users` is chosen first, then `catalogue`, then the values that are tuned for the two, and
    last those that scale with the data.
    """
    model, preset = given["model"], given["preset"]
    if model in BASELINES:
        return defaults(model, preset, "table", Situation()) | dict(given)
    users, catalogue = given["users"], given["catalogue"]
    if users == "auto":
        # All towers do better with histories, unless a setting needs a table.
        suits = preset == "tuned" and can_sample(given) and given.keys().isdisjoint(TABLE_ONLY)
        users = "history" if suits or given["prototypes"] == "sparse" else "table"
    if catalogue == "auto":
        is_worth = users == "history" or data.items >= _SAMPLED_FROM
        catalogue = "sampled" if is_worth and can_sample(given) else "whole"
    is_sampled, pairs = catalogue == "sampled", int(data.activity.sum())
    size = data.items if is_sampled else min(len(data.activity), data.items)
    is_large, is_vast = size >= _LARGE_FROM, data.items >= _VAST_FROM
    situation = Situation(is_large, is_sampled, is_vast, data.has_times, pairs < _MANY_PAIRS)
    prototypes = given["prototypes"]
    if prototypes == "auto":
        suits = (model, users) == ("protomf", "history") and given.keys().isdisjoint(DENSE_ONLY)
        prototypes = "sparse" if suits else "dense"
    values = _tuned(given, users, situation)
    if prototypes == "sparse":
        values |= _sparse(given, values, data)
    values |= dict(given) | {"users": users, "catalogue": catalogue, "prototypes": prototypes}

    cut = ENCODERS[users].cut(data.activity, data.has_times, is_sampled)
    steps, most = _STEPS_PER_EPOCH, _MOST_SLOTS
    if cut.in_time:
        steps, most = _WINDOW_STEPS, min(most, _WINDOW_PAIRS // cut.longest)
    batch_size = min(max(ceil_div(int(cut.pieces(data.activity).sum()), steps), _LEAST_SLOTS), most)
    growth = (pairs / data.items_in_training / _USUAL_COUNT) ** values["l2_growth"]
    if users == "history":
        values["l2"] = 0.0  # Only the direction of its rows counts.
    return {
        "batch_size": batch_size if values["batch"] == "users" else _INTERACTIONS,
        "l2": values["l2_total"] * growth / pairs,
    } | values


def _sparse(given: Mapping[str, Any], dense: dict[str, Any], data: DataShape) -> dict[str, Any]:
    items, k = data.items_in_training, max(given["k_item"], given["k_user"])
    usual = min(
        _PROTOTYPES_PER_ROOT * math.sqrt(items), items / _ITEMS_PER_PROTOTYPE, _MOST_PROTOTYPES
    )
    count = given.get("item_prototypes", max(round(usual), min(math.ceil(k), items), 1))
    return {
        "item_prototypes": count,
        "user_prototypes": count,
        "item_slots": min(slots_for(given["k_item"]), count),
        "epochs": math.ceil(dense["epochs"] * _SPARSE_EPOCHS),
        "tower_rate_factor": 0.2,
        "score_scale": 12.0,
    }


def slots_for(k: float) -> int:
    """With a few to spare, so that a soft mask has a gradient in k."""
    return min(max(_SLOTS, math.ceil(1.25 * k)), _MOST_SLOTS_OF_ITEM)


def can_sample(given: Mapping[str, Any]) -> bool:
    values = defaults(given["model"], given["preset"], "table", Situation()) | dict(given)
    return (values.get("loss", "softmax"), values.get("batch", "users")) == ("softmax", "users")


def _tuned(given: Mapping[str, Any], users: str, situation: Situation) -> dict[str, Any]:
    model, preset = given["model"], given["preset"]
    values = defaults(model, preset, users, situation, given.get("dim"))
    if "l2_total" in given or "l2_growth" in given:
        values.pop("l2", None)
    # Samples and histories have fewer prototypes, which must not refuse a k that a table takes.
    for kind in (users, "table"):
        whole = defaults(model, preset, kind, situation._replace(is_sampled=False))
        for side in ("user", "item"):
            if given[f"k_{side}"] > values[name := f"{side}_prototypes"]:
                values[name] = max(values[name], whole[name])
    return values

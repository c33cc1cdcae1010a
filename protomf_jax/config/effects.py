"""Settings that were given and that this model, loss or catalogue never reads."""

import dataclasses
import warnings

from ..data.splits import Split
from ..training.baselines import TUNED
from .fields import BaselineSettings, InclusionSettings
from .resolution import DENSE_ONLY, TABLE_ONLY
from .settings import PROTOTYPE_SIDES, TrainConfig

OF_BASELINES = {model: set(tuned) for model, tuned in TUNED.items()}
OF_BASELINES["als"].add("epochs")


def warn_of_idle_settings(asked: TrainConfig, split: Split) -> None:
    """A stored file gives every setting, so those at their usual value pass in silence."""
    filled, recipe = asked.for_split(split), ["model", "preset", "users", "catalogue", "prototypes"]
    recipe += [] if asked.is_baseline else ["dim"]  # The number of prototypes may follow it.
    usual = TrainConfig(**{name: vars(filled)[name] for name in recipe}).for_split(split)
    for reason, names in _unread(filled).items():
        idle = [n for n in asked.given() if n in names and vars(asked)[n] != vars(usual)[n]]
        if idle:
            warnings.warn(f"No effect {reason}: the setting {', '.join(idle)}.", stacklevel=2)


def _unread(config: TrainConfig) -> dict[str, set[str]]:
    by_model = f"on the model {config.model}"
    if config.is_baseline:
        read = {"model", "users", "catalogue", "prototypes", *_names(InclusionSettings)}
        return {by_model: _names(TrainConfig) - read - OF_BASELINES[config.model]}
    of_others = _names(BaselineSettings)
    if config.model != "acf":
        of_others |= {"anchors", "exclusiveness", "inclusiveness"}
    for side in {"user", "item"} - set(PROTOTYPE_SIDES.get(config.model, ())):
        of_others |= {f"grounding_{side}", f"coverage_{side}"}
    unread = {by_model: of_others, "on dense prototypes": {"item_slots"}}
    if config.prototypes == "sparse":
        unread = {by_model: of_others, "on sparse prototypes": set(DENSE_ONLY)}
    if config.catalogue == "whole":
        unread["on a whole catalogue"] = {"shared_negatives", "row_learning_rate", "row_l2_power"}
    else:
        unread["on a sampled catalogue"] = {"negative_power"}
    if config.users == "table":
        unread["on a table of users"] = {"history_keep"}
    else:
        unread["on histories"] = {"negative_power", *TABLE_ONLY}
    if config.loss == "softmax" and not config.zero_sum:
        unread["under the softmax, which draws none"] = {"negatives", "negative_power"}
    return unread


def _names(group: type) -> set[str]:
    return {field.name for field in dataclasses.fields(group)}

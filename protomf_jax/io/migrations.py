"""What earlier releases stored, in today's terms. Nothing outside `io` knows of these forms."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from consistency_jax.common.errors import InputError

from ..config.effects import OF_BASELINES
from ..config.settings import TrainConfig
from ..data.dataset import Dataset
from ..data.interactions import BY_DATE
from ..data.splits import LEAVE_ONE_OUT
from ..models.towers import Parameters
from ..training.trainer import TrainState

ADDED_SETTINGS: dict[str, Any] = {
    "consistency": 0.0,
    "inclusion": 0.0,
    "inclusion_target": "demand",
    "inclusion_by": "auto",
    "inclusion_ungrouped": "rest",
    "catalogue": "whole",
    "shared_negatives": 4096,
    "row_learning_rate": 0.3,
    "row_l2_power": 0.5,
    "users": "table",
    "history_keep": 1.0,
    "prototypes": "dense",
    "item_slots": None,
    **dict.fromkeys(
        ("inclusion_floors", "half_life", "neighbors", "shrinkage", "ridge", "confidence")
    ),
}
"""The settings that run format 2 and the first sweeps and checkpoints lack, at the values that
stand for what was done then. Stored work never takes a new default."""
_LACKING_IN_FORMAT_1: dict[str, Any] = {
    "preset": "tuned",
    "anchors": 64,
    "score_scale": 1.0,
    "centering": 0.0,
    "prototype_init": "normal",
    **dict.fromkeys(("activity_discount", "exclusiveness", "inclusiveness", "zero_sum"), 0.0),
    "stop_on": "ndcg",
    "batch": "users",
    "optimizer": "adam",
    "schedule": "cosine",
    "l2_total": 30.0,
    "l2_growth": 0.0,
    "embedding_std": 0.1,
    "prototype_std": 0.1,
}
_CHANGED_DEFAULTS = ("users", "catalogue", "prototypes", "stop_on")
_BASELINE_ARRAYS = {
    "popularity": "counts",
    "knn": "similarities",
    "ease": "weights",
    "als": "factors",
}


def config_of(stored: Mapping[str, Any]) -> TrainConfig:
    """Settings as any release stored them."""
    return TrainConfig(**_LACKING_IN_FORMAT_1 | ADDED_SETTINGS | dict(stored))


def as_begun(config: TrainConfig, stored: Mapping[str, Any]) -> TrainConfig:
    """Work goes on as it began, though the defaults have changed since."""
    begun, usual = _LACKING_IN_FORMAT_1 | ADDED_SETTINGS | dict(stored), TrainConfig()
    names = (n for n in _CHANGED_DEFAULTS if getattr(config, n) == getattr(usual, n))
    try:
        return dataclasses.replace(config, **{name: begun[name] for name in names})
    except InputError:  # Other settings changed too, which the caller's own check names.
        return config


def as_split_before(dataset: Dataset) -> Dataset:
    """Equal times kept the file's order, and a split by date validated on each user's last item."""
    log, cuts = dataset.interactions, dataset.interactions.cuts
    if cuts is not None and cuts.kind == BY_DATE:
        cuts = cuts._replace(validation=cuts.test)
    log = dataclasses.replace(log, ticks=None, cuts=cuts)
    return dataclasses.replace(dataset, interactions=log, whole=None)


def as_finished(
    dataset: Dataset, config: TrainConfig, manifest: Mapping[str, Any]
) -> tuple[Dataset, TrainConfig]:
    """As the release that saved this run would have taken them."""
    if manifest["version"] >= 6 or not manifest["config"]:
        return dataset, config
    begun = config if config.is_baseline else as_begun(config, manifest["config"])
    return as_split_before(dataset), begun


def current_run(manifest: dict[str, Any], tree: dict[str, Any]) -> None:
    """Bring the manifest and the arrays of a run up to date, in place."""
    if manifest["version"] >= 6:
        return
    lacking: dict[str, Any] = {
        "split": LEAVE_ONE_OUT,
        "is_validation_trained": False,
        "sources": (),
    }
    manifest |= lacking | {"custom": {}, "versions": {}, "recorded": {}} | manifest
    params, config = tree["params"], manifest["config"]
    if "model" in manifest["custom"]:
        manifest["config"], tree["params"] = None, None
        manifest["aims"] = {n: v for n, v in config.items() if n.startswith("inclusion")}
    elif name := _BASELINE_ARRAYS.get(config["model"]):
        tree["params"] = {name: params["items"], **params.get("towers", {})}
        read = {"model", *OF_BASELINES[config["model"]]}
        kept = {n: v for n, v in config.items() if n in read or n.startswith("inclusion")}
        manifest["config"] = vars(TrainConfig(**kept))
    else:
        manifest["history"] = current_history(manifest["history"])
        if "history" in params:
            del params["users"]


def current_history(history: list[dict[str, float]]) -> list[dict[str, float]]:
    """Training's validation figures were the sampled ones."""
    return [
        {name.replace("validation_", "validation_sampled_"): value for name, value in row.items()}
        for row in history
    ]


def current_state(leaves: list[np.ndarray], like: TrainState) -> TrainState:
    """A checkpoint of format 1 also has arrays for users who are histories."""
    absent: Any = object()

    def with_users(tree: Any) -> Any:
        return tree if like.params.users is not None else dataclasses.replace(tree, users=absent)

    sums = like.optimizer_state
    if sums.items is None:
        moments = jax.tree.map(
            lambda tree: with_users(tree) if isinstance(tree, Parameters) else tree,
            sums.dense,
            is_leaf=lambda tree: isinstance(tree, Parameters),
        )
        sums = sums._replace(dense=moments)
    elif sums.users is None:
        sums = sums._replace(users=absent)
    trees = {name: with_users(getattr(like, name)) for name in ("params", "best_params")}
    slots = jax.tree.leaves(dataclasses.replace(like, optimizer_state=sums, **trees))
    kept = [leaf for leaf, slot in zip(leaves, slots, strict=True) if slot is not absent]
    return jax.tree.unflatten(jax.tree.structure(like), kept)

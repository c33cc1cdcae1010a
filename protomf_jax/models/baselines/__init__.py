"""The models that a new one is measured against. Each reads a user's history alone."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from consistency_jax.common.progress import Progress

from ...data.splits import Split
from ..fitted import FittedModel
from .als import ALS, als_factors
from .ease import EASE, ease_weights
from .knn import ItemKNN, nearest_items
from .popularity import Popularity, fading_counts
from .recency import recency_weights

Arrays = dict[str, np.ndarray]

_CLASSES: dict[str, Any] = {"knn": ItemKNN, "ease": EASE, "als": ALS}
# Users start from nothing, and take a few sweeps to settle.
_WARM_SWEEPS = 4


def baseline_arrays(
    config: Any,
    split: Split,
    seed: int,
    progress: Progress | None = None,
    *,
    start: Arrays | None = None,
) -> Arrays:
    """Fit the baseline that a filled `TrainConfig` names. Each array has a row for each item.

    ALS goes on from `start`, if given, and so keeps its space.
    """
    histories = split.history("validation")
    if config.model == "trending":
        return {"counts": fading_counts(split, config.half_life)}
    if config.model == "popularity":
        return {"counts": recency_weights(histories, config.recency).sum(0)[:, None]}
    if config.model == "knn":
        nearest = nearest_items(histories, config.neighbors, config.shrinkage, progress)
        return dict(zip(("similarities", "neighbors"), nearest, strict=True))
    if config.model == "ease":
        return {"weights": ease_weights(histories, config.ridge)}
    confidences = config.confidence * recency_weights(histories, config.recency)
    sweeps, first = config.epochs, None
    if start is not None:
        sweeps, first = min(sweeps, _WARM_SWEEPS), start["factors"]
    factors = als_factors(confidences, config.dim, config.ridge, sweeps, seed, progress, first)
    return {"factors": np.asarray(factors)}


def baseline_model(config: Any, params: Mapping[str, np.ndarray]) -> FittedModel:
    """The model that a filled `TrainConfig` and the arrays from `fit_baseline` make."""
    kind, values = _CLASSES.get(config.model, Popularity), vars(config) | dict(params)
    return kind(*(values[field.name] for field in dataclasses.fields(kind)))

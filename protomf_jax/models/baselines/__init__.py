"""The models that a new one is measured against. Each reads a user's history alone."""

from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.common.progress import Progress

from ..fitted import FittedModel
from ..towers import Parameters
from .als import ALS, als_factors
from .ease import EASE, ease_weights
from .knn import ItemKNN, nearest_items
from .popularity import Popularity
from .recency import recency_weights

# Users start from nothing, and take a few sweeps to settle.
_WARM_SWEEPS = 4


def baseline_parameters(
    config: Any,
    histories: sparse.csr_array,
    seed: int,
    progress: Progress | None = None,
    *,
    start: np.ndarray | None = None,
) -> Parameters:
    """Fit the baseline that a filled `TrainConfig` names. Users have no parameters.

    ALS goes on from the items' rows in `start`, if given, and so keeps their space.
    """
    towers = {}
    if config.model == "popularity":
        items = recency_weights(histories, config.recency).sum(0)[:, None]
    elif config.model == "knn":
        settings = config.neighbors, config.shrinkage
        items, towers["neighbors"] = nearest_items(histories, *settings, progress)
    elif config.model == "ease":
        items = ease_weights(histories, config.ridge)
    else:
        confidences = config.confidence * recency_weights(histories, config.recency)
        sweeps = config.epochs if start is None else min(config.epochs, _WARM_SWEEPS)
        items = als_factors(confidences, config.dim, config.ridge, sweeps, seed, progress, start)
    return Parameters(np.zeros((histories.shape[0], 0), np.float32), items, towers)  # type: ignore[arg-type]


def baseline_model(config: Any, params: Parameters) -> FittedModel:
    """The model that a filled `TrainConfig` and its `baseline_parameters` make."""
    items = np.asarray(params.items)
    if config.model == "popularity":
        return Popularity(items)
    if config.model == "knn":
        return ItemKNN(items, np.asarray(params.towers["neighbors"]), config.recency)
    if config.model == "ease":
        return EASE(items, config.recency)
    return ALS(items, config.ridge, config.confidence, config.recency)

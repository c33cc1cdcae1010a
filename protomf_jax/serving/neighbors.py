"""Which items are like which."""

from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import directions, item_counts
from consistency_jax.common.errors import InputError

from ..models.fitted import FittedModel, Tables, VectorModel
from .terms import has_bias

# An item with this many users is as much signal as noise.
_ENOUGH_USERS = 5.0


def similarity_model(model: FittedModel, params: Any, histories: sparse.csr_array) -> FittedModel:
    """A model whose users are the items. One that only scores stays as it is."""
    if not isinstance(model, VectorModel):
        return model
    items, counts = (
        model.item_vectors()[:, : -1 if has_bias(params) else None],
        item_counts(histories),
    )
    if items.shape[1] >= len(items) and np.count_nonzero(items[:, : len(items)]) == len(items):
        raise InputError(
            "These item vectors are one-hot, as in the export of a model that only scores, so no "
            "two are alike. Ask the saved run instead."
        )
    items = directions(items - items.mean(0))
    # Among many rare items, some lie near any query by chance.
    trust = np.float32(np.maximum(counts, 1) / (np.maximum(counts, 1) + _ENOUGH_USERS))[:, None]  # type: ignore[index]
    return Tables(items, items * np.sqrt(trust))

"""A training state on several devices: a sampled catalogue's tables by rows, the rest whole."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from consistency_jax.common.devices.sharding import BY_ROWS, WHOLE, mesh, on_host

from .batches import TrainingData
from .catalogues import catalogue_of
from .trainer import TrainState


def padded(state: TrainState, data: TrainingData) -> TrainState:
    """With rows of zeros, which no batch touches, so that the devices get equal shares."""

    def pad(table: jax.Array) -> jax.Array:
        widths = [(0, -len(table) % jax.device_count())] + [(0, 0)] * (table.ndim - 1)
        return jnp.pad(table, widths)

    return catalogue_of(data).with_tables(state, pad, pad)


def placed_like(saved: np.ndarray, like: jax.Array) -> jax.Array:
    """Another number of devices pads the tables with another number of rows."""
    saved = np.asarray(saved)
    if saved.shape != like.shape:
        missing = max(0, len(like) - len(saved))
        saved = np.pad(saved[: len(like)], [(0, missing)] + [(0, 0)] * (like.ndim - 1))
    return jax.make_array_from_callback(like.shape, like.sharding, saved.__getitem__)


def shardings(results: tuple, data: TrainingData) -> tuple:
    """For a state and whatever follows it."""
    whole, by_rows = (NamedSharding(mesh(), spec) for spec in (WHOLE, BY_ROWS))
    state, *others = jax.tree.map(lambda _: whole, results)
    return catalogue_of(data).with_tables(state, *[lambda _: by_rows] * 2), *others


def collected(state: TrainState, data: TrainingData) -> TrainState:
    """Whole and unpadded, as one device would have it."""
    cuts = (lambda table: table[: data.users]), (lambda table: table[: data.items])
    return jax.device_put(catalogue_of(data).with_tables(on_host(state), *cuts))

"""One run on several devices: the tables that move by rows are shared out, the rest is whole."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from consistency_jax.common.devices.sharding import BY_ROWS, on_each_device, on_host

from .data import TrainingData
from .optimizers import ROW_TABLES
from .trainer import TrainState


def padded(state: TrainState) -> TrainState:
    """With rows of zeros, which no batch touches, so that the devices get equal shares."""
    devices = max(1, jax.sharding.get_abstract_mesh().size)

    def pad(table: jax.Array, _: str) -> jax.Array:
        return jnp.pad(table, [(0, -len(table) % devices)] + [(0, 0)] * (table.ndim - 1))

    return _map_tables(pad, state)


def shared_out(tree: Any) -> Any:
    """Under `jax.set_mesh`, say where each array of a result is to lie."""
    if jax.sharding.get_abstract_mesh().empty or not isinstance(tree, TrainState):
        return on_each_device(tree)
    specs = jax.tree.map(lambda _: jax.P(), tree)
    return lax.with_sharding_constraint(tree, _map_tables(lambda *_: BY_ROWS, specs))


def collected(state: TrainState, data: TrainingData) -> TrainState:
    """Whole and unpadded, as one device would have it."""
    whole = _map_tables(lambda table, name: table[: getattr(data, name)], on_host(state))
    return jax.device_put(whole)


def placed_like(saved: np.ndarray, like: jax.Array) -> jax.Array:
    """Another number of devices pads the tables with another number of rows."""
    saved = np.asarray(saved)
    if saved.shape != like.shape:
        missing = max(0, len(like) - len(saved))
        saved = np.pad(saved[: len(like)], [(0, missing)] + [(0, 0)] * (like.ndim - 1))
    return jax.make_array_from_callback(like.shape, like.sharding, saved.__getitem__)


def _map_tables(function: Callable[[Any, str], Any], state: TrainState) -> TrainState:
    """Apply it to each table that moves by rows, and to what has the same rows. It also gets
    whose rows those are."""
    sums, sides = state.optimizer_state, ROW_TABLES | {"members": "items"}
    if sums.items is None:
        return state

    def mapped(owner: Any) -> dict[str, Any]:
        tables = {name: getattr(owner, name, None) for name in sides}
        return {n: function(table, sides[n]) for n, table in tables.items() if table is not None}

    params, best_params = (
        tree and dataclasses.replace(tree, **mapped(tree))
        for tree in (state.params, state.best_params)
    )
    sums = sums._replace(**mapped(sums))
    return dataclasses.replace(state, params=params, best_params=best_params, optimizer_state=sums)

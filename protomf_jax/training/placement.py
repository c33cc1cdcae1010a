"""A training state on several devices: a sampled catalogue's tables by rows, the rest whole."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding

from consistency_jax.common.devices.sharding import BY_ROWS, WHOLE, mesh, on_host

from ..models.towers import Parameters
from .batches import TrainingData
from .rows import RowState
from .trainer import TrainState


def padded(state: TrainState) -> TrainState:
    """With rows of zeros, which no batch touches, so that the devices get equal shares."""

    def pad(table: jax.Array) -> jax.Array:
        widths = [(0, -len(table) % jax.device_count())] + [(0, 0)] * (table.ndim - 1)
        return jnp.pad(table, widths)

    return _with_tables(state, pad, pad)


def shardings(state: TrainState) -> Any:
    whole, by_rows = (NamedSharding(mesh(), spec) for spec in (WHOLE, BY_ROWS))
    return _with_tables(jax.tree.map(lambda _: whole, state), *[lambda _: by_rows] * 2)


def collected(state: TrainState, data: TrainingData) -> TrainState:
    """Whole and unpadded, as one device would have it."""
    cuts = (lambda table: table[: data.users]), (lambda table: table[: data.items])
    return jax.device_put(_with_tables(on_host(state), *cuts))


def _with_tables(state: TrainState, of_users: Callable, of_items: Callable) -> TrainState:
    if not isinstance(sums := state.optimizer_state, RowState):
        return state
    params, best_params = (
        Parameters(of_users(own.users), of_items(own.items), own.towers)
        for own in (state.params, state.best_params)
    )
    sums = sums._replace(users=of_users(sums.users), items=of_items(sums.items))
    return dataclasses.replace(state, params=params, best_params=best_params, optimizer_state=sums)

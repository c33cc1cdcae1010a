"""Apply a step's gradients: by Optax, and for large tables by row-wise Adagrad, which it lacks."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from consistency_jax.common.arrays import take_rows
from consistency_jax.common.devices.sharding import on_each_device

from ..data.batches import Batch
from ..hyperparameters import Hyperparameters
from ..models.table import SEGMENT
from ..models.towers import Parameters
from .data import TrainingData
from .forward import ActiveRows

ROW_TABLES = {"users": "users", "items": "items", "weights": "items"}
"""The tables that may move by rows, and whose rows those are."""

# The epsilon inside the root keeps gradients through a run finite.
ADAM = optax.scale_by_adam(eps_root=1e-20)
ADAGRAD = optax.scale_by_rss(initial_accumulator_value=0.0, eps=1e-20)
_PROBED_STEPS = 1000


def warm_cosine(step: Array, steps: ArrayLike) -> Array:
    """Rise over the first twentieth of the run, and fall to 0 along a cosine."""
    fall = (1 + jnp.cos(jnp.pi * jnp.minimum(step / steps, 1))) / 2
    return jnp.minimum(1, 20 * (step + 1) / steps) * fall


def constant(step: Array, steps: ArrayLike) -> float:
    return 1.0


class OptimizerState(NamedTuple):
    users: Float[Array, " users"] | None
    items: Float[Array, " items"] | None
    weights: Float[Array, " items"] | None
    """If a table moves by rows: each row's mean squared gradient, summed over the steps."""
    dense: Any
    """Optax's state for all other parameters."""

    @classmethod
    def init(
        cls, optimizer: optax.GradientTransformation, params: Parameters, data: TrainingData
    ) -> "OptimizerState":
        dense = optimizer.init(_dense_part(params, data))
        if not data.is_sampled:
            return cls(None, None, None, dense)
        tables = params.users, params.items, params.weights
        return cls(*jax.tree.map(lambda table: jnp.zeros(len(table)), tables), dense)  # type: ignore[call-arg]


class Gradients(NamedTuple):
    values: Parameters
    rows: Parameters
    """Where they were taken: `active.gather(params)`."""
    active: ActiveRows
    batch: Batch


def apply_gradients(
    optimizer: optax.GradientTransformation,
    params: Parameters,
    state: OptimizerState,
    gradients: Gradients,
    data: TrainingData,
    hyper: Hyperparameters,
    pace: ArrayLike,
) -> tuple[Parameters, OptimizerState]:
    """`pace` is the schedule's multiplier of the learning rates."""
    tables: dict[str, Any] = {"members": params.members}
    dense, values = _dense_part(params, data), _dense_part(gradients.values, data)
    for name in (name for name in ROW_TABLES if getattr(params, name) is not None):
        table, slopes = getattr(params, name), getattr(gradients.values, name)
        rows = getattr(gradients.active, ROW_TABLES[name])
        if data.is_sampled:
            if params.users is not None:
                slopes += hyper.l2 * _decay(name, gradients, data, hyper.row_l2_power)
            rate = jnp.multiply(hyper.row_learning_rate, pace)
            tables[name], sums = update_rows(table, getattr(state, name), rows, slopes, rate)
            state = state._replace(**{name: sums})
        elif rows is not None:
            whole: Any = {name: jnp.zeros_like(table).at[rows].add(slopes)}
            values = dataclasses.replace(values, **whole)

    values = _add_scaled(values, hyper.l2, hyper.tower_l2_factor, dense)
    updates, moments = optimizer.update(values, state.dense, dense)
    rate = jnp.where(_has_own_rate(optimizer, dense), 1, -jnp.multiply(hyper.learning_rate, pace))
    dense = _add_scaled(dense, rate, hyper.tower_rate_factor, updates)
    return dataclasses.replace(dense, **tables), state._replace(dense=moments)


def update_rows(
    table: Float[Array, "rows d"],
    squares: Float[Array, " rows"],
    rows: Int[Array, " n"] | None,
    gradients: Float[Array, "n d"],
    rate: ArrayLike,
) -> tuple[Array, Array]:
    """The table and its sums of squares after one step. A row may be named several times.

    `rows` is None for a gradient of the whole table.
    """
    if rows is None:
        squares += jnp.mean(gradients**2, -1)
        return table - (rate * lax.rsqrt(squares + 1e-30))[:, None] * gradients, squares
    places = jnp.arange(len(rows))
    # Cheaper than a sort: every mention of a row hands its gradient to the first one.
    firsts = take_rows(on_each_device(jnp.full(len(table), len(rows)).at[rows].min(places)), rows)
    totals = jax.ops.segment_sum(gradients, firsts, len(rows))
    squares = squares.at[rows].add(jnp.mean(totals**2, -1))
    steps = rate * lax.rsqrt(take_rows(squares, rows) + 1e-30)
    return table.at[rows].add(-steps[:, None] * totals), squares


def _has_own_rate(optimizer: optax.GradientTransformation, params: Parameters) -> ArrayLike:
    """`optax.adam(rate)` steps against a gradient of ones, and `scale_by_adam()` along it."""
    if optimizer in (ADAM, ADAGRAD):
        return False
    ones = jax.tree.map(lambda leaf: jnp.ones((1,) * leaf.ndim, leaf.dtype), params)

    def step(carry: tuple) -> tuple:
        steps, _, state = carry
        updates, state = optimizer.update(ones, state, ones)
        return lax.stop_gradient((steps + 1, optax.tree.sum(updates), state))

    def has_not_moved(carry: tuple) -> Array:
        """A warm-up, or the accumulation of gradients, begins with steps of zero."""
        steps, change, _ = carry
        return (change == 0) & (steps < _PROBED_STEPS)

    return lax.while_loop(has_not_moved, step, step((0, None, optimizer.init(ones))))[1] <= 0


def _dense_part(params: Parameters, data: TrainingData) -> Parameters:
    """What Optax moves."""
    left_out: Any = dict.fromkeys(("members", *(ROW_TABLES if data.is_sampled else ())))
    return dataclasses.replace(params, **left_out)


def _decay(name: str, gradients: Gradients, data: TrainingData, power: ArrayLike) -> Array:
    """What L2 multiplies. A row's mentions as a positive share the decay of a whole epoch."""
    (_, rows, active, batch), pairs = gradients, data.item_counts.sum()
    if name == "users":
        counts = jnp.maximum(batch.activity, 1)
        shares = batch.user_mask / SEGMENT.pieces(counts) * (counts / pairs * data.users) ** power
    else:
        counts = jnp.maximum(data.item_counts[batch.pair_item], 1)
        shares = batch.pair_mask / counts * (counts / pairs * data.items) ** power
        if active.items is None:
            shares = jax.ops.segment_sum(shares, batch.pair_item, len(rows.items))
        shares = jnp.pad(shares, (len(rows.items) - len(shares), 0))
    return data.steps * shares[:, None] * getattr(rows, name)


def _add_scaled(
    base: Parameters, scale: ArrayLike, tower_factor: ArrayLike, other: Parameters
) -> Parameters:
    """The pooling's linear maps count as a part of the towers."""

    def add(path: tuple, leaf: Array, change: Array) -> Array:
        is_tower = path[0].name == "towers" or getattr(path[-1], "key", None) == "mixing"
        return leaf + (scale * tower_factor if is_tower else scale) * change

    return jax.tree.map_with_path(add, base, other)

"""What a step scores and what it updates: the whole catalogue, or a sample and its own rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import ArrayLike, PRNGKeyArray

from ..hyperparameters import Hyperparameters
from ..losses import Forward
from ..models.towers import Parameters, TwoTowers
from .batches import Batch, TrainingData
from .forward import SAMPLE_STREAM, Touched, WholeTables
from .histories import Reading
from .layouts import segment_counts
from .rows import RowState, update_rows
from .shared_negatives import SharedNegatives

Optimizer: TypeAlias = optax.GradientTransformation


class View(Protocol):
    """The parameters that one step reads, and its forward pass from them."""

    def rows(self, params: Parameters) -> Parameters: ...

    def forward(
        self,
        key: PRNGKeyArray,
        model: TwoTowers,
        rows: Parameters,
        batch: Batch,
        hyper: Hyperparameters,
        negatives: int,
    ) -> Forward: ...


class Step(NamedTuple):
    """What an update knows besides the parameters and the optimiser's state."""

    data: TrainingData
    batch: Batch
    view: Any
    rows: Parameters
    """From `view.rows`."""
    gradients: Parameters
    hyper: Hyperparameters
    pace: ArrayLike
    """The schedule's multiplier."""


class Catalogue(Protocol):
    rates: tuple[str, ...]
    """The settings to lower when training diverges."""

    def view(self, key: PRNGKeyArray, batch: Batch, items: int, step: ArrayLike) -> View: ...

    def optimizer_state(self, optimizer: Optimizer, params: Parameters) -> Any: ...

    def update(
        self, optimizer: Optimizer, params: Parameters, state: Any, step: Step
    ) -> tuple[Parameters, Any]: ...

    def with_tables(self, state: Any, of_users: Callable, of_items: Callable) -> Any:
        """A `TrainState` with these applied to each array that devices share by rows."""
        ...


class Whole:
    """Every step scores all items, and the trainer's optimiser moves every parameter."""

    rates: tuple[str, ...] = ("learning_rate",)

    def view(self, key: PRNGKeyArray, batch: Batch, items: int, step: ArrayLike) -> View:
        if not batch.is_pooled:
            return WholeTables()
        return Reading.of_step(key, batch, items, jnp.arange(items), lambda x: jnp.zeros(len(x)))

    def optimizer_state(self, optimizer: Optimizer, params: Parameters) -> Any:
        return optimizer.init(_learned(params))

    def update(
        self, optimizer: Optimizer, params: Parameters, state: Any, step: Step
    ) -> tuple[Parameters, Any]:
        hyper, learned = step.hyper, _learned(params)
        gradients = _add_scaled(step.gradients, hyper.l2, hyper.tower_l2_factor, learned)
        directions, state = optimizer.update(gradients, state, learned)
        rate = jnp.multiply(hyper.learning_rate, step.pace)
        moved = _add_scaled(learned, -rate, hyper.tower_rate_factor, directions)
        return dataclasses.replace(moved, users=params.users) if params.history else moved, state

    def with_tables(self, state: Any, of_users: Callable, of_items: Callable) -> Any:
        return state


class Sampled:
    """A step scores a sample that its users share, and moves only the rows that it read."""

    rates: tuple[str, ...] = ("row_learning_rate", "learning_rate")

    def view(self, key: PRNGKeyArray, batch: Batch, items: int, step: ArrayLike) -> View:
        assert isinstance(batch.negatives, SharedNegatives)
        if batch.is_pooled:
            sample = batch.negatives.in_turn(step)
            return Reading.of_step(key, batch, items, sample, batch.negatives.log_chances)
        sample, log_chances = batch.negatives.draw(jax.random.fold_in(key, SAMPLE_STREAM))
        return Touched(batch.users, jnp.concatenate([sample, batch.pair_item]), log_chances)

    def optimizer_state(self, optimizer: Optimizer, params: Parameters) -> RowState:
        squares = jnp.zeros(len(params.users)), jnp.zeros(len(params.items))
        return RowState(*squares, optimizer.init((params.towers, params.history)))

    def update(
        self, optimizer: Optimizer, params: Parameters, state: RowState, step: Step
    ) -> tuple[Parameters, RowState]:
        gradients, hyper, view = step.gradients, step.hyper, step.view
        rate = jnp.multiply(hyper.row_learning_rate, step.pace)
        users = params.users, state.users
        if not step.batch.is_pooled:
            decay = _decay(step.rows, step.batch, step.data, hyper.row_l2_power)
            gradients = _add_scaled(gradients, hyper.l2, hyper.tower_l2_factor, decay)
            users = update_rows(*users, view.users, gradients.users, rate)
        items = update_rows(params.items, state.items, view.items, gradients.items, rate)
        dense = params.towers, params.history
        directions, moments = optimizer.update(
            (gradients.towers, gradients.history), state.towers, dense
        )
        rate = jnp.multiply(hyper.learning_rate, step.pace)
        dense = _add_to_dense(dense, -rate, hyper.tower_rate_factor, directions)
        return Parameters(users[0], items[0], *dense), RowState(users[1], items[1], moments)

    def with_tables(self, state: Any, of_users: Callable, of_items: Callable) -> Any:
        params, best_params = (
            own and dataclasses.replace(own, users=of_users(own.users), items=of_items(own.items))
            for own in (state.params, state.best_params)
        )
        sums = state.optimizer_state
        sums = sums._replace(users=of_users(sums.users), items=of_items(sums.items))
        return dataclasses.replace(
            state, params=params, best_params=best_params, optimizer_state=sums
        )


def catalogue_of(data: TrainingData | Batch) -> Catalogue:
    return Sampled() if isinstance(data.negatives, SharedNegatives) else Whole()


def _learned(params: Parameters) -> Parameters:
    """Pooled users follow from the rest. One idle row stays: `lax.map` fails on an empty array."""
    return dataclasses.replace(params, users=params.users[:1]) if params.history else params


def _decay(rows: Parameters, batch: Batch, data: TrainingData, power: ArrayLike) -> Parameters:
    """What L2 multiplies. A row's mentions as a positive share the decay of a whole epoch."""
    assert data.item_counts is not None
    activity, counts = (
        jnp.maximum(own, 1) for own in (batch.user_activity, data.item_counts[batch.pair_item])
    )
    users = batch.user_mask * data.steps / segment_counts(activity)
    users *= (activity * (data.users / len(data.positives))) ** power
    items = batch.pair_mask * data.steps / counts
    items *= (counts * (data.items / len(data.positives))) ** power
    items = jnp.pad(items, (len(rows.items) - len(items), 0))
    return Parameters(users[:, None] * rows.users, items[:, None] * rows.items, rows.towers)


def _add_scaled(
    base: Parameters, scale: ArrayLike, tower_factor: ArrayLike, other: Parameters
) -> Parameters:
    dense = (base.towers, base.history), scale, tower_factor, (other.towers, other.history)
    return Parameters(
        base.users + scale * other.users, base.items + scale * other.items, *_add_to_dense(*dense)
    )


def _add_to_dense(base: tuple, scale: ArrayLike, tower_factor: ArrayLike, other: tuple) -> tuple:
    """To the towers and the pooling. The pooling's linear maps count as a part of the towers."""
    (towers, pooling), slow = base, scale * tower_factor
    return optax.tree.add_scale(towers, slow, other[0]), pooling and {
        name: own + (slow if name == "mixing" else scale) * other[1][name]
        for name, own in pooling.items()
    }

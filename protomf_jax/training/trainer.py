"""Training as pure functions: `init`, `step`, `epoch` and `run`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from consistency_jax.common.devices.sharding import on_each_device
from consistency_jax.common.errors import InputError
from consistency_jax.common.results import Result

from ..data.batches import Batch
from ..hyperparameters import Hyperparameters
from ..losses import (
    Term,
    binary_cross_entropy,
    bpr,
    full_softmax,
    sampled_softmax,
    term_name,
    zero_sum,
)
from ..models.sparse import SparseProtoMF, cluster_items
from ..models.towers import Parameters, TwoTowers
from ..regularizers import PROTOTYPE_TERMS, item_consistency
from .data import TrainingData
from .forward import ActiveRows, forward
from .optimizers import ADAM, Gradients, OptimizerState, apply_gradients, warm_cosine

Report = dict[str, Array]

STOPPING_FIGURES = {
    "full-ndcg": "validation_ndcg",
    "ndcg": "validation_sampled_ndcg",
    "hr": "validation_sampled_hr",
}
_OPTIONAL_TERMS: dict[Term, str] = {zero_sum: "zero_sum", item_consistency: "consistency"}
_ON_DRAWN_ITEMS = (*PROTOTYPE_TERMS, sampled_softmax, bpr, binary_cross_entropy, zero_sum)
# Runs whose loss rises 30-fold under a high learning rate can still end as good models.
_EXPLODED_LOSS_RISE = 50
# Once the prototypes are in place, the schedule starts again at this share of its height.
LATER_PACE = 0.25


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainState(Result):
    """All that a run carries, early stopping included, so that whole runs can be vmapped."""

    params: Parameters
    optimizer_state: OptimizerState
    steps: Int[Array, ""]
    epochs: Int[Array, ""]
    best_params: Parameters
    best_score: Float[Array, ""]
    """The best validation figure; −∞ once the run has diverged."""
    best_epoch: Int[Array, ""]
    stale_epochs: Int[Array, ""]
    loss_ceiling: Float[Array, ""]
    """Set by the first step. An epoch whose mean loss passes it has diverged."""
    diverged: Bool[Array, ""]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trainer:
    """The static side of training. It is hashable; its methods are pure, and yours to `jit`."""

    model: TwoTowers
    terms: tuple[Term, ...] = (full_softmax, *PROTOTYPE_TERMS, *_OPTIONAL_TERMS)
    """The loss is their sum. Each is reported under its function's name."""
    epochs: int = 25
    patience: int = 10
    """Epochs without a better validation figure after which training stops."""
    stop_on: str = "full-ndcg"
    """That figure, at 10: `full-ndcg`, or the sampled `ndcg` or `hr`."""
    optimizer: optax.GradientTransformation = ADAM
    """Any Optax optimiser, such as `optax.adam(0.01)`. One without a rate of its own, such as
    `optax.scale_by_adam()`, takes the traced `learning_rate` and the `schedule`. On a sampled
    catalogue it leaves the embedding tables to row-wise Adagrad."""
    schedule: Callable[[Array, int], ArrayLike] = warm_cosine
    """The learning rate's multiplier, given the steps taken and the steps planned."""
    embedding_std: float = 0.1
    negatives: int = 10

    @property
    def dense_epochs(self) -> int:
        """The epochs that `SparseProtoMF` trains before it has prototypes."""
        return math.ceil(self.epochs * getattr(self.model, "dense_share", 0) - 1e-9)

    def after(self, epochs: int) -> "Trainer":
        """The trainer of one stage alone: the stage that holds once these epochs are done."""
        if not (dense := self.dense_epochs):
            return self
        assert isinstance(self.model, SparseProtoMF)
        model = self.model.clone(dense_share=0, is_dense=epochs < dense)
        stage = (0, dense, 1) if epochs < dense else (dense, self.epochs, LATER_PACE)
        schedule = _Stage(self.schedule, self.epochs, *stage)
        return dataclasses.replace(self, model=model, schedule=schedule)

    def with_prototypes(
        self, key: PRNGKeyArray, state: TrainState, data: TrainingData
    ) -> TrainState:
        """Between the stages: cluster the items, and start the optimiser and the search anew."""
        params = cluster_items(key, state.params, data.item_counts)
        return dataclasses.replace(
            state,
            params=params,
            optimizer_state=OptimizerState.init(self.optimizer, params, data),
            best_score=jnp.full_like(state.best_score, -jnp.inf),
        )

    def init(
        self,
        key: PRNGKeyArray,
        data: TrainingData,
        hyper: Hyperparameters | None = None,
        params: Parameters | None = None,
    ) -> TrainState:
        """A fresh state, from `params` if given. Towers that read `hyper.extra` need `hyper`."""
        if params is None:
            sizes = (data.users, data.items), data.layout.has_times, self.embedding_std
            params = data.encoder.init(key, self.model, hyper or Hyperparameters(), *sizes)
        zero = jnp.zeros((), jnp.int32)
        return TrainState(
            params=params,
            optimizer_state=OptimizerState.init(self.optimizer, params, data),
            steps=zero,
            epochs=zero,
            best_params=params,
            best_score=jnp.full((), -jnp.inf, jnp.float32),
            best_epoch=zero,
            stale_epochs=zero,
            loss_ceiling=jnp.full((), jnp.inf, jnp.float32),
            diverged=jnp.zeros((), bool),
        )

    def loss(
        self, key: PRNGKeyArray, params: Parameters, batch: Batch, hyper: Hyperparameters
    ) -> tuple[Array, Report]:
        """The loss of one batch, and each of its terms by name."""
        any_step = jax.random.bits(key, dtype=jnp.uint32)
        active = self._active_rows(key, params, batch, any_step, hyper)
        return self._loss(active.gather(params), key, active, batch, hyper)

    def step(
        self,
        key: PRNGKeyArray,
        state: TrainState,
        data: TrainingData,
        row: Int[Array, " batch"],
        hyper: Hyperparameters,
    ) -> tuple[TrainState, Report]:
        """One update on a row of `data.shuffle`. Reports `loss` and each term."""
        if self.dense_epochs:
            return self._staged(key, state, data, lambda t: t.step(key, state, data, row, hyper))
        batch = data.batch(row)
        active = self._active_rows(key, state.params, batch, state.steps, hyper)
        rows = on_each_device(active.gather(state.params))
        differentiate = jax.value_and_grad(self._loss, has_aux=True)
        (loss, terms), slopes = differentiate(rows, key, active, batch, hyper)
        gradients = Gradients(on_each_device(slopes), rows, active, batch)
        pace = self.schedule(state.steps, self.epochs * data.steps)
        params, optimizer_state = apply_gradients(
            self.optimizer, state.params, state.optimizer_state, gradients, data, hyper, pace
        )
        state = dataclasses.replace(
            state,
            params=params,
            optimizer_state=optimizer_state,
            steps=state.steps + 1,
            loss_ceiling=jnp.where(state.steps == 0, _loss_ceiling(terms), state.loss_ceiling),
        )
        return state, {"loss": loss, **terms}

    def epoch(
        self, key: PRNGKeyArray, state: TrainState, data: TrainingData, hyper: Hyperparameters
    ) -> tuple[TrainState, Report]:
        """One pass over the data, then validation. `key` is the run's: the epoch is folded in.

        Reports the mean of what `step` reports. With a validation part it adds `validation_ndcg`
        and `validation_hr` among all items, and `validation_sampled_ndcg` and `_hr` among 100.
        """
        totals, jobs = self.no_totals(state, hyper), self.shuffle(key, state, data)
        state, totals = self._staged(
            key, state, data, lambda t: t.steps(state, totals, jobs, 0, data.steps, data, hyper)
        )
        return self._staged(None, state, data, lambda t: t.end_epoch(state, totals, data, hyper))

    def shuffle(self, key: PRNGKeyArray, state: TrainState, data: TrainingData) -> tuple:
        """The key and the batch of each step in the next epoch."""
        keys = jax.random.split(jax.random.fold_in(key, state.epochs), data.steps + 1)
        return keys[1:], data.shuffle(keys[0])

    def no_totals(self, state: TrainState, hyper: Hyperparameters) -> Report:
        """The sum of the reports before an epoch's first step."""
        names = "loss", *map(term_name, self._terms(hyper))
        return {name: jnp.zeros((), state.params.items.dtype) for name in names}

    def steps(
        self,
        state: TrainState,
        totals: Report,
        jobs: tuple,
        first: ArrayLike,
        last: ArrayLike,
        data: TrainingData,
        hyper: Hyperparameters,
    ) -> tuple[TrainState, Report]:
        """Take the steps from `first` up to `last` of `shuffle`, and add up their reports."""

        def add(number: Array, carry: tuple[TrainState, Report]) -> tuple[TrainState, Report]:
            state, report = self.step(jobs[0][number], carry[0], data, jobs[1][number], hyper)
            return state, optax.tree.add(carry[1], report)

        return lax.fori_loop(first, last, add, (state, totals))

    def end_epoch(
        self, state: TrainState, totals: Report, data: TrainingData, hyper: Hyperparameters
    ) -> tuple[TrainState, Report]:
        """Validate, and keep the parameters if they are the best. Without validation they are."""
        report, params = optax.tree.scale(1 / data.steps, totals), lax.stop_gradient(state.params)
        is_sound = (report["loss"] <= state.loss_ceiling) & jnp.isfinite(
            report["loss"] + optax.tree.sum(params)
        )
        score = state.epochs.astype(jnp.float32)
        if data.validation is not None:
            vectors = data.validation.vectors(self.model, params, hyper, data.items)
            figures, is_sane = data.validation.figures(*lax.stop_gradient(vectors))
            score = figures[STOPPING_FIGURES[self.stop_on]].astype(score.dtype)
            is_sound &= is_sane
            report |= figures
        diverged = state.diverged | ~is_sound
        is_best = (score > state.best_score) & ~diverged
        state = dataclasses.replace(
            state,
            epochs=state.epochs + 1,
            best_params=optax.tree.where(is_best, state.params, state.best_params),
            best_score=jnp.where(diverged, -jnp.inf, jnp.maximum(score, state.best_score)),
            best_epoch=jnp.where(is_best, state.epochs + 1, state.best_epoch),
            stale_epochs=jnp.where(is_best, 0, state.stale_epochs + 1),
            diverged=diverged,
        )
        return state, report

    def is_finished(self, state: TrainState) -> Bool[Array, ""]:
        """Whether the run has diverged, or run out of patience or of epochs."""
        is_stale = (state.stale_epochs >= self.patience) & (state.epochs >= self.dense_epochs)
        return state.diverged | is_stale | (state.epochs >= self.epochs)

    def run(
        self, key: PRNGKeyArray, data: TrainingData, hyper: Hyperparameters
    ) -> tuple[TrainState, Report]:
        """A whole run, for `jit`, `vmap` and `grad`. Reports are NaN after the last epoch."""
        init_key, key = jax.random.split(key)
        state = self.init(init_key, data, hyper)

        def advance(state: TrainState) -> tuple[TrainState, Report]:
            """Under `vmap`, a lane that has finished waits for the others."""
            moved = self.epoch(key, state, data, hyper)
            return optax.tree.where(self.is_finished(state), idle(state, moved[1]), moved)

        def idle(state: TrainState, like: Any) -> tuple[TrainState, Report]:
            return state, jax.tree.map(lambda figure: jnp.full((), jnp.nan, figure.dtype), like)

        shapes = jax.eval_shape(advance, state)[1]

        def body(state: TrainState, _: None) -> tuple[TrainState, Report]:
            is_over = _in_all_lanes(self.is_finished(state))
            return lax.cond(is_over, lambda state: idle(state, shapes), advance, state)

        return lax.scan(body, state, length=self.epochs)

    def validation_loss(
        self, params: Parameters, data: TrainingData, hyper: Hyperparameters
    ) -> Float[Array, ""]:
        """Cross-entropy of each validation item among its candidates. It is differentiable."""
        if (validation := data.validation) is None:
            raise InputError("The data has no validation part.")
        scores = validation.sampled_scores(
            *validation.vectors(self.model, params, hyper, data.items)
        )
        return -jax.nn.log_softmax(scores, where=validation.candidates >= 0)[:, 0].mean()

    def _staged(
        self,
        key: PRNGKeyArray | None,
        state: TrainState,
        data: TrainingData,
        work: Callable[["Trainer"], tuple[TrainState, Report]],
    ) -> tuple[TrainState, Report]:
        """Do `work` with the stage's trainer. Given a key, cluster if that ends the first stage."""
        if not (last := self.dense_epochs * data.steps):
            return work(self)
        was_dense = _in_all_lanes(state.steps < last)
        state, report = lax.cond(
            was_dense, lambda: work(self.after(0)), lambda: work(self.after(self.epochs))
        )
        if key is not None:
            is_due = was_dense & ~_in_all_lanes(state.steps < last)
            state = lax.cond(is_due, lambda: self.with_prototypes(key, state, data), lambda: state)
        return state, report

    def _terms(self, hyper: Hyperparameters) -> list[Term]:
        off = [term for term, name in _OPTIONAL_TERMS.items() if getattr(hyper, name) is None]
        return [term for term in self.terms if term not in off]

    def _active_rows(
        self, key: Array, params: Parameters, batch: Batch, step: Array, hyper: Hyperparameters
    ) -> ActiveRows:
        needs_all = any(term not in _ON_DRAWN_ITEMS for term in self._terms(hyper))
        return ActiveRows.of_step(key, params, batch, step, self.negatives, needs_all)

    def _loss(
        self, rows: Parameters, key: Array, active: ActiveRows, batch: Batch, hyper: Hyperparameters
    ) -> tuple[Array, Report]:
        seen, values = forward(key, self.model, rows, active, batch, hyper), Report()
        for term in self._terms(hyper):
            name, value = term_name(term), term(seen, hyper)
            if jnp.shape(value):
                raise InputError(f"The term {name} must give one number, not {jnp.shape(value)}.")
            values[name] = values.get(name, 0) + value
        return jnp.asarray(sum(values.values())), values


@dataclasses.dataclass(frozen=True)
class _Stage:
    """A schedule that runs over the epochs from `first` up to `last` alone."""

    schedule: Callable[[Array, int], ArrayLike]
    epochs: int
    first: int
    last: int
    height: float

    def __call__(self, step: Array, steps: int) -> Array:
        first, last = (steps // self.epochs * epoch for epoch in (self.first, self.last))
        return jnp.multiply(self.height, self.schedule(step - first, max(1, last - first)))


@custom_vmap
def _in_all_lanes(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """One answer for all lanes of a `vmap`, so that a `cond` on it can still skip its work."""
    return flag


@_in_all_lanes.def_vmap
def _over_lanes(size: int, is_batched: Any, flags: Array) -> tuple[Array, bool]:
    return _in_all_lanes(flags.all()), False


def _loss_ceiling(terms: Report) -> Array:
    """Terms can cancel or start at 0, so a rise is measured by their sizes, and by at least 1."""
    values = lax.stop_gradient(jnp.array(list(terms.values()), jnp.float32))
    return values.sum() + _EXPLODED_LOSS_RISE * jnp.maximum(jnp.abs(values).sum(), 1)

"""Training as pure functions: `init`, `step`, `epoch` and `run`."""

import dataclasses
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

from ..evaluation.metrics import hit_rate, ndcg
from ..evaluation.ranks import rank_of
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
from ..models.history import HistoryPooling
from ..models.towers import Parameters, TwoTowers
from ..regularizers import prototype_coverage, prototype_grounding, prototype_spread
from .batches import Batch, TrainingData
from .catalogues import Step, View, catalogue_of
from .forward import WholeTables
from .validation import validated, with_pooled_users

PROTOTYPE_TERMS = (prototype_grounding, prototype_coverage, prototype_spread)
_ON_DRAWN_ITEMS = (*PROTOTYPE_TERMS, sampled_softmax, bpr, binary_cross_entropy, zero_sum)
# The epsilon inside the root keeps gradients through a run finite.
ADAM = optax.scale_by_adam(eps_root=1e-20)
ADAGRAD = optax.scale_by_rss(initial_accumulator_value=0.0, eps=1e-20)

# Histories have no rows to draw. Up to this many are drawn all the same, as the items' rows for a
# seed depend on it; more would take gigabytes.
_MOST_IDLE_ROWS = 2**17
# Runs whose loss rises 30-fold under a high learning rate can still end as good models.
_EXPLODED_LOSS_RISE = 50


def warm_cosine(step: Array, steps: int) -> Array:
    """Rise over the first twentieth of the run, and fall to 0 along a cosine."""
    decay = optax.cosine_decay_schedule(1.0, float(steps))
    return jnp.minimum(1, 20 * (step + 1) / steps) * decay(step)


def constant(step: Array, steps: int) -> float:
    return 1.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainState(Result):
    """All that a run carries, early stopping included, so that whole runs can be vmapped."""

    params: Parameters
    optimizer_state: Any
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
    terms: tuple[Term, ...] = (full_softmax, *PROTOTYPE_TERMS)
    """The loss is their sum. Each is reported under its function's name."""
    epochs: int = 25
    patience: int = 10
    """Epochs without a better validation figure after which training stops."""
    stop_on: str = "ndcg"
    """That figure: sampled `ndcg` or `hr`, at 10."""
    optimizer: optax.GradientTransformation = ADAM
    """An Optax `scale_by_*`: the learning rate is traced, and applied after it. On a sampled
    catalogue it moves the towers alone."""
    schedule: Callable[[Array, int], ArrayLike] = warm_cosine
    """The learning rate's multiplier, given the steps taken and the steps planned."""
    embedding_std: float = 0.1
    negatives: int = 10

    def for_values(self, hyper: Hyperparameters) -> "Trainer":
        """Without K-filtering if `hyper` has it off: a traced switch stalls a GPU at each step,
        and under `vmap` it computes both of its branches."""
        return dataclasses.replace(self, model=self.model.for_values(hyper))

    def init(
        self, key: PRNGKeyArray, data: TrainingData, hyper: Hyperparameters | None = None
    ) -> TrainState:
        """A fresh state. Towers that read `hyper.extra` need `hyper`."""
        table_key, tower_key = jax.random.split(key)
        widths = self.model.row_widths
        drawn = min(data.users, _MOST_IDLE_ROWS) if data.is_pooled else data.users
        rows = self.embedding_std * jax.random.normal(table_key, (drawn + data.items, max(widths)))
        users, items = rows[:drawn, : widths[0]], rows[drawn:, : widths[1]]
        towers = self.model.init(tower_key, users[:1], items[:1], hyper or Hyperparameters())
        params = Parameters(users, items, dict(towers.get("params", {})))
        if data.is_pooled:
            pooling = HistoryPooling(widths[0], data.has_windows)
            nobody = jnp.zeros(1, jnp.int32), jnp.zeros(0, jnp.int32), jnp.zeros(0)
            history = dict(pooling.init(tower_key, items, *nobody)["params"])
            params = Parameters(
                jnp.zeros((data.users, widths[0]), users.dtype), items, params.towers, history
            )
        zero = jnp.zeros((), jnp.int32)
        return TrainState(
            params=params,
            optimizer_state=catalogue_of(data).optimizer_state(self.optimizer, params),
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
    ) -> tuple[Array, dict[str, Array]]:
        """The loss of one batch, and each of its terms by name."""
        any_step = jax.random.bits(key, dtype=jnp.uint32)
        view = catalogue_of(batch).view(key, batch, len(params.items), any_step)
        return self._view_loss(view.rows(params), key, view, batch, hyper)

    def _view_loss(
        self, rows: Parameters, key: PRNGKeyArray, view: View, batch: Batch, hyper: Hyperparameters
    ) -> tuple[Array, dict[str, Array]]:
        if isinstance(view, WholeTables):
            view = WholeTables(all(term in _ON_DRAWN_ITEMS for term in self.terms))
        forward = view.forward(key, self.model, rows, batch, hyper, self.negatives)
        terms: dict[str, Array] = {}
        for term in self.terms:
            name, value = term_name(term), term(forward, hyper)
            if jnp.shape(value):
                raise InputError(f"The term {name} must give one number, not {jnp.shape(value)}.")
            terms[name] = terms.get(name, 0) + value
        return jnp.asarray(sum(terms.values())), terms

    def step(
        self,
        key: PRNGKeyArray,
        state: TrainState,
        data: TrainingData,
        row: Int[Array, " batch"],
        hyper: Hyperparameters,
    ) -> tuple[TrainState, dict[str, Array]]:
        """One update on a row of `data.shuffle`. Reports `loss` and each term."""
        catalogue, batch = catalogue_of(data), data.batch(row)
        view = catalogue.view(key, batch, data.items, state.steps)
        rows = on_each_device(view.rows(state.params))
        differentiate = jax.value_and_grad(self._view_loss, has_aux=True)
        (loss, terms), gradients = differentiate(rows, key, view, batch, hyper)
        pace = self.schedule(state.steps, self.epochs * data.steps)
        step = Step(data, batch, view, rows, on_each_device(gradients), hyper, pace)
        params, optimizer_state = catalogue.update(
            self.optimizer, state.params, state.optimizer_state, step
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
    ) -> tuple[TrainState, dict[str, Array]]:
        """One pass over the data, then validation. `key` is the run's: the epoch is folded in.

        Reports the mean of what `step` reports, `validation_ndcg` and `validation_hr`.
        """
        state, reports = self._steps(self._jobs(key, state, data), state, data, hyper)
        return self._judged(state, reports, data, hyper)

    def _jobs(self, key: PRNGKeyArray, state: TrainState, data: TrainingData) -> tuple[Array, ...]:
        """Each step's key and batch."""
        keys = jax.random.split(jax.random.fold_in(key, state.epochs), data.steps + 1)
        return keys[1:], data.shuffle(keys[0])

    def _steps(
        self, jobs: tuple[Array, ...], state: TrainState, data: TrainingData, hyper: Hyperparameters
    ) -> tuple[TrainState, dict[str, Array]]:
        return lax.scan(lambda own, job: self.step(job[0], own, data, job[1], hyper), state, jobs)

    def _judged(
        self, state: TrainState, reports: dict, data: TrainingData, hyper: Hyperparameters
    ) -> tuple[TrainState, dict[str, Array]]:
        """The end of an epoch whose steps gave these reports."""

        def rank(scores: Array, is_real: Array) -> Array:
            return rank_of(scores, jnp.array(0), where=is_real)[:, None]

        report = jax.tree.map(jnp.mean, reports)
        state = dataclasses.replace(state, params=with_pooled_users(state.params, data))
        ranks, is_sound = validated(self.model, lax.stop_gradient(state.params), data, hyper, rank)
        report |= {"validation_ndcg": ndcg(ranks).mean(), "validation_hr": hit_rate(ranks).mean()}
        score = report[f"validation_{self.stop_on}"]
        is_sound &= jnp.isfinite(report["loss"]) & (report["loss"] <= state.loss_ceiling)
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
        return (
            state.diverged | (state.stale_epochs >= self.patience) | (state.epochs >= self.epochs)
        )

    def run(
        self, key: PRNGKeyArray, data: TrainingData, hyper: Hyperparameters
    ) -> tuple[TrainState, dict[str, Array]]:
        """A whole run, for `jit`, `vmap` and `grad`. Reports are NaN after the last epoch."""
        init_key, key = jax.random.split(key)
        state = self.init(init_key, data, hyper)

        def advance(state: TrainState) -> tuple[TrainState, dict[str, Array]]:
            """Under `vmap`, a lane that has finished waits for the others."""
            moved = self.epoch(key, state, data, hyper)
            return optax.tree.where(self.is_finished(state), idle(state, moved[1]), moved)

        def idle(state: TrainState, like: Any) -> tuple[TrainState, dict[str, Array]]:
            return state, jax.tree.map(lambda own: jnp.full((), jnp.nan, own.dtype), like)

        shapes = jax.eval_shape(advance, state)[1]

        def body(state: TrainState, _: None) -> tuple[TrainState, dict[str, Array]]:
            is_over = _in_all_lanes(self.is_finished(state))
            return lax.cond(is_over, lambda state: idle(state, shapes), advance, state)

        return lax.scan(body, state, length=self.epochs)

    def validation_loss(
        self, params: Parameters, data: TrainingData, hyper: Hyperparameters
    ) -> Float[Array, ""]:
        """Cross-entropy of each validation item among its candidates. It is differentiable."""

        def loss(scores: Array, is_real: Array) -> Array:
            return -jax.nn.log_softmax(scores, where=is_real)[:, 0]

        return validated(self.model, with_pooled_users(params, data), data, hyper, loss)[0].mean()


@custom_vmap
def _in_all_lanes(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """One answer for all lanes of a `vmap`, so that a `cond` on it can still skip its work."""
    return flag


@_in_all_lanes.def_vmap
def _over_lanes(size: int, is_batched: Any, flags: Array) -> tuple[Array, bool]:
    return _in_all_lanes(flags.all()), False


def _loss_ceiling(terms: dict[str, Array]) -> Array:
    """Terms can cancel or start at 0, so a rise is measured by their sizes, and by at least 1."""
    values = lax.stop_gradient(jnp.array(list(terms.values()), jnp.float32))
    return values.sum() + _EXPLODED_LOSS_RISE * jnp.maximum(jnp.abs(values).sum(), 1)

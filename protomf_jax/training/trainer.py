"""Training as pure functions: `init`, `step`, `epoch` and `run`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from consistency_jax.common.arrays import map_chunks
from consistency_jax.common.devices.sizes import sizes
from consistency_jax.common.errors import InputError
from consistency_jax.common.results import Result

from ..evaluation.metrics import hit_rate, ndcg
from ..evaluation.ranks import candidate_scores, rank_of
from ..hyperparameters import Hyperparameters
from ..losses import Term, full_softmax, term_name
from ..models.history import HistoryPooling, pool_history
from ..models.towers import Parameters, TwoTowers, encode, some_rows
from ..regularizers import prototype_coverage, prototype_grounding, prototype_spread
from .batches import Batch, TrainingData
from .catalogues import Step, View, catalogue_of

PROTOTYPE_TERMS = (prototype_grounding, prototype_coverage, prototype_spread)
# The epsilon inside the root keeps gradients through a run finite.
ADAM = optax.scale_by_adam(eps_root=1e-20)
ADAGRAD = optax.scale_by_rss(initial_accumulator_value=0.0, eps=1e-20)

# Adam's bounded steps can keep an exploded run finite, so its size gives it away.
_EXPLODED_SCORE = 1e4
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
        shape = (data.users + data.items, max(widths))
        rows = self.embedding_std * jax.random.normal(table_key, shape)
        users, items = rows[: data.users, : widths[0]], rows[data.users :, : widths[1]]
        towers = self.model.init(tower_key, users[:1], items[:1], hyper or Hyperparameters())
        params = Parameters(users, items, dict(towers.get("params", {})))
        if data.is_pooled:
            pooling = HistoryPooling(widths[0], data.has_windows)
            nobody = jnp.zeros(1, jnp.int32), jnp.zeros(0, jnp.int32), jnp.zeros(0)
            history = dict(pooling.init(tower_key, items, *nobody)["params"])
            params = Parameters(jnp.zeros_like(users), items, params.towers, history)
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
        differentiate = jax.value_and_grad(self._view_loss, has_aux=True)
        (loss, terms), gradients = differentiate(view.rows(state.params), key, view, batch, hyper)
        pace = self.schedule(state.steps, self.epochs * data.steps)
        step = Step(data, batch, view, gradients, hyper, pace)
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
        keys = jax.random.split(jax.random.fold_in(key, state.epochs), data.steps + 1)
        state, reports = lax.scan(
            lambda state, job: self.step(job[0], state, data, job[1], hyper),
            state,
            (keys[1:], data.shuffle(keys[0])),
        )
        report = jax.tree.map(jnp.mean, reports)
        state = dataclasses.replace(state, params=_with_pooled_users(state.params, data))
        scores, is_sound = self._validation_scores(lax.stop_gradient(state.params), data, hyper)
        ranks = rank_of(scores, jnp.array(0), where=data.validation_candidates >= 0)[:, None]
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
            return self.epoch(key, state, data, hyper)

        shapes = jax.eval_shape(advance, state)[1]
        blank = jax.tree.map(lambda shape: jnp.full((), jnp.nan, shape.dtype), shapes)

        def body(state: TrainState, _: None) -> tuple[TrainState, dict[str, Array]]:
            return lax.cond(self.is_finished(state), lambda state: (state, blank), advance, state)

        return lax.scan(body, state, length=self.epochs)

    def validation_loss(
        self, params: Parameters, data: TrainingData, hyper: Hyperparameters
    ) -> Float[Array, ""]:
        """Cross-entropy of each validation item among its candidates. It is differentiable."""
        scores = self._validation_scores(_with_pooled_users(params, data), data, hyper)[0]
        return -jax.nn.log_softmax(scores, where=data.validation_candidates >= 0)[:, 0].mean()

    def _validation_scores(
        self, params: Parameters, data: TrainingData, hyper: Hyperparameters
    ) -> tuple[Array, Array]:
        """The candidates' scores, and whether the model is of a sane size."""
        asked = data.validation_users, data.validation_candidates

        def score_own(chunk: tuple[Array, Array]) -> Array:
            users, items = encode(self.model, some_rows(params, chunk[0], chunk[1].ravel()), hyper)
            theirs = items.vectors.reshape(*chunk[1].shape, -1)
            return jnp.sum(users.vectors[:, None] * theirs, -1)

        # Encode whichever are fewer: the candidates, or the items.
        if data.items > asked[1].size:
            scores = map_chunks(score_own, asked, sizes().gathered_rows // asked[1].shape[1])
            total = params.users.sum() + params.items.sum()
        else:
            users, items = encode(self.model, params, hyper)
            scores = candidate_scores(users.vectors, items.vectors, *asked)
            total = users.vectors.sum() + items.vectors.sum()
        return scores, jnp.isfinite(total) & (jnp.abs(scores) < _EXPLODED_SCORE).all()


def _with_pooled_users(params: Parameters, data: TrainingData) -> Parameters:
    if params.history is None:
        return params
    # Devices may have padded the table.
    starts = jnp.pad(data.row_starts, (0, len(params.users) - data.users), "edge")
    entries = data.positives, jnp.rint(jnp.expm1(data.log_ages)), data.strengths
    users = pool_history(params.history, params.items, starts, *entries)
    return dataclasses.replace(params, users=users)


def _loss_ceiling(terms: dict[str, Array]) -> Array:
    """Terms can cancel or start at 0, so a rise is measured by their sizes, and by at least 1."""
    values = lax.stop_gradient(jnp.array(list(terms.values()), jnp.float32))
    return values.sum() + _EXPLODED_LOSS_RISE * jnp.maximum(jnp.abs(values).sum(), 1)

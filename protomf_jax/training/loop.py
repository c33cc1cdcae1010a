"""The training loop. `train`, sweeps and updates all call `fit`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from consistency_jax.common.devices.memory import give_back_freed
from consistency_jax.common.devices.sharding import (
    BY_ROWS,
    WHOLE,
    mesh,
    on_host,
    over_devices,
    placed,
)
from consistency_jax.common.devices.sizes import sizes
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress

from ..hyperparameters import Hyperparameters
from ..models.towers import Parameters
from .data import TrainingData
from .placement import collected, padded, shared_out
from .trainer import Trainer, TrainState

History = list[dict[str, Any]]
Snapshot = tuple[TrainState, History]

# Progress is reported after this many gathers' worth of pairs: a few seconds' work on a CPU.
_GATHERS_AT_ONCE = 128
# A compiled program holds memory, so a process that trains for months keeps only the latest.
_KEPT_PROGRAMS = 32


class DivergedError(InputError):
    """Training blew up, so there is no model."""


def fit(
    key: PRNGKeyArray,
    trainer: Trainer,
    data: TrainingData,
    hyper: Hyperparameters,
    *,
    start: Parameters | None = None,
    on_epoch: Callable[[dict[str, Any]], None] | None = None,
    resume: Callable[[TrainState], Snapshot | None] | None = None,
    on_position: Callable[[Snapshot], None] | None = None,
    stop_after: int | None = None,
    progress: Progress | None = None,
) -> Snapshot:
    """Take the epochs of `Trainer.run`, but return to Python between them.

    The model to keep is the state's `best_params`. Raises `DivergedError` rather than return
    a run that diverged. `start` replaces the first parameters. `resume` gets the fresh state, and
    may return what `on_position` was given, to go on from. `stop_after` cuts the schedule short at
    that epoch. `progress` gets the steps done and planned within a long epoch.

    All devices share each batch, and a sampled catalogue's tables too. With an array of keys, they
    share out whole runs instead, called lanes. Each of `hyper` then has a value for each lane, and
    so has each result. A lane that diverges is marked in the state.
    """
    has_lanes, is_shared = key.ndim > 0, jax.device_count() > 1
    if is_shared:
        (data, start), spec = placed((data, start)), BY_ROWS if has_lanes else WHOLE
        key, hyper = placed((key, hyper), spec)

    def program(function: Callable, epochs: int | None = None) -> Any:
        return _program(function, trainer if epochs is None else trainer.after(epochs), has_lanes)

    is_one_run, dense = is_shared and not has_lanes, trainer.dense_epochs
    stop_after = stop_after and max(stop_after, dense)
    with (
        jax.set_mesh(mesh()) if is_one_run else contextlib.nullcontext(),
        ThreadPoolExecutor(1) as background,
    ):
        state, totals = program(_init)((data, start), (key, hyper), None)
        # These compile beside the steps.
        endings = {
            stage: background.submit(
                program(_end, epochs).lower(data, (totals, hyper), state).compile
            )
            for stage, epochs in {trainer.after(n): n for n in (1, trainer.epochs)}.items()
        }
        state = dataclasses.replace(state, best_params=state.params)
        state, history = (resume and resume(state)) or (state, [])
        pairs = _GATHERS_AT_ONCE * sizes().gathered_rows
        length = max(1, data.steps * pairs // len(data.histories.items))
        while not (is_over := _is_over(trainer, state)).all() and len(history) != stop_after:
            # The steps overwrite a copy, so that an interrupt can still save the last epoch.
            moved, jobs = program(_begin)(data, (key, _without_best(state)), None)
            sums, steps, done = totals, program(_steps, len(history)), len(history) + 1
            for first in range(0, data.steps, length):
                if progress and length < data.steps:
                    progress(first, data.steps)
                bounds = np.int32(first), np.int32(min(first + length, data.steps))
                moved, sums = jax.block_until_ready(
                    steps((data, bounds), (jobs, sums, hyper), moved)
                )
            if done == dense:
                moved, _ = program(_cluster)(data, key, moved)
            moved, report = endings[trainer.after(done)].result()(data, (sums, hyper), moved)
            report, stale_epochs = on_host((report, moved.stale_epochs))
            best = _where(stale_epochs == 0, moved.params, state.best_params)
            state = _where(is_over, state, dataclasses.replace(moved, best_params=best))
            figures = {name: figure.tolist() for name, figure in report.items()}
            history = [*history, {"epoch": done, **figures}]
            give_back_freed()
            if on_position:
                on_position((state, history))
            if on_epoch:
                on_epoch(history[-1])
    if not has_lanes and state.diverged:
        names = ["row_learning_rate"] * data.is_sampled + ["learning_rate"]
        rates = ", ".join(f"{name} from {float(getattr(hyper, name)):g}" for name in names)
        raise DivergedError(
            f"Training diverged in epoch {len(history)} (loss {history[-1]['loss']:.3g}), so "
            f"there is no model. Lower {rates}, or the weights of the regularizers."
        )
    return collected(state, data) if is_one_run else state, history


@functools.lru_cache(_KEPT_PROGRAMS)
def _program(function: Callable, trainer: Trainer, has_lanes: bool) -> Any:
    """Compile `function(trainer, shared, per_lane, state)`, which overwrites the state.

    States travel without their best parameters: those are an earlier epoch's arrays, not a copy.
    """

    def lanes(shared: Any, per_lane: tuple) -> Any:
        return jax.vmap(functools.partial(function, trainer, shared))(*per_lane)

    def program(shared: Any, per_lane: Any, state: TrainState | None) -> tuple[TrainState, Any]:
        if has_lanes:
            return over_devices(lanes)(shared, (per_lane, state))
        state, rest = function(trainer, shared, per_lane, state)
        return shared_out(state), jax.tree.map(shared_out, rest)

    return jax.jit(program, donate_argnums=2)


def _init(trainer: Trainer, shared: tuple, per_lane: tuple, _: None) -> tuple:
    (data, start), (key, hyper) = shared, per_lane
    state = trainer.init(jax.random.split(key)[0], data, hyper, start)
    return padded(_without_best(state)), trainer.no_totals(state, hyper)


def _begin(trainer: Trainer, data: TrainingData, per_lane: tuple, _: None) -> tuple:
    key, state = per_lane
    return jax.tree.map(jnp.copy, state), trainer.shuffle(jax.random.split(key)[1], state, data)


def _steps(trainer: Trainer, shared: tuple, per_lane: tuple, state: TrainState) -> tuple:
    (data, (first, last)), (jobs, totals, hyper) = shared, per_lane
    return trainer.steps(state, totals, jobs, first, last, data, hyper)


def _cluster(trainer: Trainer, data: TrainingData, key: PRNGKeyArray, state: TrainState) -> tuple:
    return trainer.with_prototypes(jax.random.split(key)[1], state, data), ()


def _end(trainer: Trainer, data: TrainingData, per_lane: tuple, state: TrainState) -> tuple:
    totals, hyper = per_lane
    state = dataclasses.replace(state, best_params=state.params)
    state, report = trainer.end_epoch(state, totals, data, hyper)
    return _without_best(state), report


def _without_best(state: TrainState) -> TrainState:
    return dataclasses.replace(state, best_params=None)  # type: ignore[arg-type]


def _is_over(trainer: Trainer, state: TrainState) -> np.ndarray:
    names = "diverged", "stale_epochs", "epochs"
    counters = on_host({name: getattr(state, name) for name in names})
    return np.asarray(trainer.is_finished(dataclasses.replace(state, **counters)))


def _where(flags: np.ndarray, chosen: Any, other: Any) -> Any:
    """By lane. It copies nothing where all lanes agree."""
    if flags.all() or not flags.any():
        return chosen if flags.all() else other
    return _by_lane(placed(flags, BY_ROWS), chosen, other)


@jax.jit
@jax.vmap
def _by_lane(flag: jax.Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, flag), chosen, other)

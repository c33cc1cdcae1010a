"""An epoch as a few compiled programs, which hold the tables once and can report progress."""

import contextlib
import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from consistency_jax.common.devices.memory import give_back_freed
from consistency_jax.common.devices.sharding import mesh
from consistency_jax.common.devices.sizes import is_cpu
from consistency_jax.common.progress import Progress

from ..hyperparameters import Hyperparameters
from .batches import TrainingData
from .placement import padded, shardings
from .trainer import Trainer, TrainState

# A CPU takes a few seconds for this many pairs, and then reports. An accelerator needs no report.
_PAIRS_AT_ONCE = 2**20


class Programs:
    """`Trainer.init` and `Trainer.epoch`, on all devices. The best parameters stay outside the
    programs: they are an earlier epoch's arrays, not a copy."""

    def __init__(
        self,
        trainer: Trainer,
        key: PRNGKeyArray,
        data: TrainingData,
        hyper: Hyperparameters,
        keeps_users: bool,
    ) -> None:
        self._given, self._length = (data, hyper), _piece_length(data)
        is_shared, programs = jax.device_count() > 1, []
        context = jax.set_mesh(mesh()) if is_shared else contextlib.nullcontext()
        # Tracing holds one core at most, so the programs compile side by side.
        with context, ThreadPoolExecutor(3) as background:

            def add(function: Callable, static: Any, *given: Any, gives: int = 0) -> Any:
                """The result starts with a state. The argument at `gives` is overwritten."""
                options: dict[str, Any] = {"static_argnums": 0, "donate_argnums": gives or ()}
                traced = jax.jit(function, **options).trace(static, *given)
                found = traced.out_info
                if is_shared:
                    places = shardings(found, data)
                    traced = jax.jit(function, out_shardings=places, **options).trace(
                        static, *given
                    )
                    found = jax.tree.map(lambda own, at: own.update(sharding=at), found, places)
                programs.append(background.submit(traced.lower().compile))
                return found

            (state,) = add(_init, (trainer, keeps_users), key, data, hyper)
            _, jobs = add(_begin, trainer, key, state, data)
            first = np.int32(0)
            reports = add(
                _steps, (trainer, self._length), state, jobs, first, data, hyper, gives=1
            )[1]
            reports = {name: np.zeros(data.steps, own.dtype) for name, own in reports.items()}
            add(_end, trainer, state, reports, data, hyper, gives=1)
        self._init, self._begin, self._steps, self._end = (own.result() for own in programs)
        give_back_freed()

    def init(self, key: PRNGKeyArray) -> TrainState:
        (state,) = self._init(key, *self._given)
        return dataclasses.replace(state, best_params=state.params)

    def epoch(
        self, key: PRNGKeyArray, before: TrainState, progress: Progress | None = None
    ) -> tuple[TrainState, dict[str, float]]:
        """`before` stays whole, so that an interrupt can still save it."""
        (data, hyper), pieces = self._given, []
        state, jobs = self._begin(key, _without_best(before), data)
        for first in range(0, data.steps, self._length):
            if progress and self._length < data.steps:
                progress(first, data.steps)
            state, reports = self._steps(state, jobs, np.int32(first), data, hyper)
            pieces.append(jax.device_get(reports))
        reports = jax.tree.map(lambda *own: np.concatenate(own), *pieces)
        state, report = self._end(state, reports, data, hyper)
        report, best_epoch, epochs = jax.device_get((report, state.best_epoch, state.epochs))
        best = state.params if best_epoch == epochs else before.best_params
        return dataclasses.replace(state, best_params=best), jax.tree.map(float, report)


def _piece_length(data: TrainingData) -> int:
    """It divides the steps, so that one program serves all pieces."""
    most = data.steps * _PAIRS_AT_ONCE // len(data.positives) if is_cpu() else data.steps
    return next(n for n in range(min(max(most, 1), data.steps), 0, -1) if data.steps % n == 0)


def _without_best(state: TrainState) -> TrainState:
    return dataclasses.replace(state, best_params=None)  # type: ignore[arg-type]


def _init(static: tuple, key: Array, data: TrainingData, hyper: Hyperparameters) -> tuple:
    trainer, keeps_users = static
    state = _without_best(trainer.init(key, data, hyper))
    if data.is_pooled and not keeps_users:
        params = dataclasses.replace(state.params, users=state.params.users[:1])
        state = dataclasses.replace(state, params=params)
    return (padded(state, data),)


def _begin(trainer: Trainer, key: Array, state: TrainState, data: TrainingData) -> tuple:
    return jax.tree.map(jnp.copy, state), trainer._jobs(key, state, data)


def _steps(
    static: tuple,
    state: TrainState,
    jobs: tuple,
    first: Array,
    data: TrainingData,
    hyper: Hyperparameters,
) -> tuple:
    trainer, length = static
    own = tuple(lax.dynamic_slice_in_dim(part, first, length) for part in jobs)
    return trainer._steps(own, state, data, hyper)


def _end(
    trainer: Trainer, state: TrainState, reports: dict, data: TrainingData, hyper: Hyperparameters
) -> tuple:
    state = dataclasses.replace(state, best_params=state.params)
    state, report = trainer._judged(state, reports, data, hyper)
    return _without_best(state), report

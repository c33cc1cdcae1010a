"""The loop around `Trainer.epoch`, with progress and a history."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
from jaxtyping import PRNGKeyArray

from consistency_jax.common.devices.sharding import mesh, placed
from consistency_jax.common.errors import InputError

from ..hyperparameters import Hyperparameters
from .batches import TrainingData
from .catalogues import catalogue_of
from .placement import collected, padded, shardings
from .trainer import Trainer, TrainState

History = list[dict[str, float]]
Position = tuple[TrainState, History]

_init = jax.jit(Trainer.init, static_argnums=0)
_epoch = jax.jit(Trainer.epoch, static_argnums=0)
_is_finished = jax.jit(Trainer.is_finished, static_argnums=0)


class DivergedError(InputError):
    """Training blew up, so there is no model."""


def fit(
    key: PRNGKeyArray,
    trainer: Trainer,
    data: TrainingData,
    hyper: Hyperparameters,
    *,
    on_epoch: Callable[[dict[str, float]], None] | None = None,
    resume: Callable[[TrainState], Position | None] | None = None,
    on_position: Callable[[Position], None] | None = None,
    stop_after: int | None = None,
) -> Position:
    """Train as `Trainer.run` does, but return to Python after each epoch.

    The model to keep is the state's `best_params`. Raises `DivergedError` rather than return
    a run that diverged. `resume` gets the fresh state, and may return a position that
    `on_position` was given, to go on from. `stop_after` cuts the schedule short at that epoch.

    It shares each batch among all devices, and a sampled catalogue's tables too.
    """
    trainer, (init_key, key) = trainer.for_values(hyper), jax.random.split(key)
    if is_shared := jax.device_count() > 1:
        init_key, key, data = placed((init_key, key, data))
    state, epoch = (_start_on_many if is_shared else _start)(trainer, init_key, key, data, hyper)
    state, history = (resume and resume(state)) or (state, [])
    while not _is_finished(trainer, state) and len(history) != stop_after:
        state, report = epoch(key, state, data, hyper)
        figures = {name: float(value) for name, value in report.items()}
        history = [*history, {"epoch": len(history) + 1, **figures}]
        if on_position:
            on_position((state, history))
        if on_epoch:
            on_epoch(history[-1])
    if state.diverged:
        rates = ", ".join(f"{n} from {getattr(hyper, n):g}" for n in catalogue_of(data).rates)
        raise DivergedError(
            f"Training diverged in epoch {len(history)} (loss {history[-1]['loss']:.3g}), so "
            f"there is no model. Lower {rates}, or the weights of the regularizers."
        )
    return collected(state, data) if is_shared else state, history


def _start(
    trainer: Trainer,
    first: PRNGKeyArray,
    key: PRNGKeyArray,
    data: TrainingData,
    hyper: Hyperparameters,
) -> tuple[TrainState, Callable]:
    """The fresh state, and the compiled epoch."""
    with ThreadPoolExecutor(1) as background:
        # Tracing holds one core at most, so the two functions compile side by side.
        start = _init.trace(trainer, first, data, hyper)
        started = background.submit(lambda: start.lower().compile()(first, data, hyper))
        epoch = _epoch.lower(trainer, key, start.out_info, data, hyper).compile()
        return started.result(), epoch


def _start_on_many(
    trainer: Trainer,
    first: PRNGKeyArray,
    key: PRNGKeyArray,
    data: TrainingData,
    hyper: Hyperparameters,
) -> tuple[TrainState, Callable]:
    def init(key: PRNGKeyArray, data: TrainingData) -> TrainState:
        return padded(trainer.init(key, data, hyper), data)

    places = shardings(jax.eval_shape(init, first, data), data)
    with jax.set_mesh(mesh()):
        state = jax.jit(init, out_shardings=places)(first, data)
        epoch = jax.jit(trainer.epoch, out_shardings=(places, places.steps))
        return state, epoch.lower(key, state, data, hyper).compile()

"""The loop around `Trainer.epoch`, with progress and a history."""

from collections.abc import Callable

import jax
from jaxtyping import PRNGKeyArray

from consistency_jax.common.devices.sharding import placed
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress

from ..hyperparameters import Hyperparameters
from .batches import TrainingData
from .catalogues import catalogue_of
from .placement import collected
from .programs import Programs
from .trainer import Trainer, TrainState

History = list[dict[str, float]]
Position = tuple[TrainState, History]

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
    progress: Progress | None = None,
    keep_users: bool = True,
) -> Position:
    """Train as `Trainer.run` does, but return to Python after each epoch.

    The model to keep is the state's `best_params`. Raises `DivergedError` rather than return
    a run that diverged. `resume` gets the fresh state, and may return a position that
    `on_position` was given, to go on from. `stop_after` cuts the schedule short at that epoch.
    `progress` gets the steps done and planned within a long epoch. Without `keep_users`, users who
    are histories have no rows in the state, which saves their memory.

    It shares each batch among all devices, and a sampled catalogue's tables too.
    """
    trainer, (init_key, key) = trainer.for_values(hyper), jax.random.split(key)
    if is_shared := jax.device_count() > 1:
        init_key, key, data = placed((init_key, key, data))
    programs = Programs(trainer, key, data, hyper, keep_users)
    state = programs.init(init_key)
    state, history = (resume and resume(state)) or (state, [])
    while not _is_finished(trainer, state) and len(history) != stop_after:
        state, figures = programs.epoch(key, state, progress)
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

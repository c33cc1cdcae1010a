"""Whole training runs as the lanes of one compiled program."""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from consistency_jax.common.errors import InputError, unknown_name

from ..hyperparameters import Hyperparameters
from ..training.data import TrainingData
from ..training.trainer import Trainer, TrainState

TRACED = tuple(f.name for f in dataclasses.fields(Hyperparameters) if f.name != "extra")


def sweep(
    trainer: Trainer,
    keys: PRNGKeyArray,
    data: TrainingData,
    hyper: Hyperparameters,
    varied: Mapping[str, ArrayLike] | None = None,
    *,
    at_once: int | None = None,
) -> tuple[TrainState, dict[str, Array]]:
    """`Trainer.run` for each key, with a leading axis of lanes on every result.

    `varied` gives one value per lane for some of `hyper`, or of `hyper.extra`. The others stay
    shared. `at_once` lanes are vmapped at a time.
    """
    lanes = {name: jnp.asarray(values, float) for name, values in (varied or {}).items()}
    for name, values in lanes.items():
        if name not in (*TRACED, *hyper.extra):
            raise unknown_name("hyperparameter", name, (*TRACED, *hyper.extra))
        if values.shape[:1] != (len(keys),):
            raise InputError(f"{name} has shape {values.shape}, and there are {len(keys)} keys.")
    if at_once is not None and at_once < 1:
        raise InputError(f"at_once must be at least 1, not {at_once}.")

    def run(lane: tuple[PRNGKeyArray, dict]) -> tuple[TrainState, dict[str, Array]]:
        key, values = lane
        extra = {name: values.get(name, value) for name, value in hyper.extra.items()}
        changed = {name: value for name, value in values.items() if name in TRACED}
        return trainer.run(key, data, dataclasses.replace(hyper, **changed, extra=extra))

    size = min(at_once or len(keys), len(keys))
    # Without vmap, a lane that stops early skips its remaining epochs.
    return lax.map(run, (keys, lanes), batch_size=None if size == 1 else size)

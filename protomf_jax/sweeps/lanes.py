"""Whole training runs as the lanes of one compiled program."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from consistency_jax.common.errors import InputError, unknown_name

from ..hyperparameters import Hyperparameters
from ..training.batches import TrainingData
from ..training.shared_negatives import SharedNegatives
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
    shared, so a K-filter that is off costs nothing. `at_once` lanes are vmapped at a time.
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
        own = {name: value for name, value in values.items() if name in TRACED}
        return trainer.run(key, data, dataclasses.replace(hyper, **own, extra=extra))

    size = min(at_once or len(keys), len(keys))
    # Without vmap, a lane that stops early skips its remaining epochs.
    return lax.map(run, (keys, lanes), batch_size=None if size == 1 else size)


def lane_bytes(trainer: Trainer, data: TrainingData) -> int:
    """A generous estimate of the memory that one lane needs."""
    state = jax.eval_shape(trainer.init, jax.random.key(0), data)
    batch = jax.eval_shape(lambda: data.batch(data.shuffle(jax.random.key(0))[0]))
    users, pairs = batch.users.size, batch.pair_item.size * (trainer.negatives + 1)
    width = max(
        max(leaf.shape, default=0)
        for leaf in jax.tree.leaves((state.params.towers, jnp.zeros(max(trainer.model.row_widths))))
    )
    carried = sum(leaf.size for leaf in jax.tree.leaves(state))
    items = data.negatives.size if isinstance(data.negatives, SharedNegatives) else data.items
    towers = (data.users + data.items) * width
    gathered = pairs * (1 if batch.has_whole_users else width)
    return 4 * (3 * carried + 4 * users * items + 8 * towers + 8 * gathered)

"""Whole training runs as the lanes of one compiled program."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from consistency_jax.common.errors import InputError, unknown_name

from ..hyperparameters import Hyperparameters
from ..losses import zero_sum
from ..regularizers import item_consistency
from ..training.batches import TrainingData
from ..training.trainer import Trainer, TrainState

TRACED = tuple(f.name for f in dataclasses.fields(Hyperparameters) if f.name != "extra")
_OPTIONAL_TERMS = {"zero_sum": zero_sum, "consistency": item_consistency}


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

    # `TrainConfig` leaves these terms out while their weights are 0.
    wanted = (term for name, term in _OPTIONAL_TERMS.items() if name in lanes)
    missing = tuple(term for term in wanted if term not in trainer.terms)
    trainer = dataclasses.replace(trainer, terms=(*trainer.terms, *missing))

    def run(lane: tuple[PRNGKeyArray, dict]) -> tuple[TrainState, dict[str, Array]]:
        key, values = lane
        extra = {name: values.get(name, value) for name, value in hyper.extra.items()}
        own = {name: value for name, value in values.items() if name in TRACED}
        mine = dataclasses.replace(hyper, **own, extra=extra)
        return trainer.for_values(mine).run(key, data, mine)

    size = min(at_once or len(keys), len(keys))
    # Without vmap, a lane that stops early skips its remaining epochs.
    return lax.map(run, (keys, lanes), batch_size=None if size == 1 else size)


def lane_bytes(trainer: Trainer, data: TrainingData, hyper: Hyperparameters) -> int:
    """A generous estimate of the memory that one lane needs."""
    state = jax.eval_shape(trainer.init, jax.random.key(0), data, hyper)
    batch = jax.eval_shape(lambda: data.batch(data.shuffle(jax.random.key(0))[0]))
    users, pairs = batch.users.size, batch.pair_item.size * (trainer.negatives + 1)
    width = max(
        max(leaf.shape, default=0)
        for leaf in jax.tree.leaves((state.params.towers, jnp.zeros(max(trainer.model.row_widths))))
    )
    carried = sum(leaf.size for leaf in jax.tree.leaves(state))
    items, users = data.scored_items, batch.pair_item.size if data.has_windows else users
    towers = (data.users + data.items) * width
    gathered = pairs * (1 if batch.has_whole_users else width)
    return 4 * (3 * carried + 4 * users * items + 8 * towers + 8 * gathered)

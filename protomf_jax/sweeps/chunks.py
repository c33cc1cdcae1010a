"""Train many settings: one compilation for each shape, in chunks that fit in memory."""

import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from consistency_jax.common.arrays import ceil_div
from consistency_jax.common.devices.sharding import on_host
from consistency_jax.common.devices.sizes import device_bytes, is_cpu

from ..config.extensions import Extensions
from ..config.fields import InclusionSettings
from ..data.splits import Split
from ..hyperparameters import Hyperparameters
from ..io.sweeps import Setting
from ..pipeline import Outcome
from ..training.data import TrainingData
from ..training.loop import DivergedError, History, fit
from ..training.memory import Needs
from ..training.trainer import Trainer

_MOST_AT_ONCE = 64
_LAYOUT = ("batch", "batch_size", "negative_power", "catalogue", "shared_negatives", "users")


class Lane(NamedTuple):
    setting: Setting
    seed: int


def train_lanes(
    split: Split,
    lanes: Sequence[Lane],
    *,
    split_seed: int,
    at_once: int | None,
    extensions: Extensions,
    skip: Container[Lane] = (),
) -> Iterator[tuple[Lane, Outcome]]:
    """Yield each lane as its chunk finishes. `skip` changes no other lane's compiled program.

    A run that diverged has no parameters.
    """

    def hyper(lane: Lane) -> Hyperparameters:
        return extensions.at(dict(lane.setting.extra)).hyperparameters(lane.setting.config)

    shapes, served = defaultdict[Any, list[Lane]](list), defaultdict[Lane, list[Lane]](list)
    for lane in lanes:
        # Inclusion comes after training, so lanes that differ in it alone train once.
        config = dataclasses.replace(lane.setting.config, **vars(InclusionSettings()))
        served[Lane(lane.setting._replace(config=config), lane.seed)].append(lane)
    for lane in served:
        config, terms = lane.setting.config, jax.tree.structure(hyper(lane))
        shapes[extensions.trainer(config), terms, *map(vars(config).get, _LAYOUT)].append(lane)
    for (trainer, *_), group in shapes.items():
        if not (waiting := [lane for lane in group if any(o not in skip for o in served[lane])]):
            continue
        first = group[0].setting.config
        data = first.training_data(split, seed=split_seed)
        size = _chunk_size(len(group), at_once, sum(Needs.estimate(split, first, extensions)))
        for start in range(0, len(waiting), size):
            chunk = waiting[start : start + size]
            padded = chunk + chunk[-1:] * (size - len(chunk))
            outcomes = _outcomes(trainer, data, [o.seed for o in padded], [*map(hyper, padded)])
            for lane, outcome in zip(chunk, outcomes, strict=False):
                yield from ((other, outcome) for other in served[lane] if other not in skip)


def _chunk_size(lanes: int, asked: int | None, bytes_each: int) -> int:
    """A CPU is full with one lane, and there vmap only adds memory traffic."""
    wanted = asked or (1 if is_cpu() else _MOST_AT_ONCE)
    most = max(1, min(wanted, device_bytes() // 2 // bytes_each))
    share = ceil_div(lanes, jax.device_count())
    return jax.device_count() * ceil_div(share, ceil_div(share, most))


def _outcomes(
    trainer: Trainer, data: TrainingData, seeds: list[int], hypers: list[Hyperparameters]
) -> Iterator[Outcome]:
    rows: History = []
    if len(seeds) == 1:
        try:
            state, _ = fit(jax.random.key(seeds[0]), trainer, data, hypers[0], on_epoch=rows.append)
            yield Outcome(state.best_params, int(state.best_epoch), rows)
        except DivergedError:
            yield Outcome(None, 0, rows)
        return
    keys = jax.vmap(jax.random.key)(np.array(seeds, np.uint32))
    states, rows = fit(
        keys, trainer, data, jax.tree.map(lambda *x: np.array(x, np.float32), *hypers)
    )
    results = on_host((states.best_params, states.best_epoch, states.diverged, states.epochs))
    for lane in range(len(seeds)):
        params, best_epoch, diverged, epochs = jax.tree.map(lambda x, n=lane: x[n], results)
        history: Any = [{n: v if n == "epoch" else v[lane] for n, v in r.items()} for r in rows]
        yield Outcome(None if diverged else params, int(best_epoch), history[:epochs])

"""Train many settings: one compilation for each shape, in chunks that fit in memory."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from consistency_jax.common.arrays import ceil_div
from consistency_jax.common.devices.sharding import BY_ROWS, on_host, over_devices, placed
from consistency_jax.common.devices.sizes import device_bytes, is_cpu

from ..config.extensions import Extensions
from ..config.fields import InclusionSettings
from ..config.settings import TrainConfig
from ..data.splits import Split
from ..hyperparameters import Hyperparameters
from ..models.towers import Parameters
from ..training.batches import TrainingData
from ..training.loop import History
from ..training.trainer import Trainer
from .lanes import TRACED, lane_bytes, sweep

EXTRA = "extra."
_MOST_AT_ONCE = 64
_LAYOUT = ("batch", "batch_size", "negative_power", "catalogue", "shared_negatives", "users")
_NO_INCLUSION: dict[str, Any] = {
    field.name: field.default for field in dataclasses.fields(InclusionSettings)
}


class Setting(NamedTuple):
    config: TrainConfig
    """After `for_split`."""
    extra: tuple[tuple[str, float], ...] = ()
    """The values of a user's own extensions, in the order of their names."""

    def values(self) -> dict[str, Any]:
        return vars(self.config) | {EXTRA + name: value for name, value in self.extra}


class Lane(NamedTuple):
    setting: Setting
    seed: int


class Outcome(NamedTuple):
    params: Parameters
    best_epoch: int
    diverged: bool
    history: History


def train_lanes(
    split: Split,
    lanes: Sequence[Lane],
    *,
    split_seed: int,
    at_once: int | None,
    own: Extensions,
    skip: Container[Lane] = (),
) -> Iterator[tuple[Lane, Outcome]]:
    """Yield each lane as its chunk finishes. `skip` changes no other lane's compiled program."""
    shapes, served = defaultdict(list), defaultdict[Lane, list[Lane]](list)
    for lane in lanes:
        # Inclusion comes after training, so lanes that differ in it alone train once.
        config = dataclasses.replace(lane.setting.config, **_NO_INCLUSION)
        served[Lane(lane.setting._replace(config=config), lane.seed)].append(lane)
    for lane in served:
        config = lane.setting.config
        shapes[own.trainer(config), *(getattr(config, name) for name in _LAYOUT)].append(lane)
    for (trainer, *_), group in shapes.items():
        if not (waiting := [lane for lane in group if any(o not in skip for o in served[lane])]):
            continue
        first = group[0].setting.config
        data, hyper = first.training_data(split, seed=split_seed), own.hyperparameters(first)
        size = _chunk_size(len(group), at_once, lane_bytes(trainer, data, hyper))
        shared = placed((data, hyper))
        values = {lane: lane.setting.values() for lane in group}
        names = [*TRACED, *(EXTRA + name for name in hyper.extra)]
        names = [name for name in names if len({row[name] for row in values.values()}) > 1]
        if not {"k_user", "k_item"} & set(names):
            trainer = trainer.for_values(hyper)
        for start in range(0, len(waiting), size):
            chunk = waiting[start : start + size]
            padded = chunk + chunk[-1:] * (size - len(chunk))
            seeds = np.array([lane.seed for lane in padded], np.uint32)
            varied = {
                n.removeprefix(EXTRA): np.array([values[o][n] for o in padded]) for n in names
            }
            results = on_host(_program(trainer)(shared, placed((seeds, varied), BY_ROWS)))
            for number, lane in enumerate(chunk):
                outcome = _outcome(results, number)
                yield from ((other, outcome) for other in served[lane] if other not in skip)


def _chunk_size(lanes: int, asked: int | None, bytes_each: int) -> int:
    """A CPU is full with one lane, and there vmap only adds memory traffic."""
    wanted = asked or (1 if is_cpu() else _MOST_AT_ONCE)
    most = max(1, min(wanted, device_bytes() // 2 // bytes_each))
    share = ceil_div(lanes, jax.device_count())
    return jax.device_count() * ceil_div(share, ceil_div(share, most))


@functools.cache
def _program(trainer: Trainer) -> Any:
    def train(shared: tuple[TrainingData, Hyperparameters], lanes: tuple[Array, dict]) -> tuple:
        states, reports = sweep(trainer, jax.vmap(jax.random.key)(lanes[0]), *shared, lanes[1])
        return states.best_params, states.best_epoch, states.diverged, states.epochs, reports

    return over_devices(train)


def _outcome(results: tuple, lane: int) -> Outcome:
    params, best_epoch, diverged, epochs, reports = jax.tree.map(lambda x: x[lane], results)
    history = [
        {"epoch": epoch + 1, **{name: float(values[epoch]) for name, values in reports.items()}}
        for epoch in range(epochs)
    ]
    return Outcome(params, int(best_epoch), bool(diverged), history)

"""Print the sizes of a step's collectives: python -m tests.devices.collectives."""

import json
import math
import re

import jax
import numpy as np

import protomf_jax as pm
from consistency_jax.common.devices.sharding import mesh, placed
from protomf_jax.training.placement import shared_out

ITEMS = 40_000
CASES = {"table": ("table", 2), "history with times": ("history", 3)}
_COLLECTIVE = re.compile(r"= (.*) (?:all-[\w-]+|reduce-scatter|collective-[\w-]+)\(")


def entries(users, columns):
    rng, pairs = np.random.default_rng(0), np.arange(ITEMS)
    events = pairs % 4000, pairs, rng.integers(10**6, size=ITEMS)
    split = pm.Dataset(pm.Interactions.from_events(*events[:columns])).split()
    config = pm.TrainConfig(
        model="i-protomf", users=users, dim=4, batch_size=8, shared_negatives=16
    ).for_split(split)
    key, data, hyper = jax.random.key(0), config.training_data(split), config.hyperparameters()
    trainer, row = config.trainer(), np.asarray(data.shuffle(key)[0])
    key, data = placed((key, data))
    with jax.set_mesh(mesh()):
        state = jax.jit(lambda *given: shared_out(trainer.init(*given)))(key, data)
        step = jax.jit(lambda *given: shared_out(trainer.step(*given)[0]))
        text = step.lower(key, state, data, row, hyper).compile().as_text()
    return [
        sum(math.prod(json.loads(shape)) for shape in re.findall(r"\[[\d,]*\]", shapes))
        for shapes in _COLLECTIVE.findall(text)
    ]


if __name__ == "__main__":
    print(json.dumps({name: entries(*case) for name, case in CASES.items()}))

"""Print the sizes of a step's collectives: python -m tests.devices.collectives."""

import json
import math
import re

import jax
import numpy as np

import protomf_jax as pm
from consistency_jax.common.devices.sharding import mesh, placed
from protomf_jax.training.placement import shardings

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
    trainer, row = config.trainer().for_values(hyper), np.zeros(len(data.layout.slots), np.int32)
    state = jax.eval_shape(trainer.init, key, data)
    places = shardings((state,), data)[0]
    state = jax.tree.map(lambda own, place: own.update(sharding=place), state, places)
    step = jax.jit(lambda *given: trainer.step(*given)[0], out_shardings=places)
    with jax.set_mesh(mesh()):
        text = step.lower(placed(key), state, placed(data), row, hyper).compile().as_text()
    return [
        sum(math.prod(json.loads(shape)) for shape in re.findall(r"\[[\d,]*\]", shapes))
        for shapes in _COLLECTIVE.findall(text)
    ]


if __name__ == "__main__":
    print(json.dumps({name: entries(*case) for name, case in CASES.items()}))

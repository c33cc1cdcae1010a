"""A user's own model, loss term and mask, and data with times for them."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import protomf_jax as pm


class Gated(pm.TwoTowers):
    def setup(self):
        self.gate = nn.Dense(self.dim)
        self.gain = self.param("gain", nn.initializers.ones, ())

    def user_tower(self, rows, hyper):
        return pm.Encoding.plain(rows * self.gain * hyper.extra["scale"])

    def item_tower(self, rows, hyper):
        return pm.Encoding.plain(rows * nn.sigmoid(self.gate(rows)))


def short_items(forward, hyper):
    return jnp.mean(forward.items.vectors**2)


def above_average(scores, k, temperature):
    return jax.nn.sigmoid((scores - scores.mean(-1, keepdims=True)) / temperature)


OWN = {"towers": Gated(dim=32), "terms": {short_items: 0.1}, "extra": {"scale": 2.0}}


def with_times(dataset):
    """The same pairs, in a drawn order."""
    matrix = dataset.interactions.matrix.astype(np.int64)
    matrix.data = 1 + np.random.default_rng(0).permutation(matrix.nnz)
    log = dataclasses.replace(dataset.interactions, matrix=matrix, has_times=True)
    return dataclasses.replace(dataset, interactions=log)

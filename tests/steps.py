"""What a loss term sees of a training step, for tests that check it against a formula."""

import dataclasses
import functools

import jax

KEY = jax.random.key(0)


@functools.partial(jax.jit, static_argnums=0)
def forward_pass(trainer, params, batch, hyper):
    seen = []

    def watch(forward, hyper):
        seen.append(forward)
        return 0.0

    dataclasses.replace(trainer, terms=(watch,)).loss(KEY, params, batch, hyper)
    return seen[0]


@jax.jit
def first_batch(data):
    return data.batch(data.shuffle(KEY)[0])

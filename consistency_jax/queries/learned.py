"""Train rows so that the sum of a set's other members finds each member.

An item's *code* is a direction, a bias and a log weight. A set's query is the weighted sum of its
members' unit directions, at unit length, and an item scores cosine / temperature + bias.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy import sparse

from ..common.arrays import item_counts, product, take_rows
from ..common.devices.sizes import sizes
from ..holdout.sets import sizes_of
from ..repair.network import Network
from ..search.similarity import checked_members, unit_rows
from .batches import Batch, Batches

# All of these were chosen on validation parts of five data sets. The first are the network's.
_UNITS, _STEPS, _NEGATIVES, _RATE, _DECAY, _INPUT_SHARE = 128, 100, 2**9, 0.01, 0.1, 0.7
_ROW_EPOCHS, _LEAST_STEPS, _MOST_STEPS, _ROW_NEGATIVES, _ROW_INPUT_SHARE = 12, 30, 4000, 2**11, 0.8
# Adagrad's, for a direction, a bias and a log weight.
_ROW_RATES = 0.25, 0.05, 0.025
# The share of the network's biases and log weights that corrections start from.
_INHERITED = 0.5


def encoded(network: Network, features: Array) -> Float[Array, "n d_plus_2"]:
    change, width = network.outputs(features), features.shape[-1] - 2
    return jnp.where(jnp.arange(width + 2) < width, features + change / width**0.5, change)


def decoded(codes: Array) -> tuple[Array, Array, Array]:
    """Unit directions, biases and weights."""
    return _unit(codes[..., :-2]), codes[..., -2], _weight(codes[..., -1])


def _unit(rows: Array) -> Array:
    return rows * lax.rsqrt(jnp.sum(rows**2, -1, keepdims=True) + 1e-12)


def _weight(logs: Array) -> Array:
    return jnp.exp(2 * jnp.tanh(logs / 2))


@jax.jit
def leave_out_loss(
    table: Float[ArrayLike, "items d"],
    sets: Int[ArrayLike, "sets longest"],
    *,
    where: Bool[ArrayLike, "sets longest"] | None = None,
    bias: Float[ArrayLike, " items"] | float = 0.0,
    temperature: ArrayLike = 0.1,
) -> Float[Array, ""]:
    """The mean cross-entropy with which each member beats all the rows outside its set.

    Rows are taken at unit length, and score cosine / `temperature` + `bias`. A member is scored by
    the sum of the other members, and outsiders by the whole sum. It holds sets × items scores.
    A row out of range gives NaN.
    """
    rows, sets = unit_rows(table), jnp.asarray(sets)
    is_real, is_wrong = map(jnp.ravel, checked_members(rows, sets, where))
    zeros, members = jnp.zeros(items := len(rows)), jnp.where(is_real, sets.ravel(), 0)
    codes = rows, zeros + bias, zeros + 1
    owners, slots = jnp.arange(sets.size) // sets.shape[1], jnp.where(is_real, members, items)
    batch = Batch(members, jnp.arange(items), owners, is_real, is_real, slots, len(sets))
    loss = _loss([part[members] for part in codes], codes, batch, temperature)[0]
    return loss * jnp.where(is_wrong.any(), jnp.nan, 1)


def _loss(
    members: Sequence[Array], negatives: Sequence[Array], batch: Batch, temperature: ArrayLike
) -> tuple[Array, Array]:
    """Its weighted mean and sum over the pairs, from the decoded codes of both sides."""
    (rows, bias, weights), owners = members, batch.owners
    weights = weights * batch.inputs
    sums = jax.ops.segment_sum(rows * weights[:, None], owners, batch.sets, indices_are_sorted=True)
    squares = jnp.sum(sums**2, -1)
    queries = sums * lax.rsqrt(squares + 1e-6)[:, None] / temperature
    scores = product(queries, negatives[0].T) + negatives[1]
    rivals = jax.nn.logsumexp(scores.at[owners, batch.slots].set(-1e9, mode="drop"), -1)
    # Leaving a row out of a sum changes only two numbers.
    dots, itself = jnp.sum(sums[owners] * rows, -1), weights * jnp.sum(rows**2, -1)
    rest = squares[owners] - weights * (2 * dots - itself)
    score = (dots - itself) * lax.rsqrt(jnp.maximum(rest, 1e-3)) / temperature + bias
    targets = batch.targets * (rest > 1e-3)
    total = jnp.sum(targets * jax.nn.softplus(rivals[owners] - score))
    return total / jnp.maximum(targets.sum(), 1e-9), total


def learn_network(seed: int, table: Array, sets: sparse.csr_array, temperature: float) -> Network:
    """The entries of `sets` weigh their members."""
    batches = Batches.of(seed, sets, np.sqrt(item_counts(sets) + 1), _NEGATIVES, _INPUT_SHARE)
    return _train_network(table, batches, temperature)


@jax.jit
def _train_network(table: Array, batches: Batches, temperature: float) -> Network:
    width = table.shape[1] + 2
    start = Network.start(batches.key, table, _UNITS, (width + _UNITS, width))
    features = start.features(table)

    def loss(network: Network, step: Array) -> Array:
        sides = (batch := batches.at(step))[:2]
        if len(table) < sum(map(len, sides)):
            codes = decoded(encoded(network, features))
            members, negatives = ([part[at] for part in codes] for at in sides)
        else:
            members, negatives = (list(decoded(encoded(network, features[at]))) for at in sides)
        negatives[1] -= batches.log_chances[batch.negatives]
        return _loss(members, negatives, batch, temperature)[0]

    return start.trained(loss, _STEPS, _RATE, _DECAY)


def learn_corrections(
    seed: int, codes: Array, sets: sparse.csr_array, temperature: float
) -> np.ndarray:
    """What to add to each item's code. Items that no set holds take no part, and get zeros."""
    if not (sets := sets[sizes_of(sets) > 1]).nnz:
        return np.zeros(codes.shape, np.float32)
    counts = item_counts(sets)
    odds = np.sqrt(counts + 1) * (counts > 0)
    batches = Batches.of(seed, sets, odds, _ROW_NEGATIVES, _ROW_INPUT_SHARE)
    steps = int(np.clip(_ROW_EPOCHS * sets.nnz / batches.pairs, _LEAST_STEPS, _MOST_STEPS))
    # Whole calls share one program. Steps past the last one have a rate of 0.
    at_once = int(np.clip(sizes().gathered_rows // batches.pairs, 1, _LEAST_STEPS))
    rates = np.clip(2 - 2 * np.arange(steps + at_once) / steps, 0, 1)[:, None] * _ROW_RATES
    state = _unit(codes[:, :-2]), _INHERITED * codes[:, -2:], jnp.zeros((len(codes), 3))
    for first in range(0, steps, at_once):
        state = _correct(state, batches, first, rates[first : first + at_once], temperature)
    return (np.hstack(state[:2]) - np.asarray(codes)) * (counts > 0)[:, None]


@functools.partial(jax.jit, donate_argnums=0)
def _correct(state: tuple, batches: Batches, first: int, rates: Array, temperature: float) -> tuple:
    """Adagrad on each batch's rows alone, so a step costs the same in any catalogue.

    `state` has the directions, the biases beside the log weights, and the squared gradients' sums.
    """

    def update(state: tuple, step: Array) -> tuple[tuple, None]:
        (directions, numbers, squares), sides = state, (batch := batches.at(first + step))[:2]

        def loss(units: list[Array], others: list[Array]) -> Array:
            # A member's score is corrected for its chance as a negative's is.
            members, negatives = (
                (unit, other[:, 0] - batches.log_chances[at], _weight(other[:, 1]))
                for unit, other, at in zip(units, others, sides, strict=True)
            )
            return _loss(members, negatives, batch, temperature)[1]

        units = [_unit(take_rows(directions, at)) for at in sides]
        slopes, others = jax.grad(loss, (0, 1))(units, [take_rows(numbers, at) for at in sides])
        # Without the barrier, XLA computes the slopes again for each of their uses.
        pairs = zip(lax.optimization_barrier(slopes), units, strict=True)
        turns = [slope - unit * jnp.sum(slope * unit, 1, keepdims=True) for slope, unit in pairs]
        for at, turn, other in zip(sides, turns, others, strict=True):
            squares = squares.at[at].add(jnp.column_stack([jnp.sum(turn**2, 1), other**2]))
        for at, turn, other in zip(sides, turns, others, strict=True):
            moves = rates[step] * lax.rsqrt(take_rows(squares, at) + 1e-12)
            directions = directions.at[at].add(-turn * moves[:, :1])
            numbers = numbers.at[at].add(-other * moves[:, 1:])
        return (directions, numbers, squares), None

    return lax.scan(update, state, jnp.arange(len(rates)))[0]

"""Train rows so that the sum of a set's other members finds each member.

An item's *code* is a direction, a bias and a log weight. A set's query is the weighted sum of its
members' unit directions, at unit length, and an item scores cosine / temperature + bias.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy import sparse

from ..common.arrays import ceil_div, entry_rows, item_counts, power_of_two, take_rows
from ..holdout.sets import sizes_of
from ..repair.transforms import log_lengths, product, usual_length, whitening
from ..search.similarity import unit_rows

# All of these were chosen on validation parts of five data sets.
_HIDDEN, _WHITENING, _PAIRS = 128, 0.5, 2**12
# The network trains with AdamW.
_STEPS, _NEGATIVES, _RATE, _DECAY, _INPUT_SHARE = 100, 2**9, 0.01, 0.1, 0.7
_LEAST_ROW_STEPS, _MOST_ROW_STEPS = 30, 4000
# Among more items than this, the network can tell few apart, so corrections must go further.
MANY_ITEMS = 2**14
# A longer set gives a batch a sample of its members.
_LONGEST = 256
# Recall counts each set once, and the likelihood each pair. The loss lies half way.
_SIZE_POWER = 0.5
# Steps of this size bring each item back among the negatives at the most even intervals.
_GOLDEN = (5**0.5 - 1) / 2


class _Schedule(NamedTuple):
    """Of the corrections."""

    rates: tuple[float, float, float]
    """Adagrad's, for a direction, a bias and a log weight."""
    inherited: float
    """The share of the network's biases and log weights that they start from."""
    input_share: float
    negatives: int
    epochs: int


_OF_FEW = _Schedule((0.1, 0.1, 0.1), 0, 0.5, 2**10, 8)
_OF_MANY = _Schedule((0.25, 0.05, 0.025), 0.5, 0.8, 2**11, 12)


class Encoder(NamedTuple):
    """Maps any row to a code, so it serves new items too."""

    basis: Float[Array, "d d"]
    length: Float[Array, ""]
    hidden: Float[Array, "d_plus_2 width"]
    out: Float[Array, "all_inputs d_plus_2"]

    def __call__(self, rows: Array) -> Float[Array, "n d_plus_2"]:
        return self.of_features(self.features(rows))

    def features(self, rows: Array) -> Array:
        rows = product(rows, self.basis)
        logs = log_lengths(rows, self.length)
        return jnp.concatenate([rows / (self.length * jnp.exp(logs)), logs, 0 * logs + 1], -1)

    def of_features(self, features: Array) -> Array:
        inputs = jnp.concatenate([features, jax.nn.relu(product(features, self.hidden))], -1)
        is_direction = jnp.arange(features.shape[-1]) < len(self.basis)
        change = product(inputs, self.out)
        return jnp.where(is_direction, features + change / len(self.basis) ** 0.5, change)


def decoded(codes: Array) -> tuple[Array, Array, Array]:
    """Unit directions, biases and weights."""
    return _unit(codes[..., :-2]), codes[..., -2], _weight(codes[..., -1])


def _unit(rows: Array) -> Array:
    squares = jnp.sum(rows**2, -1, keepdims=True)
    return rows * jnp.where(squares > 0, jax.lax.rsqrt(squares + 1e-12), 0)


def _weight(logs: Array) -> Array:
    return jnp.exp(2 * jnp.tanh(logs / 2))


class _Batch(NamedTuple):
    members: Any
    owners: Any
    inputs: Any
    """Each pair's weight in its set's sum."""
    targets: Any
    """And in the loss."""
    slots: Any
    """Its item's place among the negatives, or one past them."""
    negatives: Any
    log_chances: Any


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
    """
    table, sets = jnp.asarray(table, jnp.float32), jnp.asarray(sets)
    is_real = jnp.broadcast_to(jnp.asarray(True if where is None else where), sets.shape).ravel()
    zeros, members = jnp.zeros(len(table)), jnp.where(is_real, sets.ravel(), 0)
    codes = decoded(jnp.column_stack([unit_rows(table), zeros + bias, zeros]))
    owners, slots = jnp.arange(sets.size) // sets.shape[1], jnp.where(is_real, members, len(table))
    batch = _Batch(members, owners, is_real, is_real, slots, None, zeros)
    return _loss(
        jax.tree.map(lambda own: own[members], codes), codes, batch, len(sets), temperature
    )


def _loss(members: tuple, negatives: tuple, batch: _Batch, sets: int, temperature: Any) -> Array:
    (rows, bias, weights), owners = members, batch.owners
    weights = weights * batch.inputs
    sums = jax.ops.segment_sum(rows * weights[:, None], owners, sets, indices_are_sorted=True)
    squares = jnp.sum(sums**2, -1)
    queries = sums * jax.lax.rsqrt(squares + 1e-6)[:, None] / temperature
    scores = product(queries, negatives[0].T) + (negatives[1] - batch.log_chances)
    rivals = jax.nn.logsumexp(scores.at[owners, batch.slots].set(-1e9, mode="drop"), -1)
    # Leaving a row out of a sum changes only two numbers.
    dots, itself = jnp.sum(sums[owners] * rows, -1), weights * jnp.sum(rows**2, -1)
    rest = squares[owners] - weights * (2 * dots - itself)
    own = (dots - itself) * jax.lax.rsqrt(jnp.maximum(rest, 1e-3)) / temperature + bias
    targets = batch.targets * (rest > 1e-3)
    return jnp.sum(targets * jax.nn.softplus(rivals[owners] - own)) / jnp.maximum(
        targets.sum(), 1e-9
    )


def learn_encoder(seed: int, table: Array, sets: sparse.csr_array, temperature: float) -> Encoder:
    """The entries of `sets` weigh their members."""
    rng, width = np.random.default_rng(seed), table.shape[1]
    basis = whitening(table, _WHITENING)(jnp.eye(width))
    hidden = rng.normal(size=(width + 2, _HIDDEN)) * np.r_[np.ones(width), 0.3, 0.3][:, None]
    out = np.zeros((width + 2 + _HIDDEN, width + 2))
    weights = jax.device_put((hidden.astype(np.float32), out.astype(np.float32)))
    start = Encoder(basis, usual_length(product(table, basis)), *weights)
    features, state = _features(start, table), optax.scale_by_adam().init(weights)
    if (sets := sets[sizes_of(sets) > 1]).nnz:
        chances = _chances(np.sqrt(item_counts(sets) + 1), _NEGATIVES)
        room, batches = _batches(rng, sets, chances, _INPUT_SHARE)
        for step, batch in zip(range(_STEPS), batches, strict=False):
            rate = _RATE * min(1, 10 * (step + 1) / _STEPS) * np.cos(np.pi / 2 * step / _STEPS) ** 2
            fixed = start[:2], features, batch, np.float32(rate), np.float32(temperature)
            weights, state = _network_step(room, weights, state, *fixed)
    return Encoder(*start[:2], *weights)


def correction_steps(sets: sparse.csr_array) -> int:
    """How many steps the corrections for these sets take in full."""
    epochs = (_OF_MANY if sets.shape[1] > MANY_ITEMS else _OF_FEW).epochs
    return int(np.clip(epochs * sets.nnz / _PAIRS, _LEAST_ROW_STEPS, _MOST_ROW_STEPS))


def learn_corrections(
    seed: int, codes: Array, sets: sparse.csr_array, temperature: float, steps: int
) -> np.ndarray:
    """What to add to each item's code. Items that no set holds take no part, and get zeros."""
    if not (sets := sets[sizes_of(sets) > 1]).nnz:
        return np.zeros(codes.shape, np.float32)
    schedule, counts = _OF_MANY if len(codes) > MANY_ITEMS else _OF_FEW, item_counts(sets)
    chances = _chances(np.sqrt(counts + 1) * (counts > 0), schedule.negatives)
    room, batches = _batches(np.random.default_rng(seed), sets, chances, schedule.input_share)
    log_chances = jax.device_put(np.log(np.where(counts > 0, chances, 1), dtype=np.float32))
    state = _Rows(
        _unit(codes[:, :-2]), schedule.inherited * codes[:, -2:], jnp.zeros((len(codes), 3))
    )
    for step, batch in zip(range(steps), batches, strict=False):
        rates = np.array(schedule.rates, np.float32) * min(1, 2 - 2 * step / steps)
        state = _row_step(room, state, batch, log_chances, rates, np.float32(temperature))
    return (np.hstack(state[:2]) - np.asarray(codes)) * (counts > 0)[:, None]


_features = jax.jit(Encoder.features)


@functools.partial(jax.jit, static_argnums=0)
def _network_step(
    sets: int,
    weights: Any,
    state: Any,
    fixed: tuple[Array, Array],
    features: Array,
    batch: _Batch,
    rate: Array,
    temperature: Array,
) -> tuple[Any, Any]:
    at, pairs = jnp.concatenate([batch.members, batch.negatives]), len(batch.members)

    def loss(weights: Any) -> Array:
        encode = Encoder(*fixed, *weights).of_features
        if len(features) < len(at):
            codes = [own[at] for own in decoded(encode(features))]
        else:
            codes = list(decoded(encode(features[at])))
        members, negatives = zip(*((own[:pairs], own[pairs:]) for own in codes), strict=True)
        return _loss(members, negatives, batch, sets, temperature)

    moves, state = optax.scale_by_adam().update(jax.grad(loss)(weights), state)
    return jax.tree.map(lambda w, move: w - rate * (move + _DECAY * w), weights, moves), state


class _Rows(NamedTuple):
    directions: Float[Array, "items d"]
    numbers: Float[Array, "items 2"]
    """The bias and the log weight."""
    squares: Float[Array, "items 3"]
    """The summed squared gradients of those three."""


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _row_step(
    sets: int, rows: _Rows, batch: _Batch, log_chances: Array, rates: Array, temperature: Array
) -> _Rows:
    """Adagrad on the batch's rows alone, so a step costs the same in any catalogue."""
    (directions, numbers, squares), places = rows, (batch.members, batch.negatives)
    units = [_unit(take_rows(directions, at)) for at in places]

    def loss(units: list[Array], numbers: list[Array]) -> Array:
        # A member's score is corrected for its chance as a negative's is.
        bias = numbers[0][:, 0] - take_rows(log_chances, batch.members)
        sides = (units[0], bias, _weight(numbers[0][:, 1])), (units[1], numbers[1][:, 0])
        return _loss(*sides, batch, sets, temperature) * batch.targets.sum()

    slopes, others = jax.grad(loss, (0, 1))(units, [take_rows(numbers, at) for at in places])
    # Without the barrier, XLA computes the slopes again for each of their uses.
    slopes = jax.lax.optimization_barrier(slopes)
    turns = [g - u * jnp.sum(g * u, 1, keepdims=True) for g, u in zip(slopes, units, strict=True)]
    for at, turn, other in zip(places, turns, others, strict=True):
        squares = squares.at[at].add(jnp.column_stack([jnp.sum(turn**2, 1), other**2]))
    for at, turn, other in zip(places, turns, others, strict=True):
        sizes = rates * jax.lax.rsqrt(take_rows(squares, at) + 1e-12)
        directions = directions.at[at].add(-turn * sizes[:, :1])
        numbers = numbers.at[at].add(-other * sizes[:, 1:])
    return _Rows(directions, numbers, squares)


def _batches(
    rng: np.random.Generator, sets: sparse.csr_array, chances: np.ndarray, input_share: float
) -> tuple[int, Iterator[_Batch]]:
    """The most sets that a batch holds, and batches without end.

    A member enters its set's sum with the chance `input_share`.
    """
    pairs = min(_PAIRS, power_of_two(sets.nnz // 4 + _LONGEST))
    # Room for a tenth more sets than fill a batch on average, in sizes that the folds share.
    room = 32 * ceil_div(int(1.1 * pairs / np.minimum(sizes_of(sets), _LONGEST).mean()), 32)
    return room, _drawn(rng, sets, chances, input_share, pairs, room)


def _drawn(
    rng: np.random.Generator,
    sets: sparse.csr_array,
    chances: np.ndarray,
    input_share: float,
    pairs: int,
    room: int,
) -> Iterator[_Batch]:
    negatives = round(chances.sum())
    shuffle = rng.permutation(np.flatnonzero(chances))
    bounds, offsets = np.cumsum(chances[shuffle]), itertools.count(rng.random(), _GOLDEN)
    while True:
        order = rng.permutation(sets.shape[0])
        while len(order):
            sizes = np.minimum(sizes_of(sets)[order[:room]], _LONGEST)
            chosen, order = np.split(order, [np.searchsorted(sizes.cumsum(), pairs, "right")])
            own = sets[chosen]
            owners, sizes = entry_rows(own), sizes_of(own)
            places = np.argsort(np.lexsort((rng.random(own.nnz), owners))) - own.indptr[owners]
            at = np.flatnonzero(places < _LONGEST)
            # Evenly spaced draws never repeat an item.
            points = np.searchsorted(bounds, next(offsets) % 1 + np.arange(negatives), "right")
            drawn = shuffle[np.minimum(points, len(shuffle) - 1)]
            slots = np.full(len(chances), negatives)
            slots[drawn] = np.arange(negatives)

            def padded(values: np.ndarray, fill: int, kind: type) -> np.ndarray:
                return np.pad(values.astype(kind), (0, pairs - len(values)), constant_values=fill)

            yield _Batch(
                padded(own.indices[at], 0, np.int32),
                padded(owners[at], room - 1, np.int32),
                padded(own.data[at] * (rng.random(len(at)) < input_share), 0, np.float32),
                padded(own.data[at] * sizes[owners[at]] ** -_SIZE_POWER, 0, np.float32),
                padded(slots[own.indices[at]], negatives, np.int32),
                drawn.astype(np.int32),
                np.log(chances[drawn]).astype(np.float32),
            )


def _chances(weights: np.ndarray, total: int) -> np.ndarray:
    """In proportion to the weights but at most 1, with this sum if there are enough of them."""
    ordered, total = np.sort(weights)[::-1], min(total, int(np.count_nonzero(weights)))
    scales = (total - np.arange(total)) / np.cumsum(ordered[::-1])[::-1][:total]
    return np.minimum(1, weights * scales.max())

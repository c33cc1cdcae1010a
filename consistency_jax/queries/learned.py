"""Train rows so that the sum of a set's other members finds each member.

An item's *code* is a direction, a bias and a log weight. A set's query is the weighted sum of its
members' unit directions, at unit length, and an item scores cosine / temperature + bias.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy import sparse

from ..common.arrays import ceil_div, entry_rows, item_counts, power_of_two
from ..holdout.sets import sizes_of
from ..repair.transforms import log_lengths, product, usual_length, whitening

# These and the first two schedules were chosen on validation parts of five data sets.
_HIDDEN, _WHITENING, _INPUT_SHARE = 128, 0.5, 0.7
# A longer set gives a batch a sample of its members.
_LONGEST = 256
# Recall counts each set once, and the likelihood each pair. The loss lies half way.
_SIZE_POWER = 0.5
_GOLDEN = (5**0.5 - 1) / 2


class _Schedule(NamedTuple):
    rate: float
    decay: float
    pairs: int
    negatives: int
    epochs: float
    least_steps: int
    most_steps: int
    bias_reach: float = 5


_SHARED = _Schedule(0.01, 0.1, 2**12, 2**9, 0, 100, 100)
_OWN = _Schedule(0.01, 1.0, 2**14, 2**10, 8, 30, 600)
# Among more items than this, the network can tell few apart, so corrections must go further.
MANY_ITEMS = 2**14
_OWN_OF_MANY = _Schedule(0.028, 0.1, 2**14, 2**11, 8, 30, 600, 1.5)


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
    directions = codes[..., :-2]
    scale = jax.lax.rsqrt(jnp.sum(directions**2, -1, keepdims=True) + 1e-12)
    return directions * scale, codes[..., -2], jnp.exp(2 * jnp.tanh(codes[..., -1] / 2))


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
    codes = decoded(jnp.column_stack([table, zeros + bias, zeros]))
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
    # Leaving a unit row out of a sum changes only two numbers.
    dots = jnp.sum(sums[owners] * rows, -1)
    rest = squares[owners] - 2 * weights * dots + weights**2
    own = (dots - weights) * jax.lax.rsqrt(jnp.maximum(rest, 1e-3)) / temperature + bias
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
    features = _features(start, table)
    weights = _train(rng, _shared, weights, (start, features), sets, temperature, _SHARED)
    return Encoder(*start[:2], *weights)


def learn_corrections(
    seed: int, codes: Array, sets: sparse.csr_array, temperature: float
) -> np.ndarray:
    """What to add to each item's code. It decays, so an item with few sets stays near its code."""
    held, rng = np.flatnonzero(item_counts(sets)), np.random.default_rng(seed)
    found = np.zeros(codes.shape, np.float32)
    # Rounding the count of rows up lets the folds share a compilation.
    rows = np.resize(held, ceil_div(len(held), 512) * 512)
    own = sets[:, held]
    own.resize(own.shape[0], len(rows))
    start = jnp.zeros((len(rows), codes.shape[1]))
    schedule = _OWN_OF_MANY if len(codes) > MANY_ITEMS else _OWN
    reach = _reach(codes.shape[1], schedule.bias_reach)
    learned = _train(rng, _corrected, start, (codes[rows], reach), own, temperature, schedule)
    found[held] = np.asarray(learned)[: len(held)]
    return found * reach


_features = jax.jit(Encoder.features)


def _shared(weights: Any, fixed: Any, at: Any) -> Array:
    return Encoder(*fixed[0][:2], *weights).of_features(fixed[1][at])


def _corrected(corrections: Array, fixed: tuple[Array, Array], at: Any) -> Array:
    codes, reach = fixed
    return codes[at] + corrections[at] * reach


def _reach(width: int, of_bias: float) -> np.ndarray:
    """Adam moves each entry alike, where a direction's entries are small and a bias is not."""
    return np.r_[np.full(width - 2, 8 / (width - 2) ** 0.5), of_bias, 1].astype(np.float32)


def _train(
    rng: np.random.Generator,
    encode: Callable,
    weights: Any,
    fixed: Any,
    sets: sparse.csr_array,
    temperature: float,
    schedule: _Schedule,
) -> Any:
    sets = sets[sizes_of(sets) > 1]
    if not sets.nnz:
        return weights
    pairs = min(schedule.pairs, power_of_two(sets.nnz // 4 + _LONGEST))
    steps = int(
        np.clip(schedule.epochs * sets.nnz / pairs, schedule.least_steps, schedule.most_steps)
    )
    # Room for a fifth more sets than fill a batch on average, in sizes that the folds share.
    room = 64 * ceil_div(int(1.2 * pairs / np.minimum(sizes_of(sets), _LONGEST).mean()), 64)
    batches = _batches(rng, sets, pairs, room, min(schedule.negatives, sets.shape[1]))
    weights, state = jax.tree.map(jnp.copy, weights), optax.scale_by_adam().init(weights)
    for step in range(steps):
        rate = (
            schedule.rate * min(1, 10 * (step + 1) / steps) * np.cos(np.pi / 2 * step / steps) ** 2
        )
        settings = np.float32(rate), np.float32(schedule.decay), np.float32(temperature)
        weights, state = _step(
            encode, room, sets.shape[1], weights, state, fixed, next(batches), *settings
        )
    return weights


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=(3, 4))
def _step(
    encode: Callable,
    sets: int,
    items: int,
    weights: Any,
    state: Any,
    fixed: Any,
    batch: _Batch,
    rate: Array,
    decay: Array,
    temperature: Array,
) -> tuple[Any, Any]:
    at, pairs = jnp.concatenate([batch.members, batch.negatives]), len(batch.members)

    def loss(weights: Any) -> Array:
        if items < len(at):
            codes = [own[at] for own in decoded(encode(weights, fixed, slice(None)))]
        else:
            codes = list(decoded(encode(weights, fixed, at)))
        members, negatives = zip(*((own[:pairs], own[pairs:]) for own in codes), strict=True)
        return _loss(members, negatives, batch, sets, temperature)

    moves, state = optax.scale_by_adam().update(jax.grad(loss)(weights), state)
    return jax.tree.map(lambda w, move: w - rate * (move + decay * w), weights, moves), state


def _batches(
    rng: np.random.Generator, sets: sparse.csr_array, pairs: int, room: int, negatives: int
) -> Iterator[_Batch]:
    chances = _chances(np.sqrt(item_counts(sets) + 1), negatives)
    shuffle = rng.permutation(len(chances))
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
                padded(own.data[at] * (rng.random(len(at)) < _INPUT_SHARE), 0, np.float32),
                padded(own.data[at] * sizes[owners[at]] ** -_SIZE_POWER, 0, np.float32),
                padded(slots[own.indices[at]], negatives, np.int32),
                drawn.astype(np.int32),
                np.log(chances[drawn]).astype(np.float32),
            )


def _chances(weights: np.ndarray, total: int) -> np.ndarray:
    """In proportion to the weights but at most 1, with this sum."""
    ordered = np.sort(weights)[::-1]
    scales = (total - np.arange(total)) / np.cumsum(ordered[::-1])[::-1][:total]
    return np.minimum(1, weights * scales.max())

"""A user's row as an average of their items' rows, decayed in time where there are times."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from scipy import sparse

from consistency_jax.common.arrays import ceil_div, power_of_two, take_rows

from ..data.splits import Split
from ..data.strengths import strengths_in
from ..hyperparameters import Hyperparameters
from .towers import OF_EACH_ITEM, Parameters, TwoTowers, inverse_lengths, unit_rows, unit_tower

Pooling = dict[str, Array]
"""The parameters of `HistoryPooling`."""

# The averages start with memories of about 2, 7 and 50 items.
_FIRST_DECAYS = (0.55, 0.85, 0.98)
# Their rows fit in a processor's cache.
_ENTRIES_AT_ONCE = 2**12
# Short histories share one compilation.
_LEAST_ENTRIES = 256
# Pooling holds several arrays of its users' rows, so many users go in pieces.
_USERS_AT_ONCE = 2**15


class HistoryPooling(nn.Module):
    """Holds the parameters of `pool_history`, and each item's bias.

    Two users, with items 0 and 2 and with item 1:

    >>> pooling, table = HistoryPooling(width=3), jnp.eye(3)
    >>> histories = jnp.array([0, 2, 3]), jnp.array([0, 2, 1]), jnp.zeros(3)
    >>> rows, _ = pooling.init_with_output(jax.random.key(0), table, *histories)
    >>> np.round(np.asarray(rows, float), 2).tolist()
    [[0.71, 0.0, 0.71], [0.0, 1.0, 0.0]]
    """

    width: int
    """Of a user's row."""
    has_times: bool = False

    @nn.compact
    def __call__(self, table: Array, starts: Array, items: Array, ages: Array) -> Array:
        (count, dim), zeros = table.shape, nn.initializers.zeros
        pooling = {name: self.param(name, zeros, (count,)) for name in OF_EACH_ITEM}
        if self.has_times:
            first = jax.scipy.special.logit(jnp.array(_FIRST_DECAYS))
            pooling["decay"] = self.param("decay", lambda _: first)
        if self.has_times or dim != self.width:
            maps = jnp.tile(jnp.eye(dim, self.width), (len(log_decays(pooling)), 1, 1))
            pooling["mixing"] = self.param("mixing", lambda _: maps)
        return pool_history(pooling, table, starts, items, ages)


def pool_history(
    pooling: Pooling,
    table: Float[Array, "items d"],
    starts: Int[Array, " users_plus_1"],
    items: Int[Array, " entries"],
    ages: Float[Array, " entries"],
    strengths: Float[Array, " entries"] | None = None,
) -> Float[Array, "users width"]:
    """Each user's row, at unit length. An empty history gives zeros.

    User u has the entries from `starts[u]` up to `starts[u + 1]`, and later entries are padding.
    An entry's age counts its user's later items, and its strength multiplies what it adds.
    Memory follows the users, not their entries.
    """
    with jax.default_matmul_precision("highest"):
        return mixed(pooling, _decayed_sums(pooling, table, starts, items, ages, strengths))


def _decayed_sums(
    pooling: Pooling,
    table: Array,
    starts: Array,
    items: Array,
    ages: Array,
    strengths: Array | None,
) -> Any:
    size, users = min(_ENTRIES_AT_ONCE, len(items)), len(starts) - 1
    rates = log_decays(pooling)

    def add(chunk: Array, sums: list[Array]) -> list[Array]:
        entries = chunk * size + jnp.arange(size)
        owners, own = jnp.searchsorted(starts, entries, "right") - 1, take_rows(items, entries)
        rows = inputs(pooling, unit_rows(take_rows(table, own)), own)
        weights = jnp.exp(rates[:, None] * take_rows(ages, entries))
        if strengths is not None:
            weights *= take_rows(strengths, entries)
        return [
            total.at[owners].add(weight[:, None] * rows, mode="drop", indices_are_sorted=True)
            for total, weight in zip(sums, weights, strict=True)
        ]

    sums = [jnp.zeros((users, table.shape[1]), table.dtype)] * len(rates)
    return lax.fori_loop(0, ceil_div(len(items), size), add, sums) if size else sums


def log_decays(pooling: Pooling) -> Float[Array, " averages"]:
    """Without times there is one average, which does not decay."""
    return jax.nn.log_sigmoid(pooling["decay"]) if "decay" in pooling else jnp.zeros(1)


def inputs(pooling: Pooling, directions: Float[Array, "*n d"], items: Int[Array, " *n"]) -> Array:
    """What these items add to a sum: their rows at unit length, times their gains."""
    return directions * jnp.exp(take_rows(pooling["gain"], items))[..., None]


def mixed(pooling: Pooling, sums: Iterable[Float[Array, "n d"]]) -> Float[Array, "n width"]:
    """One row from the sums, each of which counts at unit length."""
    return unit_rows(_combined(pooling, [(own, inverse_lengths(own)) for own in sums]))


def _combined(pooling: Pooling, scaled: list[tuple[Array, Array]]) -> Any:
    if "mixing" not in pooling:
        return scaled[0][0]
    return sum(own @ pooling["mixing"][n] * scale for n, (own, scale) in enumerate(scaled))


_pool = jax.jit(pool_history)
_written = jax.jit(lax.dynamic_update_slice, donate_argnums=0)


def pooled_rows(params: Parameters, histories: sparse.csr_array) -> Array:
    """`pool_history` for rows of `Split.history`."""
    users = histories.shape[0]
    if users <= _USERS_AT_ONCE:
        starts = np.pad(histories.indptr.astype(np.int32), (0, power_of_two(users) - users), "edge")
        return _pool(params.history, params.items, starts, *_entries(histories))[:users]
    rows = jnp.zeros((users, params.users.shape[1]), params.items.dtype)
    for start in range(0, users, _USERS_AT_ONCE):
        first = min(start, users - _USERS_AT_ONCE)
        piece = pooled_rows(params, histories[first : first + _USERS_AT_ONCE])
        rows = _written(rows, piece, (first, 0)).block_until_ready()
    return rows


def with_users(params: Parameters, split: Split) -> Parameters:
    """As a run serves them: training pools the training part, and this adds validation."""
    if params.history is None:
        return params
    return dataclasses.replace(params, users=pooled_rows(params, split.history()))


def _entries(histories: sparse.csr_array) -> tuple[Any, ...]:
    """The items, ages and strengths that `pool_history` takes."""
    padding = 0, power_of_two(max(histories.nnz, _LEAST_ENTRIES)) - histories.nnz
    ages = histories.data.astype(np.float32) - 1
    columns = histories.indices.astype(np.int32), ages, strengths_in(histories)
    return tuple(None if own is None else np.pad(own, padding) for own in columns)


def history_contributions(
    model: TwoTowers,
    params: Parameters,
    hyper: Hyperparameters,
    history: sparse.csr_array,
    item_vector: np.ndarray,
) -> tuple[np.ndarray, float]:
    """What each stored entry of one history adds to an item's score, and the item's bias.

    `item_vector` is the item's from `encode`. The lengths that rows are divided by, and the mask
    of K-filtering, count as fixed. A score is then linear in the history's items.
    """
    starts, direction = np.array([0, history.nnz], np.int32), np.asarray(item_vector)[:-1]
    found = _contributions(model, params, hyper, starts, *_entries(history), direction)
    return np.asarray(found, float)[: history.nnz], float(item_vector[-1])


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _contributions(
    model: TwoTowers,
    params: Parameters,
    hyper: Hyperparameters,
    starts: Array,
    items: Array,
    ages: Array,
    strengths: Array | None,
    direction: Array,
) -> Array:
    pooling = params.history
    assert pooling is not None
    if (mask := getattr(model, "mask", None)) is not None:
        model = model.clone(mask=lambda *given: lax.stop_gradient(mask(*given)))
    sums = _decayed_sums(pooling, params.items, starts, items, ages, strengths)
    scales = [inverse_lengths(own) for own in sums]
    length = inverse_lengths(_combined(pooling, list(zip(sums, scales, strict=True))))
    row = mixed(pooling, sums)

    def score(row: Array) -> Array:
        own = unit_tower(model, params.towers, "user", row, hyper, lax.stop_gradient)
        return own.vectors[0] @ direction

    value, slope = jax.value_and_grad(score)(row)
    # A cosine's gradient lacks the part along the row, which a fixed length gives back.
    slope += (value - jnp.vdot(slope, row)) * row
    rows = inputs(pooling, unit_rows(take_rows(params.items, items)), items)
    weights = jnp.exp(log_decays(pooling)[:, None, None] * ages[:, None])
    if strengths is not None:
        weights *= strengths[:, None]
    parts = [(rows * weights[n] * length, scale) for n, scale in enumerate(scales)]
    return _combined(pooling, parts) @ slope[0]

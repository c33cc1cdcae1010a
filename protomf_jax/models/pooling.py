"""A user's row as an average of their items' rows, decayed in time where there are times."""

from collections.abc import Iterable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from consistency_jax.common.arrays import ceil_div, take_rows
from consistency_jax.common.devices.sizes import sizes

from ..data.batches import Histories
from .towers import OF_EACH_ITEM, inverse_lengths, unit_rows

Pooling = dict[str, Array]
"""The parameters of `HistoryPooling`."""

# The averages start with memories of about 2, 7 and 50 items.
_FIRST_DECAYS = (0.55, 0.85, 0.98)


class HistoryPooling(nn.Module):
    """Holds the parameters of `pool_history`, and each item's bias.

    Two users, with items 0 and 2 and with item 1:

    >>> pooling, table = HistoryPooling(width=3), jnp.eye(3)
    >>> histories = jnp.array([0, 2, 3]), jnp.array([0, 2, 1]), jnp.zeros(3)
    >>> rows, _ = pooling.init_with_output(jax.random.key(0), table, *histories)
    >>> [[round(entry, 2) for entry in row] for row in rows.tolist()]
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


@jax.default_matmul_precision("highest")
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
    return mixed(pooling, _decayed_sums(pooling, table, Histories(starts, items, ages, strengths)))


def entry_shares(pooling: Pooling, table: Array, history: Histories) -> Float[Array, "entries w"]:
    """What each entry of one history adds to the user's row, with all lengths taken as fixed."""
    sums = _decayed_sums(pooling, table, history)
    scales = [inverse_lengths(total) for total in sums]
    terms = _terms(pooling, table, history, jnp.arange(len(history.items)))
    return _combined(pooling, terms, scales) * inverse_lengths(_combined(pooling, sums, scales))


def _decayed_sums(pooling: Pooling, table: Array, histories: Histories) -> list[Array]:
    count, users = len(histories.items), len(histories.starts) - 1
    size = min(sizes().gathered_rows // 2, count)

    def add(chunk: Array, sums: list[Array]) -> list[Array]:
        entries = chunk * size + jnp.arange(size)
        owners = histories.owners(entries)
        return [
            total.at[owners].add(terms, mode="drop", indices_are_sorted=True)
            for total, terms in zip(sums, _terms(pooling, table, histories, entries), strict=True)
        ]

    sums = [jnp.zeros((users, table.shape[1]), table.dtype)] * len(log_decays(pooling))
    return lax.fori_loop(0, ceil_div(count, size), add, sums) if size else sums


def _terms(pooling: Pooling, table: Array, histories: Histories, entries: Array) -> list[Array]:
    """What these entries add to each of the sums."""
    items = take_rows(histories.items, entries)
    rows = with_gains(pooling, unit_rows(take_rows(table, items)), items)
    weights = jnp.exp(log_decays(pooling)[:, None] * take_rows(histories.ages, entries))
    if histories.strengths is not None:
        weights *= take_rows(histories.strengths, entries)
    return [weight[:, None] * rows for weight in weights]


def log_decays(pooling: Pooling) -> Float[Array, " averages"]:
    """Without times there is one average, which does not decay."""
    return jax.nn.log_sigmoid(pooling["decay"]) if "decay" in pooling else jnp.zeros(1)


def with_gains(pooling: Pooling, directions: Float[Array, "*n d"], items: Array) -> Array:
    """What these items add to a sum: their rows at unit length, times their gains."""
    return directions * jnp.exp(take_rows(pooling["gain"], items))[..., None]


def mixed(pooling: Pooling, sums: list[Float[Array, "n d"]]) -> Float[Array, "n width"]:
    """One row from the sums, each of which counts at unit length."""
    return unit_rows(_combined(pooling, sums, [inverse_lengths(total) for total in sums]))


def _combined(pooling: Pooling, sums: list[Array], scales: Iterable[Array]) -> Any:
    if "mixing" not in pooling:
        return sums[0]
    parts = zip(sums, pooling["mixing"], scales, strict=True)
    return sum(total @ mixing * scale for total, mixing, scale in parts)

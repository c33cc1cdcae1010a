"""Users as averages of their items. A score is a scaled cosine, plus the item's bias."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from consistency_jax.common.arrays import ceil_div, power_of_two, take_rows

from ..data.batches import Batch, Cut, Histories
from ..hyperparameters import Hyperparameters
from .pooling import (
    HistoryPooling,
    Pooling,
    entry_shares,
    log_decays,
    mixed,
    pool_history,
    with_gains,
)
from .sparse import ItemRows, SparseProtoMF
from .towers import (
    Encoding,
    Parameters,
    TwoTowers,
    first_tower_parameters,
    inverse_lengths,
    unit_rows,
)
from .users import Queries, UserEncoder

# A segment is averaged alone, so it should be most users' whole history.
_SEGMENT = Cut(512)
# Shorter windows read their earlier items too often, and longer ones waste work on padding.
_SHORTEST_WINDOW, _LONGEST_WINDOW, _WINDOWS_PER_USER = 4, 32, 6
# A window reads this many of the items just before it, and as many spread over all earlier ones.
_NEAR = 24


@dataclasses.dataclass(frozen=True)
class UserHistory(UserEncoder):
    def cut(self, activity: np.ndarray, has_times: bool, is_sampled: bool) -> Cut:
        usual = power_of_two(ceil_div(int(activity.sum()), _WINDOWS_PER_USER * len(activity)))
        window = Cut(min(max(usual, _SHORTEST_WINDOW), _LONGEST_WINDOW), in_time=True)
        return window if has_times else _SEGMENT

    def init(
        self,
        key: PRNGKeyArray,
        towers: TwoTowers,
        hyper: Hyperparameters,
        shape: tuple[int, int],
        has_times: bool,
        std: float,
    ) -> Parameters:
        (table_key, key), widths = jax.random.split(key), towers.row_widths
        items = std * jax.random.normal(table_key, (shape[1], widths[1]))
        nobody = jnp.zeros(1, jnp.int32), jnp.zeros(0, jnp.int32), jnp.zeros(0)
        pooling = dict(HistoryPooling(widths[0], has_times).init(key, items, *nobody)["params"])
        params = Parameters(None, items, first_tower_parameters(key, towers, hyper), pooling)
        if not isinstance(towers, SparseProtoMF):
            return params
        # `cluster_items` replaces these.
        members = jnp.tile(jnp.arange(towers.item_slots, dtype=jnp.float32), (len(items), 1))
        return dataclasses.replace(params, members=members, weights=jnp.ones_like(members))

    def item_inputs(self, params: Parameters) -> tuple[Any, Array]:
        directions = unit_rows(params.items)
        if params.members is None or params.weights is None:
            return directions, directions
        return ItemRows(directions, params.members, params.weights), directions

    def tower(
        self, towers: TwoTowers, params: Parameters, side: str, rows: Any, hyper: Hyperparameters
    ) -> Encoding:
        """Outputs have a fixed length, or a tower could undo the softmax's temperature."""
        encoding = _unscaled_tower(towers, params, side, rows, hyper)
        scales = inverse_lengths(encoding.vectors) * (hyper.score_scale if side == "user" else 1)
        return dataclasses.replace(encoding, vectors=encoding.vectors * scales)

    def biases(self, params: Parameters) -> Float[Array, " items"]:
        return _pooling(params)["bias"]

    def earlier_items(self, key: PRNGKeyArray, batch: Batch) -> Int[Array, " n"]:
        if batch.layout.by_age is None:
            return batch.pair_item[:0]
        return _Past.draw(key, batch).items.ravel()

    def queries(
        self,
        key: PRNGKeyArray,
        towers: TwoTowers,
        rows: Parameters,
        inputs: tuple[Array, Array],
        batch: Batch,
        hyper: Hyperparameters,
    ) -> Queries:
        """With times, each pair's query averages the items before it.

        Without times, a pair's own item is scored by the average of the user's other items. The
        negatives are scored once for each user, by an average that still holds that item.
        """
        pooling, slot = _pooling(rows), batch.pair_user

        def encoded(sums: list[Array]) -> Encoding:
            return self.tower(towers, rows, "user", mixed(pooling, sums), hyper)

        chances = jax.random.uniform(jax.random.fold_in(key, 1), slot.shape)
        is_kept = (chances < hyper.history_keep) & batch.pair_mask
        terms = with_gains(pooling, inputs[0], batch.pair_item)
        terms *= (is_kept * batch.pair_strength)[:, None]
        if batch.layout.by_age is not None:
            past = _Past.draw(key, batch)
            sums, is_taught = _running_sums(pooling, terms, is_kept, past, inputs[1])
            users = encoded(sums)
            return Queries(users, batch.pair_mask, jnp.arange(len(slot)), is_taught, users.vectors)
        totals = jax.ops.segment_sum(terms, slot, len(batch.users), indices_are_sorted=True)
        counts = jax.ops.segment_sum(is_kept.astype(jnp.int32), slot, len(batch.users))
        others, is_taught = take_rows(totals, slot) - terms, take_rows(counts, slot) > is_kept
        return Queries(
            encoded([totals]), batch.user_mask, slot, is_taught, encoded([others]).vectors
        )

    def user_rows(
        self,
        towers: TwoTowers,
        params: Parameters,
        hyper: Hyperparameters,
        users: Int[Array, " n"] | None,
        histories: Histories,
        interactions: ArrayLike,
    ) -> Float[Array, "n d"]:
        return pool_history(_pooling(params), params.items, *histories)


@jax.default_matmul_precision("highest")
def history_contributions(
    towers: TwoTowers,
    params: Parameters,
    hyper: Hyperparameters,
    history: Histories,
    item_vector: Float[Array, " width"],
) -> Float[Array, " entries"]:
    """What each entry of one history adds to the score of an item, given its vector less the bias.

    The lengths that rows are divided by, and the mask of K-filtering, count as fixed. A score is
    then linear in the history's items.
    """
    if (mask := getattr(towers, "mask", None)) is not None:
        towers = towers.clone(mask=lambda *given: lax.stop_gradient(mask(*given)))
    row = pool_history(_pooling(params), params.items, *history)

    def score(row: Array) -> Array:
        (vector,) = _unscaled_tower(towers, params, "user", row, hyper).vectors
        scale = lax.stop_gradient(inverse_lengths(vector)[0]) * hyper.score_scale
        return vector @ item_vector * scale

    value, slope = jax.value_and_grad(score)(row)
    # A cosine's gradient lacks the part along the row, which a fixed length gives back.
    slope += (value - jnp.vdot(slope, row)) * row
    return entry_shares(_pooling(params), params.items, history) @ slope[0]


def _pooling(params: Parameters) -> Pooling:
    assert params.history is not None
    return params.history


def _unscaled_tower(
    towers: TwoTowers, params: Parameters, side: str, rows: Any, hyper: Hyperparameters
) -> Encoding:
    unscaled = dataclasses.replace(hyper, score_scale=1.0)
    return UserEncoder().tower(towers.for_unit_length(), params, side, rows, unscaled)


class _Past(NamedTuple):
    """A sample of the items before each window."""

    items: Int[Array, "windows past"]
    ages: Float[Array, "windows past"]
    """At the window's start."""
    multiples: Float[Array, "windows past"]
    """How many items each stands for, times its strength; 0 for padding."""

    @classmethod
    def draw(cls, key: PRNGKeyArray, batch: Batch) -> "_Past":
        layout, before = batch.layout, batch.first_places[:, None] + 1
        count = jnp.maximum(batch.activity[:, None] - before, 0)
        stride, steps = jnp.maximum((count - _NEAR) / _NEAR, 1), jnp.arange(_NEAR)
        offsets = jax.random.uniform(jax.random.fold_in(key, 0), count.shape)
        far = _NEAR + jnp.floor((steps + offsets) * stride).astype(steps.dtype)
        ages = jnp.concatenate([jnp.broadcast_to(steps, far.shape), far], 1)
        starts = take_rows(layout.histories.starts, batch.users)[:, None]
        entries = layout.entries_at(starts + before + ages)
        multiples = jnp.where(ages < _NEAR, 1, stride) * (ages < count)
        items = take_rows(layout.histories.items, entries)
        return cls(items, ages.astype(stride.dtype), multiples * layout.strengths_of(entries))


def _running_sums(
    pooling: Pooling, terms: Array, is_kept: Array, past: _Past, earlier: Array
) -> tuple[list[Any], Bool[Array, " pairs"]]:
    """For each pair, the decayed sums of the items before it, and whether there are any.

    The pairs are the oldest of every window, then the second oldest, and so on.
    """
    windows, rates = len(past.items), log_decays(pooling)
    earlier = with_gains(pooling, earlier.reshape(*past.items.shape, -1), past.items)
    weights = past.multiples[:, None] * jnp.exp(rates[:, None] * past.ages[:, None])
    firsts = jnp.einsum("wap,wpd->wad", weights, earlier).swapaxes(0, 1)
    # The sums at a window's start are further rows of one product with the decays.
    steps, averages = jnp.arange(len(terms) // windows), len(rates)
    stacked = jnp.concatenate([firsts.reshape(averages, -1), terms.reshape(len(steps), -1)])
    ages = steps[:, None] - jnp.append(jnp.zeros(averages), steps + 1)
    sums = []
    for number, rate in enumerate(rates):
        is_read = (ages >= 0) & jnp.append(jnp.arange(averages) == number, steps >= 0)
        decays = jnp.where(is_read, jnp.exp(rate * jnp.maximum(ages, 0)), 0)
        sums.append((decays @ stacked).reshape(terms.shape))
    kept = is_kept.reshape(-1, windows)
    return sums, ((jnp.cumsum(kept, 0) > kept) | (past.multiples[:, 0] > 0)).ravel()

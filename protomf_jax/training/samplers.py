"""Which items a step scores: all of them with negatives for each pair, or one shared sample."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from scipy import sparse

from consistency_jax.common.arrays import entry_rows, item_counts, map_chunks, take_rows
from consistency_jax.common.devices import sizes
from consistency_jax.common.devices.sharding import on_each_device

from ..data.batches import Batch, search_rows
from ..models.users import Queries

_LINE = 2**30
# 2³² over the golden ratio, whose multiples spread most evenly.
_GOLDEN = 2654435769
# Between uniform, which seldom meets the items that fill a softmax, and popularity itself.
_POWER = 0.5
# On a CPU, rows scatter three times as fast if their width is a multiple of the first, and twice as
# fast again in pieces of the second, which stay in the cache.
_WIDTH_MULTIPLE, _ROWS_AT_ONCE = 32, 512


class Draw(NamedTuple):
    """The items that one step encodes."""

    candidates: Int[Array, " n"] | None
    """Every query scores these. None stands for the whole catalogue."""
    targets: Int[Array, " pairs"]
    """Each pair's item. It is empty if the candidates hold them all."""
    places: Int[Array, "pairs n"]
    """Each pair's negatives among the candidates, after its own item if that is one. −1 is none."""


class Scored(NamedTuple):
    """The fields of `Forward` that depend on the sampler."""

    item_share: Array
    positive_scores: Array
    negative_scores: Array
    log_multiples: Array | None = None
    pair_log_multiples: Array | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PairNegatives:
    """Negatives for each pair, outside its user's items, with nothing rejected.

    Items lie along a line, each as long as its weight. A draw is a point on what a user has left
    free, moved past their items. Whole weights keep it off them.
    """

    free: Int[Array, " users"]
    free_before: Int[Array, " interactions"]
    taken_through: Int[Array, " interactions"]
    item_ends: Int[Array, " items"] | None
    """None if every weight is 1."""
    items: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_pairs(cls, train: sparse.csr_array, power: float) -> "PairNegatives":
        """Draws in proportion to an item's count^power."""
        weights = np.maximum(item_counts(train), 1) ** float(power)
        weights = np.ceil(weights / weights.sum() * 2**29 if power else weights).astype(np.int64)
        ends, taken = np.cumsum(weights), np.append(0, np.cumsum(weights[train.indices]))
        through = taken[1:] - taken[train.indptr[entry_rows(train)]]
        arrays = ends[-1] - np.diff(taken[train.indptr]), ends[train.indices] - through, through
        free, before, through, all_ends = (jnp.asarray(a, jnp.int32) for a in (*arrays, ends))
        return cls(free, before, through, all_ends if power else None, train.shape[1])

    def negatives(self, key: PRNGKeyArray, batch: Batch, count: int) -> Int[Array, "pairs count"]:
        """With replacement. A user who has every item gets −1."""
        users, layout = take_rows(batch.users, batch.pair_user)[:, None], batch.layout
        start, stop = (take_rows(layout.histories.starts, users + n) for n in (0, 1))
        free, shape = take_rows(self.free, users), (len(users), count)
        if self.item_ends is None:
            points = jax.random.randint(key, shape, 0, free, jnp.int32)
        else:
            # On a span this long, randint favours the start by up to an eighth.
            points = (jax.random.uniform(key, shape) * free).astype(jnp.int32).clip(max=free - 1)
        passed = search_rows(self.free_before, start, stop, points, layout.most_activity)
        points += jnp.where(passed > start, take_rows(self.taken_through, passed - 1), 0)
        if self.item_ends is not None:
            points = jnp.searchsorted(self.item_ends, points, "right")
        return jnp.where(free > 0, points, -1)

    def draw(
        self, key: PRNGKeyArray, batch: Batch, step: ArrayLike, count: int, needs_all: bool
    ) -> Draw:
        """Unless a loss term `needs_all` items, few single pairs encode only what they mention."""
        items = jnp.column_stack([batch.pair_item, self.negatives(key, batch, count)])
        if needs_all or not _has_single_pairs(batch) or items.size >= self.items:
            return Draw(None, items[:0, 0], items)
        places = jnp.where(items < 0, -1, jnp.arange(items.size).reshape(items.shape))
        return Draw(items.ravel(), items[:0, 0], places)

    def scored(
        self, draw: Draw, batch: Batch, queries: Queries, items: Array, scores: Array, _: Array
    ) -> Scored:
        places, share = draw.places, jnp.ones(len(items), scores.dtype)
        if _has_single_pairs(batch):
            # Gathering a few vectors beats the full product, which is then never computed.
            both = _pair_scores(queries.users.vectors, items, places)
            share = (0 * share).at[places].add(batch.pair_mask[:, None] & (places >= 0))
            positive, negative = both[:, 0], both[:, 1:]
        else:
            positive = on_each_device(scores[batch.pair_user, batch.pair_item])
            negative = on_each_device(scores[batch.pair_user[:, None], places[:, 1:]])
        negative = jnp.where(places[:, 1:] < 0, -jnp.inf, negative)
        return Scored(share / share.sum(), positive, negative)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SharedNegatives:
    """One sample of the catalogue for all queries of a step, in which each item's chance is known.

    Items lie along a line, none longer than the stride between the sampled points. A sample is
    therefore sorted, and never repeats an item.
    """

    item_ends: Int[Array, " items"]
    size: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_counts(cls, counts: np.ndarray, size: int, spare: int = 0) -> "SharedNegatives":
        """Chances go by √count, up to 1. With a `size` of all items, every item is in.

        `spare` further items are never drawn.
        """
        size, weights = min(size, len(counts)), np.maximum(counts, 1) ** _POWER
        ordered = np.sort(weights)[::-1]
        # The scale of the others, if the heaviest 0, 1, 2… items are always in.
        scales = (size - np.arange(size)) / np.cumsum(ordered[::-1])[::-1][:size]
        scale = scales[np.argmax(scales * ordered[:size] <= 1 + 1e-9)]
        ends = np.rint(np.cumsum(np.minimum(scale * weights, 1) * (_LINE // size)))
        return cls(jnp.asarray(np.pad(ends, (0, spare), "edge").astype(np.int32)), size)

    def sample(self, step: Int[ArrayLike, ""]) -> Int[Array, " size"]:
        """From a sequence that comes back to each item at even intervals.

        Independent draws leave an item out for long stretches, in which nothing holds it back.
        """
        stride = _LINE // self.size
        share = (jnp.asarray(step, jnp.uint32) * jnp.uint32(_GOLDEN) >> 12) / 2**20
        points = (share * stride).astype(jnp.int32) + stride * jnp.arange(self.size)
        return jnp.searchsorted(self.item_ends, points, "right")

    def log_chances(self, items: Int[Array, " n"]) -> Float[Array, " n"]:
        starts = jnp.where(items > 0, take_rows(self.item_ends, items - 1), 0)
        return jnp.log((take_rows(self.item_ends, items) - starts) / (_LINE // self.size))

    def draw(
        self, key: PRNGKeyArray, batch: Batch, step: ArrayLike, count: int, needs_all: bool
    ) -> Draw:
        places = jax.random.randint(key, (len(batch.pair_item), count), 0, self.size)
        return Draw(self.sample(step), batch.pair_item, places)

    def scored(
        self, draw: Draw, batch: Batch, queries: Queries, _: Array, scores: Array, positive: Array
    ) -> Scored:
        assert draw.candidates is not None
        log_chances, is_known = self.log_chances(draw.candidates), _is_known(draw.candidates, batch)
        drawn = queries.pair_user[:, None], draw.places
        return Scored(
            jax.nn.softmax(-log_chances),
            positive,
            jnp.where(is_known[drawn], -jnp.inf, on_each_device(scores[drawn])),
            jnp.where(is_known, -jnp.inf, -log_chances),
            None if queries.pair_vectors is None else -self.log_chances(batch.pair_item),
        )


Sampler = PairNegatives | SharedNegatives


def _has_single_pairs(batch: Batch) -> bool:
    return len(batch.pair_item) == len(batch.users)


def _is_known(sample: Array, batch: Batch) -> Bool[Array, "queries sample"]:
    """Whether a sampled item is in a slot's piece. In windows, whether a pair's user has it yet."""
    if batch.layout.by_age is None:
        places = jnp.searchsorted(sample, batch.pair_item)
        is_in = batch.pair_mask & (take_rows(sample, places) == batch.pair_item)
        places = jnp.where(is_in, places, len(sample))
        is_known = jnp.zeros((len(batch.users), len(sample)), bool)
        return is_known.at[batch.pair_user, places].set(True, mode="drop")
    histories = batch.layout.histories
    starts, stops = (take_rows(histories.starts, batch.users + n)[:, None] for n in (0, 1))
    places = search_rows(histories.items, starts, stops, sample - 1, batch.layout.most_activity)
    is_had = (places < stops) & (take_rows(histories.items, places) == sample)
    ages = jnp.where(is_had, take_rows(histories.ages, places), -1)
    return (ages >= batch.pair_age.reshape(-1, len(stops), 1)).reshape(-1, len(sample))


def _pair_scores(
    users: Float[Array, "n width"], items: Float[Array, "items width"], places: Int[Array, "n each"]
) -> Float[Array, "n each"]:
    """Each user's scores for their own few items, in the form whose gradient is cheapest."""

    def score(chunk: tuple[Array, Array]) -> Array:
        return jnp.einsum("nw,new->ne", chunk[0], take_rows(items, chunk[1]))

    if not sizes.is_cpu() or jax.device_count() > 1:
        return score((users, places))
    padding = (0, 0), (0, -users.shape[1] % _WIDTH_MULTIPLE)
    # Without the barrier, XLA would pad the gathered rows instead.
    users, items = jnp.pad(users, padding), lax.optimization_barrier(jnp.pad(items, padding))
    most = max(1, _ROWS_AT_ONCE // places.shape[1])
    return map_chunks(jax.checkpoint(score, prevent_cse=False), (users, places), most)

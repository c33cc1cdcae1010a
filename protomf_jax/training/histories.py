"""The forward pass of a model whose users are histories. No query holds its own target."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from consistency_jax.common.arrays import take_rows
from consistency_jax.common.devices.sharding import on_each_device, shared_scores

from ..hyperparameters import Hyperparameters
from ..losses import Forward
from ..models.history import Pooling, inputs, log_decays, mixed
from ..models.towers import Encoding, Parameters, TwoTowers, unit_rows, unit_tower
from .batches import Batch, Timeline
from .forward import KEEP_STREAM, PAST_STREAM, TERM_STREAM, own_places, uniform_negatives
from .negatives import search_rows

# A window reads this many of the items just before it, and as many spread over all earlier ones.
_NEAR = 24


class Past(NamedTuple):
    """The items before each window."""

    items: Int[Array, "windows past"]
    ages: Float[Array, "windows past"]
    """At the window's start."""
    multiples: Float[Array, "windows past"]
    """How many items each stands for, times its strength; 0 for padding."""

    @classmethod
    def draw(cls, key: PRNGKeyArray, timeline: Timeline) -> "Past":
        count = jnp.maximum(timeline.stops - timeline.past_starts, 0)[:, None]
        stride, steps = jnp.maximum((count - _NEAR) / _NEAR, 1), jnp.arange(_NEAR)
        offsets = jax.random.uniform(jax.random.fold_in(key, PAST_STREAM), count.shape)
        far = _NEAR + jnp.floor((steps + offsets) * stride).astype(steps.dtype)
        ages = jnp.concatenate([jnp.broadcast_to(steps, far.shape), far], 1)
        multiples = jnp.where(ages < _NEAR, 1, stride) * (ages < count)
        entries = take_rows(timeline.by_age, timeline.past_starts[:, None] + ages)
        if timeline.strengths is not None:
            multiples *= take_rows(timeline.strengths, entries)
        return cls(take_rows(timeline.positives, entries), ages.astype(stride.dtype), multiples)


class Reading(NamedTuple):
    """The items of one step."""

    sample: Int[Array, " sample"]
    """Those that every query scores, in rising order."""
    log_chances: Float[Array, " sample"]
    pair_log_chances: Float[Array, " pairs"]
    past: Past | None
    items: Int[Array, " rows"] | None
    """The rows to gather: the sample, the pairs, the past. None if the table itself is shorter."""

    @classmethod
    def of_step(
        cls, key: PRNGKeyArray, batch: Batch, catalogue: int, sample: Array, log_chances: Callable
    ) -> "Reading":
        past = Past.draw(key, batch.timeline) if batch.timeline else None
        items = jnp.concatenate([sample, batch.pair_item, *([past.items.ravel()] if past else [])])
        return cls(
            sample,
            log_chances(sample),
            log_chances(batch.pair_item),
            past,
            items if len(items) < catalogue else None,
        )

    def rows(self, params: Parameters) -> Parameters:
        items = params.items if self.items is None else take_rows(params.items, self.items)
        return dataclasses.replace(params, users=params.users[:1], items=items)

    def forward(
        self,
        key: PRNGKeyArray,
        model: TwoTowers,
        rows: Parameters,
        batch: Batch,
        hyper: Hyperparameters,
        negatives: int,
    ) -> Forward:
        pooling = rows.history
        assert pooling is not None

        def tower(side: str, directions: Array) -> Encoding:
            return unit_tower(model, rows.towers, side, directions, hyper)

        directions, size = unit_rows(rows.items), len(self.sample)
        if self.items is None:
            items, own = tower("item", directions), take_rows(directions, batch.pair_item)
            earlier = self.past and take_rows(directions, self.past.items.ravel())
            targets = take_rows(items.vectors, batch.pair_item)
            scored = (take_rows(part, self.sample) for part in (items.vectors, items.similarities))
            items = Encoding(*scored, items.prototypes)  # type: ignore[call-arg]
        else:
            sampled, own, earlier = jnp.split(directions, [size, size + len(batch.pair_item)])
            items, targets = tower("item", sampled), tower("item", own).vectors

        is_kept = jax.random.uniform(jax.random.fold_in(key, KEEP_STREAM), batch.pair_mask.shape)
        is_kept = (is_kept < hyper.history_keep) & batch.pair_mask
        own = inputs(pooling, own, batch.pair_item) * is_kept[:, None]
        if batch.pair_strength is not None:
            own *= batch.pair_strength[:, None]
        if self.past is None:
            slots, pair_user, user_mask = len(batch.users), batch.pair_user, batch.user_mask
            sums = jax.ops.segment_sum(own, pair_user, slots, indices_are_sorted=True)
            users = tower("user", mixed(pooling, [sums]))
            queries = tower("user", mixed(pooling, [take_rows(sums, pair_user) - own])).vectors
            counts = jax.ops.segment_sum(is_kept.astype(jnp.int32), pair_user, slots)
            has_inputs = take_rows(counts, pair_user) > is_kept
            is_own = jnp.zeros((slots, size), bool)
            is_own = is_own.at[pair_user, own_places(self.sample, batch)].set(True, mode="drop")
        else:
            running, has_inputs = _running_sums(pooling, own, is_kept, self.past, earlier)
            users = tower("user", mixed(pooling, running))
            queries, pair_user = users.vectors, jnp.arange(len(own))
            user_mask, is_own = batch.pair_mask, _is_seen(self.sample, batch)

        bias = pooling["bias"]
        scores = shared_scores(users.vectors, items.vectors)
        scores += on_each_device(take_rows(bias, self.sample))
        log_multiples = jnp.where(is_own, -jnp.inf, -self.log_chances)
        pair_weight = batch.weights(hyper)[1] * has_inputs
        pair_weight /= jnp.maximum(pair_weight.sum(), 1e-12)
        return Forward(
            users=users,
            items=items,
            user_mask=user_mask,
            user_weight=jax.ops.segment_sum(pair_weight, pair_user, len(scores)),
            item_share=jax.nn.softmax(-self.log_chances),
            scores=scores,
            pair_user=pair_user,
            pair_weight=pair_weight,
            positive_scores=jnp.sum(queries * targets, -1) + take_rows(bias, batch.pair_item),
            negative_scores=uniform_negatives(key, scores, log_multiples, pair_user, negatives),
            pair_item=batch.pair_item,
            log_multiples=log_multiples,
            key=jax.random.fold_in(key, TERM_STREAM),
            pair_log_multiples=-self.pair_log_chances,
        )


def _running_sums(
    pooling: Pooling, own: Array, is_kept: Array, past: Past, earlier: Array | None
) -> tuple[list[Array], Bool[Array, " pairs"]]:
    """For each pair, the decayed sums of the items before it, and whether there are any."""
    assert earlier is not None
    windows, rates = len(past.items), log_decays(pooling)
    earlier = inputs(pooling, earlier.reshape(*past.items.shape, -1), past.items)
    weights = past.multiples[:, None] * jnp.exp(rates[:, None] * past.ages[:, None])
    firsts = jnp.einsum("wap,wpd->wad", weights, earlier).swapaxes(0, 1)
    # The sums at a window's start are further rows of one product with the decays.
    steps, averages = jnp.arange(len(own) // windows), len(rates)
    stacked = jnp.concatenate([firsts.reshape(averages, -1), own.reshape(len(steps), -1)])
    ages = steps[:, None] - jnp.append(jnp.zeros(averages), steps + 1)
    sums = []
    for number, rate in enumerate(rates):
        is_read = (ages >= 0) & jnp.append(jnp.arange(averages) == number, steps >= 0)
        decays = jnp.where(is_read, jnp.exp(rate * jnp.maximum(ages, 0)), 0)
        sums.append((decays @ stacked).reshape(own.shape))
    kept = is_kept.reshape(-1, windows)
    return sums, ((jnp.cumsum(kept, 0) > kept) | (past.multiples[:, 0] > 0)).ravel()


def _is_seen(sample: Array, batch: Batch) -> Bool[Array, "pairs sample"]:
    """Whether a pair's user has the sampled item by then, however long ago."""
    line = batch.timeline
    assert line is not None
    stops = line.stops[:, None]
    places = search_rows(line.positives, line.starts[:, None], stops, sample - 1, line.levels)
    is_own = (places < stops) & (take_rows(line.positives, places) == sample)
    log_ages = jnp.where(is_own, take_rows(line.log_ages, places), -1)
    return (log_ages >= batch.pair_log_age.reshape(-1, len(stops), 1)).reshape(-1, len(sample))

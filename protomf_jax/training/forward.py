"""From a table of users and a batch to what the loss terms see."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from consistency_jax.common.arrays import take_rows
from consistency_jax.common.devices.sharding import on_each_device, shared_scores

from ..hyperparameters import Hyperparameters
from ..losses import Forward
from ..models.towers import Parameters, TwoTowers
from .batches import Batch
from .negatives import NegativeSampler
from .rows import pair_scores

SAMPLE_STREAM, TERM_STREAM, KEEP_STREAM, PAST_STREAM = range(1, 5)


class WholeTables(NamedTuple):
    """A step on the whole catalogue encodes the batch's users and all items."""

    drawn_suffice: bool = False
    """No term reads other items than a batch's own and their negatives. If those are fewer than
    the catalogue, each mention of one is encoded instead."""

    def rows(self, params: Parameters) -> Parameters:
        return params

    def forward(
        self,
        key: PRNGKeyArray,
        model: TwoTowers,
        rows: Parameters,
        batch: Batch,
        hyper: Hyperparameters,
        negatives: int,
    ) -> Forward:
        assert isinstance(batch.negatives, NegativeSampler)
        drawn = batch.negatives.draw(key, take_rows(batch.users, batch.pair_user), negatives)
        user_rows, item_rows = take_rows(rows.users, batch.users), rows.items
        own = jnp.column_stack([batch.pair_item, drawn])
        by_mention = self.drawn_suffice and not batch.has_whole_users and own.size < len(item_rows)
        if by_mention:
            item_rows = take_rows(item_rows, own.ravel())
        method = "__call__" if batch.has_whole_users else "for_pairs"
        variables = {"params": rows.towers}
        encodings: Any = model.apply(variables, user_rows, item_rows, hyper, method=method)
        users, items, *factors = encodings
        scores = shared_scores(users.vectors, items.vectors)
        is_real = (batch.pair_mask[:, None] & (own >= 0)).astype(scores.dtype)
        if batch.has_whole_users:
            positive = on_each_device(scores[batch.pair_user, batch.pair_item])
            negative = on_each_device(scores[batch.pair_user[:, None], drawn])
            share = jnp.ones(len(item_rows), scores.dtype)
        else:
            if by_mention:
                both = jnp.sum(factors[0][:, None] * factors[1].reshape(*own.shape, -1), -1)
                share = is_real.ravel()
            else:
                # With one pair a user, gathering vectors beats the full product.
                both = pair_scores(factors[0], factors[1], own)
                share = jnp.zeros(len(item_rows), scores.dtype).at[own].add(is_real)
            positive, negative = both[:, 0], both[:, 1:]
        user_weight, pair_weight = batch.weights(hyper)
        return Forward(
            users=users,
            items=items,
            user_mask=batch.user_mask,
            user_weight=user_weight,
            item_share=share / share.sum(),
            scores=scores,
            pair_user=batch.pair_user,
            pair_weight=pair_weight,
            positive_scores=positive,
            negative_scores=jnp.where(drawn < 0, -jnp.inf, negative),
            pair_item=batch.pair_item,
            key=jax.random.fold_in(key, TERM_STREAM),
        )


class Touched(NamedTuple):
    """The rows of one step on a sampled catalogue."""

    users: Int[Array, " users"]
    items: Int[Array, " sample_and_pairs"]
    """The sample, then each pair's item."""
    log_chances: Float[Array, " sample"]

    def rows(self, params: Parameters) -> Parameters:
        users, items = take_rows(params.users, self.users), take_rows(params.items, self.items)
        return Parameters(users, items, params.towers)

    def forward(
        self,
        key: PRNGKeyArray,
        model: TwoTowers,
        rows: Parameters,
        batch: Batch,
        hyper: Hyperparameters,
        negatives: int,
    ) -> Forward:
        size, variables = len(self.log_chances), {"params": rows.towers}
        # Slices would be padded on the way back, in one slow fusion with the tower's own gradient.
        sampled, positives = jnp.split(rows.items, [size])
        encodings: Any = model.apply(variables, rows.users, sampled, hyper)
        own: Any = model.apply(variables, positives, hyper, method="item_tower")
        users, items = encodings
        scores = shared_scores(users.vectors, items.vectors)

        log_multiples = jnp.broadcast_to(-self.log_chances, scores.shape)
        places = batch.pair_user, own_places(self.items[:size], batch)
        log_multiples = log_multiples.at[places].set(-jnp.inf, mode="drop")
        user_weight, pair_weight = batch.weights(hyper)
        return Forward(
            users=users,
            items=items,
            user_mask=batch.user_mask,
            user_weight=user_weight,
            item_share=jax.nn.softmax(-self.log_chances),
            scores=scores,
            pair_user=batch.pair_user,
            pair_weight=pair_weight,
            positive_scores=jnp.sum(take_rows(users.vectors, batch.pair_user) * own.vectors, -1),
            negative_scores=uniform_negatives(
                key, scores, log_multiples, batch.pair_user, negatives
            ),
            pair_item=batch.pair_item,
            log_multiples=log_multiples,
            key=jax.random.fold_in(key, TERM_STREAM),
        )


def own_places(sample: Int[Array, " sample"], batch: Batch) -> Int[Array, " pairs"]:
    """Where each pair's item is in the sample; past its end if it is not."""
    places = jnp.searchsorted(sample, batch.pair_item)
    is_in = batch.pair_mask & (take_rows(sample, places) == batch.pair_item)
    return jnp.where(is_in, places, len(sample))


def uniform_negatives(
    key: PRNGKeyArray, scores: Array, log_multiples: Array, pair_user: Array, count: int
) -> Float[Array, "pairs count"]:
    """Scores drawn evenly from each pair's row, with −∞ for a draw of the user's own."""
    drawn = pair_user[:, None], jax.random.randint(key, (len(pair_user), count), 0, scores.shape[1])
    return jnp.where(log_multiples[drawn] > -jnp.inf, on_each_device(scores[drawn]), -jnp.inf)

"""From parameters and a batch to what the loss terms see."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from consistency_jax.common.arrays import take_rows
from consistency_jax.common.devices.sharding import shared_out

from ..hyperparameters import Hyperparameters
from ..losses import Forward
from ..models.towers import Parameters, TwoTowers
from .batches import Batch
from .shared_negatives import SharedNegatives

_SAMPLE_STREAM, _TERM_STREAM = 1, 2


def forward_pass(
    key: PRNGKeyArray,
    model: TwoTowers,
    params: Parameters,
    batch: Batch,
    hyper: Hyperparameters,
    negatives: int,
) -> Forward:
    """Encode the batch's users and all items, and score each pair and its negatives."""
    if isinstance(batch.negatives, SharedNegatives):
        touched = Touched.by(key, batch)
        return sampled_pass(key, model, touched.rows(params), touched, batch, hyper, negatives)
    drawn = batch.negatives.draw(key, take_rows(batch.users, batch.pair_user), negatives)
    rows = shared_out(take_rows(params.users, batch.users))
    encodings: Any = model.apply({"params": params.towers}, rows, params.items, hyper)
    users, items = encodings
    scores = shared_out(users.vectors @ items.vectors.T)
    if batch.has_whole_users:
        positive = scores[batch.pair_user, batch.pair_item]
        negative = scores[batch.pair_user[:, None], drawn]
        share = jnp.ones(len(params.items), scores.dtype)
    else:
        # With one pair a user, gathering vectors beats both the full product and encoding each
        # gathered row, since a batch holds most items more than once.
        own = jnp.column_stack([batch.pair_item, drawn])
        both = jnp.einsum("pw,pnw->pn", users.vectors, take_rows(items.vectors, own))
        positive, negative = both[:, 0], both[:, 1:]
        is_real = batch.pair_mask[:, None] & (own >= 0)
        share = jnp.zeros(len(params.items), scores.dtype).at[own].add(is_real.astype(scores.dtype))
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
        key=jax.random.fold_in(key, _TERM_STREAM),
    )


class Touched(NamedTuple):
    """The rows of one step on a sampled catalogue."""

    users: Int[Array, " users"]
    items: Int[Array, " sample_and_pairs"]
    """The sample, then each pair's item."""
    log_chances: Float[Array, " sample"]

    @classmethod
    def by(cls, key: PRNGKeyArray, batch: Batch) -> "Touched":
        assert isinstance(batch.negatives, SharedNegatives)
        sample, log_chances = batch.negatives.draw(jax.random.fold_in(key, _SAMPLE_STREAM))
        return cls(batch.users, jnp.concatenate([sample, batch.pair_item]), log_chances)

    def rows(self, params: Parameters) -> Parameters:
        users, items = take_rows(params.users, self.users), take_rows(params.items, self.items)
        return Parameters(shared_out(users), shared_out(items), params.towers)


def sampled_pass(
    key: PRNGKeyArray,
    model: TwoTowers,
    rows: Parameters,
    touched: Touched,
    batch: Batch,
    hyper: Hyperparameters,
    negatives: int,
) -> Forward:
    """As `forward_pass`, from the touched rows alone."""
    size, variables = len(touched.log_chances), {"params": rows.towers}
    # Slices would be padded on the way back, in one slow fusion with the tower's own gradient.
    sampled, positives = jnp.split(rows.items, [size])
    encodings: Any = model.apply(variables, rows.users, sampled, hyper)
    own: Any = model.apply(variables, shared_out(positives), hyper, method="item_tower")
    users, items = encodings
    scores = shared_out(users.vectors @ items.vectors.T)

    sample = touched.items[:size]
    places = jnp.searchsorted(sample, batch.pair_item)
    places = jnp.where(
        batch.pair_mask & (take_rows(sample, places) == batch.pair_item), places, size
    )
    log_multiples = jnp.broadcast_to(-touched.log_chances, scores.shape)
    log_multiples = log_multiples.at[batch.pair_user, places].set(-jnp.inf, mode="drop")
    drawn = batch.pair_user[:, None], jax.random.randint(key, (len(places), negatives), 0, size)
    user_weight, pair_weight = batch.weights(hyper)
    return Forward(
        users=users,
        items=items,
        user_mask=batch.user_mask,
        user_weight=user_weight,
        item_share=jax.nn.softmax(-touched.log_chances),
        scores=scores,
        pair_user=batch.pair_user,
        pair_weight=pair_weight,
        positive_scores=jnp.sum(take_rows(users.vectors, batch.pair_user) * own.vectors, -1),
        negative_scores=jnp.where(log_multiples[drawn] > -jnp.inf, scores[drawn], -jnp.inf),
        pair_item=batch.pair_item,
        log_multiples=log_multiples,
        key=jax.random.fold_in(key, _TERM_STREAM),
    )

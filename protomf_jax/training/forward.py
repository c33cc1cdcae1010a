"""From parameters and a batch to what the loss terms see."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from consistency_jax.tiling import take_rows

from ..hyperparameters import Hyperparameters
from ..losses import Forward
from ..models.towers import Parameters, TwoTowers
from .batches import Batch


def forward_pass(
    key: PRNGKeyArray,
    model: TwoTowers,
    params: Parameters,
    batch: Batch,
    hyper: Hyperparameters,
    negatives: int,
) -> Forward:
    """Encode the batch's users and all items, and score each pair and its negatives."""
    drawn = batch.negatives.draw(key, take_rows(batch.users, batch.pair_user), negatives)
    encodings: Any = model.apply(
        {"params": params.towers}, take_rows(params.users, batch.users), params.items, hyper
    )
    users, items = encodings
    scores = users.vectors @ items.vectors.T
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
    )

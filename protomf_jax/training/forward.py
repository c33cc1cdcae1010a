"""From parameters and a batch to what the loss terms see."""

import os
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
    *,
    negatives: int,
    scoring: str,
) -> Forward:
    """Encode the batch's users, and all items or only its own."""
    drawn = batch.negatives.draw(key, take_rows(batch.users, batch.pair_user), negatives)
    own = jnp.column_stack([batch.pair_item, drawn])
    counts = (batch.pair_mask[:, None] & (own >= 0)).astype(params.items.dtype)
    rows = take_rows(params.items, own.ravel()) if scoring == "rows" else params.items
    encodings: Any = model.apply(
        {"params": params.towers}, take_rows(params.users, batch.users), rows, hyper
    )
    users, items = encodings
    scores = users.vectors @ items.vectors.T
    if scoring == "matrix":
        positive = scores[batch.pair_user, batch.pair_item]
        negative = scores[batch.pair_user[:, None], drawn]
    else:
        vectors = items.vectors if scoring == "rows" else take_rows(items.vectors, own)
        asking = (
            take_rows(users.vectors, batch.pair_user) if batch.has_whole_users else users.vectors
        )
        if os.environ.get("SUM"):
            both = (asking[:, None] * vectors.reshape(*own.shape, -1)).sum(-1)
        else:
            both = jnp.einsum("pw,pnw->pn", asking, vectors.reshape(*own.shape, -1))
        positive, negative = both[:, 0], both[:, 1:]
    if scoring == "rows":
        share = counts.ravel()
    elif batch.has_whole_users:
        share = jnp.ones(len(rows), rows.dtype)
    else:
        share = jnp.zeros(len(rows), rows.dtype).at[own].add(counts)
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

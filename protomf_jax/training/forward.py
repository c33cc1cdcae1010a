"""The forward pass: from the rows that a step reads to what the loss terms see."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from consistency_jax.common.arrays import take_rows
from consistency_jax.common.devices.sharding import on_each_device, shared_scores

from ..data.batches import Batch
from ..hyperparameters import Hyperparameters
from ..losses import Forward
from ..models.encoding import encoder_of
from ..models.towers import Encoding, Parameters, TwoTowers, item_tables
from .samplers import Draw

_SAMPLER, _ENCODER, _TERMS = range(3)


class ActiveRows(NamedTuple):
    """The rows of the embedding tables that one step reads."""

    users: Int[Array, " slots"]
    items: Int[Array, " rows"] | None
    """The candidates, the targets and the earlier items. None if the table itself is shorter."""
    draw: Draw
    earlier: Int[Array, " n"]

    @classmethod
    def of_step(
        cls,
        key: PRNGKeyArray,
        params: Parameters,
        batch: Batch,
        step: ArrayLike,
        negatives: int,
        needs_all: bool,
    ) -> "ActiveRows":
        sampler_key, encoder_key = (jax.random.fold_in(key, n) for n in (_SAMPLER, _ENCODER))
        draw = batch.sampler.draw(sampler_key, batch, step, negatives, needs_all)
        earlier, items = encoder_of(params).earlier_items(encoder_key, batch), None
        parts = draw.candidates, draw.targets, earlier
        if draw.candidates is not None and sum(map(len, parts)) < len(params.items):
            items = jnp.concatenate(parts)
        return cls(batch.users, items, draw, earlier)

    def gather(self, params: Parameters) -> Parameters:
        users = None if params.users is None else take_rows(params.users, self.users)
        tables, items = item_tables(params), self.items
        if items is not None:
            tables = jax.tree.map(lambda table: take_rows(table, items), tables)
        return dataclasses.replace(params, users=users, **tables)


def forward(
    key: PRNGKeyArray,
    towers: TwoTowers,
    rows: Parameters,
    active: ActiveRows,
    batch: Batch,
    hyper: Hyperparameters,
) -> Forward:
    """`rows` are from `active.gather`, and `key` is the one that chose them."""
    encoder, draw = encoder_of(rows), active.draw

    def item_tower(inputs: Any) -> Encoding:
        return encoder.tower(towers, rows, "item", inputs, hyper)

    scored, inputs = encoder.item_inputs(rows)
    if active.items is None:
        items = item_tower(scored)
        targets = take_rows(items.vectors, draw.targets)
        if (candidates := draw.candidates) is not None:
            drawn = take_rows(items.vectors, candidates), take_rows(items.similarities, candidates)
            items = Encoding(*drawn, items.prototypes)
        read = take_rows(inputs, draw.targets), take_rows(inputs, active.earlier)
    else:
        # Slices would be padded on the way back, in one slow fusion with the tower's own gradient.
        end = len(inputs) - len(active.earlier)
        leaves, tree = jax.tree.flatten((scored, inputs))
        parts = zip(
            *(jnp.split(leaf, [end - len(draw.targets), end]) for leaf in leaves), strict=True
        )
        sampled, of_pairs, earlier = (jax.tree.unflatten(tree, part) for part in parts)
        items, targets = item_tower(sampled[0]), item_tower(of_pairs[0]).vectors
        read = of_pairs[1], earlier[1]

    queries = encoder.queries(jax.random.fold_in(key, _ENCODER), towers, rows, read, batch, hyper)
    scores, vectors = shared_scores(queries.users.vectors, items.vectors), queries.pair_vectors
    if vectors is None:
        vectors = take_rows(queries.users.vectors, queries.pair_user[: len(targets)])
    positive = jnp.sum(vectors * targets, -1)
    if (biases := encoder.biases(rows)) is not None:
        scores += on_each_device(biases[draw.candidates])
        positive += take_rows(biases, draw.targets)

    pair_weight = batch.pair_weights(hyper) * queries.is_taught
    pair_weight /= jnp.maximum(pair_weight.sum(), 1e-12)
    return Forward(
        users=queries.users,
        items=items,
        user_mask=queries.user_mask,
        user_weight=jax.ops.segment_sum(pair_weight, queries.pair_user, len(scores)),
        scores=scores,
        pair_user=queries.pair_user,
        pair_weight=pair_weight,
        pair_item=batch.pair_item,
        key=jax.random.fold_in(key, _TERMS),
        **batch.sampler.scored(draw, batch, queries, items.vectors, scores, positive)._asdict(),
    )

"""ProtoMF with many prototypes, of which each item keeps a few.

An item's vector is a weighted sum of its prototypes' vectors. A score therefore has one term for
each of them: the item's weight in the prototype, times the user's liking for it.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float, PRNGKeyArray

from consistency_jax.common.arrays import map_chunks, power_of_two, take_rows
from consistency_jax.common.devices.sizes import sizes
from consistency_jax.masks import Mask, hard_mask
from consistency_jax.search.selection import largest

from ..hyperparameters import Hyperparameters
from .protomf import kept_shares
from .towers import Encoding, Parameters, TwoTowers, unit_rows

# The most popular items suffice to place the prototypes of a vast catalogue.
_CLUSTERED_ITEMS = 2**16
_KMEANS_STEPS, _SOLVER_STEPS, _RIDGE = 12, 25, 0.01
# Only the weights' ratios count, so their first length sets how fast training moves them.
_WEIGHTS_LENGTH = 0.4
# Up to this many new items share one compilation.
_FEW_ITEMS = 256


class ItemRows(NamedTuple):
    """What the item tower reads of some items."""

    directions: Float[Array, "n d"]
    members: Float[Array, "n k"]
    weights: Float[Array, "n k"]


class SparseProtoMF(TwoTowers):
    """Score = Σ weight(item, p) × (user · vector of p), over the item's few prototypes p.

    Training begins without prototypes. `cluster_items` then finds them among the items' rows,
    and training goes on with each item's choice of prototypes fixed.
    """

    prototypes: int = 256
    item_slots: int = 16
    """How many prototypes an item has. K-filtering keeps the `k_item` heaviest of them."""
    user_slots: int = 16
    """Under `k_user`, a user becomes a mixture too, of at most this many prototypes."""
    mask: Mask = hard_mask
    dense_share: float = 2 / 3
    """Of the epochs, rounded up: those that come before the prototypes."""
    is_dense: bool = False
    """Score items by their own rows, as those epochs do."""

    def setup(self) -> None:
        shape, draw = (self.prototypes, self.dim), nn.initializers.normal(self.dim**-0.5)
        self.centres = self.param("centres", draw, shape)
        self.vectors = self.param("prototypes", draw, shape)

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        if hyper.k_user is None or self.is_dense:
            similarities = 1 + rows @ unit_rows(self.centres).T
            return Encoding(rows, similarities, self.vectors)
        members, gaps = nearest_prototypes(rows, self.centres, self.user_slots)
        mixture = self._mixture(members, gaps * self._kept(gaps, hyper.k_user, hyper))
        vectors = jnp.where(jnp.asarray(hyper.k_user) < 0, rows, mixture.vectors)
        return dataclasses.replace(mixture, vectors=vectors)

    def item_tower(self, rows: Any, hyper: Hyperparameters) -> Encoding:
        """`rows` are `ItemRows`. Plain rows stand for items with their nearest prototypes."""
        if not isinstance(rows, ItemRows):
            rows = ItemRows(rows, *nearest_prototypes(rows, self.centres, self.item_slots))
        mixture = self._mixture(rows.members, self.kept_weights(rows.weights, hyper))
        return dataclasses.replace(mixture, vectors=rows.directions) if self.is_dense else mixture

    @nn.nowrap
    def kept_weights(self, weights: Float[Array, "n k"], hyper: Hyperparameters) -> Array:
        """Items' weights as they are scored, up to a factor for each item."""
        return jnp.abs(weights) * self._kept(jnp.abs(weights), hyper.k_item, hyper)

    @nn.nowrap
    def _kept(self, weights: Array, k: Any, hyper: Hyperparameters) -> Array:
        return kept_shares(unit_rows(weights), k, self.mask, hyper.temperature)

    def _mixture(self, members: Array, weights: Array) -> Encoding:
        members, owners = members.astype(jnp.int32), jnp.arange(len(members))[:, None]
        spread = jnp.zeros((len(members), self.prototypes), weights.dtype)
        spread = spread.at[owners, members].add(unit_rows(weights))
        return Encoding(mixed_vectors(self.vectors, members, weights), spread, self.vectors)


def mixed_vectors(vectors: Float[Array, "prototypes d"], members: Array, weights: Array) -> Array:
    def mix(chunk: tuple[Array, Array]) -> Array:
        return jnp.einsum("nk,nkd->nd", chunk[1], take_rows(vectors, chunk[0]))

    # In pieces, the gathered rows stay in the cache, also on the way back.
    most = max(1, sizes().gathered_rows // 4 // members.shape[1])
    return map_chunks(jax.checkpoint(mix, prevent_cse=False), (members, weights), most)


def nearest_prototypes(
    directions: Float[Array, "n d"], centres: Float[Array, "prototypes d"], count: int
) -> tuple[Array, Float[Array, "n count"]]:
    """The nearest centres, and by how much each one's cosine passes that of the next after them."""
    centres = unit_rows(centres)

    def choose(rows: Array) -> tuple[Array, Array]:
        # The floor is the next one's cosine if there is none.
        cosines = jnp.pad(rows @ centres.T, ((0, 0), (0, 1)), constant_values=-1)
        members = largest(lax.stop_gradient(cosines), count + 1)[1]
        chosen = jnp.take_along_axis(cosines, members, 1)
        return members[:, :-1].clip(max=len(centres) - 1), chosen[:, :-1] - chosen[:, -1:]

    return map_chunks(choose, directions, 4 * sizes().scan_queries)


@functools.partial(jax.jit, static_argnums=2)
def _memberships(rows: Array, centres: Array, count: int) -> tuple[Array, Array]:
    """The first `members` and `weights` of items with these embedding rows."""
    members, gaps = nearest_prototypes(unit_rows(rows), centres, count)
    return members.astype(jnp.float32), _WEIGHTS_LENGTH * unit_rows(gaps + 1e-6)


def with_memberships(params: Parameters, items: np.ndarray) -> Parameters:
    """These items join the prototypes that are nearest to their rows, if the model has any."""
    if params.members is None or not len(items):
        return params
    rows = np.asarray(params.items)[np.resize(items, power_of_two(max(len(items), _FEW_ITEMS)))]
    nearest = _memberships(rows, params.towers["centres"], params.members.shape[1])
    tables: Any = {"members": np.array(params.members), "weights": np.array(params.weights)}
    for table, values in zip(tables.values(), nearest, strict=True):
        table[items] = np.asarray(values)[: len(items)]
    return dataclasses.replace(params, **tables)


def cluster_items(key: PRNGKeyArray, params: Parameters, counts: Array) -> Parameters:
    """Find the prototypes of `SparseProtoMF` among trained rows, given each item's count of users.

    Spherical k-means places the centres, and each item joins its nearest ones. Least squares then
    fits the prototypes' vectors to the rows. An item counts by √count: rare rows are mostly noise.
    """
    assert params.weights is not None
    prototypes = len(params.towers["centres"])
    popular = jnp.argsort(-counts)[:_CLUSTERED_ITEMS]
    rows, importance = unit_rows(params.items[popular]), jnp.sqrt(counts[popular])[:, None]

    def move(_: Array, centres: Array) -> Array:
        nearest = map_chunks(lambda part: (part @ centres.T).argmax(1), rows, sizes().scan_queries)
        return unit_rows(
            jax.ops.segment_sum(importance * rows, nearest, prototypes) + 1e-3 * centres
        )

    chances = jax.random.gumbel(key, popular.shape) + jnp.log(importance[:, 0] + 1e-6)
    first = rows[jnp.argsort(-chances)[jnp.arange(prototypes) % len(rows)]]
    centres = lax.fori_loop(0, _KMEANS_STEPS, move, first)
    members, weights = _memberships(params.items, centres, params.weights.shape[1])

    chosen, shares = members[popular].astype(jnp.int32), unit_rows(weights[popular])
    products = (importance * shares)[:, :, None] * shares[:, None]
    gram = jnp.zeros((prototypes, prototypes), rows.dtype)
    gram = gram.at[chosen[:, :, None], chosen[:, None]].add(products)
    _, totals = jax.vjp(lambda vectors: mixed_vectors(vectors, chosen, shares), centres)
    diagonal = jnp.diag(gram)[:, None]
    ridge = _RIDGE * diagonal.mean()
    vectors, _ = cg(
        lambda vectors: gram @ vectors + ridge * vectors,
        totals(importance * rows)[0] + ridge * centres / 2,
        maxiter=_SOLVER_STEPS,
        M=lambda vectors: vectors / (diagonal + ridge),
    )
    vectors /= jnp.sqrt(jnp.sum(vectors**2, 1).mean())
    towers = {"centres": centres, "prototypes": vectors}
    return dataclasses.replace(params, towers=towers, members=members, weights=weights)

"""The three prototype models of Melchiorre et al. (2022), with Prototype K-filtering."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jax.nn.initializers import Initializer
from jaxtyping import Array, ArrayLike, Float

from consistency_jax.masks import Mask, hard_mask

from ..hyperparameters import Hyperparameters
from .towers import Encoding, TwoTowers, inverse_lengths, unit_rows


class PrototypeSide(nn.Module):
    """One side's prototypes, and its linear map onto the other side's prototypes."""

    prototypes: int
    other_prototypes: int
    mask: Mask
    signed: bool
    filters: bool | None
    """Whether k is at least 0, if that is known before tracing."""
    prototype_init: Initializer
    projection_init: Initializer = nn.initializers.he_uniform(in_axis=-1, out_axis=-2)

    @nn.compact
    def __call__(
        self,
        rows: Float[Array, "n d"],
        k: ArrayLike,
        hyper: Hyperparameters,
        order: int = 1,
        *,
        projects: bool = True,
    ) -> Encoding:
        """The vectors hold the similarities and the projected rows, reversed if `order` is −1."""
        dim = rows.shape[-1]
        prototypes = self.param("prototypes", self.prototype_init, (self.prototypes, dim))
        projection = prototypes[:0]
        if self.other_prototypes and projects:
            stored = self.param("projection", self.projection_init, (self.other_prototypes, dim))
            projection = _conditioned(stored.T, hyper).T

        # One product for both, and lengths divided out afterwards, is the cheapest order.
        # Without the barrier, XLA's GPU compiler fails on the concatenation for a single row.
        parts = [lax.optimization_barrier(unit_rows(prototypes)), projection][::order]
        products = rows @ jnp.concatenate(parts).T
        overlaps, projected = jnp.split(products, [len(parts[0])], -1)[::order]
        if self.signed and self.filters is False:
            return Encoding(products, 1 + overlaps, prototypes)
        cosines = overlaps if self.signed else overlaps * inverse_lengths(rows)
        similarities = 1 + cosines
        kept = jnp.ones_like(similarities)
        if self.filters:
            kept = self.mask(similarities, k, hyper.temperature)
        elif self.filters is None:
            kept = lax.cond(
                jnp.asarray(k) < 0,
                jnp.ones_like,
                lambda scores: self.mask(scores, k, hyper.temperature),
                similarities,
            )
        scored = cosines if self.signed else similarities
        vectors = jnp.concatenate([scored * kept, projected][::order], -1)
        return Encoding(vectors, similarities * kept, prototypes)


def _conditioned(weights: Float[Array, "n prototypes"], hyper: Hyperparameters) -> Array:
    """A change of variables for what multiplies 1 + cosine. The 1 makes the score far more
    sensitive to the weights' mean than to the rest, which stalls training unless it is damped."""
    return (weights - weights.mean(-1, keepdims=True) * hyper.centering) * hyper.score_scale


def _prototype_init(orthogonal: bool, std: float) -> Initializer:
    return nn.initializers.orthogonal() if orthogonal else nn.initializers.normal(std)


class _PrototypeTowers(TwoTowers):
    filters: tuple[bool | None, bool | None] = dataclasses.field(default=(None, None), kw_only=True)
    """Set by `for_values`: whether users, and items, are K-filtered. None leaves it to k."""

    @nn.nowrap
    def for_unit_length(self) -> TwoTowers:
        return self.clone(signed=True)

    @nn.nowrap
    def for_values(self, hyper: Hyperparameters) -> TwoTowers:
        filters = tuple(
            bool(k >= 0) if isinstance(k, int | float) else known
            for k, known in zip((hyper.k_user, hyper.k_item), self.filters, strict=True)
        )
        return self.clone(filters=filters)


class ProtoMF(_PrototypeTowers):
    """Score = u*·(W_t t) + (W_u u)·t*, where u* and t* hold 1 + cosine to each prototype.

    K-filtering multiplies u* and t* by `mask(similarities, k, temperature)`, with k and the
    temperature taken from the hyperparameters.

    >>> import jax
    >>> model = ProtoMF(dim=8, user_prototypes=5, item_prototypes=3)
    >>> rows, hyper = jax.random.normal(jax.random.key(0), (4, 8)), Hyperparameters(k_item=2)
    >>> variables = model.init(jax.random.key(1), rows, rows, hyper)
    >>> users, items = model.apply(variables, rows, rows, hyper)
    >>> users.vectors.shape, (items.similarities > 0).sum(-1).tolist()
    ((4, 8), [2, 2, 2, 2])
    """

    user_prototypes: int = 64
    item_prototypes: int = 64
    mask: Mask = hard_mask
    prototype_std: float = 0.1
    orthogonal: bool = False
    """Start all prototypes orthonormal, with W_t = P_u and W_u = P_t, so that the first scores
    have full rank. Otherwise prototypes are normal and W is uniform, as in the paper."""
    signed: bool = dataclasses.field(default=False, kw_only=True)
    """Take rows at unit length, and score with the cosines themselves, without the 1."""

    def setup(self) -> None:
        sizes = self.user_prototypes, self.item_prototypes
        user_inits = item_inits = [nn.initializers.normal(self.prototype_std)]
        if self.orthogonal and self.is_initializing():
            frame = nn.initializers.orthogonal()(self.make_rng("params"), (sum(sizes), self.dim))
            user_inits = [nn.initializers.constant(part) for part in jnp.split(frame, sizes[:1])]
            item_inits = user_inits[::-1]
        form = self.mask, self.signed
        self.user = PrototypeSide(sizes[0], sizes[1], *form, self.filters[0], *user_inits)
        self.item = PrototypeSide(sizes[1], sizes[0], *form, self.filters[1], *item_inits)

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        """[u*, W_u u]"""
        return self.user(rows, hyper.k_user, hyper)

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        """[W_t t, t*]"""
        return self.item(rows, hyper.k_item, hyper, -1)

    def for_pairs(
        self, user_rows: Array, item_rows: Array, hyper: Hyperparameters
    ) -> tuple[Encoding, Encoding, Array, Array]:
        """u*·(W_t t) is (u* W_t)·t, so the few users take the product with W_t."""
        if type(self) is not ProtoMF or self.dim >= 2 * self.user_prototypes:
            return super().for_pairs(user_rows, item_rows, hyper)
        users, items = self(user_rows, item_rows, hyper)
        alone = self.item(item_rows, hyper.k_item, hyper, projects=False)
        projection = _conditioned(self.item.get_variable("params", "projection").T, hyper).T
        nearness, projected = jnp.split(users.vectors, [self.user_prototypes], -1)
        return (
            users,
            dataclasses.replace(alone, vectors=items.vectors),
            jnp.concatenate([nearness @ projection, projected], -1),
            jnp.concatenate([item_rows, alone.vectors], -1),
        )


class UProtoMF(_PrototypeTowers):
    """Score = u*·t. Only users have prototypes, and an item's embedding has one entry for each."""

    prototypes: int = 64
    mask: Mask = hard_mask
    prototype_std: float = 0.1
    orthogonal: bool = False
    signed: bool = dataclasses.field(default=False, kw_only=True)

    def setup(self) -> None:
        init = _prototype_init(self.orthogonal, self.prototype_std)
        self.user = PrototypeSide(self.prototypes, 0, self.mask, self.signed, self.filters[0], init)

    @property
    def row_widths(self) -> tuple[int, int]:
        return self.dim, self.prototypes

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return self.user(rows, hyper.k_user, hyper)

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return Encoding.plain(_conditioned(rows, hyper))


class IProtoMF(_PrototypeTowers):
    """Score = u·t*. Only items have prototypes, and a user's embedding has one entry for each."""

    prototypes: int = 64
    mask: Mask = hard_mask
    prototype_std: float = 0.1
    orthogonal: bool = False
    signed: bool = dataclasses.field(default=False, kw_only=True)

    def setup(self) -> None:
        init = _prototype_init(self.orthogonal, self.prototype_std)
        self.item = PrototypeSide(self.prototypes, 0, self.mask, self.signed, self.filters[1], init)

    @property
    def row_widths(self) -> tuple[int, int]:
        return self.prototypes, self.dim

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return Encoding.plain(_conditioned(rows, hyper))

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return self.item(rows, hyper.k_item, hyper)

"""The three prototype models of Melchiorre et al. (2022), with Prototype K-filtering."""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jax.nn.initializers import Initializer
from jaxtyping import Array, ArrayLike, Float

from consistency_jax.masks import Mask, hard_mask

from ..hyperparameters import Hyperparameters
from .towers import Encoding, SignedTowers, inverse_lengths, unit_rows


def k_filter(
    similarities: Float[ArrayLike, "*batch prototypes"],
    k: ArrayLike,
    *,
    mask: Mask = hard_mask,
    temperature: ArrayLike = 0.1,
) -> Float[Array, "*batch prototypes"]:
    """Prototype K-filtering (Moradi et al., 2024): keep the k largest entries, and zero the rest.

    A k of −1 keeps all. With `soft_mask` it is differentiable in k too.

    >>> k_filter(jnp.array([1.5, 0.5, 1.25]), 2).tolist()
    [1.5, 0.0, 1.25]
    """
    similarities = jnp.asarray(similarities)
    return similarities * kept_shares(similarities, k, mask, temperature)


def kept_shares(scores: Array, k: ArrayLike | None, mask: Mask, temperature: ArrayLike) -> Array:
    if k is None:
        return jnp.ones_like(scores)
    return jnp.where(jnp.asarray(k)[..., None] < 0, 1, mask(scores, k, temperature))


class PrototypeSide(nn.Module):
    """One side's prototypes, and its linear map onto the other side's prototypes."""

    prototypes: int
    other_prototypes: int
    mask: Mask
    signed: bool
    prototype_init: Initializer
    projection_init: Initializer = nn.initializers.he_uniform(in_axis=-1, out_axis=-2)

    @nn.compact
    def __call__(
        self, rows: Float[Array, "n d"], k: ArrayLike | None, hyper: Hyperparameters, order: int = 1
    ) -> Encoding:
        """The vectors hold the similarities and the projected rows, reversed if `order` is −1."""
        dim = rows.shape[-1]
        prototypes = self.param("prototypes", self.prototype_init, (self.prototypes, dim))
        projection = prototypes[:0]
        if self.other_prototypes:
            stored = self.param("projection", self.projection_init, (self.other_prototypes, dim))
            projection = _conditioned(stored.T, hyper).T

        # One product for both, and lengths divided out afterwards, is the cheapest order.
        # Without the barrier, XLA's GPU compiler fails on the concatenation for a single row.
        parts = [lax.optimization_barrier(unit_rows(prototypes)), projection][::order]
        products = rows @ jnp.concatenate(parts).T
        overlaps, projected = jnp.split(products, [len(parts[0])], -1)[::order]
        if self.signed and k is None:
            return Encoding(products, 1 + overlaps, prototypes)
        cosines = overlaps if self.signed else overlaps * inverse_lengths(rows)
        similarities = 1 + cosines
        kept = kept_shares(similarities, k, self.mask, hyper.temperature)
        scored = cosines if self.signed else similarities
        vectors = jnp.concatenate([scored * kept, projected][::order], -1)
        return Encoding(vectors, similarities * kept, prototypes)


def _conditioned(weights: Float[Array, "n prototypes"], hyper: Hyperparameters) -> Array:
    """A change of variables for what multiplies 1 + cosine. The 1 makes the score far more
    sensitive to the weights' mean than to the rest, which stalls training unless it is damped."""
    return (weights - weights.mean(-1, keepdims=True) * hyper.centering) * hyper.score_scale


class ProtoMF(SignedTowers):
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

    def setup(self) -> None:
        sizes = self.user_prototypes, self.item_prototypes
        user_inits = item_inits = [nn.initializers.normal(self.prototype_std)]
        if self.orthogonal and self.is_initializing():
            frame = nn.initializers.orthogonal()(self.make_rng("params"), (sum(sizes), self.dim))
            user_inits = [nn.initializers.constant(part) for part in jnp.split(frame, sizes[:1])]
            item_inits = user_inits[::-1]
        self.user = PrototypeSide(sizes[0], sizes[1], self.mask, self.signed, *user_inits)
        self.item = PrototypeSide(sizes[1], sizes[0], self.mask, self.signed, *item_inits)

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        """[u*, W_u u]"""
        return self.user(rows, hyper.k_user, hyper)

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        """[W_t t, t*]"""
        return self.item(rows, hyper.k_item, hyper, -1)


class _OneSided(SignedTowers):
    prototypes: int = 64
    mask: Mask = hard_mask
    prototype_std: float = 0.1
    orthogonal: bool = False

    @nn.nowrap
    def _side(self) -> PrototypeSide:
        init = nn.initializers.normal(self.prototype_std)
        init = nn.initializers.orthogonal() if self.orthogonal else init
        return PrototypeSide(self.prototypes, 0, self.mask, self.signed, init)


class UProtoMF(_OneSided):
    """Score = u*·t. Only users have prototypes, and an item's embedding has one entry for each."""

    def setup(self) -> None:
        self.user = self._side()

    @property
    def row_widths(self) -> tuple[int, int]:
        return self.dim, self.prototypes

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return self.user(rows, hyper.k_user, hyper)

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return Encoding.plain(_conditioned(rows, hyper))


class IProtoMF(_OneSided):
    """Score = u·t*. Only items have prototypes, and a user's embedding has one entry for each."""

    def setup(self) -> None:
        self.item = self._side()

    @property
    def row_widths(self) -> tuple[int, int]:
        return self.prototypes, self.dim

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return Encoding.plain(_conditioned(rows, hyper))

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return self.item(rows, hyper.k_item, hyper)

"""Loss terms on the model's geometry. A side without prototypes or anchors adds nothing."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from consistency_jax.measure.soft import soft_consistency

from .hyperparameters import Hyperparameters
from .losses import Forward
from .models.towers import Encoding, unit_rows

_CONSISTENT_K, _CONSISTENT_SETS = 5, 128


def distributing_regularizer(prototypes: Float[ArrayLike, "prototypes d"]) -> Float[Array, ""]:
    """The Prototype-Distributing Regularizer of Moradi et al. (2024): √(L + ‖QQᵀ − I‖²).

    Q holds the L prototypes at unit length. The floor √L is reachable only if L ≤ d.

    >>> distributing_regularizer(3 * jnp.eye(4)).item()
    2.0
    """
    directions = unit_rows(jnp.asarray(prototypes))
    # The sum under the root is ‖QQᵀ‖², which the smaller of QQᵀ and QᵀQ gives alike.
    count, dim = directions.shape
    overlaps = directions @ directions.T if count <= dim else directions.T @ directions
    return jnp.sqrt(jnp.sum(overlaps**2) + 2 * (count - jnp.sum(directions**2)))


def prototype_grounding(forward: Forward, hyper: Hyperparameters) -> Array:
    """−λ₁ × the mean over prototypes of the similarity to the nearest user, or item."""
    return -_total(
        weight * _largest(jnp.where(shares[:, None] > 0, side.similarities, 0), 0).mean()
        for weight, side, shares in _sides(forward, hyper.grounding_user, hyper.grounding_item)
    )


def prototype_coverage(forward: Forward, hyper: Hyperparameters) -> Array:
    """−λ₂ × the mean over users, or items, of the similarity to the nearest prototype."""
    return -_total(
        weight * jnp.sum(shares * _largest(side.similarities, 1))
        for weight, side, shares in _sides(forward, hyper.coverage_user, hyper.coverage_item)
    )


def prototype_spread(forward: Forward, hyper: Hyperparameters) -> Array:
    """λ × `distributing_regularizer`, for each side."""
    return _total(
        weight * distributing_regularizer(side.prototypes)
        for weight, side, _ in _sides(forward, hyper.spread_user, hyper.spread_item)
    )


PROTOTYPE_TERMS = (prototype_grounding, prototype_coverage, prototype_spread)


def anchor_exclusiveness(forward: Forward, hyper: Hyperparameters) -> Array:
    """ACF's δ_exc × the mean entropy of an item's coefficients: each item takes few anchors."""
    return jnp.sum(forward.item_share * _entropy(forward.items.similarities)) * hyper.exclusiveness


def anchor_inclusiveness(forward: Forward, hyper: Hyperparameters) -> Array:
    """ACF's −δ_inc × the entropy of the items' mean coefficients: every anchor is used."""
    return -_entropy(forward.item_share @ forward.items.similarities) * hyper.inclusiveness


def item_consistency(forward: Forward, hyper: Hyperparameters) -> Array:
    """The weight `consistency` × (1 − the soft consistency of the item vectors at k = 5)."""
    assert forward.key is not None
    vectors = forward.items.vectors
    k = min(_CONSISTENT_K, len(vectors))
    estimate = soft_consistency(forward.key, vectors, k, trials=_CONSISTENT_SETS)
    return (1 - estimate.value) * (0 if hyper.consistency is None else hyper.consistency)


def _sides(
    forward: Forward, user_weight: ArrayLike, item_weight: ArrayLike
) -> list[tuple[Any, Encoding, Array]]:
    users = user_weight, forward.users, forward.user_mask / forward.user_mask.sum()
    items = item_weight, forward.items, forward.item_share
    return [side for side in (users, items) if len(side[1].prototypes)]


def _total(parts: Iterator[Array]) -> Array:
    return sum(parts, jnp.array(0.0))


def _largest(values: Array, axis: int) -> Array:
    """The gradient of `max` finds its place by comparing values. A compiler may compute those
    twice and round them differently, and then none matches and the gradient is 0 / 0."""
    return jnp.take_along_axis(values, values.argmax(axis, keepdims=True), axis).squeeze(axis)


def _entropy(shares: Array) -> Array:
    return -jnp.sum(shares * jnp.log(shares + 1e-12), -1)

"""Loss terms on the prototypes, each with its own weight for users and for items."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .hyperparameters import Hyperparameters
from .losses import Forward
from .models.towers import unit_rows


def prototype_grounding(forward: Forward, hyper: Hyperparameters) -> Array:
    """−λ₁ × the mean over prototypes of the similarity to the nearest user, or item."""
    users = jnp.where(forward.user_mask[:, None], forward.users.similarities, 0)
    return -(
        hyper.grounding_user * users.max(0).mean()
        + hyper.grounding_item * forward.items.similarities.max(0).mean()
    )


def prototype_coverage(forward: Forward, hyper: Hyperparameters) -> Array:
    """−λ₂ × the mean over users, or items, of the similarity to the nearest prototype."""
    return -(
        hyper.coverage_user * forward.users.similarities.max(1).mean(where=forward.user_mask)
        + hyper.coverage_item * forward.items.similarities.max(1).mean()
    )


def prototype_spread(forward: Forward, hyper: Hyperparameters) -> Array:
    """The Prototype-Distributing Regularizer of Moradi et al. (2024): λ·√(L + ‖QQᵀ − I‖²).

    Q holds the L prototypes at unit length. The floor √L is reachable only if L ≤ d.
    """
    return hyper.spread_user * _crowding(forward.users.prototypes) + (
        hyper.spread_item * _crowding(forward.items.prototypes)
    )


def _crowding(prototypes: Float[Array, "prototypes d"]) -> Array:
    directions = unit_rows(prototypes)
    excess = directions @ directions.T - jnp.eye(len(prototypes), dtype=prototypes.dtype)
    return jnp.sqrt(len(prototypes) + jnp.sum(excess**2))

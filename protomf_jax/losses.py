"""Recommendation losses. Every loss term is a plain function `(forward, hyper) -> scalar`."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .hyperparameters import Hyperparameters
from .models.towers import Encoding


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Forward:
    """All that a loss term can see of one batch. What no term reads is never computed.

    A pair is a user of the batch with one of their training items.
    """

    users: Encoding
    items: Encoding
    user_mask: Bool[Array, " users"]
    """False for padding."""
    user_weight: Float[Array, " users"]
    """The sum of each user's `pair_weight`."""
    scores: Float[Array, "users items"]
    pair_user: Int[Array, " pairs"]
    """Each pair's row in `users` and `scores`."""
    pair_weight: Float[Array, " pairs"]
    """Sums to 1; 0 for padding."""
    positive_scores: Float[Array, " pairs"]
    negative_scores: Float[Array, "pairs negatives"]
    """−∞ for a user who has every item."""


Term = Callable[[Forward, Hyperparameters], Array]


def full_softmax(forward: Forward, hyper: Hyperparameters) -> Array:
    """Cross-entropy of each positive against the whole catalogue."""
    normalizers = jax.nn.logsumexp(forward.scores, -1)
    return forward.user_weight @ normalizers - _pair_mean(forward, forward.positive_scores)


def sampled_softmax(forward: Forward, hyper: Hyperparameters) -> Array:
    """Cross-entropy of each positive against its negatives, with no correction term."""
    scores = jnp.concatenate([forward.positive_scores[:, None], forward.negative_scores], -1)
    return _pair_mean(forward, jax.nn.logsumexp(scores, -1) - forward.positive_scores)


def bpr(forward: Forward, hyper: Hyperparameters) -> Array:
    """Mean of −log sigmoid(positive − negative) (Rendle et al., 2009)."""
    margins = forward.negative_scores - forward.positive_scores[:, None]
    return _pair_mean(forward, jax.nn.softplus(margins).mean(-1))


def binary_cross_entropy(forward: Forward, hyper: Hyperparameters) -> Array:
    """Mean over a positive and its n negatives, with the positive weighted n times."""
    n = forward.negative_scores.shape[-1]
    positive = n * jax.nn.softplus(-forward.positive_scores)
    return _pair_mean(forward, positive + jax.nn.softplus(forward.negative_scores).sum(-1)) / (
        n + 1
    )


def _pair_mean(forward: Forward, values: Float[Array, " pairs"]) -> Array:
    return jnp.sum(forward.pair_weight * values)

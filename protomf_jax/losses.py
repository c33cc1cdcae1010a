"""Recommendation losses. Every loss term is a plain function `(forward, hyper) -> scalar`."""

import dataclasses
import math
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
    item_share: Float[Array, " items"]
    """Sums to 1. Even in a batch of users; in one of interactions, by how often it holds each."""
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
    negative = jax.nn.softplus(forward.negative_scores).sum(-1)
    return _pair_mean(forward, positive + negative) / (n + 1)


def zero_sum(forward: Forward, hyper: Hyperparameters) -> Array:
    """ZeroSum (Rhee et al., 2022): the mean of −ln(1 − tanh|positive + negative|), weighted."""
    negatives = forward.negative_scores
    sums = jnp.where(negatives == -jnp.inf, 0, forward.positive_scores[:, None] + negatives)
    penalties = jax.nn.softplus(2 * jnp.abs(sums)) - math.log(2)
    return _pair_mean(forward, penalties.mean(-1)) * hyper.zero_sum


def _pair_mean(forward: Forward, values: Float[Array, " pairs"]) -> Array:
    return jnp.sum(forward.pair_weight * values)

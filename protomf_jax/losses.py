"""Recommendation losses. Every loss term is a plain function `(forward, hyper) -> scalar`."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from consistency_jax.common.devices.sharding import on_each_device
from consistency_jax.common.results import Result

from .hyperparameters import Hyperparameters
from .models.towers import Encoding


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Forward(Result):
    """All that a loss term can see of one batch. What no term reads is never computed.

    A pair is a user of the batch with one of their training items. `items` and `scores` cover
    the whole catalogue, or the batch's sample of it. With histories a score also holds the item's
    bias, and with times too each pair is a user of its own: that user's history up to the pair.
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
    pair_item: Int[Array, " pairs"] | None = None
    """Each pair's row in the whole catalogue."""
    log_multiples: Float[Array, "users items"] | None = None
    """For a sampled catalogue: how many items each stands for, and −∞ at a user's own pairs."""
    key: PRNGKeyArray | None = None
    """Fresh at every step, for terms that draw."""
    pair_log_multiples: Float[Array, " pairs"] | None = None
    """For histories, where each pair has a query of its own: `log_multiples` of its item."""


Term = Callable[[Forward, Hyperparameters], Array]


def term_name(term: Callable) -> str:
    """Under which it is reported: its function's name, through any `functools.partial`."""
    inner = getattr(term, "func", None)
    return term_name(inner) if inner else getattr(term, "__name__", type(term).__name__)


def full_softmax(forward: Forward, hyper: Hyperparameters) -> Array:
    """Cross-entropy of each positive against the whole catalogue.

    On a sampled catalogue the denominator is estimated without bias: the user's own pairs count
    exactly, and every other item of the sample by the inverse of its chance. With histories
    a positive meets only the items that its user does not have yet, and counts as one of the
    sample. The best scores are then the same for any size of sample.
    """
    if forward.log_multiples is None:
        normalizers = _log_sums(forward.scores)
        return forward.user_weight @ normalizers - _pair_mean(forward, forward.positive_scores)
    # The floor keeps the gradient finite for a user who has every item.
    others = _log_sums(jnp.maximum(forward.scores + on_each_device(forward.log_multiples), -1e30))
    if forward.pair_log_multiples is not None:
        margins = others[forward.pair_user] - forward.positive_scores - forward.pair_log_multiples
        return _pair_mean(forward, jax.nn.softplus(margins))
    normalizers = _sampled_normalizers(forward, others)
    return forward.user_weight @ normalizers - _pair_mean(forward, forward.positive_scores)


def _log_sums(scores: Float[Array, "users items"]) -> Float[Array, " users"]:
    return on_each_device(jax.nn.logsumexp(scores, -1))


def _sampled_normalizers(forward: Forward, others: Float[Array, " users"]) -> Array:
    positives = jnp.where(forward.pair_weight > 0, forward.positive_scores, -jnp.inf)
    users, owners = len(others), forward.pair_user
    largest = jax.lax.stop_gradient(
        jnp.maximum(others, jax.ops.segment_max(positives, owners, users))
    )
    total = jnp.exp(others - largest)
    return largest + jnp.log(
        total + jax.ops.segment_sum(jnp.exp(positives - largest[owners]), owners, users)
    )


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
    weight = 0 if hyper.zero_sum is None else hyper.zero_sum
    return _pair_mean(forward, penalties.mean(-1)) * weight


def _pair_mean(forward: Forward, values: Float[Array, " pairs"]) -> Array:
    return jnp.sum(forward.pair_weight * values)

"""Hit rate and NDCG at 10, in the full ranking and among each user's candidates."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from consistency_jax.common.results import Result
from consistency_jax.measure.estimate import mean_and_stderr

from .metrics import CUTOFF, hit_rate, ndcg
from .rankings import Ranked, Rankings


class Outcomes(NamedTuple):
    """What the figures of groups are made from. One row per evaluated user."""

    sampled: np.ndarray
    """Hit and NDCG of the held-out item among the candidates."""
    full: np.ndarray
    """The same for all held-out items, among all unseen items."""
    doubled_ranks: np.ndarray
    """Of the candidates, as in `Ranked`."""
    top_items: np.ndarray
    """The top 10, padded with −1."""
    hit_items: np.ndarray
    """The held-out items that rank in it, and −1 for others."""

    @classmethod
    def from_ranked(cls, ranked: Ranked) -> "Outcomes":
        rankings = ranked.rankings
        sampled, full = map(np.asarray, _summaries(rankings, ranked.sampled_ranks))
        hit_items = np.where(rankings.ranks < CUTOFF, rankings.ranked_items, -1)
        return cls(sampled, full, ranked.doubled_ranks, rankings.top_items[:, :CUTOFF], hit_items)


@dataclasses.dataclass(frozen=True)
class Accuracy(Result):
    """Means over `users`, with their standard errors. A figure without users is NaN."""

    hit_rate: float
    hit_rate_stderr: float
    ndcg: float
    ndcg_stderr: float
    users: int

    @classmethod
    def from_users(cls, hits_and_gains: np.ndarray) -> "Accuracy":
        hits, gains = map(mean_and_stderr, hits_and_gains.T)
        return cls(*hits, *gains, len(hits_and_gains))


class SampledAccuracy(Accuracy):
    """Of one held-out item among 100 candidates."""


@jax.jit
def _summaries(rankings: Rankings, sampled_ranks: Int[Array, " n"]) -> list[Array]:
    return [jnp.stack([hit_rate(r), ndcg(r)], -1) for r in (sampled_ranks[:, None], rankings)]

"""Hit rate and NDCG at 10, in the full ranking and among each user's candidates."""

import dataclasses

import numpy as np

from consistency_jax.common.results import Result
from consistency_jax.measure.estimate import mean_and_stderr


@dataclasses.dataclass(frozen=True)
class Accuracy(Result):
    """Means over `users`, with their standard errors. A figure without users is NaN."""

    hit_rate: float
    hit_rate_stderr: float
    ndcg: float
    ndcg_stderr: float
    users: int

    @classmethod
    def from_users(cls, hits: np.ndarray, gains: np.ndarray) -> "Accuracy":
        return cls(*mean_and_stderr(hits), *mean_and_stderr(gains), len(hits))


class SampledAccuracy(Accuracy):
    """Of one held-out item among 100 candidates."""

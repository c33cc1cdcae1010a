"""How many held-out items does the mean of the rest of a set find?"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ..common.results import Result, acts_as
from ..measure.estimate import mean_and_stderr
from ..search.similarity import Similarity, unit_rows
from .origins import Origin, find_origin
from .scores import RECALLED, held_out_scores
from .sets import hold_out, sizes_of

_OPERATIONS, _LEAST_SETS, _MOST_SETS = 6e10, 1000, 6000


@dataclasses.dataclass(frozen=True)
class HeldOutRecall:
    """Call it with a transform of rows, for the recall of each of a fixed sample of sets."""

    folds: list[tuple[jax.Array, sparse.csr_array, sparse.csr_array]]
    """A stand-in for the table, the kept pairs, and the held-out ones."""
    similarity: Similarity
    name: str = f"recall@{RECALLED}"

    @classmethod
    def from_origin(
        cls,
        seed: int,
        origin: Origin,
        sets: sparse.csr_array,
        folds: range,
        count: int,
        similarity: Similarity,
        parts: int = 10,
    ) -> "HeldOutRecall":
        usable, found = np.flatnonzero(sizes_of(sets) > 1), []
        chosen = np.random.default_rng([seed, folds[0]]).permutation(usable)[:count]
        for kept, held in (hold_out(seed, sets, fold, parts) for fold in folds):
            found.append((jax.device_put(origin.stand_in(kept)), kept[chosen], held[chosen]))
        return cls(found, similarity)

    def __call__(self, transform: Callable[[jax.Array], jax.Array]) -> np.ndarray:
        return np.mean([self._of(transform(table), *pairs) for table, *pairs in self.folds], 0)

    def _of(self, rows: jax.Array, kept: sparse.csr_array, held: sparse.csr_array) -> np.ndarray:
        means = (kept @ np.asarray(rows) / sizes_of(kept)[:, None]).astype(np.float32)
        if self.similarity == "cosine":
            rows = unit_rows(rows)
        if self.similarity == "euclidean":
            rows = jnp.column_stack([rows, jnp.sum(rows**2, -1) / -2])
            means = np.pad(means, ((0, 0), (0, 1)), constant_values=1)
        return held_out_scores(means[:, None], rows, kept, held).recall


@acts_as(Result)
class MeanRecall(NamedTuple):
    recall: float
    stderr: float
    is_rough: bool
    """Whether it is that of a mere likeness of the table, which may be far off."""


def mean_recall(
    seed: int, table: np.ndarray, sets: sparse.csr_array, similarity: Similarity, center: bool
) -> MeanRecall:
    """For a table of a usual scale."""
    hold_out(seed, sets)
    origin, count = find_origin(table, sets), affordable_sets(table)
    judge = HeldOutRecall.from_origin(seed, origin, sets, range(1), count, similarity)
    found = judge(lambda rows: rows - rows.mean(0) if center else rows)
    return MeanRecall(*mean_and_stderr(found), origin.name == "unknown")


def affordable_sets(table: np.ndarray | jax.Array) -> int:
    """How many queries one of many searches may have."""
    return int(np.clip(_OPERATIONS / (2 * table.size), _LEAST_SETS, _MOST_SETS))

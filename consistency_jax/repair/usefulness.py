"""What a repair must not lose: recall on held-out items, or each row's nearest neighbours."""

import dataclasses
from typing import Protocol

import jax
import numpy as np
from scipy import sparse

from ..holdout.recall import affordable_sets
from ..search.similarity import unit_rows
from ..search.unseen import best_unseen
from .transforms import Repair

NEIGHBOURS = 10


class Usefulness(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, repair: Repair, /) -> np.ndarray:
        """One sample for each query."""


@dataclasses.dataclass(frozen=True)
class KeptNeighbours:
    table: jax.Array
    queries: np.ndarray
    before: np.ndarray
    name: str = f"neighbours@{NEIGHBOURS}"

    @classmethod
    def from_table(cls, rng: np.random.Generator, table: jax.Array) -> "KeptNeighbours":
        has_direction = np.flatnonzero(np.asarray(table).any(1))
        rows = has_direction if len(has_direction) > 1 else np.arange(len(table))
        queries = rng.permutation(rows)[: affordable_sets(table) // 2]
        return cls(table, queries, _neighbours(table, queries))

    def __call__(self, repair: Repair) -> np.ndarray:
        after = _neighbours(repair(self.table), self.queries) if repair.steps else self.before
        return (after[:, :, None] == self.before[:, None]).any(-1).mean(-1)


def _neighbours(table: jax.Array, queries: np.ndarray) -> np.ndarray:
    directions = unit_rows(table)
    marks = np.ones(len(queries), bool), queries, np.arange(len(queries) + 1)
    own = sparse.csr_array(marks, shape=(len(queries), len(table)))
    return best_unseen(np.asarray(directions[queries]), directions, own, NEIGHBOURS)[1]

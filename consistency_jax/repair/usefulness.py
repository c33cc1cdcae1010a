"""What a repair must not lose: recall on held-out items, or each row's nearest neighbours."""

import dataclasses
import itertools
from typing import Protocol

import jax
import numpy as np
from scipy import sparse

from ..common.arrays import ceil_div
from ..common.errors import InputError
from ..search.unseen import best_unseen
from .transforms import Repair

NEIGHBOURS, RECALLED = 10, 20
_ITEMS_PER_HELD, _LEAST_SETS = 10, 30
_OPERATIONS, _LEAST_QUERIES, _MOST_QUERIES = 6e10, 1000, 6000
_POWERS_OF_SIZE, _POWERS_OF_COUNT = (0, 0.5, 1), (0, 0.25, 0.5, 1)
_FITTED_ROWS = 2**14


class Usefulness(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, repair: Repair) -> np.ndarray:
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
        queries = rng.permutation(rows)[: _query_count(table) // 2]
        return cls(table, queries, _neighbours(table, queries))

    def __call__(self, repair: Repair) -> np.ndarray:
        after = _neighbours(repair(self.table), self.queries) if repair.steps else self.before
        return (after[:, :, None] == self.before[:, None]).any(-1).mean(-1)


def _neighbours(table: jax.Array, queries: np.ndarray) -> np.ndarray:
    directions = table / jax.numpy.maximum(
        jax.numpy.linalg.norm(table, axis=1, keepdims=True), 1e-30
    )
    marks = np.ones(len(queries), bool), queries, np.arange(len(queries) + 1)
    own = sparse.csr_array(marks, shape=(len(queries), len(table)))
    return best_unseen(np.asarray(directions[queries]), directions, own, NEIGHBOURS)[1]


@dataclasses.dataclass(frozen=True)
class HeldOutRecall:
    """Each set's mean, less a tenth of its items, has to find those among the other rows."""

    table: jax.Array
    """Without the trace of the held-out pairs."""
    kept: sparse.csr_array
    held: sparse.csr_array
    worth: np.ndarray
    """Of a hit on each item."""
    name: str = f"recall@{RECALLED}"

    @classmethod
    def from_trace(
        cls, rng: np.random.Generator, trace: "Trace", rare_worth: float
    ) -> "HeldOutRecall":
        sets = trace.sets
        sizes = np.diff(sets.indptr)
        if len(usable := np.flatnonzero(sizes > 1)) < _LEAST_SETS:
            raise InputError(
                f"Holding items out takes {_LEAST_SETS} sets of two or more, and there are "
                f"{len(usable)}. Without sets, a repair keeps neighbours."
            )
        chosen = rng.permutation(usable)[: _query_count(trace.table)]
        rows = np.split(sets.indices, sets.indptr[1:-1])
        drawn = [
            rng.choice(rows[n], ceil_div(sizes[n], _ITEMS_PER_HELD), replace=False) for n in chosen
        ]
        pairs = np.repeat(chosen, list(map(len, drawn))), np.concatenate(drawn)
        held = sparse.csr_array((np.ones(len(pairs[0]), np.float32), pairs), shape=sets.shape)
        kept, counts = sets - held, sets.sum(0)
        worth = np.where(counts < np.median(counts[held.indices]), rare_worth, 1)
        return cls(jax.device_put(trace.table_from(kept)), kept[chosen], held[chosen], worth)

    def __call__(self, repair: Repair) -> np.ndarray:
        rows = repair(self.table)
        found = best_unseen(self.kept @ np.asarray(rows), rows, self.kept, RECALLED)[1]
        owners = np.repeat(np.arange(len(found)), RECALLED)
        hits = self.held[owners, np.maximum(found, 0).ravel()].reshape(found.shape) * (found >= 0)
        return (hits * self.worth[found]).sum(1) / self.held.sum(1)


@dataclasses.dataclass(frozen=True)
class Trace:
    """How the sets shaped the table, if it was trained on them.

    Such a table remembers the pairs that we hold out, and repairs that sharpen its memory would
    look up to twice as good as they are. In SVD, ALS and their kin a row is close to a linear map
    of the sum of the sets that hold it, so we fit that map and subtract the held-out pairs' part.
    """

    table: np.ndarray
    sets: sparse.csr_array
    set_weights: np.ndarray
    item_weights: np.ndarray
    matrix: np.ndarray

    @classmethod
    def from_sets(cls, table: np.ndarray, sets: sparse.csr_array) -> "Trace":
        sizes, counts = (np.maximum(sets.sum(axis), 1)[:, None] for axis in (1, 0))
        at, totals = slice(None, None, ceil_div(len(table), _FITTED_ROWS)), sets @ table
        lengths = np.linalg.norm(table[at], axis=1, keepdims=True).astype(float)
        scale = 1 / np.maximum(lengths, 0.01 * lengths.mean() + 1e-30)
        sums = {a: (sets.T @ (totals / sizes**a))[at] for a in _POWERS_OF_SIZE}
        fits = []
        for a, b in itertools.product(_POWERS_OF_SIZE, _POWERS_OF_COUNT):
            inputs, targets = sums[a] * (scale / counts[at] ** b), table[at] * scale
            matrix = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ targets, rcond=1e-10)[0]
            fits.append((np.square(inputs @ matrix - targets).sum(), a, b, matrix))
        _, a, b, matrix = min(fits, key=lambda fit: fit[0])
        return cls(table, sets, sizes**-a, counts**-b, matrix.astype(np.float32))

    def table_from(self, kept: sparse.csr_array) -> np.ndarray:
        """Roughly the table that training on `kept` alone would have given."""
        whole, part = (own.T @ (own @ self.table * self.set_weights) for own in (self.sets, kept))
        return self.table - ((whole - part) * self.item_weights) @ self.matrix


def _query_count(table: np.ndarray | jax.Array) -> int:
    return int(np.clip(_OPERATIONS / (2 * table.size), _LEAST_QUERIES, _MOST_QUERIES))

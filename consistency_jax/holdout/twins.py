"""Recognise a table as ALS or an SVD of the sets, and train it again on fewer pairs.

Both are fixed points: one more step of the training that made a table leaves it almost unchanged.
The *misfit* is how far that step moves a row, as a share of the row's length.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import svds

from ..common.arrays import ceil_div, item_counts
from .ridge import half_sweep
from .sets import sizes_of

_POWERS_OF_SIZE, _POWERS_OF_COUNT = (0, 0.5, 1), (0, 0.25, 0.5, 1)
_SVD_ROWS, _ALS_ROWS = 2**14, 2**10
# Penalties, in units of a column's squared length, from which the fit starts. It has false minima.
_ALS_STARTS, _START_CONFIDENCE = (2.0, 0.3), 10.0
_MOST_STEPS, _PROBE, _LONGEST_STEP, _SETTLED = 8, 0.3, 1.5, 0.1
_CLOSE_MISFIT = 0.04
_SWEEPS = 6
# Of the variance that the leading axes hold. It leaves room for a randomised SVD.
_LEADING_SHARE = 0.95


class Svd(NamedTuple):
    """A row is `matrix` times the sum of the sets that hold it, over powers of size and count."""

    size_power: float
    count_power: float
    matrix: np.ndarray
    misfit: float

    @classmethod
    def fit(cls, table: np.ndarray, sets: sparse.csr_array) -> "Svd":
        at, scale = _sampled_rows(table, sets, _SVD_ROWS)
        sizes, counts, totals = _sizes(sets), _counts(sets)[at], sets @ table
        sums = {a: (sets.T @ (totals / sizes**a))[at] for a in _POWERS_OF_SIZE}
        fits, targets = [], table[at] * scale
        for a, b in itertools.product(_POWERS_OF_SIZE, _POWERS_OF_COUNT):
            inputs = sums[a] * (scale / counts**b)
            matrix = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ targets, rcond=1e-10)[0]
            # The matrix would fit as many rows as it has columns exactly, whatever they held.
            spare = len(at) - table.shape[1]
            squares = np.square(inputs @ matrix - targets).sum()
            misfit = float(squares / spare) ** 0.5 if spare > 0 and targets.any() else np.inf
            fits.append(cls(a, b, matrix.astype(np.float32), misfit))
        return min(fits, key=lambda fit: fit.misfit)

    def one_step(
        self, table: np.ndarray, sets: sparse.csr_array, kept: sparse.csr_array
    ) -> np.ndarray:
        """The table less the direct part that the pairs outside `kept` have in it."""
        weights = _sizes(sets) ** -self.size_power
        whole, part = (own.T @ (own @ table * weights) for own in (sets, kept))
        return table - ((whole - part) / _counts(sets) ** self.count_power) @ self.matrix

    def likeness(
        self, table: np.ndarray, sets: sparse.csr_array, kept: sparse.csr_array
    ) -> np.ndarray:
        """For a table that fits badly: each row keeps its length, and turns to where the fit would
        put it from `kept`. What the fit misses is dropped, since that is where memory hides."""
        totals = kept @ self.one_step(table, sets, kept) * _sizes(kept) ** -self.size_power
        rows = kept.T @ totals @ self.matrix
        old, new = (np.linalg.norm(own, axis=1, keepdims=True) for own in (table, rows))
        return np.where(
            item_counts(sets)[:, None] > 0, rows * (old / np.maximum(new, 1e-30)), table
        )

    def twin(self, table: np.ndarray, sets: sparse.csr_array, kept: sparse.csr_array) -> np.ndarray:
        """The SVD of `kept`, turned and scaled as the table is."""
        _, roots, old, new = self._axes(table, sets, kept)
        return new @ linalg.orthogonal_procrustes(new, old)[0] @ (old.T @ (table * roots)) / roots

    def is_leading(self, table: np.ndarray, sets: sparse.csr_array) -> bool:
        """Whether the table holds the sets' leading axes. Any other axes are a fixed point too."""
        scaled, _, old, new = self._axes(table, sets, sets)
        own, most = (np.square(scaled @ axes).sum() for axes in (old, new))
        return bool(own >= _LEADING_SHARE * most)

    def _axes(self, table: np.ndarray, sets: sparse.csr_array, kept: sparse.csr_array) -> tuple:
        """`kept` as it is factored, its items' divisors, the table's axes, and its own."""
        rank = min(np.linalg.matrix_rank(table), min(kept.shape) - 1)
        roots = _counts(sets) ** (self.count_power / 2)
        scaled = sparse.csr_array(kept * _sizes(kept) ** (-self.size_power / 2) / roots.T)
        start = np.random.default_rng(0).normal(size=min(kept.shape)).astype(np.float32)
        old = linalg.svd(table * roots, full_matrices=False)[0][:, :rank]
        return scaled, roots, old, svds(scaled, rank, v0=start, tol=1e-3)[2].T


class Als(NamedTuple):
    confidence: float
    """How much more a pair counts than a missing one."""
    l2: float
    misfit: float

    @classmethod
    def fit(cls, table: np.ndarray, sets: sparse.csr_array) -> "Als":
        """Broyden's method on the logarithms of both settings."""
        at, scale = _sampled_rows(table, sets, _ALS_ROWS)
        unit, holders = float(np.square(table).sum()) / table.shape[1], sets.T.tocsr()[at]
        fits = []

        def moves(logs: np.ndarray) -> np.ndarray:
            own = float(np.exp(logs[0])), float(np.exp(logs[1]) * unit)
            found = (half_sweep(half_sweep(table, sets, *own), holders, *own) - table[at]) * scale
            found = np.nan_to_num(found, nan=1).ravel() / len(at) ** 0.5
            fits.append(cls(*own, float(np.linalg.norm(found))))
            return found

        for penalty in _ALS_STARTS:
            last = moves(logs := np.log([_START_CONFIDENCE, penalty]))
            slopes = np.stack([(moves(logs + d) - last) / _PROBE for d in _PROBE * np.eye(2)], 1)
            for _ in range(_MOST_STEPS):
                step = -np.linalg.lstsq(slopes, last)[0]
                if (longest := np.abs(step).max()) < _SETTLED:
                    break
                step *= min(1, _LONGEST_STEP / longest)
                found = moves(logs := logs + step)
                slopes += np.outer(found - last - slopes @ step, step) / (step @ step)
                last = found
            if (best := min(fits, key=lambda fit: fit.misfit)).misfit < _CLOSE_MISFIT:
                break
        return best

    def twin(self, table: np.ndarray, sets: sparse.csr_array, kept: sparse.csr_array) -> np.ndarray:
        """Sweeps over `kept`, from the table, so that the twin keeps its axes."""
        holders, own = kept.T.tocsr(), (self.confidence, self.l2)
        for _ in range(_SWEEPS):
            table = half_sweep(half_sweep(table, kept, *own), holders, *own)
        return table


def _sampled_rows(
    table: np.ndarray, sets: sparse.csr_array, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows that the sets hold and that are not zero, and one over their lengths."""
    held = np.flatnonzero((item_counts(sets) > 0) & table.any(1))
    at = held[:: ceil_div(len(held), most)]
    lengths = np.linalg.norm(table[at].astype(float), axis=1, keepdims=True)
    return at, 1 / np.maximum(lengths, 0.01 * lengths.mean() + 1e-30)


def _sizes(sets: sparse.csr_array) -> np.ndarray:
    return np.maximum(sizes_of(sets), 1).astype(np.float32)[:, None]


def _counts(sets: sparse.csr_array) -> np.ndarray:
    return np.maximum(item_counts(sets), 1).astype(np.float32)[:, None]

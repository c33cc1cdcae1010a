"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky, 2008).

The loss is Σ c (p − x·y)² + ridge (Σ‖x‖² + Σ‖y‖²) over all pairs of a user x and an item y. A pair
that occurred has p = 1 and its confidence c; any other has p = 0 and c = 1.

Given one side, each row of the other is a linear system, which conjugate gradients solve (Takács
et al., 2011). They run in the basis where YᵀY + ridge I is the identity, so a step reads the
row's own pairs alone.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int
from scipy import sparse

from consistency_jax.common.arrays import ceil_div, power_of_two, take_rows
from consistency_jax.common.devices.sizes import sizes
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress
from consistency_jax.common.results import Result

from .recency import recency_weights

# Long enough to share a row's vector, and short enough to waste little on padding.
_SEGMENT = 16
# A sweep starts from the last one's rows, so a few steps do. A fold-in starts from nothing.
_SWEEP_STEPS, _FOLD_IN_STEPS = 2, 100
# Of a residual, relative to the right-hand side. Float32 reaches little less.
_TOLERANCE = 1e-5
_START_SCALE = 0.01


class _Chunks(NamedTuple):
    """A sparse matrix in one shape: rows are cut into segments, and packed whole into chunks."""

    columns: Int[Array, "chunks segments length"]
    confidences: Float[Array, "chunks segments length"]
    """−1 for padding."""
    owners: Int[Array, "chunks segments"]
    """Each segment's row, counted from the chunk's first."""
    rows: Int[Array, "chunks slots"]
    """Past the matrix for padding."""

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array) -> "_Chunks":
        rows, lengths = matrix.shape[0], np.diff(matrix.indptr)
        counts = np.maximum(ceil_div(lengths, _SEGMENT), 1)
        starts, usual = np.append(0, np.cumsum(counts)), sizes().gathered_rows // _SEGMENT
        segments = power_of_two(min(starts[-1], max(usual, counts.max())))
        slots, firsts = power_of_two(min(rows, ceil_div(segments * rows, starts[-1]))), [0]
        while (first := firsts[-1]) < rows:
            fitting = int(np.searchsorted(starts, starts[first] + segments, "right")) - 1
            firsts.append(min(fitting, first + slots))
        chunk = np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))
        first_row, shape = np.array(firsts)[chunk], (len(firsts) - 1, segments, _SEGMENT)
        slot, at = np.arange(rows) - first_row, chunk * segments + starts[:-1] - starts[first_row]

        columns, confidences = np.zeros(shape, np.int32), np.full(shape, -1, np.float32)
        owners, places = np.zeros(shape[:2], np.int32), np.full((shape[0], slots), rows, np.int32)
        entries = np.repeat(at * _SEGMENT - matrix.indptr[:-1], lengths) + np.arange(matrix.nnz)
        columns.ravel()[entries] = matrix.indices
        confidences.ravel()[entries] = matrix.data
        own_segments = np.repeat(at - starts[:-1], counts) + np.arange(starts[-1])
        owners.ravel()[own_segments] = np.repeat(slot, counts)
        places[chunk, slot] = np.arange(rows)
        return cls._make((columns, confidences, owners, places))


class _Basis(NamedTuple):
    """One side's rows Y as Y L⁻ᵀ, for L Lᵀ = YᵀY + ridge I."""

    rows: Array
    factor: Array
    inverse: Array


@dataclasses.dataclass(frozen=True, eq=False)
class ALS(Result):
    """A user's vector solves their least-squares problem for the history at hand."""

    factors: Float[np.ndarray, "items dim"]
    ridge: float
    confidence: float
    recency: float

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return self.user_vectors(users, histories) @ self.factors.T

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        vectors = np.zeros((histories.shape[0] + 1, self.factors.shape[1]), np.float32)
        if histories.nnz:
            chunks = _Chunks.from_matrix(self.confidence * recency_weights(histories, self.recency))
            # A call for each chunk, so that any number of users shares a few compilations.
            for chunk in map(_Chunks._make, zip(*chunks, strict=True)):
                vectors[chunk.rows] = _folded_in(self._basis, chunk)
        return vectors[:-1]

    def item_vectors(self) -> np.ndarray:
        return self.factors

    @functools.cached_property
    def _basis(self) -> _Basis:
        return _basis(self.factors, self.ridge)


def als_factors(
    confidences: sparse.csr_array,
    dim: int,
    ridge: float,
    sweeps: int,
    seed: int,
    progress: Progress | None = None,
    start: np.ndarray | None = None,
) -> Float[np.ndarray, "items dim"]:
    """The items' rows, after `sweeps` rounds over the users and then the items, from `start`."""
    by_user, by_item = (
        jax.device_put(_Chunks.from_matrix(own)) for own in (confidences, confidences.T.tocsr())
    )
    drawn = np.random.default_rng(seed).standard_normal((confidences.shape[1], dim), np.float32)
    users, items = np.zeros((confidences.shape[0], dim), np.float32), _START_SCALE * drawn
    items = items if start is None else start
    for sweep in range(sweeps):
        users = _improved(users, items, by_user, ridge)
        items = _improved(items, users, by_item, ridge).block_until_ready()
        if progress:
            progress(sweep + 1, sweeps)
    if not np.isfinite(items := np.asarray(items)).all():
        raise InputError(f"ALS has no solution in float32 at a `ridge` of {ridge:g}. Raise it.")
    return items


@jax.jit
def _basis(rows: Array, ridge: float) -> _Basis:
    identity = jnp.eye(rows.shape[1])
    factor = jnp.linalg.cholesky(_product(rows.T, rows) + ridge * identity)
    inverse = solve_triangular(factor, identity, lower=True)
    return _Basis(_product(rows, inverse.T), factor, inverse)


@jax.jit
def _improved(rows: Array, others: Array, chunks: _Chunks, ridge: float) -> Array:
    basis = _basis(others, ridge)

    def improve(rows: Array, chunk: _Chunks) -> tuple[Array, None]:
        solved = _solved(basis, chunk, take_rows(rows, chunk.rows), _SWEEP_STEPS)
        return rows.at[chunk.rows].set(solved, mode="drop"), None

    return _product(lax.scan(improve, _product(rows, basis.factor), chunks)[0], basis.inverse)


@jax.jit
def _folded_in(basis: _Basis, chunk: _Chunks) -> Array:
    start = jnp.zeros((len(chunk.rows), len(basis.factor)))
    return _product(_solved(basis, chunk, start, _FOLD_IN_STEPS), basis.inverse)


def _solved(basis: _Basis, chunk: _Chunks, start: Array, steps: int) -> Array:
    """Each row's x in (I + Σ (c − 1) z zᵀ) x = Σ c z, with sums over the rows z of its pairs."""
    pairs, is_real = take_rows(basis.rows, chunk.columns), chunk.confidences >= 0
    extra = jnp.where(is_real, chunk.confidences - 1, 0)

    def pulls(x: Array, target: float) -> Array:
        """Σ ((c − 1) z·x − c target) z."""
        scores = jnp.einsum("sld,sd->sl", pairs, take_rows(x, chunk.owners), precision="highest")
        weights = extra * scores - target * is_real * chunk.confidences
        sums = jnp.einsum("sld,sl->sd", pairs, weights, precision="highest")
        return jax.ops.segment_sum(sums, chunk.owners, len(x))

    def dots(a: Array, b: Array) -> Array:
        return jnp.sum(a * b, -1, keepdims=True)

    def step(state: tuple) -> tuple:
        number, x, residual, direction, square = state
        image = direction + pulls(direction, 0)
        is_open = square > enough
        length = jnp.where(is_open, square / dots(direction, image), 0)
        residual = residual - length * image
        left = dots(residual, residual)
        turned = residual + jnp.where(is_open, left / square, 0) * direction
        return number + 1, x + length * direction, residual, turned, left

    def goes_on(state: tuple) -> Array:
        return (state[0] < steps) & (state[-1] > enough).any()

    residual = -start - pulls(start, 1)
    square = dots(residual, residual)
    enough = jnp.maximum(_TOLERANCE**2 * square, 1e-30)
    return lax.while_loop(goes_on, step, (0, start, residual, residual, square))[1]


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")

"""How a query scores a row under each similarity, without losing ties or tiny rows.

Rows and queries are only ever scaled by powers of two, and a set is summed rather than
averaged, so scores that are equal on an integer table stay equal in float32.
"""

import dataclasses
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..common.arrays import product
from ..common.errors import InputError, unknown_name

Similarity = Literal["dot", "cosine", "euclidean"]

# With the largest entry at 2^40, squares neither overflow nor, for a row 1e-30 times
# smaller, underflow.
_HEADROOM_BITS = 40
# Keeps the extra Euclidean coordinate on the scale of the others.
_LIFT = 2.0**_HEADROOM_BITS


def check_table(table: Array) -> None:
    """Refuse anything that is not shaped (items, dimensions)."""
    if table.ndim != 2 or 0 in table.shape:
        raise InputError(f"A table must have shape (items, dimensions), not {table.shape}.")


def checked_members(table: Array, sets: Array, weights: ArrayLike | None) -> tuple[Array, Array]:
    """For padded sets: each member's weight, 1 unless given, and whether the table lacks it."""
    check_table(table)
    if sets.ndim == 0 or not jnp.issubdtype(sets.dtype, jnp.integer):
        raise InputError(f"Sets must be rows of integers, not {sets.dtype} of shape {sets.shape}.")
    weights = jnp.broadcast_to(jnp.asarray(True if weights is None else weights), sets.shape)
    return weights, (weights != 0) & ((sets < 0) | (sets >= len(table)))


def power_of_two_scale(largest: Array, bits: int = 0) -> Array:
    """The power of two that brings `largest` to about 2^bits, within float32's range."""
    exponent = lax.bitcast_convert_type(lax.stop_gradient(largest), jnp.int32) >> 23
    return lax.bitcast_convert_type(jnp.clip(254 + bits - exponent, 1, 254) << 23, jnp.float32)


def rescale_rows(rows: Array) -> Array:
    """Scale each row exactly, so that its largest entry is near 1."""
    return rows * power_of_two_scale(jnp.abs(rows).max(-1, keepdims=True))


def inverse_norms(rows: Array) -> Array:
    """One over the length of each rescaled row. It is 0 for a zero row, with no gradient."""
    squares = jnp.sum(rows * rows, -1)
    return jnp.where(squares == 0, 0, lax.rsqrt(jnp.where(squares == 0, 1, squares)))


def row_terms(rows: Array, similarity: Similarity) -> tuple[ArrayLike, ArrayLike]:
    """Each similarity, defined: a query q ranks the rows x by gain(x) · q·x − cost(x)."""
    gain = inverse_norms(rows) if similarity == "cosine" else 1.0
    return gain, jnp.sum(rows * rows, -1) / 2 if similarity == "euclidean" else 0.0


def ranking_scores(queries: Float[Array, "q d"], rows: Array, similarity: Similarity) -> Array:
    """For shared rows (n, d), or each query's own (q, n, d). Equal own rows get equal scores."""
    # A matrix product rounds its last few rows differently, which would split equal own rows.
    products = product(queries, rows.T) if rows.ndim == 2 else jnp.sum(queries[:, None] * rows, -1)
    if similarity == "dot":
        return products
    gain, cost = row_terms(rows, similarity)
    return products * gain - cost


def similarities(
    queries: Float[Array, "q d"], rows: Float[Array, "q n d"], similarity: Similarity
) -> Float[Array, "q n"]:
    """`ranking_scores` in their usual units: inner product, cosine, or minus squared distance."""
    if similarity == "euclidean":
        # The ranking form cancels for a row near the query.
        return -jnp.sum((queries[:, None] - rows) ** 2, -1)
    if similarity == "cosine":
        queries, rows = rescale_rows(queries), rescale_rows(rows)
    return ranking_scores(queries, rows, similarity) * row_terms(queries[:, None], similarity)[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Geometry:
    """A similarity, with the shift and scale in which a table is scored.

    Rows are transformed as they are read, so the table need not be copied.
    """

    shift: Float[Array, " d"]
    scale: Float[Array, ""]
    similarity: Similarity = dataclasses.field(metadata={"static": True})
    is_applied: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether the table is already shifted and scaled."""

    @classmethod
    def plain(cls) -> "Geometry":
        """The inner product with a float32 table as it is."""
        return cls(jnp.zeros(1), jnp.ones(()), "dot", is_applied=True)

    @classmethod
    def from_table(cls, table: Array, similarity: Similarity, center: bool) -> "Geometry":
        """The geometry for scoring `table`, less its mean row if `center`."""
        low, high = table.min(0).astype(jnp.float32), table.max(0).astype(jnp.float32)
        return cls.within(
            low, high, table.mean(0, dtype=jnp.float32) if center else None, similarity
        )

    @classmethod
    def within(
        cls, low: Array, high: Array, mean: Array | None, similarity: Similarity
    ) -> "Geometry":
        """For a table whose columns have these bounds, less `mean` if it is given."""
        if similarity not in get_args(Similarity):
            raise unknown_name("similarity", similarity, get_args(Similarity))
        if similarity == "euclidean":
            # Distances ignore a shift. This one stops a far-off table from cancelling, and
            # unlike the mean it keeps integers whole.
            shift = jnp.clip(0.0, low, high)
        elif mean is not None:
            shift = jnp.clip(mean, low, high)
        else:
            shift = jnp.zeros_like(low)
        largest = jnp.maximum(high - shift, shift - low).max()
        return cls(shift, power_of_two_scale(largest, _HEADROOM_BITS), similarity)

    def place(self, rows: Array) -> Array:
        """Stored rows, shifted and scaled."""
        return rows if self.is_applied else (rows.astype(jnp.float32) - self.shift) * self.scale

    def query(self, total: Float[Array, "q d"], count: Float[Array, " q"]) -> Array:
        """The query that ranks rows by similarity to `total / count`, a mean of placed rows."""
        if self.similarity == "euclidean":
            return jnp.concatenate([total, count[:, None] * _LIFT], -1)
        return rescale_rows(total)

    def features(self, rows: Array) -> Array:
        """Vectors whose inner product with a query is the score of the stored `rows`."""
        rows = self.place(rows)
        if self.similarity == "dot":
            return rows
        rows = rescale_rows(rows) if self.similarity == "cosine" else rows
        gain, cost = (jnp.expand_dims(term, -1) for term in row_terms(rows, self.similarity))
        if self.similarity == "cosine":
            return rows * gain
        return jnp.concatenate([rows, -cost / _LIFT], -1)

    def scores(self, queries: Array, rows: Float[Array, "q n d"]) -> Float[Array, "q n"]:
        """Each query's score for its own stored rows. Equal rows get equal scores."""
        if self.similarity == "cosine":
            return ranking_scores(queries, rescale_rows(self.place(rows)), "cosine")
        return ranking_scores(queries, self.features(rows), "dot")

    def squared_distances(self, queries: Array, rows: Float[Array, "q n d"]) -> Array:
        """In the reverse order of Euclidean `scores`, which cancel for rows that nearly repeat."""
        total, count = queries[:, None, :-1], self.sizes_of(queries)[:, None]
        return jnp.sum(((count * self.place(rows) - total) * _LIFT**-0.75) ** 2, -1)

    def sizes_of(self, queries: Array) -> Float[Array, "q 1"]:
        """How many rows each Euclidean query is the mean of."""
        return queries[:, -1:] / _LIFT


@jax.jit
def unit_rows(table: Float[ArrayLike, "*batch d"]) -> Float[Array, "*batch d"]:
    """Rows of length 1, or 0. A search among them is a search by cosine."""
    rows = rescale_rows(jnp.asarray(table, jnp.float32))
    return rows * inverse_norms(rows)[..., None]

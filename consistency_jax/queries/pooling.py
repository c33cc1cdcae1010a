"""From padded sets of rows to queries. A weight of 0, or False, marks padding."""

import functools

import jax
import jax.numpy as jnp
from jax.scipy import linalg
from jaxtyping import Array, ArrayLike, Float, Int

from ..common.arrays import product
from ..holdout.ridge import ridge_in_white
from ..search.similarity import checked_members, unit_rows

Table = Float[ArrayLike, "items d"]
Members = Int[ArrayLike, "*batch longest"]
Weights = Float[ArrayLike, "*batch longest"] | None

# The tastes of a set have mostly settled by then.
_ROUNDS = 3


@jax.jit
def mean_query(table: Table, sets: Members, weights: Weights = None) -> Float[Array, "*batch d"]:
    """The weighted mean of each set's rows: zeros for an empty set, NaN for a row out of range.

    >>> table = jnp.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    >>> mean_query(table, jnp.array([[0, 1], [2, 0]]), jnp.array([[1, 1], [1, 0]])).tolist()
    [[0.5, 0.5], [2.0, 2.0]]
    """
    return _mean(*_gathered(table, sets, weights))


def rarity_weights(counts: ArrayLike, power: ArrayLike = 0.5) -> Array:
    """(1 + count)^−power, for items that this many sets hold."""
    return (1 + jnp.asarray(counts, jnp.float32)) ** -jnp.asarray(power)


def recency_weights(ages: ArrayLike, power: ArrayLike = 1.0) -> Array:
    """(1 + age)^−power, for members that this many later ones follow."""
    return (1 + jnp.asarray(ages, jnp.float32)) ** -jnp.asarray(power)


@jax.jit
def whitened_query(
    table: Table, sets: Members, weights: Weights = None, *, l2: ArrayLike = 0.1
) -> Float[Array, "*batch d"]:
    """(VᵀV + λI)⁻¹ times the mean, where λ is `l2` times the mean eigenvalue of VᵀV.

    It damps the directions that all items share, and leaves the index as it is.
    """
    basis = white_basis(table, l2)
    return product(product(mean_query(table, sets, weights), basis), basis.T)


@jax.jit
def ridge_query(
    table: Table,
    sets: Members,
    weights: Weights = None,
    *,
    confidence: ArrayLike = 10.0,
    l2: ArrayLike = 0.1,
) -> Float[Array, "*batch d"]:
    """The vector that ALS would solve for each set: (VᵀV + λI + c · Σ w v vᵀ)⁻¹ Σ w v.

    The sums are over the set, c is `confidence`, and λ is as in `whitened_query`.
    """
    basis = white_basis(table, l2)
    rows, weights = _gathered(table, sets, weights)
    solve = jnp.vectorize(ridge_in_white, signature="(m,d),(m),()->(d)")
    return product(solve(product(rows, basis), weights, confidence), basis.T)


@functools.partial(jax.jit, static_argnames="count")
def taste_queries(
    table: Table, sets: Members, weights: Weights = None, *, count: int = 3, blend: ArrayLike = 0.5
) -> Float[Array, "*batch count d"]:
    """A few queries for each set. Give an item the best score that any of them gives it.

    Members are clustered by cosine. A query is its cluster's direction, moved the share `blend`
    of the way to that of the whole set.
    """
    solve = jnp.vectorize(functools.partial(_tastes, count), signature="(m,d),(m),()->(c,d)")
    return solve(*_gathered(table, sets, weights), blend)


def _tastes(count: int, rows: Array, weights: Array, blend: Array) -> Array:
    directions, whole = unit_rows(rows), unit_rows(_mean(rows, weights))
    centres = whole[None]
    for _ in range(count - 1):
        nearest = product(directions, centres.T).max(1)
        farthest = jnp.where(weights > 0, nearest, jnp.inf).argmin()
        centres = jnp.concatenate([centres, directions[farthest][None]])
    for _ in range(_ROUNDS):
        shares = jax.nn.one_hot(product(directions, centres.T).argmax(1), count).T * weights
        centres = jnp.where(shares.any(1, keepdims=True), unit_rows(product(shares, rows)), whole)
    return unit_rows((1 - blend) * centres + blend * whole)


@jax.jit
def white_basis(table: Table, l2: ArrayLike) -> Float[Array, "d d"]:
    """B with BBᵀ = (VᵀV + λI)⁻¹."""
    table = jnp.asarray(table, jnp.float32)
    scale = jax.lax.stop_gradient(jnp.where(table.any(), jnp.abs(table).max(), 1))
    gram, eye = product(table.T / scale, table / scale), jnp.eye(table.shape[1])
    # Below this penalty, rounding decides the directions that a table lacks.
    penalty = jnp.maximum(l2, 1e-4) * jnp.maximum(jnp.trace(gram), 1) / len(eye)
    return linalg.solve_triangular(linalg.cholesky(gram + penalty * eye), eye) / scale


def _gathered(table: Table, sets: Members, weights: Weights) -> tuple[Array, Array]:
    table, sets = jnp.asarray(table), jnp.asarray(sets)
    weights, is_wrong = checked_members(table, sets, weights)
    rows = jnp.take(table, sets, 0, mode="clip").astype(jnp.float32)
    return jnp.where(is_wrong[..., None], jnp.nan, rows), weights.astype(jnp.float32)


def _mean(rows: Array, weights: Array) -> Array:
    total = weights.sum(-1, keepdims=True)
    return jnp.sum(rows * weights[..., None], -2) / jnp.where(total == 0, 1, total)

"""The precision of given sets: the base of every consistency figure for a table."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..search.rivals import BlockIndex, Rivals, SetQueries, count_rivals
from ..search.similarity import Geometry, Similarity, checked_members


@functools.partial(jax.jit, static_argnames=("similarity", "center"))
def set_precision(
    table: Float[ArrayLike, "items d"],
    sets: Int[ArrayLike, "*batch k"],
    *,
    where: Bool[ArrayLike, "*batch k"] | None = None,
    similarity: Similarity = "dot",
    center: bool = False,
) -> Float[Array, " *batch"]:
    """The share of each set among the k rows most similar to the set's mean.

    Ties are shared: if f places are left for t tied rows of which u are members, they count
    f·u/t. `where` marks the real members of padded sets, so k may differ between sets and may
    be traced. The result is NaN for a set that is empty, repeats a row or names a row outside
    the table, and for a table that is not finite. It is a step function, so its gradient is 0.

    >>> table = jnp.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    >>> set_precision(table, jnp.array([[0, 1], [0, 2]])).tolist()
    [0.5, 1.0]
    """
    table, sets = lax.stop_gradient(jnp.asarray(table)), jnp.asarray(sets)
    real, is_wrong = checked_members(table, sets, where)
    if sets.size == 0:
        return jnp.full(sets.shape[:-1], jnp.nan, jnp.float32)
    batch, width = sets.shape[:-1], sets.shape[-1]
    sets, real = sets.reshape(-1, width).astype(jnp.int32), real.reshape(-1, width).astype(bool)

    ordered = jnp.sort(jnp.where(real, sets, -1 - jnp.arange(width)))
    is_valid = (jnp.diff(ordered) > 0).all(-1) & ~is_wrong.any(-1).ravel()
    is_valid &= jnp.isfinite(table).all()
    index = BlockIndex.from_table(table, Geometry.from_table(table, similarity, center), width)
    return valid_set_precision(table, index, sets, real & is_valid[:, None]).reshape(batch)


def valid_set_precision(
    table: Array, index: BlockIndex, sets: Int[Array, "sets k"], where: Bool[Array, "sets k"]
) -> Float[Array, " sets"]:
    """`set_precision` for sets known to hold distinct rows. Empty sets cost almost nothing."""
    asked = SetQueries.from_sets(table, index.geometry, sets, where)
    return retrieved_share(count_rivals(table, index, table, asked), asked.places)


def retrieved_share(rivals: Rivals, places: Int[Array, "sets k"]) -> Float[Array, " sets"]:
    """Mean chance that a member takes one of its `places`. Ties include the member itself."""
    chance = jnp.clip((places - rivals.above) / jnp.maximum(rivals.tied, 1), 0, 1)
    return chance.sum(-1) / places.max(-1)

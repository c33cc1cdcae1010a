"""Accuracy of each list, from `Rankings` or from the 0-based ranks of its relevant items.

Plain ranks lie along the last axis, and `where` marks those that are not padding.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from consistency_jax.common.errors import InputError

from .rankings import CUTOFF, NO_RANK, Rankings

Ranks = Int[ArrayLike, "*batch relevant"] | Rankings
Where = Bool[Array, "*batch relevant"] | None
ByList = Float[Array, " *batch"]


def hit_rate(ranks: Ranks, *, cutoff: int = CUTOFF, where: Where = None) -> ByList:
    """1 if a relevant item is among the first `cutoff`, else 0."""
    return _hits(ranks, cutoff, where)[1].any(-1).astype(jnp.float32)


def recall(ranks: Ranks, *, cutoff: int = CUTOFF, where: Where = None) -> ByList:
    """The share of the relevant items that are among the first `cutoff`.

    >>> recall(jnp.array([0, 7]), cutoff=3).item()
    0.5
    """
    _, is_hit, relevant = _hits(ranks, cutoff, where)
    return is_hit.sum(-1) / jnp.maximum(relevant, 1)


def precision(ranks: Ranks, *, cutoff: int = CUTOFF, where: Where = None) -> ByList:
    """The share of the first `cutoff` places that hold a relevant item.

    >>> precision(jnp.array([0, 7]), cutoff=4).item()
    0.25
    """
    return _hits(ranks, cutoff, where)[1].sum(-1) / cutoff


def reciprocal_rank(ranks: Ranks, *, cutoff: int = CUTOFF, where: Where = None) -> ByList:
    """1 / (rank + 1) of the first relevant item, or 0 past the cut-off. Its mean is the MRR.

    >>> reciprocal_rank(jnp.array([7, 3])).item()
    0.25
    """
    ranks, is_hit, _ = _hits(ranks, cutoff, where)
    return jnp.max(1 / (ranks + 1.0), -1, where=is_hit, initial=0)


def average_precision(ranks: Ranks, *, cutoff: int = CUTOFF, where: Where = None) -> ByList:
    """The precision down to each relevant item, averaged over all of them. Its mean is the MAP.

    An item past the cut-off counts as 0.

    >>> average_precision(jnp.array([0, 3, 50])).item()
    0.5
    """
    ranks, is_hit, relevant = _hits(ranks, cutoff, where)
    rising = jnp.sort(jnp.where(is_hit, ranks + 1.0, jnp.inf))
    return (jnp.arange(1, rising.shape[-1] + 1) / rising).sum(-1) / jnp.maximum(relevant, 1)


def ndcg(ranks: Ranks, *, cutoff: int = CUTOFF, where: Where = None) -> ByList:
    """Σ 1 / log₂(rank + 2) over ranks below `cutoff`, as a share of the best possible.

    >>> round(ndcg(jnp.array([0, 2]), cutoff=3).item(), 4)
    0.9197
    """
    ranks, is_hit, relevant = _hits(ranks, cutoff, where)
    best = jnp.arange(ranks.shape[-1])

    def gain(ranks: Array, counts: Array) -> Array:
        return jnp.where(counts, 1 / jnp.log2(ranks + 2.0), 0).sum(-1)

    ideal = gain(best, best < jnp.minimum(relevant, cutoff)[..., None])
    return gain(ranks, is_hit) / jnp.maximum(ideal, 1)


def list_ndcg(hits: Any, relevant: Any) -> Any:
    """`ndcg` from which places of each list hold a relevant item. NumPy input compiles nothing."""
    places = np.arange(hits.shape[-1])
    discounts = 1 / np.log2(places + 2)
    return (hits * discounts).sum(-1) / ((relevant[..., None] > places) * discounts).sum(-1)


def check_depth(rankings: Rankings, cutoff: int) -> None:
    if not 1 <= cutoff <= rankings.depth:
        raise InputError(
            f"Rankings to a depth of {rankings.depth} have no cut-off {cutoff}. Rank with a "
            "larger `depth`, or evaluate with it among the `cutoffs`."
        )


def _hits(ranks: Ranks, cutoff: int, where: Where) -> tuple[Array, Array, Array]:
    """The ranks, which of them lie before the cut-off, and each list's count of relevant items."""
    if isinstance(ranks, Rankings):
        check_depth(ranks, cutoff)
        if where is not None:
            raise InputError("`where` goes with plain ranks. Rankings know their own padding.")
        own = jnp.asarray(ranks.ranks)
        return own, own < min(cutoff, NO_RANK), jnp.asarray(ranks.held_out)
    own = jnp.asarray(ranks)
    where = jnp.broadcast_to(True if where is None else where, own.shape)
    return own, where & (own < cutoff), where.sum(-1)

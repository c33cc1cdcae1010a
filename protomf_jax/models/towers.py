"""What all models share: two towers over embedding rows, and the tree of their parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from consistency_jax.common.arrays import take_rows
from consistency_jax.common.results import Result

from ..hyperparameters import Hyperparameters

OF_EACH_ITEM = ("gain", "bias")
"""The pooling's parameters that have one entry for each item."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Encoding(Result):
    """A tower's output for some users or items."""

    vectors: Float[Array, "n width"]
    """A score is the inner product of a user's vector and an item's."""
    similarities: Float[Array, "n prototypes"]
    """1 + cosine to each prototype of this side, after K-filtering; in ACF, the coefficients."""
    prototypes: Float[Array, "prototypes d"]

    @classmethod
    def plain(cls, vectors: Float[Array, "n width"]) -> "Encoding":
        """Of a side without prototypes."""
        return cls(vectors, vectors[:, :0], vectors[:0])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Parameters(Result):
    """The embedding tables, and the Flax parameters of the towers that read their rows."""

    users: Float[Array, "users user_width"]
    items: Float[Array, "items item_width"]
    towers: dict[str, Any]
    history: dict[str, Array] | None = None
    """Those of `HistoryPooling`, if users are histories. `users` then holds their pooled rows."""


class TwoTowers(nn.Module):
    """A model whose towers take embedding rows, not ids."""

    dim: int = 64

    @property
    def row_widths(self) -> tuple[int, int]:
        """Of the user table and the item table."""
        return self.dim, self.dim

    @nn.nowrap
    def for_unit_length(self) -> "TwoTowers":
        """The form for histories, whose inputs and outputs are at unit length. It must drop any
        part that all outputs share, since that would leave them all pointing one way."""
        return self

    @nn.nowrap
    def for_values(self, hyper: Hyperparameters) -> "TwoTowers":
        """A faster form that holds only for the plain numbers among these hyperparameters."""
        return self

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        raise NotImplementedError

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        raise NotImplementedError

    def __call__(
        self, user_rows: Array, item_rows: Array, hyper: Hyperparameters
    ) -> tuple[Encoding, Encoding]:
        """Encode users and items. Scores are `users.vectors @ items.vectors.T`."""
        return self.user_tower(user_rows, hyper), self.item_tower(item_rows, hyper)

    def for_pairs(
        self, user_rows: Array, item_rows: Array, hyper: Hyperparameters
    ) -> tuple[Encoding, Encoding, Array, Array]:
        """For few users and many items: both encodings, and two factors of the same scores that
        may cost less than the vectors."""
        users, items = self(user_rows, item_rows, hyper)
        return users, items, users.vectors, items.vectors


def encode(
    model: TwoTowers, params: Parameters, hyper: Hyperparameters
) -> tuple[Encoding, Encoding]:
    """Every user and item as served, at full float32 precision on any device.

    With histories the vectors have one more entry: 1 for a user, and the bias for an item.
    """
    with jax.default_matmul_precision("highest"):
        if params.history is None:
            sides: Any = model.apply({"params": params.towers}, params.users, params.items, hyper)
            return sides
        users = unit_tower(model, params.towers, "user", params.users, hyper)
        items = unit_tower(model, params.towers, "item", unit_rows(params.items), hyper)
    bias = params.history["bias"][: len(params.items)]
    bias = jnp.pad(bias, (0, len(params.items) - len(bias)))  # Devices may have padded the table.
    return _with_entry(users, jnp.ones(len(params.users))), _with_entry(items, bias)


def _with_entry(side: Encoding, last: Array) -> Encoding:
    # XLA's GPU compiler fails where it fuses a concatenation with the scaling to unit length.
    vectors = jax.lax.optimization_barrier(side.vectors)
    return dataclasses.replace(side, vectors=jnp.column_stack([vectors, last]))


def unit_tower(
    model: TwoTowers,
    towers: dict[str, Any],
    side: str,
    rows: Float[Array, "n d"],
    hyper: Hyperparameters,
    on_lengths: Callable[[Array], Array] = lambda lengths: lengths,
) -> Encoding:
    """The `user` or `item` tower of a history model: a score is `score_scale` × a cosine.

    Without the scaling, a tower could grow its weights and so undo the softmax's temperature.
    """
    unscaled, model = dataclasses.replace(hyper, score_scale=1.0), model.for_unit_length()
    found: Any = model.apply({"params": towers}, rows, unscaled, method=f"{side}_tower")
    scales = on_lengths(inverse_lengths(found.vectors))
    scales *= hyper.score_scale if side == "user" else 1
    return dataclasses.replace(found, vectors=found.vectors * scales)


def some_rows(params: Parameters, users: Array, items: Array) -> Parameters:
    """The parameters with which `encode` gives these users and items alone."""
    own = map_items(lambda table: take_rows(table, items), params)
    return dataclasses.replace(own, users=take_rows(params.users, users))


def map_items(function: Callable[..., Any], params: Parameters, *others: Parameters) -> Parameters:
    """With `function` applied to each array that has one row for each item, as in `tree.map`."""
    sides: list[Any] = [params, *others]
    history = params.history and params.history | {
        name: function(*(own.history[name] for own in sides)) for name in OF_EACH_ITEM
    }
    return dataclasses.replace(
        params, items=function(*(own.items for own in sides)), history=history
    )


def widened(params: Parameters, is_known: np.ndarray) -> Parameters:
    """For more items, of which these are the parameters' own. The others get zeros."""

    def spread(table: Array) -> np.ndarray:
        wider = np.zeros((len(is_known), *table.shape[1:]), table.dtype)
        wider[is_known] = table
        return wider

    return map_items(spread, params)


def inverse_lengths(rows: Array) -> Array:
    """With the epsilon inside the root, a zero row has a finite gradient."""
    return jax.lax.rsqrt(jnp.sum(rows * rows, -1, keepdims=True) + 1e-12)


def unit_rows(rows: Array) -> Array:
    return rows * inverse_lengths(rows)

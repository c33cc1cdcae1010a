"""What all models share: two towers over embedding rows, and the tree of their parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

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

    users: Float[Array, "users user_width"] | None
    """None if users are histories."""
    items: Float[Array, "items item_width"]
    towers: dict[str, Any]
    history: dict[str, Array] | None = None
    """Those of `HistoryPooling`, if users are histories."""
    members: Float[Array, "items k"] | None = None
    """The prototypes that each item has in `SparseProtoMF`. They are whole numbers, held as floats
    so that `jax.grad` takes the tree, and no optimiser may move them."""
    weights: Float[Array, "items k"] | None = None
    """The item's weight in each of those, up to its sign and a factor for the item."""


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

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        raise NotImplementedError

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        raise NotImplementedError

    def __call__(
        self, user_rows: Array, item_rows: Array, hyper: Hyperparameters
    ) -> tuple[Encoding, Encoding]:
        """Encode users and items. Scores are `users.vectors @ items.vectors.T`."""
        return self.user_tower(user_rows, hyper), self.item_tower(item_rows, hyper)


class SignedTowers(TwoTowers):
    """Towers whose outputs share a constant part, which histories must do without."""

    signed: bool = dataclasses.field(default=False, kw_only=True)
    """Take rows at unit length, and score with cosines less the 1, or with how far ACF's
    coefficients are from even."""

    @nn.nowrap
    def for_unit_length(self) -> TwoTowers:
        return self.clone(signed=True)


def item_tables(params: Parameters) -> dict[str, Any]:
    """The arrays of which a step reads only some items' rows."""
    return {name: getattr(params, name) for name in ("items", "members", "weights")}


def map_items(function: Callable[..., Any], params: Any, *others: Any) -> Any:
    """Apply `function` to each array that has one row for each item, as `jax.tree.map` does.

    The trees are `Parameters`, or a baseline's arrays.
    """
    if not isinstance(params, Parameters):
        return jax.tree.map(function, params, *others)
    trees: list[Any] = [params, *others]
    history = params.history and params.history | {
        name: function(*(tree.history[name] for tree in trees)) for name in OF_EACH_ITEM
    }
    tables = jax.tree.map(function, *(item_tables(tree) for tree in trees))
    return dataclasses.replace(params, history=history, **tables)


def widened(params: Any, is_known: np.ndarray) -> Any:
    """With rows of zeros for the items that are not known."""

    def spread(table: Array) -> np.ndarray:
        wider = np.zeros((len(is_known), *table.shape[1:]), table.dtype)
        wider[is_known] = table
        return wider

    return map_items(spread, params)


def first_tower_parameters(key: Array, towers: TwoTowers, hyper: Hyperparameters) -> dict[str, Any]:
    rows = (jnp.ones((1, width)) for width in towers.row_widths)
    return dict(towers.init(key, *rows, hyper).get("params", {}))


def inverse_lengths(rows: Array) -> Array:
    """With the epsilon inside the root, a zero row has a finite gradient."""
    return jax.lax.rsqrt(jnp.sum(rows * rows, -1, keepdims=True) + 1e-12)


def unit_rows(rows: Array) -> Array:
    return rows * inverse_lengths(rows)

"""What all models share: two towers over embedding rows, and the tree of their parameters."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..hyperparameters import Hyperparameters


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Encoding:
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
class Parameters:
    """The embedding tables, and the Flax parameters of the towers that read their rows."""

    users: Float[Array, "users user_width"]
    items: Float[Array, "items item_width"]
    towers: dict[str, Any]


class TwoTowers(nn.Module):
    """A model whose towers take embedding rows, not ids."""

    dim: int = 64

    @property
    def row_widths(self) -> tuple[int, int]:
        """Of the user table and the item table."""
        return self.dim, self.dim

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        raise NotImplementedError

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        raise NotImplementedError

    def __call__(
        self, user_rows: Array, item_rows: Array, hyper: Hyperparameters
    ) -> tuple[Encoding, Encoding]:
        """Encode users and items. Scores are `users.vectors @ items.vectors.T`."""
        return self.user_tower(user_rows, hyper), self.item_tower(item_rows, hyper)


def encode(
    model: TwoTowers, params: Parameters, hyper: Hyperparameters
) -> tuple[Encoding, Encoding]:
    """Every user and item as served, at full float32 precision on any device."""
    with jax.default_matmul_precision("highest"):
        encodings: Any = model.apply({"params": params.towers}, params.users, params.items, hyper)
    return encodings


def inverse_lengths(rows: Array) -> Array:
    """With the epsilon inside the root, a zero row has a finite gradient."""
    return jax.lax.rsqrt(jnp.sum(rows * rows, -1, keepdims=True) + 1e-12)


def unit_rows(rows: Array) -> Array:
    return rows * inverse_lengths(rows)

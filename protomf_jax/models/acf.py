"""Anchor-based collaborative filtering (Barkan et al., 2021)."""

import flax.linen as nn
from jaxtyping import Array, Float

from ..hyperparameters import Hyperparameters
from .towers import Encoding, TwoTowers


class ACF(TwoTowers):
    """Score = (Aᵀ softmax(A u))·(Aᵀ softmax(A t)), with one anchor matrix A for both sides."""

    anchors: int = 64
    anchor_std: float = 0.1

    def setup(self) -> None:
        draw = nn.initializers.normal(self.anchor_std)
        self.matrix = self.param("anchors", draw, (self.anchors, self.dim))

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        coefficients = nn.softmax(rows @ self.matrix.T)
        return Encoding(coefficients @ self.matrix, coefficients, self.matrix)

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return self.user_tower(rows, hyper)

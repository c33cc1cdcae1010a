"""Anchor-based collaborative filtering (Barkan et al., 2021)."""

import flax.linen as nn
from jaxtyping import Array, ArrayLike, Float

from ..hyperparameters import Hyperparameters
from .towers import Encoding, SignedTowers


class ACF(SignedTowers):
    """Score = (Aᵀ softmax(A u))·(Aᵀ softmax(A t)), with one anchor matrix A for both sides."""

    anchors: int = 64
    anchor_std: float = 0.1

    def setup(self) -> None:
        draw = nn.initializers.normal(self.anchor_std)
        self.matrix = self.param("anchors", draw, (self.anchors, self.dim))

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return self._mixtures(rows, hyper.score_scale)

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return self._mixtures(rows, 1.0)

    def _mixtures(self, rows: Float[Array, "n d"], scale: ArrayLike) -> Encoding:
        coefficients = nn.softmax(rows @ self.matrix.T)
        mixture = coefficients * self.anchors - 1 if self.signed else coefficients
        return Encoding(mixture @ (self.matrix * scale), coefficients, self.matrix)

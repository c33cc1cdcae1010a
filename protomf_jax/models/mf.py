"""Matrix factorisation."""

from jaxtyping import Array, Float

from ..hyperparameters import Hyperparameters
from .towers import Encoding, TwoTowers


class MF(TwoTowers):
    """Score = u·t."""

    def user_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return Encoding.plain(rows * hyper.score_scale)

    def item_tower(self, rows: Float[Array, "n d"], hyper: Hyperparameters) -> Encoding:
        return Encoding.plain(rows)

"""A history model at a moment in time."""

import dataclasses
import functools

import numpy as np
from scipy import sparse

from ..data.interactions import with_values
from ..data.strengths import strengths_in
from ..models.fitted import FittedModel
from ..models.forecast import Forecast
from ..models.towers import Encoding
from .towers import TowerModel
from .vectors import InnerProduct


@dataclasses.dataclass(frozen=True)
class AtMoment(InnerProduct):
    """Vectors gain a last entry: how far a user's visit is over, and an item's fashion."""

    model: TowerModel
    forecast: Forecast

    def user_vectors(
        self,
        users: np.ndarray | None,
        histories: sparse.csr_array,
        last_seen: np.ndarray | None = None,
    ) -> np.ndarray:
        """New users are within a visit, unless they were `last_seen` earlier."""
        plain, pauses = self.model.user_vectors(users, histories), self._pauses(users, last_seen)
        pauses = np.broadcast_to(pauses, len(plain))
        return self.forecast.user_vectors(plain, _weights(histories) @ self._tastes, pauses)

    def item_vectors(self) -> np.ndarray:
        return self._items

    def later(self, moment: float) -> "AtMoment":
        """After the log's end only the pauses grow, so the items' vectors are shared."""
        moved = AtMoment(self.model, self.forecast._replace(moment=moment))
        vars(moved).update(_tastes=self._tastes, _items=self._items)
        return moved

    def encodings(self) -> tuple[Encoding, Encoding]:
        return self.model.encodings()

    def contributions(
        self, users: np.ndarray | None, history: sparse.csr_array, vector: np.ndarray
    ) -> np.ndarray:
        """As `TowerModel.contributions`, with what each entry adds as lasting taste."""
        query, weights = self.model.user_vectors(users, history)[:, :-1], _weights(history)
        (recent,), (lasting,) = self.forecast.blend(
            query, weights @ self._tastes, self._pauses(users)
        )
        shares = self.model.contributions(users, history, vector)
        return recent * shares + lasting * weights.data * (self._tastes[history.indices] @ vector)

    def _pauses(self, users: np.ndarray | None, last_seen: np.ndarray | None = None) -> np.ndarray:
        if users is not None:
            last_seen = self.forecast.last_seen[users]
        return np.zeros(1, np.float32) if last_seen is None else self.forecast.pauses(last_seen)

    @functools.cached_property
    def _tastes(self) -> np.ndarray:
        return self.forecast.tastes(self.model.item_vectors())

    @functools.cached_property
    def _items(self) -> np.ndarray:
        return self.forecast.item_vectors(self.model.item_vectors())


def knows_moments(model: FittedModel) -> bool:
    return isinstance(model, TowerModel) and model.params.history is not None


def _weights(histories: sparse.csr_array) -> sparse.csr_array:
    strengths = strengths_in(histories)
    ones = np.ones(histories.nnz, np.float32)
    return with_values(histories, ones if strengths is None else strengths)

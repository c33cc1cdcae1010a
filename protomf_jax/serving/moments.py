"""A history model at a moment in time."""

import dataclasses
import functools
from typing import Any

import numpy as np
from scipy import sparse

from ..data.interactions import with_values
from ..data.splits import Split
from ..data.strengths import strengths_in
from ..models.fitted import FittedModel
from ..models.forecast import Forecast, forecast_for_lists, forecast_for_part
from ..models.towers import Encoding
from .towers import TowerModel
from .vectors import InnerProduct


@dataclasses.dataclass(frozen=True)
class AtMoment(InnerProduct):
    """Vectors gain a last entry: how far a user's visit is over, and an item's fashion."""

    model: TowerModel
    forecast: Forecast
    has_read_validation: bool = True

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        plain = self.model.user_vectors(users, histories)
        pauses = np.broadcast_to(self._pauses(users), len(plain))
        return self.forecast.user_vectors(plain, _weights(histories) @ self._tastes, pauses)

    def item_vectors(self) -> np.ndarray:
        return self._items

    def changed(self, **timing: Any) -> "AtMoment":
        """At a `moment` after the log's end, or for other users, who were `last_seen` then.

        Only the pauses change, so the items' vectors are shared.
        """
        moved = AtMoment(self.model, self.forecast._replace(**timing))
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

    def _pauses(self, users: np.ndarray | None) -> np.ndarray:
        """A bare history is a visit in progress."""
        if users is None:
            return np.zeros(1, np.float32)
        return self.forecast.pauses(self.forecast.last_seen[users])

    @functools.cached_property
    def _tastes(self) -> np.ndarray:
        return self.forecast.tastes(self.model.item_vectors())

    @functools.cached_property
    def _items(self) -> np.ndarray:
        return self.forecast.item_vectors(self.model.item_vectors())


def timed(model: FittedModel, split: Split, when: str | float | None) -> FittedModel:
    """For a part, at a moment, or at the log's end. Only histories with dates change by that."""
    if not isinstance(model, TowerModel) or model.params.history is None:
        return model
    forecast = (
        forecast_for_part(split, when) if isinstance(when, str) else forecast_for_lists(split, when)
    )
    return model if forecast is None else AtMoment(model, forecast, when != "validation")


def _weights(histories: sparse.csr_array) -> sparse.csr_array:
    strengths = strengths_in(histories)
    ones = np.ones(histories.nnz, np.float32)
    return with_values(histories, ones if strengths is None else strengths)

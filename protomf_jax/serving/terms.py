"""A score as a sum with one term per prototype, and the items that stand for each."""

import collections
import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ..data.groups import Groups
from ..models.towers import Encoding

_DESCRIBING_ITEMS, _DESCRIBING_GROUPS = 20, 3
_WITH_PROTOTYPES = ("protomf", "u-protomf", "i-protomf", "uprotomf", "iprotomf")


class Prototype(NamedTuple):
    kind: str
    """`user prototype` or `item prototype`; `anchor` in ACF, `factor` elsewhere; or `bias`."""
    number: int
    items: np.ndarray
    """The nearest, nearest first."""
    groups: list[str]
    """The commonest among those."""


@dataclasses.dataclass(frozen=True)
class Terms:
    """Term l of a score is `of_users(user vector)[l] * items[item, l]`."""

    basis: np.ndarray | None
    items: np.ndarray
    mean_user: np.ndarray
    mean_item: np.ndarray
    prototypes: list[Prototype]

    @classmethod
    def from_encodings(
        cls, model: str, users: Encoding, items: Encoding, params: Any, groups: Groups | None
    ) -> "Terms":
        """`model` is its name. Where users are histories, the last entry of a vector is a bias."""
        vectors, biased = np.asarray(items.vectors), has_bias(params)
        basis, (sides, bias) = None, np.split(vectors, [vectors.shape[1] - biased], axis=1)
        nearness, counts = sides.copy(), (len(users.prototypes), len(items.prototypes))
        kinds = {"factor": sides.shape[1]}
        if model.lower() == "acf" and counts[1]:
            anchors, nearness = np.asarray(items.prototypes), np.asarray(items.similarities)
            mixtures = nearness
            if biased:
                # Such a model mixes by how far the coefficients are from even, at unit length.
                mixtures = nearness * len(anchors) - 1
                mixtures *= _lengths(sides) / _lengths(mixtures @ anchors)
            basis = linalg.block_diag(anchors, np.eye(int(biased)))
            kinds, sides = {"anchor": len(anchors)}, mixtures
        elif model.lower() in _WITH_PROTOTYPES and sum(counts) == sides.shape[1]:
            kinds = dict(zip(("user prototype", "item prototype"), counts, strict=True))
            if counts[1]:
                # The served similarities may be filtered, so nearness is taken afresh.
                rows = np.asarray(params.items)
                nearness[:, counts[0] :] = rows @ np.asarray(items.prototypes).T / _lengths(rows)
        names = [(kind, number) for kind, count in kinds.items() for number in range(count)]
        nearest = (np.argsort(-column, kind="stable")[:_DESCRIBING_ITEMS] for column in nearness.T)
        prototypes = [
            Prototype(*name, own, _commonest(groups, own))
            for name, own in zip(names, nearest, strict=True)
        ]
        if biased:
            sides = np.hstack([sides, bias])
            prototypes.append(Prototype("bias", 0, np.zeros(0, int), []))
        mean_user = np.asarray(users.vectors).mean(0, dtype=float)
        return cls(basis, sides, mean_user, sides.mean(0), prototypes)

    def of_users(self, vector: np.ndarray) -> np.ndarray:
        vector = np.asarray(vector, float)
        return vector if self.basis is None else self.basis @ vector

    def columns(self, user: np.ndarray, item: int) -> dict[str, np.ndarray]:
        """Each term; its part beyond an average user and item; and whether both lean towards it."""
        own, side = self.of_users(user), self.items[item]
        user_lean, item_lean = own - self.of_users(self.mean_user), side - self.mean_item
        return {
            "contribution": own * side,
            "specific": user_lean * item_lean,
            "shared": (user_lean > 0) & (item_lean > 0),
        }


def has_bias(params: Any) -> bool:
    """Whether the last entry of an item's vector is its bias."""
    return getattr(params, "history", None) is not None


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def _commonest(groups: Groups | None, items: np.ndarray) -> list[str]:
    if groups is None:
        return []
    counts = collections.Counter(groups.membership[items].indices.tolist())
    return [groups.names[group] for group, _ in counts.most_common(_DESCRIBING_GROUPS)]

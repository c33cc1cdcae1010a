"""A score as a sum with one term per prototype, and the items that stand for each."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from ..models.towers import Encoding
from ..run import Run

_DESCRIBING_ITEMS, _DESCRIBING_GROUPS = 20, 3


class Prototype(NamedTuple):
    kind: str
    """`user prototype` or `item prototype`; `anchor` in ACF and `factor` in MF."""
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
    offsets: np.ndarray | None
    """Those of inclusion, which make one last term."""

    @classmethod
    def of(cls, run: Run, users: Encoding, items: Encoding) -> "Terms":
        offsets, own = (run.inclusion.offsets, slice(-1)) if run.inclusion else (None, slice(None))
        basis, sides = None, np.asarray(items.vectors)[:, own]
        nearness = sides.copy()
        if run.config.model == "acf":
            basis, sides = np.asarray(items.prototypes), np.asarray(items.similarities)
            kinds, nearness = {"anchor": len(basis)}, sides
        elif run.config.model == "mf":
            kinds = {"factor": sides.shape[1]}
        else:
            kinds = {
                "user prototype": len(users.prototypes),
                "item prototype": len(items.prototypes),
            }
            if len(items.prototypes):
                # The served similarities may be filtered, so nearness is taken afresh.
                rows = np.asarray(run.params.items)
                lengths = np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
                nearness[:, len(users.prototypes) :] = (
                    rows @ np.asarray(items.prototypes).T / lengths
                )
        names = [(kind, number) for kind, count in kinds.items() for number in range(count)]
        nearest = (np.argsort(-column, kind="stable")[:_DESCRIBING_ITEMS] for column in nearness.T)
        prototypes = [
            Prototype(*name, own, _commonest_groups(run, own))
            for name, own in zip(names, nearest, strict=True)
        ]
        mean_user = np.asarray(users.vectors).mean(0)
        return cls(basis, sides, mean_user, sides.mean(0), prototypes, offsets)

    def of_users(self, vector: np.ndarray) -> np.ndarray:
        vector = np.asarray(vector if self.offsets is None else vector[:-1], float)
        return vector if self.basis is None else self.basis @ vector

    def columns(self, user: np.ndarray, item: int) -> dict[str, np.ndarray]:
        """Each term; its part beyond an average user and item; and whether both lean towards it."""
        own, side = self.of_users(user), self.items[item]
        user_lean, item_lean = own - self.of_users(self.mean_user), side - self.mean_item
        columns = {
            "contribution": own * side,
            "specific": user_lean * item_lean,
            "shared": (user_lean > 0) & (item_lean > 0),
        }
        if self.offsets is None:
            return columns
        # No user leans towards an offset, but one that lifts the item is a reason to name.
        last = self.offsets[item], self.offsets[item], self.offsets[item] > 0
        return {n: np.append(v, extra) for (n, v), extra in zip(columns.items(), last, strict=True)}


def _commonest_groups(run: Run, items: np.ndarray) -> list[str]:
    if run.groups is None:
        return []
    counts = collections.Counter(run.groups.membership[items].indices.tolist())
    return [run.groups.names[group] for group, _ in counts.most_common(_DESCRIBING_GROUPS)]

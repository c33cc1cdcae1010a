"""Prototypes that collide or go unused, and the groups that each one serves."""

from typing import Any

import numpy as np
import pandas as pd

from consistency_jax.common.arrays import directions

from ..data.groups import Groups

COLLIDING_COSINE = 0.9
_COLUMNS = ("kind", "prototype", "share", "unused", "closest", "cosine", "collides", "serves")
_NAMED_GROUPS = 3


def diagnose_prototypes(sides: list[tuple[str, Any, Any, Groups | None]]) -> pd.DataFrame:
    """A side is its prototypes' kind, their vectors, the nearness to them, and its groups."""
    rows = [row for side in sides if len(side[1]) for row in _of_side(*side)]
    return pd.DataFrame(rows, columns=list(_COLUMNS))


def _of_side(kind: str, prototypes: Any, nearness: Any, groups: Groups | None) -> list[tuple]:
    units = directions(np.asarray(prototypes, float))
    cosines = units @ units.T
    np.fill_diagonal(cosines, -1)
    nearest, rows = np.asarray(nearness.argmax(1)), []
    for number, row in enumerate(cosines):
        members = np.flatnonzero(nearest == number)
        use = len(members) / len(nearest), not len(members)
        crowding = int(row.argmax()), row.max(), row.max() >= COLLIDING_COSINE
        rows.append((kind, number, *use, *crowding, _served(groups, members)))
    return rows


def _served(groups: Groups | None, members: np.ndarray) -> list[dict[str, Any]]:
    if groups is None or not len(members):
        return []
    shares, usual = groups.membership[members].mean(0), groups.membership.mean(0)
    return [
        {"group": groups.names[g], "share": float(shares[g]), "lift": float(shares[g] / usual[g])}
        for g in np.argsort(-shares, kind="stable")[:_NAMED_GROUPS]
        if shares[g] > 0
    ]

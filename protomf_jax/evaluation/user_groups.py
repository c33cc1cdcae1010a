"""How well each group of users is served."""

import dataclasses

import numpy as np

from ..data.groups import Groups
from .accuracy import Accuracy, Rankings


@dataclasses.dataclass(frozen=True)
class UserGroupFigures:
    group: str | None
    """None stands for the users without a group."""
    role: str | None
    users: int
    sampled: Accuracy
    full: Accuracy


def user_group_figures(
    rankings: Rankings, evaluated: np.ndarray, is_sampled: np.ndarray, groups: Groups
) -> list[UserGroupFigures]:
    """`evaluated` holds the user of each row of `rankings`."""
    members = groups.membership[evaluated].tocsc()
    rows = np.split(members.indices, members.indptr[1:-1])
    found = list(zip(groups.names, groups.membership.sum(0).tolist(), rows, strict=True))
    if ungrouped := groups.items_without_group:
        found.append((None, ungrouped, np.flatnonzero(members.sum(1) == 0)))  # type: ignore[arg-type]
    roles = dict.fromkeys(groups.under, "under") | dict.fromkeys(groups.over, "over")
    return [
        UserGroupFigures(
            *(name, roles.get(name), size),
            Accuracy.of(rankings.sampled[own[is_sampled[own]]]),
            Accuracy.of(rankings.full[own]),
        )
        for name, size, own in found
    ]

"""The listeners' side: how well each group of users is served, and with what mix of items."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.measure.estimate import mean_and_stderr

from ..data.candidates import Candidates
from ..data.groups import Groups
from .accuracy import Accuracy, SampledAccuracy
from .fairness import LEAST_HELD_OUT, per_user
from .rankings import CUTOFF, Rankings

# ISO 3166 reserves UK for the country that it codes as GB, and Last.fm data uses both.
_SAME_PLACE = {"uk": "gb"}


@dataclasses.dataclass(frozen=True)
class Mix:
    """Means over users, with standard errors. A figure without users is NaN."""

    gap: float
    """The total variation distance between the groups' shares of a top 10 and of the history."""
    gap_stderr: float
    local: float
    """The share of a top 10 in the item group that has the name of the user's own group."""
    local_stderr: float
    local_history: float
    """That share of the history."""
    local_history_stderr: float

    @classmethod
    def from_users(cls, by_user: np.ndarray) -> "Mix":
        return cls(*(x for row in by_user.T for x in mean_and_stderr(row[np.isfinite(row)])))


@dataclasses.dataclass(frozen=True)
class UserGroupFigures:
    group: str | None
    """None stands for the users without a group."""
    role: str | None
    users: int
    sampled: Accuracy
    full: Accuracy
    mix: Mix | None = None
    too_small: bool = False
    """Whether it has too few evaluated users to measure."""


def user_group_figures(
    full: np.ndarray, sampled: np.ndarray, candidates: Candidates, groups: Groups, mixes: Any
) -> list[UserGroupFigures]:
    """`full` and `sampled` hold a row of hits and one of NDCGs, for the evaluated users."""
    members, is_sampled = groups.membership[candidates.users].tocsc(), candidates.is_full
    rows = np.split(members.indices, members.indptr[1:-1])
    named = list(zip(groups.names, groups.membership.sum(0).tolist(), rows, strict=True))
    if ungrouped := groups.items_without_group:
        named.append((None, ungrouped, np.flatnonzero(members.sum(1) == 0)))  # type: ignore[arg-type]
    roles = dict.fromkeys(groups.under, "under") | dict.fromkeys(groups.over, "over")
    return [
        UserGroupFigures(
            *(name, roles.get(name), size),
            SampledAccuracy.from_users(*sampled[:, users[is_sampled[users]]]),
            Accuracy.from_users(*full[:, users]),
            None if mixes is None else Mix.from_users(mixes[users]),
            len(users) < LEAST_HELD_OUT,
        )
        for name, size, users in named
    ]


def mixes_by_user(
    rankings: Rankings, history: sparse.csr_array, groups: Groups, user_groups: Groups | None
) -> np.ndarray:
    """The three figures of `Mix` for each evaluated user."""
    evaluated, lists = rankings.users, rankings.top_items[:, :CUTOFF]
    ungrouped = sparse.csr_array((groups.membership.sum(1) == 0)[:, None])
    # An item in several groups is divided among them, so that a mix adds up to 1.
    parts = _row_shares(sparse.hstack([groups.membership, ungrouped], "csr", float))
    listed = _row_shares(per_user(lists, 1, history.shape[1]) @ parts)
    chosen = _row_shares(history[evaluated] @ parts)
    local = np.full((2, len(evaluated)), np.nan)
    if user_groups is not None:
        of_users, of_items = ([*map(_place, side.names)] for side in (user_groups, groups))
        same = sparse.csr_array(np.pad(np.equal.outer(of_users, of_items), ((0, 0), (0, 1))))
        homes = user_groups.membership[evaluated] @ same
        local = np.where(
            homes.sum(1) > 0, [(mix * homes).sum(1) for mix in (listed, chosen)], np.nan
        )
    return np.column_stack([abs(listed - chosen).sum(1) / 2, *local])


def _row_shares(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / np.maximum(matrix.sum(1), 1e-30)) @ matrix


def _place(name: str) -> str:
    return _SAME_PLACE.get(name.casefold(), name.casefold())

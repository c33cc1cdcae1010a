"""How each group of items fares: mean rank, exposure beside demand, and hit rate."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import ceil_div

from ..data.candidates import Candidates
from ..data.groups import Groups
from ..data.interactions import with_values
from .rankings import CUTOFF, Ranked

_TAIL_PARTS = 10
# Pieces of this many users stay in the cache, and up to this many labels a dense product is faster.
_USERS_AT_ONCE, _FEW_LABELS = 8192, 16
# More than all doubled ranks of a user, so that one product gives both their sum and their count.
_COUNTED = 2**16
LEAST_HELD_OUT = 30
"""With fewer, a hit rate's margin is about as large as the rate."""


@dataclasses.dataclass(frozen=True)
class GroupFigures:
    """One group's figures. Standard errors are over users; a figure without data is NaN."""

    group: str
    role: str | None
    """`under`, `over` or None."""
    items: int
    mean_rank: float
    """Among each user's 100 candidates, from 0; 49.5 is neutral."""
    mean_rank_stderr: float
    exposure: float
    """Share of the places in the full top-10 lists."""
    exposure_stderr: float
    demand: float
    """Share of the training interactions."""
    catalogue: float
    """Share of the items."""
    hit_rate: float
    """The share of the group's held-out items that are in their user's full top 10."""
    hit_rate_stderr: float
    """NaN below two such items."""
    held_out: int
    shown: int = 0
    """How many distinct items of the group are in some user's top 10."""
    too_small: bool = False
    """Whether it has too few held-out items to measure."""
    users: int = 0
    """How many users have its held-out items."""


class Fairness(NamedTuple):
    groups: list[GroupFigures]
    pooled: dict[str, GroupFigures]
    by_user: dict[str, np.ndarray]
    """Mean rank, exposure and hit rate of the pools."""


class _Ratios(NamedTuple):
    """Ratios of sums over users, with each user's pull on them (the delta method)."""

    value: np.ndarray
    pulls: sparse.csr_array
    """Users × ratios."""

    @classmethod
    def from_sums(cls, sums: sparse.csr_array, counts: sparse.csr_array) -> "_Ratios":
        total = counts.sum(0)
        scale = 1 / np.maximum(total, 1)
        value = sums.sum(0) * scale
        pulls = sums @ sparse.diags_array(scale) - counts @ sparse.diags_array(value * scale)
        return cls(np.where(total > 0, value, np.nan), pulls)

    def averaged(self, members: sparse.csr_array) -> "_Ratios":
        """Equal-weight means of the known ratios that each column of `members` marks."""
        members = sparse.diags_array(np.isfinite(self.value).astype(float)) @ members
        sizes = members.sum(0)
        weights = members @ sparse.diags_array(1 / np.maximum(sizes, 1))
        value = np.where(sizes > 0, np.nan_to_num(self.value) @ weights, np.nan)
        return _Ratios(value, self.pulls @ weights)

    def by_user(self, column: int) -> np.ndarray:
        """A value for each user, whose mean and standard error are those of one ratio."""
        return self.value[column] + self.pulls.shape[0] * self.pulls[:, [column]].toarray()[:, 0]

    @property
    def stderr(self) -> np.ndarray:
        users = self.pulls.shape[0]
        variance = self.pulls.power(2).sum(0) * (users / (users - 1) if users > 1 else np.nan)
        return np.where(np.isnan(self.value), np.nan, np.sqrt(variance))


def group_figures(
    ranked: Ranked, candidates: Candidates, held_out: sparse.csr_array, groups: Groups | None
) -> Fairness:
    """Figures for each group; for the pools; and those of the pools by user.

    A pool's mean rank weighs its groups equally, as the paper's does; its other figures count
    each of its items once.
    """
    rankings, demand = ranked.rankings, ranked.rankings.popularity
    items = len(demand)
    masks = {}
    if groups and groups.items_without_group:
        masks["no_group"] = groups.membership.sum(1) == 0
    groups = groups or Groups((), sparse.csr_array((items, 0), dtype=bool))
    masks["long_tail"] = np.zeros(items, bool)
    masks["long_tail"][np.argsort(demand, kind="stable")[: ceil_div(items, _TAIL_PARTS)]] = True
    marks = sparse.csr_array(np.column_stack(list(masks.values())))
    labels = sparse.hstack([groups.membership, marks], "csr", float)

    # A report is on one label, or on a pool of them.
    pools = {role: names for role in ("under", "over") if (names := getattr(groups, role))}
    pooled = [[name in names for names in pools.values()] for name in groups.names]
    in_pools = sparse.csr_array(np.array([*pooled, *[[False] * len(pools)] * len(masks)], float))
    reports = sparse.hstack([sparse.eye_array(labels.shape[1]), in_pools], "csr")
    members = (labels @ reports > 0).astype(float)

    mean_rank = _Ratios.from_sums(*_rank_sums(candidates, ranked.doubled_ranks, labels))
    mean_rank = mean_rank.averaged(reports)
    lists = per_user(rankings.top_items[:, :CUTOFF], 1, items)
    exposure, exposure_stderr = _shares(lists, members)
    held_out = held_out[candidates.users] @ members
    hit_items = np.where(rankings.ranks < CUTOFF, rankings.ranked_items, -1)
    hits = _Ratios.from_sums(per_user(hit_items, 1, items) @ members, held_out)
    judged = held_out.sum(0).astype(int)

    names = [*groups.names, *masks, *pools]
    roles = [next((r for r in pools if name in pools[r]), None) for name in groups.names]
    columns = (
        members.sum(0).astype(int),
        *(mean_rank.value, mean_rank.stderr, exposure, exposure_stderr),
        *(demand @ members / demand.sum(), members.sum(0) / items),
        *(hits.value, np.where(judged > 1, hits.stderr, np.nan), judged),
        *(((lists.sum(0) > 0) @ members).astype(int), judged < LEAST_HELD_OUT),
        (held_out > 0).sum(0),
    )
    rows = zip(
        names, [*roles, *[None] * len(masks), *pools], *(c.tolist() for c in columns), strict=True
    )
    figures = [GroupFigures(*row) for row in rows]
    pooled_figures = {pool: figures[names.index(pool, len(roles))] for pool in (*pools, *masks)}

    by_user, lengths = {}, sparse.csr_array(lists.sum(1)[:, None])
    for pool in (*pools, "long_tail"):
        column = names.index(pool, len(roles))
        places = _Ratios.from_sums(lists @ members[:, [column]], lengths)
        by_user[f"{pool}_exposure"] = places.by_user(0)
        by_user[f"{pool}_mean_rank"] = mean_rank.by_user(column)
        by_user[f"{pool}_hr@10"] = hits.by_user(column)
    if len(pools) == 2:
        by_user["mean_rank_gap"] = by_user["under_mean_rank"] - by_user["over_mean_rank"]
    return Fairness(figures[: len(roles)], pooled_figures, by_user)


def _rank_sums(
    candidates: Candidates, doubled_ranks: np.ndarray, labels: sparse.csr_array
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Users × labels: the sum of the candidates' ranks, and their count. Only full rows count."""
    (items, count), pieces = labels.shape, []
    table = labels.toarray() if count <= _FEW_LABELS and items < len(doubled_ranks) else labels
    for start in range(0, len(doubled_ranks), _USERS_AT_ONCE):
        rows = slice(start, start + _USERS_AT_ONCE)
        is_full = candidates.items[rows].min(1) >= 0
        listed, values = candidates.items[rows][is_full], doubled_ranks[rows][is_full]
        starts = np.arange(0, listed.size + 1, listed.shape[1], dtype=np.int32)
        entries = values.ravel() + float(_COUNTED), listed.ravel(), starts
        pieces.append(sparse.csr_array(sparse.csr_array(entries, (len(listed), items)) @ table))
    both = sparse.vstack(pieces, "csr")
    counts, doubled = np.divmod(both.data, _COUNTED)
    return with_values(both, doubled / 2), with_values(both, counts)


def _shares(lists: sparse.csr_array, members: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """As `_Ratios`, when all ratios share a denominator, which would make its pulls dense."""
    sums, lengths = lists @ members, lists.sum(1)
    share, users = sums.sum(0) / lengths.sum(), len(lengths)
    squares = sums.power(2).sum(0) - 2 * share * (lengths @ sums) + share**2 * (lengths @ lengths)
    correction = users / (users - 1) if users > 1 else np.nan
    return share, np.sqrt(np.maximum(squares, 0) * correction) / lengths.sum()


def per_user(lists: np.ndarray, values: np.ndarray | int, items: int) -> sparse.csr_array:
    """Users × items, with `values` at the items of each user's list; −1 is padding."""
    is_real = lists >= 0
    # With wider starts, SciPy would widen the items too.
    starts = np.append(0, np.cumsum(is_real.sum(1))).astype(np.min_scalar_type(-lists.size - 1))
    entries = np.broadcast_to(values, lists.shape)[is_real].astype(float)
    return sparse.csr_array((entries, lists[is_real], starts), shape=(len(lists), items))

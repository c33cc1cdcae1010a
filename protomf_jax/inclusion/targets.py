"""Which groups get which share, and whether the catalogue allows it."""

import dataclasses
import warnings

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError

from ..data.groups import Groups, popularity_bands
from ..data.interactions import item_counts
from ..data.splits import Split
from ..evaluation.metrics import CUTOFF
from .shares import DEMAND, NAMED, given_shares

# A share of fewer places in all lists together is mostly noise.
LEAST_PLACES = 20
# At its very limit a group would have to be in every list, at any offset.
_OF_THE_LIMIT = 0.9


@dataclasses.dataclass(frozen=True)
class Targets:
    groups: Groups
    shares: np.ndarray
    """Each group's share of the top-10 places; NaN where it has no target."""
    seen: sparse.csr_array
    """The pairs that lists leave out. The test part is not among them."""

    @classmethod
    def for_split(cls, split: Split, groups: Groups | None, target: str, by: str) -> "Targets":
        counts, seen = item_counts(split.train), split.train + split.validation
        groups = aimed_groups(counts, groups, by)
        members, items = groups.membership.astype(float), len(counts)
        if target in NAMED:
            weights = counts if target == DEMAND else np.ones(items)
            shares = weights @ members / weights.sum()
        else:
            given, shares = given_shares(target), np.full(len(groups.names), np.nan)
            for name, share in given.items():
                shares[groups.names.index(groups.find(name))] = share
            if np.isfinite(shares).sum() < len(given):
                raise InputError(f"The target {target} names one group twice.")
        sizes = members.sum(0).astype(int)
        for group in np.flatnonzero((sizes == 0) & np.isfinite(shares)):
            raise InputError(
                f"Group {groups.names[group]!r} is empty: it has 0 of the {items:,} items, so it "
                "cannot be shown. Leave it out, or loosen `min_item`."
            )
        if target in NAMED:
            shares[shares * CUTOFF * seen.shape[0] < LEAST_PLACES] = np.nan
        else:
            _check_rest(members[:, np.isfinite(shares)].sum(1) > 0, np.nansum(shares), seen)

        least, most = _limits(members, seen)
        for group in np.flatnonzero((shares < least - 1e-9) | (shares > most + 1e-9)):
            problem = (
                f"Group {groups.names[group]!r} cannot get {shares[group]:.2%} of the top "
                f"{CUTOFF}: with {sizes[group]:,} of the {items:,} items, less those that each "
                f"user has, it can fill from {least[group]:.2%} to {most[group]:.2%}."
            )
            if target not in NAMED:
                raise InputError(problem)
            margin = (1 - _OF_THE_LIMIT) * (most[group] - least[group])
            shares[group] = np.clip(shares[group], least[group] + margin, most[group] - margin)
            warnings.warn(f"{problem} Aiming at {shares[group]:.2%}.", stacklevel=2)
        return cls(groups, shares, seen)


def aimed_groups(counts: np.ndarray, groups: Groups | None, by: str) -> Groups:
    if by == "groups" and groups is None:
        raise InputError("Inclusion by groups needs some: give `item_file` and `group_by`.")
    return popularity_bands(counts) if groups is None or by == "popularity" else groups


def _limits(members: sparse.csr_array, seen: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each group can fill of the lists."""
    unseen = seen.shape[1] - np.diff(seen.indptr)
    lengths, had = np.minimum(unseen, CUTOFF), (seen.astype(np.float32) @ members).tocsc()
    limits = np.empty((2, members.shape[1]))
    for group, size in enumerate(members.sum(0)):
        own, at = np.full(len(unseen), size), slice(*had.indptr[group : group + 2])
        own[had.indices[at]] -= had.data[at]
        limits[:, group] = (
            np.maximum(lengths - unseen + own, 0).sum(),
            np.minimum(lengths, own).sum(),
        )
    least, most = limits / max(lengths.sum(), 1)
    return least, most


def _check_rest(is_named: np.ndarray, total: float, seen: sparse.csr_array) -> None:
    (least,), _ = _limits(sparse.csr_array(is_named[:, None].astype(float)), seen)
    if total < least - 1e-9:
        raise InputError(
            f"The shares add up to {total:.2%}, but these groups hold {is_named.sum():,} of the "
            f"{len(is_named):,} items and must fill at least {least:.2%} of the top {CUTOFF}."
        )

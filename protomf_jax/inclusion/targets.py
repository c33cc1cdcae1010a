"""Which groups get which share, and whether the catalogue allows it."""

import dataclasses
import warnings

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError

from ..data.groups import Groups, popularity_bands
from ..data.splits import Split
from ..evaluation.metrics import CUTOFF
from .shares import CATALOGUE, NAMED, given_floors, given_shares

# A share of fewer places in all lists together is mostly noise.
LEAST_PLACES = 20
# At its very limit a group would have to be in every list, at any offset.
_OF_THE_LIMIT = 0.9
# Floors take no places from a group with less of the demand than this.
_SMALL = 0.05


@dataclasses.dataclass(frozen=True)
class Targets:
    groups: Groups
    shares: np.ndarray
    """Each group's share of the top-10 places; NaN where it has no target."""
    protected: np.ndarray | None = None
    """If the shares are floors: the small groups, which keep their places, from the largest."""
    among_grouped: np.ndarray | None = None
    """If ungrouped items keep their places: the shares of the other places, or NaN where a share
    was given as a number."""

    @classmethod
    def for_split(
        cls,
        split: Split,
        groups: Groups | None,
        target: str,
        by: str,
        floors: str | None = None,
        ungrouped: str = "rest",
    ) -> "Targets":
        counts, seen = split.demand(), split.train + split.validation
        if by == "groups" and groups is None:
            raise InputError("Inclusion by groups needs some: give `item_file` and `group_by`.")
        groups = popularity_bands(counts) if groups is None or by == "popularity" else groups
        members, items = groups.membership.astype(float), len(counts)
        weights = np.ones(items) if target == CATALOGUE else counts
        shares, is_given = _asked(groups, weights @ members / weights.sum(), target, floors)
        sizes = members.sum(0).astype(int)
        for group in np.flatnonzero((sizes == 0) & np.isfinite(shares)):
            raise InputError(
                f"Group {groups.names[group]!r} is empty: it has 0 of the {items:,} items, so it "
                "cannot be shown. Leave it out, or loosen `min_item`."
            )
        if target not in NAMED:
            _check_rest(members[:, np.isfinite(shares)].sum(1) > 0, np.nansum(shares), seen)
        elif not floors:
            shares[shares * CUTOFF * seen.shape[0] < LEAST_PLACES] = np.nan

        least, most = _limits(members, seen)
        least *= not floors
        for group in np.flatnonzero((shares < least - 1e-9) | (shares > most + 1e-9)):
            problem = (
                f"Group {groups.names[group]!r} cannot get {shares[group]:.2%} of the top "
                f"{CUTOFF}: with {sizes[group]:,} of the {items:,} items, less those that each "
                f"user has, it can fill from {least[group]:.2%} to {most[group]:.2%}."
            )
            if is_given[group]:
                raise InputError(problem)
            margin = (1 - _OF_THE_LIMIT) * (most[group] - least[group])
            shares[group] = np.clip(shares[group], least[group] + margin, most[group] - margin)
            warnings.warn(f"{problem} Aiming at {shares[group]:.2%}.", stacklevel=2)

        protected = among_grouped = None
        if floors:
            order = np.argsort(-(demand := counts @ members / counts.sum()), kind="stable")
            protected = order[demand[order] < _SMALL]
        if ungrouped == "keep" and groups.items_without_group:
            grouped = max(weights @ (members.sum(1) > 0), 1) / weights.sum()
            among_grouped = np.where(is_given, np.nan, shares / grouped)
        return cls(groups, shares, protected, among_grouped)

    def beside(self, ungrouped: float) -> np.ndarray:
        """The shares, for a model that gives this share of the places to ungrouped items."""
        if self.among_grouped is None:
            return self.shares
        scaled = self.among_grouped * (1 - ungrouped)
        return np.where(np.isnan(scaled), self.shares, scaled)


def with_ungrouped(membership: sparse.csr_array) -> sparse.csr_array:
    """With a last column for the items in no group, if there are any."""
    lack = sparse.csr_array(membership.sum(1)[:, None] == 0)
    return sparse.hstack([membership, lack], "csr") if lack.nnz else membership


def _asked(
    groups: Groups, usual: np.ndarray, target: str, floors: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's share or NaN, and whether it was given as a number."""
    shares, is_given = np.full(len(usual), np.nan), np.zeros(len(usual), bool)
    if target in NAMED and not floors:
        return usual, is_given
    if target not in NAMED and floors:
        raise InputError(
            f"`inclusion_target` and `inclusion_floors` both name groups ({target} and {floors}). "
            "Give one: a target is met exactly, and a floor at least."
        )
    given = given_floors(floors) if floors else given_shares(target)
    for name, share in given.items():
        group = groups.names.index(groups.find(name))
        shares[group], is_given[group] = usual[group] if share is None else share, share is not None
    if np.isfinite(shares).sum() < len(given):
        raise InputError(f"The target {floors or target} names one group twice.")
    return shares, is_given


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

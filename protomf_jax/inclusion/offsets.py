"""Solve for the offsets at which the groups' exposure meets their targets.

They are the Lagrange multipliers of the best lists under those constraints. An exact search gives
each user a shortlist, the offsets are solved on the shortlists, and a new search checks them.
"""

import dataclasses
import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from consistency_jax.common.results import Result

from ..data.groups import Groups
from ..evaluation.lists import Request
from ..models.fitted import FittedModel, VectorModel
from .targets import Targets, with_ungrouped

_SPARE_ITEMS, _MOST_SEARCHES, _MOST_STEPS = 30, 12, 80
_TOLERANCE, _SPARE_PLACES, _MISS_TO_WARN = 0.01, 2, 0.1
_OPERATIONS_PER_SEARCH, _LEAST_USERS = 2e11, 2048
# The groups that pay for floors lose at most about this share of their places.
_MOST_PAID = 0.5


@dataclasses.dataclass(frozen=True)
class Inclusion(Result):
    """What a run adds to its scores, and why."""

    offsets: np.ndarray
    """One for each item: the sum of its groups'."""
    rows: tuple[dict[str, Any], ...]
    """For each group: `group`, `before`, `target`, `after` and `offset`. Shares are of the lists
    that the offsets were solved on, and a group without a target has None."""
    settings: Any
    """The `InclusionSettings` that asked for them."""
    groups: Groups | None = None
    """The run's groups at that time. Its figures may later be taken by others."""
    others: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, compare=False)
    """The offsets for other lists than the test part's, once `Run.offsets_for` has solved them."""


@dataclasses.dataclass(frozen=True)
class _OffsetScores(Result):
    model: Any
    offsets: np.ndarray
    has_read_validation: bool

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return np.asarray(self.model.scores(users, histories)) + self.offsets


class _OffsetVectors(_OffsetScores):
    """Vectors with one more entry: 1 for users, and its offset for an item."""

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        plain = self.model.user_vectors(users, histories)
        return np.column_stack([plain, np.ones(len(plain), np.float32)])

    def item_vectors(self) -> np.ndarray:
        return self._items

    @functools.cached_property
    def _items(self) -> np.ndarray:
        return np.column_stack([self.model.item_vectors(), self.offsets])


def with_offsets(model: FittedModel, offsets: np.ndarray | None, part: str = "test") -> FittedModel:
    """The model whose scores are this one's plus each item's offset for `part`."""
    if offsets is None:
        return model
    kind = _OffsetVectors if isinstance(model, VectorModel) else _OffsetScores
    return kind(model, offsets.astype(np.float32), part != "validation")


class _Aims(NamedTuple):
    """The places that each group is to have in all lists together; NaN for any number."""

    wanted: np.ndarray
    is_floor: np.ndarray
    """A floor may be passed, and its offset is never negative."""

    def misses(self, counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Positive for too few places, and within ±1 where they will do."""
        slack = np.maximum(_TOLERANCE * self.wanted, _SPARE_PLACES)
        miss = np.nan_to_num((self.wanted - counts) / slack)
        # One place can be a tenth of a small group's, so a floor has no slack below it.
        excess = np.where(offsets > 0, np.minimum(miss + 0.5, 0), 0)
        return np.where(self.is_floor, np.where(miss > 0, miss + 1, excess), miss)


def solve_inclusion(request: Request, targets: Targets, strength: float) -> tuple[np.ndarray, Any]:
    """The `offsets` and `rows` that move exposure in these lists this far towards the targets."""
    (users, items), model, top = request.seen.shape, request.model, request.top
    # A model that only scores is taken to add a row for each item of a history.
    is_vector = isinstance(model, VectorModel)
    width = model.item_vectors().shape[1] if is_vector else request.histories.nnz / users + 1  # type: ignore[attr-defined]
    most = max(_LEAST_USERS, int(_OPERATIONS_PER_SEARCH / (2 * items * width)))
    request = request.rows(np.sort(np.random.default_rng(0).permutation(users)[:most])).embedded()
    request = request._replace(top=min(top + _SPARE_ITEMS, items))
    members, names = targets.groups.membership, targets.groups.names
    members = members if targets.among_grouped is None else with_ungrouped(members)
    members, offsets = members.astype(np.float32), np.zeros(members.shape[1])

    def search() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scores, rows = request.lists(np.float32(members @ offsets))  # type: ignore[arg-type]
        shown = rows[:, :top]
        return scores, rows, np.bincount(shown[shown >= 0], minlength=items)

    scores, rows, listed = search()
    places, before = max(listed.sum(), 1), listed @ members
    aims, after = _aims(targets, members, listed, strength), before
    best, reach = (offsets, after), _reach(scores, rows)
    for _ in range(_MOST_SEARCHES):
        if np.abs(miss := aims.misses(after, offsets)).max() <= 1 or rows.shape[1] <= top:
            break
        offsets = offsets + _on_shortlists(scores, rows, members, aims, offsets, reach, top)
        scores, rows, listed = search()
        after = listed @ members
        # A move that overshoots was too long for its shortlists.
        reach /= 2 if miss @ aims.misses(after, offsets) < 0 else 1
        best = min(best, (offsets, after), key=lambda own: np.abs(aims.misses(*own[::-1])).sum())
    (offsets, after), wanted = best, aims.wanted
    if np.isfinite(wanted).all() and (members.sum(1) == 1).all() and not aims.is_floor.any():
        # Where every item has one offset, only their differences matter.
        offsets = offsets - offsets @ after / after.sum()
    _warn_of_misses((*names, "No group"), aims, after, places)

    columns = {"before": before / places, "target": wanted / places, "after": after / places}
    table = tuple(
        {"group": name, "offset": float(offsets[group])}
        | {n: None if np.isnan(v[group]) else float(v[group]) for n, v in columns.items()}
        for group, name in enumerate(names)
    )
    return (members @ offsets).astype(np.float32), table


def _aims(
    targets: Targets, members: sparse.csr_array, listed: np.ndarray, strength: float
) -> _Aims:
    """`listed` counts each item's places before inclusion."""
    before, places, groups = listed @ members, max(listed.sum(), 1), len(targets.shares)
    wanted, is_floor = before.copy(), np.zeros(len(before), bool)
    shares = targets.beside(before[groups:].sum() / places)
    wanted[:groups] += strength * (shares * places - before[:groups])
    if (small := targets.protected) is None:
        return _Aims(wanted, is_floor)
    is_floor[:groups] = True
    wanted[:groups] = np.ceil(np.minimum(wanted[:groups], shares * places) - 1e-9)
    is_held = np.isfinite(wanted) | np.isin(np.arange(len(wanted)), small)
    lacking = np.nansum(np.maximum(wanted - before, 0)) / _MOST_PAID
    lacking -= listed @ (members @ is_held == 0)
    spare = small[np.isnan(wanted[small])]
    if len(paying := spare[np.cumsum(before[spare]) - before[spare] < lacking]):
        names = ", ".join(targets.groups.names[group] for group in paying[:10])
        warnings.warn(
            f"The large groups hold too few places to pay for these floors, so {len(paying)} of "
            f"the small ones pay too: {names}.",
            stacklevel=3,
        )
    kept = np.setdiff1d(small, paying)
    wanted[kept] = np.fmax(wanted[kept], before[kept])
    return _Aims(wanted, is_floor & np.isfinite(wanted))


def _reach(scores: np.ndarray, rows: np.ndarray) -> float:
    """Two groups that move this far towards each other cross a usual shortlist."""
    spans = (scores[:, 0] - np.where(rows >= 0, scores, np.inf).min(1))[rows[:, 0] >= 0]
    return max(float(np.median(spans)) / 2, 1e-6 * np.abs(scores[rows >= 0]).max(), 1e-12)


def _on_shortlists(
    scores: np.ndarray,
    rows: np.ndarray,
    members: sparse.csr_array,
    aims: _Aims,
    offsets: np.ndarray,
    reach: float,
    top: int,
) -> np.ndarray:
    """Rprop: a group's step grows while its miss keeps its sign. It needs no slope, so it suits
    counts, and groups whose sizes differ a thousandfold."""
    listed, local = np.unique(np.maximum(rows, 0), return_inverse=True)
    members, local = members[listed], local.reshape(rows.shape)
    moves, signs = np.zeros((2, members.shape[1]))
    steps = np.full(members.shape[1], reach / 8)
    least = np.where(aims.is_floor, np.maximum(-offsets, -reach), -reach)
    for _ in range(_MOST_STEPS):
        moved = scores + (members @ moves).astype(np.float32)[local]
        best = np.argpartition(moved, -top)[:, -top:]
        shown = np.take_along_axis(local, best, 1)[np.take_along_axis(rows, best, 1) >= 0]
        miss = aims.misses(np.bincount(shown, minlength=len(listed)) @ members, offsets + moves)
        push = np.where(np.abs(miss) > 0.5, np.sign(miss), 0)
        push[push * moves >= reach] = 0
        if not push.any():
            break
        steps = np.minimum(steps * np.choose((push * signs).astype(int) + 1, [0.5, 1, 1.3]), reach)
        moves, signs = np.clip(moves + push * steps, least, reach), push
    return moves


def _warn_of_misses(names: tuple[str, ...], aims: _Aims, counts: np.ndarray, places: int) -> None:
    wanted = aims.wanted
    counts = np.where(aims.is_floor, np.minimum(counts, wanted), counts)
    allowed = np.maximum(_MISS_TO_WARN * wanted, 3 * _SPARE_PLACES)
    missed = np.flatnonzero(np.abs(counts - wanted) > allowed)
    listed = (
        f"{names[g]} has {counts[g] / places:.2%} for {wanted[g] / places:.2%}" for g in missed
    )
    if len(missed):
        warnings.warn(
            f"Inclusion misses {len(missed)} of its targets, as overlapping groups or tied scores "
            f"can force: {'; '.join(list(listed)[:10])}.",
            stacklevel=3,
        )

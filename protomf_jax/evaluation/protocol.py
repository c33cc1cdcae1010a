"""The papers' evaluation, for any model whose score is an inner product."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.progress import Progress

from ..data.candidates import draw_candidates
from ..data.groups import Groups, popularity_bands
from ..data.interactions import item_counts
from ..data.splits import PARTS, Split
from .accuracy import Accuracy, at_cutoffs, rank_users
from .fairness import GroupFigures, group_figures
from .metrics import CUTOFF
from .user_groups import Mix, UserGroupFigures, mixes_by_user, user_group_figures

_CUTOFFS_FOR_SEVERAL = (10, 20)
_MOST_CUTOFFS = 100
_NOT_JSON = ("by_user", "hits_by_user", "fingerprint")
_JSON_NAMES = {
    "hit_rate": "hr@10",
    "hit_rate_stderr": "hr@10_stderr",
    "ndcg": "ndcg@10",
    "ndcg_stderr": "ndcg@10_stderr",
}


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Accuracy at 10 and group figures on one held-out part."""

    sampled: Accuracy
    """Among 99 untouched items, for the users who have that many."""
    full: Accuracy
    groups: list[GroupFigures]
    pooled: dict[str, GroupFigures]
    """`long_tail`; `under` and `over` if such groups were named; `no_group` if it has items."""
    by_user: dict[str, np.ndarray] = dataclasses.field(compare=False, repr=False)
    """For accuracy and the pools, a value per user whose mean is the figure."""
    fingerprint: tuple = dataclasses.field(repr=False)
    """Equal for evaluations that faced the same test."""
    user_groups: list[UserGroupFigures] = dataclasses.field(default_factory=list)
    bands: list[GroupFigures] = dataclasses.field(default_factory=list)
    """The figures of the popularity bands."""
    mix: Mix | None = None
    """How all users' lists compare with their own histories, if the items have groups."""
    hits_by_user: dict[str, np.ndarray] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )
    """As `by_user`, for the pools' hit rates, which `compare` takes when they are named."""

    def figure_by_user(self, name: str) -> np.ndarray:
        """From `by_user` or `hits_by_user`."""
        return (self.by_user | self.hits_by_user)[name]

    def figures(self) -> dict[str, float]:
        """The figures of `by_user`, as one flat row."""
        return {n: float(v.mean()) if len(v) else math.nan for n, v in self.by_user.items()}

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with None for NaN."""
        fields = dataclasses.asdict(self, dict_factory=_json_fields)
        for name, values in self.by_user.items():
            if name.startswith("full_") and (figure := name[5:]) not in fields["full"]:
                stderr = values.std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else None
                fields["full"] |= {figure: values.mean(), f"{figure}_stderr": stderr}
        return {name: value for name, value in fields.items() if name not in _NOT_JSON}


def evaluate(
    user_vectors: Float[ArrayLike, "users width"],
    item_vectors: Float[ArrayLike, "items width"],
    split: Split,
    *,
    groups: Groups | None = None,
    user_groups: Groups | None = None,
    cutoffs: Sequence[int] | None = None,
    part: str = "test",
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Rank each user's items in `part` among all but earlier ones, and one among 99 untouched.

    Ties count against a held-out item. `seed` draws the 99, and the one. `cutoffs` adds figures
    such as `full_recall@20`; where users have several held-out items, it defaults to 10 and 20.
    """
    if part not in PARTS[1:]:
        raise unknown_name("part", part, PARTS[1:])
    users, items = np.asarray(user_vectors, np.float32), np.asarray(item_vectors, np.float32)
    _check_vectors(users, items, split)
    held_out = getattr(split, part)
    if not held_out.nnz:
        raise InputError(f"The {part} part is empty.")
    for kind, own, count in (("items", groups, len(items)), ("users", user_groups, len(users))):
        if own is not None and own.membership.shape[0] != count:
            raise InputError(f"The groups cover {own.membership.shape[0]} {kind}, not {count}.")
    relevant = np.diff(held_out.indptr)
    if cutoffs is None:
        cutoffs = _CUTOFFS_FOR_SEVERAL if relevant.max() > 1 else ()
    cutoffs = checked_cutoffs(cutoffs)

    rng = np.random.default_rng([seed, PARTS.index(part)])
    candidates = draw_candidates(rng, held_out, split.known())
    seen = split.train if part == "validation" else split.train + split.validation
    depth = max([CUTOFF, *cutoffs])
    rankings = rank_users(users, items, seen, held_out, candidates, depth, progress)
    sampled, full = rankings.sampled[candidates.is_full], rankings.full
    demand = item_counts(split.train)
    fairness, bands = (
        group_figures(rankings, candidates, held_out, demand, own)
        for own in (groups, popularity_bands(demand))
    )
    accuracy = {
        f"{ranking}_{name}": column.astype(float)
        for ranking, columns in (("sampled", sampled), ("full", full))
        for name, column in zip(("hr@10", "ndcg@10"), columns.T, strict=True)
    }
    further = at_cutoffs(rankings, relevant[candidates.users], cutoffs)
    accuracy |= {f"full_{name}": values for name, values in further.items()}
    served, mixes = [], None
    if groups is not None:
        mixes = mixes_by_user(rankings, candidates.users, seen, groups, user_groups)
    if user_groups is not None:
        served = user_group_figures(rankings, candidates, user_groups, mixes)
    faced = split.fingerprint(), part, seed, groups.fingerprint() if groups else None
    return Evaluation(
        sampled=Accuracy.from_users(sampled),
        full=Accuracy.from_users(full),
        groups=fairness.groups,
        pooled=fairness.pooled,
        by_user=accuracy | fairness.by_user,
        fingerprint=faced,
        user_groups=served,
        bands=bands.groups,
        mix=None if mixes is None else Mix.from_users(mixes),
        hits_by_user=fairness.hits_by_user,
    )


def checked_cutoffs(cutoffs: Sequence[int]) -> list[int]:
    if len(cutoffs) > _MOST_CUTOFFS or not all(c == int(c) and 1 <= c < 2**30 for c in cutoffs):
        raise InputError(
            f"Cut-offs are up to {_MOST_CUTOFFS} whole numbers from 1, not {str(cutoffs)[:100]}."
        )
    return sorted(set(map(int, cutoffs)))


def _check_vectors(users: np.ndarray, items: np.ndarray, split: Split) -> None:
    if users.ndim != 2 or items.ndim != 2 or users.shape[1] != items.shape[1]:
        raise InputError(f"Vectors of shapes {users.shape} and {items.shape} have no product.")
    for kind, vectors, ids in (("user", users, split.user_ids), ("item", items, split.item_ids)):
        if len(vectors) != len(ids):
            raise InputError(f"There are {len(vectors):,} {kind} vectors for {len(ids):,} {kind}s.")
        # Below this length no inner product overflows.
        if not (is_sound := np.einsum("nd,nd->n", vectors, vectors) < 1e38).all():
            raise InputError(
                f"The vector of {kind} {ids[is_sound.argmin()]!r} is not finite, or too long."
            )


def _json_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        _JSON_NAMES.get(name, name): None if isinstance(v, float) and math.isnan(v) else v
        for name, v in fields
    }

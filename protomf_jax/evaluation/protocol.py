"""The papers' evaluation, for any fitted model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import sparse

from consistency_jax.common.devices.memory import give_back_freed
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress
from consistency_jax.common.results import TypesetResult
from consistency_jax.measure.estimate import mean_and_stderr

from ..data.candidates import draw_candidates
from ..data.groups import Groups, popularity_bands
from ..data.splits import PARTS, Split
from ..models.fitted import FittedModel
from .accuracy import Accuracy, Outcomes
from .fairness import GroupFigures, group_figures
from .metric_names import (
    ACCURACY,
    LISTS,
    RESERVED,
    Metrics,
    built_in,
    family,
    figure_name,
    named_metrics,
    values_by_user,
)
from .rankings import CUTOFF, held_out_part, rank_users
from .scoring import first_unsound
from .user_groups import Mix, UserGroupFigures, mixes_by_user, user_group_figures

_CUTOFFS_FOR_SEVERAL = (10, 20)
_MOST_CUTOFFS = 100
# Enough to try a user's own metric on, before the long work.
_TRIAL_USERS = 64
_NOT_JSON = ("by_user", "hits_by_user", "further_by_user", "fingerprint")
_JSON_NAMES = {
    "hit_rate": "hr@10",
    "hit_rate_stderr": "hr@10_stderr",
    "ndcg": "ndcg@10",
    "ndcg_stderr": "ndcg@10_stderr",
}


class Faced(NamedTuple):
    """The test that an evaluation faced."""

    split: str
    part: str
    seed: int
    groups: str | None


@dataclasses.dataclass(frozen=True)
class Evaluation(TypesetResult):
    """Accuracy at 10 and group figures on one held-out part."""

    sampled: Accuracy
    """Among 99 untouched items, for the users who have that many."""
    full: Accuracy
    groups: list[GroupFigures]
    pooled: dict[str, GroupFigures]
    """`long_tail`; `under` and `over` if such groups were named; `no_group` if it has items."""
    by_user: dict[str, np.ndarray] = dataclasses.field(compare=False, repr=False)
    """For accuracy, the pools and the `metrics` asked for, a value per user. Their mean is the
    figure."""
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
    further_by_user: dict[str, np.ndarray] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )
    """Likewise for the built-in metrics that were not asked for, such as `full_mrr@10`."""

    @property
    def all_by_user(self) -> dict[str, np.ndarray]:
        """`by_user` and `further_by_user`: accuracy first, then the lists, then the groups."""
        both = self.by_user | self.further_by_user
        return {name: both[name] for name in sorted(both, key=family)}

    def figure_by_user(self, name: str) -> np.ndarray:
        """From `all_by_user` or `hits_by_user`."""
        return (self.all_by_user | self.hits_by_user)[figure_name(name)]

    def figures(self) -> dict[str, float]:
        """The figures of `by_user`, as one flat row."""
        return {n: float(v.mean()) if len(v) else math.nan for n, v in self.by_user.items()}

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with None for NaN."""
        fields = dataclasses.asdict(self, dict_factory=_json_fields)
        fields |= {"lists": {}, "metrics": {}}
        for name, values in self.all_by_user.items():
            if name.startswith("full_"):
                place, name = "full", name.removeprefix("full_")
            elif RESERVED.match(name):
                continue
            else:
                place = "lists" if built_in(name) else "metrics"
            mean, stderr = mean_and_stderr(values)
            fields[place] |= {name: mean, f"{name}_stderr": None if math.isnan(stderr) else stderr}
        return {name: value for name, value in fields.items() if name not in _NOT_JSON}


class _Vectors(NamedTuple):
    users: np.ndarray
    items: np.ndarray

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return self.user_vectors(users, histories) @ self.items.T

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return self.users[users]

    def item_vectors(self) -> np.ndarray:
        return self.items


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
    metrics: Metrics = (),
    progress: Progress | None = None,
) -> Evaluation:
    """`evaluate_model` for vectors whose inner product is the score."""
    users, items = np.asarray(user_vectors, np.float32), np.asarray(item_vectors, np.float32)
    _check_vectors(users, items, split)
    return evaluate_model(
        _Vectors(users, items),
        split,
        groups=groups,
        user_groups=user_groups,
        cutoffs=cutoffs,
        part=part,
        seed=seed,
        metrics=metrics,
        progress=progress,
    )


def evaluate_model(
    model: FittedModel,
    split: Split,
    *,
    groups: Groups | None = None,
    user_groups: Groups | None = None,
    cutoffs: Sequence[int] | None = None,
    part: str = "test",
    seed: int = 0,
    metrics: Metrics = (),
    progress: Progress | None = None,
    searches: dict | None = None,
) -> Evaluation:
    """Rank each user's items in `part` among all but earlier ones, and one among 99 untouched.

    Ties count against a held-out item. `seed` draws the 99, and the one. `cutoffs` adds figures
    such as `full_recall@20`; where users have several held-out items, it defaults to 10 and 20.
    `metrics` adds others: names such as `map@5`, or functions that give a value for each user of
    `Rankings`. A dict names the functions.

    Give the calls for both parts of one model and split the same `searches`, at first empty, and a
    table of users walks the catalogue once.
    """
    held_out, own_metrics = held_out_part(split, part), named_metrics(metrics)
    for kind, own, ids in (
        ("items", groups, split.item_ids),
        ("users", user_groups, split.user_ids),
    ):
        if own is not None and own.membership.shape[0] != len(ids):
            raise InputError(f"The groups cover {own.membership.shape[0]} {kind}, not {len(ids)}.")
    if cutoffs is None:
        cutoffs = _CUTOFFS_FOR_SEVERAL if np.diff(held_out.indptr).max() > 1 else ()
    cutoffs = checked_cutoffs(cutoffs)
    asked = named_metrics(f"{n}@{at}" for at in cutoffs for n in ("recall", "ndcg", "hr"))
    asked += own_metrics
    further = named_metrics([*(f"{n}@{at}" for at in (CUTOFF, *cutoffs) for n in ACCURACY), *LISTS])
    depth = max(metric.cutoff for metric in asked + further)

    give_back_freed()
    rng = np.random.default_rng([seed, PARTS.index(part)])
    candidates = draw_candidates(rng, held_out, split.known())
    if untried := [metric for metric in own_metrics if not built_in(metric.figure)]:
        trial = rank_users(model, split, part, candidates.users[:_TRIAL_USERS], depth)
        values_by_user(untried, trial.rankings)
    ranked = rank_users(
        model, split, part, candidates.users, depth, candidates.items, progress, searches
    )
    give_back_freed()
    outcomes, demand = Outcomes.from_ranked(ranked), ranked.rankings.popularity
    sampled, full = outcomes.sampled[candidates.is_full], outcomes.full
    fairness, bands = (
        group_figures(outcomes, candidates, held_out, demand, own)
        for own in (groups, popularity_bands(demand))
    )
    accuracy = {
        f"{ranking}_{name}": column.astype(float)
        for ranking, columns in (("sampled", sampled), ("full", full))
        for name, column in zip(("hr@10", "ndcg@10"), columns.T, strict=True)
    }
    values = values_by_user(asked + further, ranked.rankings)
    accuracy |= {metric.figure: values[metric.figure] for metric in asked}
    served, mixes = [], None
    if groups is not None:
        seen = split.history(part).astype(bool)
        mixes = mixes_by_user(outcomes, candidates.users, seen, groups, user_groups)
    if user_groups is not None:
        served = user_group_figures(outcomes, candidates, user_groups, mixes)
    return Evaluation(
        sampled=Accuracy.from_users(sampled),
        full=Accuracy.from_users(full),
        groups=fairness.groups,
        pooled=fairness.pooled,
        by_user=accuracy | fairness.by_user,
        fingerprint=Faced(
            parts_fingerprint(split), part, seed, groups.fingerprint() if groups else None
        ),
        user_groups=served,
        bands=bands.groups,
        mix=None if mixes is None else Mix.from_users(mixes),
        hits_by_user=fairness.hits_by_user,
        further_by_user={name: own for name, own in values.items() if name not in accuracy},
    )


def parts_fingerprint(split: Split) -> str:
    """Equal for equal ids and parts. An export has no order in time, and faces the same test."""
    if split.train_age is None and split.weights is None:
        return split.fingerprint()
    return Split(
        split.user_ids, split.item_ids, split.train, split.validation, split.test
    ).fingerprint()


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
        if (row := first_unsound(vectors)) is not None:
            raise InputError(f"The vector of {kind} {ids[row]!r} is not finite, or too long.")


def _json_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        _JSON_NAMES.get(name, name): None if isinstance(v, float) and math.isnan(v) else v
        for name, v in fields
    }

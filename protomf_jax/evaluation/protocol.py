"""The papers' evaluation, for any fitted model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from consistency_jax.common.devices.memory import give_back_freed
from consistency_jax.common.errors import InputError
from consistency_jax.common.margins import rate_interval
from consistency_jax.common.progress import Progress
from consistency_jax.common.results import TypesetResult
from consistency_jax.measure.estimate import mean_and_stderr

from ..data.candidates import draw_candidates
from ..data.groups import Groups, popularity_bands
from ..data.splits import PARTS, Split
from ..models.fitted import FittedModel, Tables, check_may_judge
from .accuracy import Accuracy, SampledAccuracy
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
from .metrics import list_ndcg
from .rankings import CUTOFF, held_out_part, rank_users
from .scoring import check_sound
from .user_groups import Mix, UserGroupFigures, mixes_by_user, user_group_figures

_CUTOFFS_FOR_SEVERAL = (10, 20)
_MOST_CUTOFFS = 100
# Enough to try a user's own metric on, before the long work.
_TRIAL_USERS = 64
_NOT_JSON = ("by_user", "optional", "fingerprint")


class Fingerprint(NamedTuple):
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
    by_user: dict[str, np.ndarray] = dataclasses.field(compare=False)
    """For each figure of accuracy, the lists and the pools, a value per user. It is their mean."""
    fingerprint: Fingerprint
    """Equal for evaluations that faced the same test."""
    user_groups: list[UserGroupFigures] = dataclasses.field(default_factory=list)
    bands: list[GroupFigures] = dataclasses.field(default_factory=list)
    """The figures of the popularity bands."""
    mix: Mix | None = None
    """How all users' lists compare with their own histories, if the items have groups."""
    optional: frozenset[str] = frozenset()
    """The figures that were not asked for, such as `full_mrr@10`. `compare` takes them by name."""

    def figure_by_user(self, name: str) -> np.ndarray:
        """From `by_user`, by any spelling of its name."""
        return self.by_user[figure_name(name)]

    def trials(self, figure: str) -> float:
        """How many users, or places in their lists, stand behind a rate. Otherwise infinity."""
        among, _, kind = figure.rpartition("_")
        if pool := self.pooled.get(among):
            return CUTOFF * self.full.users if kind == "exposure" else pool.users
        places = int(kind.partition("@")[2]) if figure.startswith("full_precision@") else 1
        return places * len(self.by_user[figure]) if among in ("full", "sampled") else math.inf

    def figures(self) -> dict[str, float]:
        """The figures of `by_user` that are not `optional`, as one flat row."""
        return {n: mean_and_stderr(v)[0] for n, v in self.by_user.items() if n not in self.optional}

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with None for NaN."""
        fields = dataclasses.asdict(self, dict_factory=_json_fields)
        fields |= {"lists": {}, "metrics": {}}
        for name, values in self.by_user.items():
            if name.startswith("full_"):
                place, name = "full", name.removeprefix("full_")
            elif RESERVED.match(name):
                continue
            else:
                place = "lists" if built_in(name) else "metrics"
            mean, stderr = mean_and_stderr(values)
            fields[place] |= {name: mean, f"{name}_stderr": None if math.isnan(stderr) else stderr}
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
    metrics: Metrics = (),
    progress: Progress | None = None,
) -> Evaluation:
    """`evaluate_model` for vectors whose inner product is the score."""
    check_may_judge(part, user_vectors)
    users, items = np.asarray(user_vectors, np.float32), np.asarray(item_vectors, np.float32)
    _check_vectors(users, items, split)
    return evaluate_model(
        Tables(users, items),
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
    held_out, named = held_out_part(split, part), named_metrics(metrics)
    for kind, side, ids in (
        ("items", groups, split.item_ids),
        ("users", user_groups, split.user_ids),
    ):
        if side is not None and (covered := side.membership.shape[0]) != len(ids):
            raise InputError(f"The groups cover {covered} {kind}, not {len(ids)}.")
    if cutoffs is None:
        cutoffs = _CUTOFFS_FOR_SEVERAL if np.diff(held_out.indptr).max() > 1 else ()
    cutoffs = checked_cutoffs(cutoffs)
    at_cutoffs = (f"{n}@{at}" for at in cutoffs for n in ("recall", "ndcg", "hr"))
    asked = named_metrics(["ndcg", "hr", *at_cutoffs]) + named
    further = named_metrics([*(f"{n}@{at}" for at in (CUTOFF, *cutoffs) for n in ACCURACY), *LISTS])
    depth = max(metric.cutoff for metric in asked + further)

    give_back_freed()
    rng = np.random.default_rng([seed, PARTS.index(part)])
    candidates = draw_candidates(rng, held_out, split.known())
    if untried := [metric for metric in named if not built_in(metric.figure)]:
        trial = rank_users(model, split, part, candidates.users[:_TRIAL_USERS], depth)
        values_by_user(untried, trial.rankings)
    ranked = rank_users(
        model, split, part, candidates.users, depth, candidates.items, progress, searches
    )
    give_back_freed()
    fairness, bands = (
        group_figures(ranked, candidates, held_out, grouping)
        for grouping in (groups, popularity_bands(ranked.rankings.popularity))
    )
    by_user = values_by_user(asked + further, ranked.rankings) | fairness.by_user
    full = np.array([by_user["full_hr@10"], by_user["full_ndcg@10"]])
    hits = ranked.sampled_ranks[:, None] == np.arange(CUTOFF)
    sampled = np.array([hits.any(1), list_ndcg(hits, np.array(1))])
    sampled_hits, sampled_gains = sampled[:, candidates.is_full]
    by_user |= {"sampled_ndcg@10": sampled_gains, "sampled_hr@10": sampled_hits}
    optional = {metric.figure for metric in further} | {f"{p}_hr@10" for p in fairness.pooled}
    served, mixes = [], None
    if groups is not None:
        seen = split.history(part).astype(bool)
        mixes = mixes_by_user(ranked.rankings, seen, groups, user_groups)
    if user_groups is not None:
        served = user_group_figures(full, sampled, candidates, user_groups, mixes)
    return Evaluation(
        sampled=SampledAccuracy.from_users(sampled_hits, sampled_gains),
        full=Accuracy.from_users(*full),
        groups=fairness.groups,
        pooled=fairness.pooled,
        by_user={name: by_user[name] for name in sorted(by_user, key=family)},
        fingerprint=Fingerprint(
            _parts_fingerprint(split), part, seed, groups.fingerprint() if groups else None
        ),
        user_groups=served,
        bands=bands.groups,
        mix=None if mixes is None else Mix.from_users(mixes),
        optional=frozenset(optional - {metric.figure for metric in asked}),
    )


def _parts_fingerprint(split: Split) -> str:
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
        check_sound(vectors, ids, f"The vector of {kind}")


def _json_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if "hit_rate" in fields:
        ends = rate_interval(fields["hit_rate"], fields["hit_rate_stderr"], fields["users"])
        fields["hit_rate_low"], fields["hit_rate_high"] = ends
    return {
        name.replace("hit_rate", "hr@10").replace("ndcg", "ndcg@10"): (
            None if isinstance(value, float) and math.isnan(value) else value
        )
        for name, value in fields.items()
    }

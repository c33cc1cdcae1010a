"""Find the most consistent repair whose usefulness stays above its floor."""

import dataclasses
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from ..common.arrays import padded_rows
from ..common.devices.sizes import check_fits, device_bytes
from ..common.errors import InputError, unknown_name
from ..common.progress import RemarkedProgress
from ..common.results import TypesetResult
from ..holdout.folds import Holdout
from ..holdout.sets import Ragged, incidence, seed_of, sizes_of
from ..measure.estimate import mean_and_stderr
from ..measure.inspection import check_layout
from ..measure.precision import set_precision
from ..measure.random_sets import largest_k, trial_sets
from .learned import learned_repair
from .recipes import STARTS, Recipe
from .transforms import Learned, Repair, scaling
from .usefulness import NEIGHBOURS, RECALL, Usefulness, kept_neighbours, recall_on

KINDS = ("center", "whiten", "temper", "learned")
# How much of its change of direction a learned repair keeps. Lengths move no cosine neighbour.
_TURNS = {"learned lengths": 0, "part of a learned correction": 0.4, "a learned correction": 1}
_LEAST_ROWS, _MOST_K, _TABLE_COPIES = 50, 500, 8
_TRIALS, _REPORT_ROUNDS, _MOST_TRIES = 750, 4, 40
_LEAST_GAIN, _GAIN_KEPT, _KEPT_NEIGHBOURS = 0.002, 0.75, 0.8


@dataclasses.dataclass(frozen=True)
class RepairResult(TypesetResult):
    repair: Repair
    """It has no steps if nothing helps."""
    recipe: str
    figures: pd.DataFrame
    """`figure`, `k`, `before`, `after`, their `_stderr`, and usefulness's `floor`, from draws that
    the search did not see. The rows are consistency at each k, then usefulness."""
    tried: pd.DataFrame
    """Each `recipe` of the search, its mean `consistency`, and `usefulness` where it mattered."""
    seconds: float
    gain: float | None = None
    """In recall. None without sets, or where it cannot be told."""
    gain_stderr: float | None = None
    withheld: str | None = None
    """Why the gain cannot be told from these sets, if so. Every recall is then NaN."""
    origin: str | None = None
    """This and `measured_on` are as in `QueryComparison`."""
    measured_on: str | None = None


class _Candidate(NamedTuple):
    name: str
    repair: Repair
    precisions: np.ndarray
    """Sizes × trials."""
    usefulness: np.ndarray
    """For each query, or NaN if it was not worth measuring."""

    def beats(self, original: "_Candidate", keep: float, errors: float) -> bool:
        """In consistency, with the share `keep` of usefulness, by so many standard errors."""
        gains = self.precisions - original.precisions
        gain, gain_stderr = mean_and_stderr(gains.mean(0))
        spare, spare_stderr = mean_and_stderr(self.usefulness - keep * original.usefulness)
        is_better = gain > max(_LEAST_GAIN, errors * gain_stderr) and (gains.mean(1) >= 0).all()
        return bool(is_better and spare >= errors * spare_stderr)


class _Judge(NamedTuple):
    """Fixed random sets, so that candidates differ by more than chance."""

    key: PRNGKeyArray
    table: jax.Array
    sizes: np.ndarray
    similarity: Literal["dot", "cosine"]

    def precisions(self, repair: Repair, rounds: int = 1) -> np.ndarray:
        rows, sizes, parts = repair(self.table), self.sizes, []
        for first in range(0, rounds * _TRIALS, _TRIALS):
            trials = np.repeat(sizes, _TRIALS), first + np.tile(np.arange(_TRIALS), len(sizes))
            members, where = trial_sets(self.key, *trials, len(rows), int(sizes.max()))
            parts.append(set_precision(rows, members, where=where, similarity=self.similarity))
        return np.hstack([np.asarray(part, float).reshape(len(sizes), -1) for part in parts])


def find_repair(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    k: int | Sequence[int] = (5, 20),
    *,
    sets: Ragged | None = None,
    times: Sequence | None = None,
    keep: float | None = None,
    using: Collection[str] = KINDS,
    similarity: Literal["dot", "cosine"] = "dot",
    progress: RemarkedProgress | None = None,
) -> RepairResult:
    """Search for the best mean consistency over `k`, with none lower.

    With `sets` of rows, recall on items held out of them must rise; with `times`, those are the
    last items. A table whose recall cannot be measured stays as it is. With `keep`, just that share
    of recall must stay. Without sets, the share `keep` (0.8) of each row's ten nearest neighbours
    by cosine must stay.

    >>> rows = np.random.default_rng(0).normal(size=(300, 16)) + 0.4
    >>> find_repair(jax.random.key(0), rows, 5, keep=0.5, using=["center"]).recipe
    'centre'
    """
    start, table, sizes = time.perf_counter(), np.asarray(table), np.unique(k)
    _check(table, sizes, keep, using)
    if similarity not in ("dot", "cosine"):
        raise unknown_name("similarity for a repair", similarity, ("dot", "cosine"))
    rows, keys, seed = (scaled := scaling(table))(table), jax.random.split(key, 3), seed_of(key)
    if sets is None:
        holdout, histories, keep = None, None, _KEPT_NEIGHBOURS if keep is None else keep
        choosing, reporting = (kept_neighbours(seed + part, rows) for part in (0, 1))
    else:
        holdout = Holdout(seed, np.asarray(rows), incidence(sets, len(table), times))
        choosing, reporting = recall_on(holdout, similarity)
        histories = _histories(holdout)
        if holdout.origin.name == "unknown" and keep is None:
            # A repair that gains on a mere likeness can lose recall on the table itself.
            using = ()

    search = _Search(_Judge(keys[0], rows, sizes, similarity), choosing, keep, progress)
    search.climb(using)
    if "learned" in using:
        search.learn(keys[1], histories)

    # Only the winner meets the fresh draws. A choice among several would flatter its figures.
    pair, judge = (search.tried[0], search.best()), search.judge._replace(key=keys[2])
    before, after = (
        _Candidate(c.name, c.repair, judge.precisions(c.repair, _REPORT_ROUNDS), usefulness)
        for c, usefulness in zip(pair, reporting([c.repair for c in pair]), strict=True)
    )
    after = after if after.beats(before, share := 1 if keep is None else keep, 0) else before
    figures = _figures(sizes, NEIGHBOURS if sets is None else RECALL, before, after, share)
    means = [(c.name, c.precisions.mean(), c.usefulness.mean()) for c in search.tried]
    frame = pd.DataFrame(means, columns=["recipe", "consistency", "usefulness"])
    repair = scaled.then(after.repair) if after.repair.steps else Repair()
    result = repair, after.name, figures, frame, time.perf_counter() - start
    if holdout is None:
        return RepairResult(*result)
    gain, stderr = mean_and_stderr(after.usefulness - before.usefulness)
    if doubt := holdout.doubt(stderr):
        frame["usefulness"] = figures.iloc[-1, 2:] = np.nan
        return RepairResult(*result, None, None, doubt, holdout.origin.name)
    return RepairResult(*result, gain, stderr, None, holdout.origin.name, holdout.describe())


@dataclasses.dataclass
class _Search:
    judge: _Judge
    usefulness: Usefulness
    keep: float | None
    progress: RemarkedProgress | None
    tried: list[_Candidate] = dataclasses.field(default_factory=list)

    def best(self) -> _Candidate:
        """The most consistent that clearly passes, since the best of many tries is partly luck."""
        original, share = self.tried[0], 1 if self.keep is None else self.keep
        passing = [c for c in self.tried if c.beats(original, share, 2)]
        if self.keep is None:
            # Consistency is a means, so most of the best gain in recall must stay.
            most = np.nanmax([c.usefulness.mean() for c in self.tried])
            floor = _GAIN_KEPT * most + (1 - _GAIN_KEPT) * original.usefulness.mean()
            passing = [c for c in passing if c.usefulness.mean() >= floor]
        return max(passing, key=lambda c: c.precisions.mean(), default=original)

    def climb(self, using: Collection[str]) -> None:
        """From the best of some starts, take better neighbours while there are any."""
        recipes: dict[str, Recipe] = {}
        waiting: Iterable[Recipe] = (Recipe(), *STARTS)
        while fresh := [r for r in waiting if r.describe() not in recipes and r.uses_only(using)]:
            for recipe in fresh:
                recipes[recipe.describe()] = recipe
                self._try(recipe.describe(), recipe.fitted(self.judge.table))
            waiting = recipes[self.best().name].neighbours() if len(recipes) < _MOST_TRIES else ()

    def learn(self, key: PRNGKeyArray, histories: np.ndarray | None) -> None:
        base, (_, table, sizes, similarity) = self.best(), self.judge
        rows, ks = base.repair(table), sizes.tolist()
        (step,) = learned_repair(key, rows, ks, histories=histories, similarity=similarity).steps
        assert isinstance(step, Learned)
        for name, turn in list(_TURNS.items())[: 1 if histories is None else None]:
            turned = Repair((step._replace(out=step.out.at[:, 1:].multiply(turn)),))
            self._try(f"{base.name}, " * bool(base.repair.steps) + name, base.repair.then(turned))

    def _try(self, name: str, repair: Repair) -> None:
        precisions, count = self.judge.precisions(repair), len(self.tried) + 1
        matters = count <= 1 + len(STARTS) or precisions.mean() > self.best().precisions.mean()
        usefulness = self.usefulness([repair])[0] if matters else np.array([np.nan])
        self.tried.append(_Candidate(name, repair, precisions, usefulness))
        if self.progress:
            self.progress(count, max(_MOST_TRIES, count), f"({name})")


def _check(
    table: np.ndarray, sizes: np.ndarray, keep: float | None, using: Collection[str]
) -> None:
    check_layout(table)
    if (max_k := largest_k(sizes, None, np.inf)) > _MOST_K:
        raise InputError(f"A repair is for sets of up to {_MOST_K} items, not {max_k:,}.")
    if len(table) < (least := max(_LEAST_ROWS, 2 * max_k)) or table.shape[1] < 2:
        raise InputError(
            f"A table of {len(table):,} × {table.shape[1]} is too small to repair: at k = {max_k} "
            f"it takes {least} rows and 2 columns."
        )
    for name in using:
        if name not in KINDS:
            raise unknown_name("kind of repair", name, KINDS)
    if keep is not None and not 0 <= keep <= 1:
        raise InputError(f"keep must be a share from 0 to 1, not {keep}.")
    remedy = "Repair a sample of its rows, and `apply` that repair to the whole."
    check_fits("This repair", _TABLE_COPIES * 4 * table.size, device_bytes(), remedy)


def _histories(holdout: Holdout) -> np.ndarray:
    """Sixteen members each of some sets. A repair must not learn from those that report on it."""
    rng, sets = np.random.default_rng(holdout.seed), holdout.sets
    others = np.setdiff1d(np.flatnonzero(sizes_of(sets)), holdout.reporting)
    sets = sets[rng.permutation(others)[: 2**14]]
    drawn = [rng.permutation(members)[:16] for members in np.split(sets.indices, sets.indptr[1:-1])]
    return padded_rows(drawn, (len(drawn), 16))


def _figures(
    sizes: np.ndarray, name: str, before: _Candidate, after: _Candidate, share: float
) -> pd.DataFrame:
    labels = [("consistency", k, np.nan) for k in sizes]
    labels.append((name, None, share * before.usefulness.mean()))
    frame = pd.DataFrame(labels, columns=["figure", "k", "floor"]).astype({"k": "Int64"})
    for when, (*_, precisions, usefulness) in (("before", before), ("after", after)):
        frame[[when, f"{when}_stderr"]] = list(map(mean_and_stderr, [*precisions, usefulness]))
    return frame

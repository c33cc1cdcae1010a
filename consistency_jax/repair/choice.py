"""Find the most consistent repair whose usefulness stays above its floor."""

import dataclasses
import functools
import time
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from scipy import sparse

from ..common.arrays import ceil_div, padded_rows
from ..common.devices.sizes import check_fits, device_bytes
from ..common.errors import InputError, unknown_name
from ..common.results import TypesetResult
from ..holdout.origins import find_origin
from ..holdout.recall import HeldOutRecall, affordable_sets
from ..holdout.sets import hold_out, incidence, seed_of
from ..measure.estimate import mean_and_stderr
from ..measure.inspection import check_layout
from ..measure.precision import set_precision
from ..measure.random_sets import largest_k, trial_sets
from .learned import learned_repair
from .recipes import STARTS, Recipe
from .transforms import Learned, Repair, scaling
from .usefulness import KeptNeighbours, Usefulness

# How much of its change of direction a learned repair keeps. Lengths move no cosine neighbour.
_TURNS = {"learned lengths": 0, "part of a learned correction": 0.4, "a learned correction": 1}
KINDS = ("center", "whiten", "temper", "learned")
_LEAST_ROWS, _MOST_K, _FITTED_ROWS, _TABLE_COPIES = 50, 500, 2**17, 8
_TRIALS, _CHECK_ROUNDS, _MOST_TRIES, _MOST_CHECKS, _HISTORY = 750, 4, 40, 4, 16
_STANDARD_ERRORS, _LEAST_GAIN, _GAIN_KEPT = 2, 0.002, 0.75
# A repair gains less where items are missing: without a tenth, up to 0.01 less. So the final check
# holds out smaller parts than the search, and several in turn if there are fewer sets than this.
_CHECK_PARTS, _CHECKED_SETS, _MOST_FOLDS = 30, 24000, 12
_FIRST_CHECK_FOLD = 3  # The earlier ones make up the search's tenth.
_KEPT_NEIGHBOURS = 0.8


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
    """Why the gain cannot be told from these sets, if so."""
    origin: str | None = None
    """As in `QueryComparison`."""


class _Candidate(NamedTuple):
    name: str
    repair: Repair
    precisions: np.ndarray
    """Sizes × trials."""
    uses: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class _Judge:
    """Fixed random sets and queries, so that candidates differ by more than chance."""

    table: jax.Array
    sets: list[tuple[jax.Array, jax.Array]]
    sizes: np.ndarray
    usefulness: Usefulness
    similarity: Literal["dot", "cosine"]

    def precisions(self, repair: Repair) -> np.ndarray:
        of_sets = functools.partial(set_precision, repair(self.table), similarity=self.similarity)
        found = [np.asarray(of_sets(own, where=real), float) for own, real in self.sets]
        return np.hstack([part.reshape(len(self.sizes), -1) for part in found])

    def judged(self, name: str, repair: Repair, to_beat: float = -1) -> _Candidate:
        precisions = self.precisions(repair)
        uses = self.usefulness(repair) if precisions.mean() > to_beat else None
        return _Candidate(name, repair, precisions, uses)

    @functools.cached_property
    def original(self) -> _Candidate:
        return self.judged("nothing", Repair())

    def passes(self, candidate: _Candidate, floor: float) -> bool:
        gains = candidate.precisions - self.original.precisions
        least = max(_LEAST_GAIN, _STANDARD_ERRORS * _stderr(gains.mean(0)))
        is_better = gains.mean() > least and (gains.mean(1) >= 0).all()
        return bool(is_better and candidate.uses is not None and candidate.uses.mean() >= floor)


def find_repair(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    k: int | Sequence[int] = (5, 20),
    *,
    sets: Sequence[Sequence[int] | np.ndarray] | None = None,
    keep: float | None = None,
    using: Collection[str] = KINDS,
    similarity: Literal["dot", "cosine"] = "dot",
    progress: Callable[[int, int, str], None] | None = None,
) -> RepairResult:
    """Search for the best mean consistency over `k`, with none lower.

    With `sets` of rows, recall on items held out of them must not fall, by a wide margin; or, if
    `keep` is given, just that share of it must stay. Without sets, the share `keep` (0.8) of each
    row's ten nearest neighbours by cosine must stay.

    >>> rows = np.random.default_rng(0).normal(size=(300, 16)) + 0.4
    >>> find_repair(jax.random.key(0), rows, 5, keep=0.5, using=["center"]).recipe
    'centre'
    """
    start, table, sizes = time.perf_counter(), np.asarray(table), np.unique(k)
    _check(table, sizes, keep, using)
    if similarity not in ("dot", "cosine"):
        raise unknown_name("similarity for a repair", similarity, ("dot", "cosine"))
    keep = _KEPT_NEIGHBOURS if keep is None and sets is None else keep
    scaled = scaling(table)
    rows = scaled(table)
    keys, rng = (
        jax.random.split(key, 3),
        np.random.default_rng(np.asarray(jax.random.key_data(key))),
    )
    seed, known = seed_of(keys[0]), None if sets is None else incidence(sets, len(table))
    if known is not None:
        hold_out(seed, known)
    origin = None if known is None else find_origin(np.asarray(rows), known)

    def judge(key: PRNGKeyArray, is_check: bool) -> _Judge:
        rounds = np.arange(_CHECK_ROUNDS if is_check else 1)[:, None]
        numbers = np.tile(np.arange(_TRIALS), len(sizes)) + _TRIALS * rounds
        shape = len(table), int(sizes.max())
        drawn = [trial_sets(key, np.repeat(sizes, _TRIALS), own, *shape) for own in numbers]
        if known is None or origin is None:
            return _Judge(rows, drawn, sizes, KeptNeighbours.from_table(rng, rows), similarity)
        count, folds, parts = affordable_sets(rows), range(1), 10
        if is_check:
            count, more = 2 * count, min(_MOST_FOLDS, ceil_div(_CHECKED_SETS, known.shape[0]))
            folds, parts = range(_FIRST_CHECK_FOLD, _FIRST_CHECK_FOLD + more), _CHECK_PARTS
        useful = HeldOutRecall.from_origin(seed, origin, known, folds, count, similarity, parts)
        return _Judge(rows, drawn, sizes, useful, similarity)

    sample = rows[np.sort(rng.permutation(len(rows))[:_FITTED_ROWS])]
    first = judge(keys[0], is_check=False)
    search = _Search(first, sample, keep, using, progress or (lambda *_: None))
    search.climb()
    if "learned" in using:
        histories = None if known is None else _histories(rng, known)
        search.learn(keys[1], histories)

    check = judge(keys[2], is_check=True)
    before = check.original
    assert before.uses is not None
    floor = before.uses.mean() * (1 if keep is None else keep)
    again = (check.judged(c.name, c.repair) for c in search.ranked()[:_MOST_CHECKS])
    after = next((candidate for candidate in again if check.passes(candidate, floor)), before)
    repair = scaled.then(after.repair) if after.repair.steps else Repair()
    figures = _figures(check, before, after, floor)
    found = RepairResult(repair, after.name, figures, search.frame(), time.perf_counter() - start)
    if origin is None or after.uses is None:
        return found
    gain, stderr = mean_and_stderr(after.uses - before.uses)
    if after is not before and (doubt := origin.doubt(stderr)):
        return dataclasses.replace(found, withheld=doubt, origin=origin.name)
    return dataclasses.replace(found, gain=gain, gain_stderr=stderr, origin=origin.name)


class _Search:
    def __init__(
        self,
        judge: _Judge,
        sample: jax.Array,
        keep: float | None,
        using: Collection[str],
        progress: Callable[[int, int, str], None],
    ) -> None:
        self.judge, self.sample, self.keep = judge, sample, keep
        self.using, self.progress = using, progress
        self.tried: dict[Recipe | str, _Candidate] = {Recipe(): judge.original}

    def ranked(self) -> list[_Candidate]:
        """Those that pass, best first."""
        passing = (c for c in self.tried.values() if self.judge.passes(c, self._floor(c)))
        return sorted(passing, key=lambda candidate: -candidate.precisions.mean())

    def _floor(self, candidate: _Candidate) -> float:
        """Stricter than the promised one, since the best of many tries is partly luck."""
        if candidate.uses is None:
            return np.inf
        uses = [c.uses for c in self.tried.values() if c.uses is not None]
        if self.keep is not None:
            kept = self.keep * uses[0]
            return kept.mean() + _STANDARD_ERRORS * _stderr(candidate.uses - kept)
        # Consistency is a means, so most of the best gain in recall must stay.
        gain = max(own.mean() for own in uses) - uses[0].mean()
        return uses[0].mean() + max(_GAIN_KEPT * gain, _stderr(candidate.uses - uses[0]))

    def climb(self) -> None:
        """From the best of some starts, take better neighbours while there are any."""
        waiting: Sequence[Recipe] = STARTS
        while len(self.tried) < _MOST_TRIES:
            fresh = [r for r in waiting if r not in self.tried and r.uses_only(self.using)]
            for recipe in fresh:
                self._try(recipe, recipe.describe(), recipe.fitted(self.sample), waiting is STARTS)
            best = self._best()
            waiting = list(next(r for r, c in self.tried.items() if c is best).neighbours())  # type: ignore[union-attr]
            if all(r in self.tried or not r.uses_only(self.using) for r in waiting):
                return

    def learn(self, key: PRNGKeyArray, histories: np.ndarray | None) -> None:
        base = self._best()
        self.progress(len(self.tried), len(self.tried) + len(_TURNS), "(learning)")
        rows, sizes = base.repair(self.judge.table), self.judge.sizes.tolist()
        similarity = self.judge.similarity
        (step,) = learned_repair(key, rows, sizes, histories=histories, similarity=similarity).steps
        assert isinstance(step, Learned)
        for name, turn in list(_TURNS.items())[: 1 if histories is None else None]:
            name = f"{base.name}, " * bool(base.repair.steps) + name
            out = step.out.at[:, 1:].multiply(turn)
            self._try(name, name, base.repair.then(Repair((step._replace(out=out),))))

    def _best(self) -> _Candidate:
        return [*self.ranked(), self.judge.original][0]

    def _try(self, at: Recipe | str, name: str, repair: Repair, in_full: bool = False) -> None:
        to_beat = -1 if in_full else self._best().precisions.mean()
        self.tried[at] = self.judge.judged(name, repair, to_beat)
        self.progress(len(self.tried), max(_MOST_TRIES, len(self.tried)), f"({name})")

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            [
                (c.name, c.precisions.mean(), np.nan if c.uses is None else c.uses.mean())
                for c in self.tried.values()
            ],
            columns=["recipe", "consistency", "usefulness"],
        )


def _stderr(samples: np.ndarray) -> float:
    return mean_and_stderr(samples)[1]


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


def _histories(rng: np.random.Generator, sets: sparse.csr_array) -> np.ndarray:
    rows = [own for own in np.split(sets.indices, sets.indptr[1:-1]) if len(own)]
    chosen = (rows[number] for number in rng.permutation(len(rows))[: 2**14])
    drawn = [rng.permutation(own)[:_HISTORY] for own in chosen]
    return padded_rows(drawn, (len(drawn), _HISTORY))


def _figures(judge: _Judge, before: _Candidate, after: _Candidate, floor: float) -> pd.DataFrame:
    labels = [("consistency", k, np.nan) for k in judge.sizes] + [
        (judge.usefulness.name, None, floor)
    ]
    frame = pd.DataFrame(labels, columns=["figure", "k", "floor"]).astype({"k": "Int64"})
    for name, candidate in (("before", before), ("after", after)):
        assert candidate.uses is not None
        samples = [*candidate.precisions, candidate.uses]
        frame[name] = [float(own.mean()) for own in samples]
        frame[f"{name}_stderr"] = list(map(_stderr, samples))
    return frame

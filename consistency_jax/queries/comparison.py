"""Choose among the methods on items held out of the sets, and say what the winner gains."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from scipy import sparse

from ..common.arrays import ceil_div
from ..common.devices.sizes import check_fits, device_bytes
from ..common.errors import InputError, unknown_name
from ..common.progress import RemarkedProgress
from ..common.results import TypesetResult
from ..holdout.origins import MOST_STDERR, Origin, find_origin
from ..holdout.recall import MeanRecall, mean_recall
from ..holdout.scores import RECALLED, Scores, held_out_scores, list_scores, mean_over_folds
from ..holdout.sets import Ragged, has_times, hold_out, incidence, seed_of, sizes_of, with_entries
from ..measure.estimate import mean_and_stderr
from ..measure.inspection import check_layout
from ..repair.transforms import scaling
from ..search.similarity import Similarity
from .learned import MANY_ITEMS, correction_steps
from .methods import CHANGES, KINDS, Change, Fitter, QueryMethod, Settings, first_settings

RECALL, NDCG = f"recall@{RECALLED}", f"ndcg@{RECALLED}"
# The operations that one search may take, and the least and most sets, for settings and methods.
_TRIAL, _JUDGING = (2e10, 1000, 4000), (6e10, 4000, 2**15)
_MOST_FOLDS, _TABLE_COPIES = 3, 12
_SIZE_BOUNDS = (1, 5, 10, 20, 50, 100)
# Beyond this many pairs, one training of `tuned` is all that the comparison can afford.
_MOST_PAIRS_TO_RETRAIN = 2**17
# Steps × width for which `tuned` trains to show whether it wins, if in full it takes twice as many.
_SHORT_TRAINING = 2**16
_CUT_SHORT = "the sets are so large that it was compared after only part of its training"


@dataclasses.dataclass(frozen=True)
class QueryComparison(TypesetResult):
    method: QueryMethod
    """The winner, fitted to the whole table and all the sets."""
    rows: pd.DataFrame
    """Each `method`, what it `changes`, recall, NDCG, and gains over `mean` (NaN if withheld)."""
    by_size: pd.DataFrame
    """The same figures for sets from `smallest` to `largest`."""
    settings: dict[str, Settings]
    best_query: str
    """The winner among the methods that leave the index as it is."""
    origin: str
    """`svd` or `als` of these sets, `independent` of them, or `unknown`."""
    is_tested: bool
    """Whether the figures are on the test sets."""
    withheld: str | None
    """Why the winner's gain cannot be told, if so."""
    seconds: float

    @property
    def advised(self) -> QueryMethod:
        """The winner, or the plain mean if the winner gains nothing on the test sets."""
        gain = self.rows.set_index("method")["gain"][self.method.name]
        return QueryMethod() if self.is_tested and gain <= 0 else self.method


def compare_queries(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    sets: Ragged,
    *,
    times: Sequence | None = None,
    test_sets: Ragged | None = None,
    may_change: Change = "table",
    progress: RemarkedProgress | None = None,
) -> QueryComparison:
    """Which query finds a set's further items best? Sets are lists of rows.

    `times` has a number for each member. `test_sets` has each set's further items, which may be
    none; they take no part in the choice. `may_change='query'` leaves the index as it is.
    """
    start, table, seed = time.perf_counter(), np.asarray(table), seed_of(key)
    _check(table, may_change)
    known = incidence(sets, len(table), times)
    tests = None if test_sets is None else _checked_tests(known, test_sets)
    names = [
        name
        for name, kind in KINDS.items()
        if CHANGES.index(kind.changes) <= CHANGES.index(may_change)
        and (name != "recency" or has_times(known))
    ]
    hold_out(seed, known)
    done, total = -1, 1 + len(names) * (1 + (tests is not None))

    def announce(remark: str, is_step: bool = True) -> None:
        nonlocal done
        done += is_step
        if progress:
            progress(done, total, f"({remark})")

    announce("checking whether the table was trained on the sets")
    origin = find_origin(np.asarray(scaling(table)(table)), known)
    settings, scores = _rehearse(seed, origin, known, names, announce)
    best = _winner(scores)
    best_query = _winner({n: own for n, own in scores.items() if KINDS[n].changes != "table"})

    fitter = Fitter(seed, table, known)
    announce(f"fitting {best} to all the sets", False)
    method = fitter.fit(best, settings[best])

    def doubt(name: str, stderr: float) -> str | None:
        if tests is not None or name == "mean":
            return None
        is_short = name == "tuned" and _short_steps(table, known)
        return _CUT_SHORT if is_short and origin.name != "unknown" else origin.doubt(stderr)

    if tests is not None:
        chosen = np.flatnonzero(sizes_of(tests))
        for name in names:
            announce(f"testing {name}")
            own = method if name == best else fitter.fit(name, settings[name])
            scores[name] = _scores(own, table, known, tests, chosen, list_scores)
    rows = _figures(scores, np.ones(len(sets), bool), doubt)
    withheld = doubt(best, _gain(scores[best].recall, scores["mean"].recall)[1])
    by_size = _by_size(scores, sizes_of(known), set(rows["method"][rows["gain"].isna()]))
    outcome = best_query, origin.name, tests is not None, withheld, time.perf_counter() - start
    return QueryComparison(method, rows, by_size, settings, *outcome)


def held_out_recall(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    sets: Ragged,
    *,
    similarity: Similarity = "dot",
    center: bool = False,
) -> MeanRecall:
    """Recall@20 of the plain mean alone, on a tenth of each set, and its standard error."""
    table = np.asarray(table)
    _check(table, "table")
    if similarity not in get_args(Similarity):
        raise unknown_name("similarity", similarity, get_args(Similarity))
    rows, known = np.asarray(scaling(table)(table)), incidence(sets, len(table))
    return mean_recall(seed_of(key), rows, known, similarity, center)


def _rehearse(
    seed: int, origin: Origin, known: sparse.csr_array, names: list[str], announce: Callable
) -> tuple[dict[str, Settings], dict[str, Scores]]:
    """Settings from the first fold. More follow while that helps to tell the winner's gain."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(sizes_of(known) > 1))
    settings: dict[str, Settings] = {}
    folds: dict[str, list[Scores]] = {name: [] for name in names}
    for fold in range(1 if has_times(known) else _MOST_FOLDS):
        kept, held = hold_out(seed, known, fold)
        table = origin.stand_in(kept)
        fitter = Fitter(seed, table, kept, _short_steps(table, known))
        trial, judged = (int(np.clip(a / 2 / table.size, b, c)) for a, b, c in (_TRIAL, _JUDGING))
        score = functools.partial(_scores, table=table, seen=kept, wanted=held)
        for name in names:
            announce(f"trying {name}" if fold == 0 else f"{name}, on fold {fold + 1}", fold == 0)
            if fold:
                method = fitter.fit(name, settings[name])
            else:
                method = _tuned(fitter, name, settings, functools.partial(score, at=order[-trial:]))
                settings[name] = method.settings
            folds[name].append(score(method, at=order[:judged]))
        scores = {name: mean_over_folds(own) for name, own in folds.items()}
        best = _winner(scores)
        is_fine = _gain(scores[best].recall, scores["mean"].recall)[1] <= 0.85 * MOST_STDERR
        if is_fine or (best == "tuned" and _short_steps(table, known)):
            break
    return settings, scores


def _short_steps(table: np.ndarray, known: sparse.csr_array) -> int | None:
    steps = ceil_div(_SHORT_TRAINING, table.shape[1])
    return steps if correction_steps(known) > 2 * steps else None


def _tuned(
    fitter: Fitter, name: str, earlier: dict[str, Settings], score: Callable[[QueryMethod], Scores]
) -> QueryMethod:
    """Climb each setting's ladder while recall rises. Methods after `recency` try its weights."""
    ladders = {setting: ladder.values for setting, ladder in KINDS[name].ladders.items()}
    first = first_settings(name)
    if "recency" in earlier:
        first["recency"] = earlier["recency"]["recency"]
        ladders["recency"] = 0, first["recency"]
    if name == "tuned":
        first = dict(earlier["learned"])
        if len(fitter.table) > MANY_ITEMS:
            # There, corrections can use a sharper softmax than the network alone.
            rungs = ladders["temperature"]
            first["temperature"] = rungs[max(rungs.index(first["temperature"]) - 1, 0)]
        is_small = fitter.sets.nnz <= _MOST_PAIRS_TO_RETRAIN
        ladders = {"temperature": ladders["temperature"]} if is_small else {}
    best = fitter.fit(name, first)
    if not ladders:
        return best
    recall, tried = np.nanmean(score(best).recall), [first]
    for (setting, values), step in itertools.product([*ladders.items()] * 2, (-1, 1)):
        while 0 <= (at := values.index(best.settings[setting]) + step) < len(values):
            if (own := {**best.settings, setting: float(values[at])}) in tried:
                break
            tried.append(own)
            if (found := np.nanmean(score(method := fitter.fit(name, own)).recall)) <= recall:
                break
            best, recall = method, found
    return best


def _scores(
    method: QueryMethod,
    table: np.ndarray,
    seen: sparse.csr_array,
    wanted: sparse.csr_array,
    at: np.ndarray,
    scorer: Callable[..., Scores] = held_out_scores,
) -> Scores:
    """NaN for the sets that are not `at`."""
    members, items = method.sides(table)
    found = np.full((2, seen.shape[0]), np.nan)
    found[:, at] = scorer(method.pooled(members, seen[at]), items, seen[at], wanted[at])
    return Scores(*found)


def _winner(scores: dict[str, Scores]) -> str:
    """A change must beat the mean by two standard errors, and a smaller change by one."""
    best = "mean"
    for changes in CHANGES[1:]:
        alike = [name for name in scores if KINDS[name].changes == changes]
        name = max(alike, key=lambda name: np.nanmean(scores[name].recall), default=best)
        leads = (_gain(scores[name].recall, scores[other].recall) for other in ("mean", best))
        if all(gain > n * stderr for n, (gain, stderr) in zip((2, 1), leads, strict=True)):
            best = name
    return best


def _gain(own: np.ndarray, base: np.ndarray | float) -> tuple[float, float]:
    return mean_and_stderr((own - base)[~np.isnan(own)])


def _figures(
    scores: dict[str, Scores], chosen: np.ndarray, doubt: Callable[[str, float], str | None]
) -> pd.DataFrame:
    rows = []
    for name, own in scores.items():
        pairs = zip(own, scores["mean"], strict=True)
        gains = [part for mine, base in pairs for part in _gain(mine[chosen], base[chosen])]
        gains = [np.nan] * 4 if doubt(name, gains[1]) else gains
        values = [part for mine in own for part in _gain(mine[chosen], 0)]
        count = int((~np.isnan(own.recall[chosen])).sum())
        rows.append((name, KINDS[name].changes, count, *values, *gains))
    gains_names = "gain", "gain_stderr", "ndcg_gain", "ndcg_gain_stderr"
    names = "method", "changes", "sets", RECALL, "stderr", NDCG, "ndcg_stderr", *gains_names
    return pd.DataFrame(rows, columns=names)


def _by_size(scores: dict[str, Scores], sizes: np.ndarray, withheld: set[str]) -> pd.DataFrame:
    classes = np.where(np.isnan(scores["mean"].recall), 0, np.digitize(sizes, _SIZE_BOUNDS))
    frames = []
    for chosen in (classes == number for number in np.unique(classes[classes > 0])):
        frame = _figures(scores, chosen, lambda *_: None).drop(columns="changes")
        frames.append(frame.assign(smallest=sizes[chosen].min(), largest=sizes[chosen].max()))
    found = pd.concat(frames, ignore_index=True)
    found.loc[found["method"].isin(withheld), found.columns.str.contains("gain")] = np.nan
    return found


def _check(table: np.ndarray, may_change: str) -> None:
    check_layout(table)
    if may_change not in CHANGES[1:]:
        raise unknown_name("change", may_change, CHANGES[1:])
    if len(table) <= RECALLED:
        raise InputError(f"A list of {RECALLED} would hold all the table's {len(table)} rows.")
    remedy = "Give the rows of the items that matter most."
    check_fits("This comparison", _TABLE_COPIES * 4 * table.size, device_bytes(), remedy)


def _checked_tests(known: sparse.csr_array, test_sets: Ragged) -> sparse.csr_array:
    if len(test_sets) != known.shape[0]:
        raise InputError(
            f"`test_sets` must have one entry for each of the {known.shape[0]:,} sets, and has "
            f"{len(test_sets):,}."
        )
    tests = incidence(test_sets, known.shape[1])
    if (both := with_entries(known).multiply(tests).tocsr()).nnz:
        raise InputError(
            f"{both.nnz:,} of the {tests.nnz:,} pairs of `test_sets` are also in `sets`, in "
            f"{np.count_nonzero(sizes_of(both)):,} sets. A test set must hold only new items."
        )
    tests = with_entries(tests, np.repeat(sizes_of(known) > 0, sizes_of(tests)))
    if (usable := np.count_nonzero(sizes_of(tests))) < 2:
        raise InputError(f"A standard error takes two sets with test items, not {usable}.")
    return tests

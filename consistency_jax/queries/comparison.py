"""Choose among the methods on some sets, and measure on others what each one gains."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from scipy import sparse

from ..common.devices.sizes import check_fits, device_bytes
from ..common.errors import InputError, unknown_name
from ..common.progress import RemarkedProgress
from ..common.results import Result, TypesetResult, acts_as
from ..holdout.folds import Fold, Holdout
from ..holdout.scores import RECALLED, Scores, held_out_scores, list_scores, recall_of_means
from ..holdout.sets import Ragged, has_times, incidence, seed_of, sizes_of, with_entries
from ..measure.estimate import mean_and_stderr
from ..measure.inspection import check_layout
from ..repair.transforms import scaling
from ..search.similarity import Similarity
from .methods import CHANGES, KINDS, Change, Fitter, QueryMethod, Settings, first_settings

RECALL, NDCG = f"recall@{RECALLED}", f"ndcg@{RECALLED}"
_FIGURES = [RECALL, "stderr", NDCG, "ndcg_stderr"]
_FIGURES += ["gain", "gain_stderr", "ndcg_gain", "ndcg_gain_stderr"]
_TABLE_COPIES = 12
_SIZE_BOUNDS = (1, 5, 10, 20, 50, 100)


@dataclasses.dataclass(frozen=True)
class QueryComparison(TypesetResult):
    method: QueryMethod
    """The winner, fitted to the whole table and all the sets."""
    rows: pd.DataFrame
    """Each `method`, what it `changes`, its `rank` in the choice, recall, NDCG, and gains over
    `mean`. Where a gain is withheld, recall and NDCG are NaN too."""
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
    measured_on: str
    """The items behind the figures, in words."""
    repeated_test_pairs: int
    """Pairs of the test sets that were left out, since the sets hold them too."""

    @property
    def advised(self) -> QueryMethod:
        """The winner, or the plain mean if the winner's figures show no gain."""
        gain = self.rows.set_index("method")["gain"][self.method.name]
        return QueryMethod() if gain <= 0 else self.method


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
    _check(table)
    if may_change not in CHANGES[1:]:
        raise unknown_name("change", may_change, CHANGES[1:])
    known, progress = incidence(sets, len(table), times), progress or (lambda *_: None)
    tests, repeated = (None, 0) if test_sets is None else _new_pairs(known, test_sets)
    names = [name for name in KINDS if may_change == "table" or KINDS[name].changes != "table"]
    names = [name for name in names if name != "recency" or has_times(known)]
    progress(0, len(names), "(checking whether the table was trained on the sets)")
    holdout, done = Holdout(seed, np.asarray(scaling(table)(table)), known), itertools.count(1)

    def announce(remark: str) -> None:
        total = len(names) * (holdout.fold_count + (tests is not None)) + 1
        progress(next(done), total, f"({remark})")

    settings, scores = _rehearse(holdout, names, announce)
    # Where no held-out figure is reported, all sets may choose.
    choosing = holdout.choosing if tests is None and not holdout.doubt() else holdout.sampled
    recalls = {name: scores[name].recall[choosing] for name in names}
    best, best_query = _winner(recalls, CHANGES[1:]), _winner(recalls, CHANGES[1:2])
    announce(f"fitting {best} to all the sets")
    method = (fitter := Fitter(seed, table, known)).fit(best, settings[best])

    reporting, measured_on = holdout.reporting, holdout.describe()
    if tests is not None:
        reporting = np.flatnonzero(sizes_of(tests))
        measured_on = f"the test items of {len(reporting):,} sets"
        for name in names:
            announce(f"testing {name}")
            tested = method if name == best else fitter.fit(name, settings[name])
            scores[name] = _scores(tested, Fold(table, known, tests), reporting, list_scores)
    rows, by_size = _figures(scores, reporting), _by_size(scores, reporting, sizes_of(known))
    rows["rank"] = pd.DataFrame(recalls).mean().rank(method="min", ascending=False).to_numpy(int)
    stderrs = zip(names, rows["gain_stderr"], strict=True)
    doubts = {name: holdout.doubt(stderr) if tests is None else None for name, stderr in stderrs}
    for frame in (rows, by_size):
        frame.loc[frame["method"].map(doubts).notna(), _FIGURES] = np.nan
    outcome = best_query, holdout.origin.name, tests is not None, doubts[best]
    details = time.perf_counter() - start, measured_on, repeated
    return QueryComparison(method, rows, by_size, settings, *outcome, *details)


@acts_as(Result)
class MeanRecall(NamedTuple):
    recall: float
    stderr: float
    withheld: str | None
    """Why both are NaN, if so."""


def held_out_recall(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    sets: Ragged,
    *,
    similarity: Similarity = "dot",
    center: bool = False,
) -> MeanRecall:
    """Recall@20 of the plain mean alone, on a random tenth of each set, and its standard error."""
    _check(table := np.asarray(table))
    if similarity not in get_args(Similarity):
        raise unknown_name("similarity", similarity, get_args(Similarity))
    holdout = Holdout(seed_of(key), np.asarray(scaling(table)(table)), incidence(sets, len(table)))
    if holdout.origin.name == "unknown":
        return MeanRecall(np.nan, np.nan, holdout.doubt())
    (rows, kept, held), at = next(holdout.folds()), holdout.sampled
    recalls = recall_of_means(rows - center * rows.mean(0), kept[at], held[at], similarity)
    return MeanRecall(*mean_and_stderr(recalls), None)


def _rehearse(
    holdout: Holdout, names: list[str], announce: Callable[[str], None]
) -> tuple[dict[str, Settings], dict[str, Scores]]:
    """Settings from the choosing sets of the first fold, and each set's scores over all folds."""
    settings: dict[str, Settings] = {}
    scores: dict[str, list[Scores]] = {name: [] for name in names}
    for fold in holdout.folds():
        fitter = Fitter(holdout.seed, fold.table, fold.kept)
        for name in names:
            announce(f"trying {name}")
            if name not in settings:
                settings[name] = _climb(fitter, name, settings, fold, holdout.choosing)
            scores[name].append(_scores(fitter.fit(name, settings[name]), fold, holdout.sampled))
    return settings, {name: Scores(*np.mean(folds, 0)) for name, folds in scores.items()}


def _climb(
    fitter: Fitter, name: str, earlier: dict[str, Settings], fold: Fold, at: np.ndarray
) -> Settings:
    """Move each setting while recall rises. Methods after `recency` try its weights too."""
    if name == "tuned":
        return earlier["learned"]  # It trains too long to climb.
    ladders = {setting: ladder.values for setting, ladder in KINDS[name].ladders.items()}
    best = first_settings(name)
    if "recency" in earlier:
        best["recency"] = earlier["recency"]["recency"]
        ladders["recency"] = 0, best["recency"]

    @functools.cache
    def recall(**settings: float) -> float:
        return _scores(fitter.fit(name, settings), fold, at).recall[at].mean()

    for (setting, values), step in itertools.product([*ladders.items()] * 2, (-1, 1)):
        while 0 <= (rung := values.index(best[setting]) + step) < len(values):
            if recall(**(other := best | {setting: float(values[rung])})) <= recall(**best):
                break
            best = other
    return best


def _scores(
    method: QueryMethod, fold: Fold, at: np.ndarray, scorer: Callable[..., Scores] = held_out_scores
) -> Scores:
    """NaN for the sets that are not `at`."""
    (members, items), kept = method.sides(fold.table), fold.kept[at]
    scores = np.full((2, fold.kept.shape[0]), np.nan)
    scores[:, at] = scorer(method.pooled(members, kept), items, kept, fold.held[at])
    return Scores(*scores)


def _winner(recalls: dict[str, np.ndarray], allowed: Sequence[Change]) -> str:
    """A change must beat the mean by two standard errors, and a smaller change by one."""
    best = "mean"
    for changes in allowed:
        alike = [name for name in recalls if KINDS[name].changes == changes]
        name = max(alike, key=lambda name: recalls[name].mean(), default=best)
        leads = (mean_and_stderr(recalls[name] - recalls[other]) for other in ("mean", best))
        if all(gain > n * stderr for n, (gain, stderr) in zip((2, 1), leads, strict=True)):
            best = name
    return best


def _figures(scores: dict[str, Scores], at: np.ndarray) -> pd.DataFrame:
    rows = []
    for name, values in scores.items():
        samples = np.vstack([values, np.subtract(values, scores["mean"])])[:, at]
        figures = (figure for row in samples for figure in mean_and_stderr(row))
        rows.append((name, KINDS[name].changes, len(at), *figures))
    return pd.DataFrame(rows, columns=["method", "changes", "sets", *_FIGURES])


def _by_size(scores: dict[str, Scores], at: np.ndarray, sizes: np.ndarray) -> pd.DataFrame:
    classes = np.digitize(sizes[at], _SIZE_BOUNDS)
    frames = (
        _figures(scores, alike).assign(smallest=sizes[alike].min(), largest=sizes[alike].max())
        for alike in (at[classes == number] for number in np.unique(classes))
    )
    return pd.concat(frames, ignore_index=True).drop(columns="changes")


def _check(table: np.ndarray) -> None:
    check_layout(table)
    if len(table) <= RECALLED:
        raise InputError(f"A list of {RECALLED} would hold all the table's {len(table)} rows.")
    remedy = "Give the rows of the items that matter most."
    check_fits("This comparison", _TABLE_COPIES * 4 * table.size, device_bytes(), remedy)


def _new_pairs(known: sparse.csr_array, test_sets: Ragged) -> tuple[sparse.csr_array, int]:
    """The test pairs that a list could hold, and the count of those that the sets hold already."""
    if len(test_sets) != known.shape[0]:
        raise InputError(
            f"`test_sets` must have one entry for each of the {known.shape[0]:,} sets, and has "
            f"{len(test_sets):,}."
        )
    tests = incidence(test_sets, known.shape[1])
    repeated = with_entries(known).multiply(tests)
    new = tests - repeated
    new = with_entries(new, np.repeat(sizes_of(known) > 0, sizes_of(new)))
    if (usable := np.count_nonzero(sizes_of(new))) < 2:
        raise InputError(
            f"A standard error takes two sets with new test items, not {usable}. {repeated.nnz:,} "
            f"of the {tests.nnz:,} pairs of `test_sets` are also in `sets`."
        )
    return new, repeated.nnz

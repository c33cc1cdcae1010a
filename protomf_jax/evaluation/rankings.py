"""One pass over a fitted model: each user's top list, and the ranks of their held-out items."""

import dataclasses
import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int
from scipy import sparse

from consistency_jax.common.arrays import entry_rows
from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.progress import Progress
from consistency_jax.common.results import Result

from ..data.splits import PARTS, Split
from ..models.fitted import FittedModel, check_may_judge
from .scoring import Batch, VectorBatch, scored_batches

CUTOFF = 10
NO_RANK = np.iinfo(np.int32).max


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rankings(Result):
    """The ranking of all unseen items, to some depth. One row per user with held-out items."""

    users: Int[np.ndarray, " n"]
    """Their rows in the split."""
    top_items: Int[np.ndarray, "n listed"]
    """The best unseen items, padded with −1. Among tied items the earlier come first."""
    ranks: Int[np.ndarray, "n found"]
    """Of the held-out items within the depth, from 0 and rising; the largest int32 pads a row.
    A held-out item ranks after the others that it ties with."""
    ranked_items: Int[np.ndarray, "n found"]
    """The held-out items that have those ranks, padded with −1."""
    held_out: Int[np.ndarray, " n"]
    """How many items of each user are held out, within the depth or not."""
    popularity: Int[np.ndarray, " items"]
    """How many users have each item in training, as in `Split.demand`."""
    training_users: int = dataclasses.field(metadata={"static": True})
    depth: int = dataclasses.field(metadata={"static": True})
    """The largest cut-off that it can serve."""


class Ranked(NamedTuple):
    rankings: Rankings
    sampled_ranks: Int[np.ndarray, " n"]
    """Of each user's first candidate, from 0. Ties count against it."""
    doubled_ranks: Int[np.ndarray, "n candidates"]
    """Twice each candidate's rank, in a byte. Tied candidates share the mean of their ranks."""


Pairs = tuple[np.ndarray, np.ndarray]


def rank_items(
    model: FittedModel,
    split: Split,
    *,
    part: str = "test",
    depth: int = CUTOFF,
    progress: Progress | None = None,
) -> Rankings:
    """Rank all items but the earlier ones, for each user who has items in `part`."""
    if not (depth == int(depth) and 1 <= depth < NO_RANK):
        raise InputError(f"`depth` must be a whole number from 1, not {depth}.")
    users = np.flatnonzero(np.diff(held_out_part(split, part).indptr))
    return rank_users(model, split, part, users, int(depth), progress=progress).rankings


def held_out_part(split: Split, part: str) -> sparse.csr_array:
    if part not in PARTS[1:]:
        raise unknown_name("part", part, PARTS[1:])
    if part == "validation" and split.is_validation_trained:
        raise InputError(
            "This model has learnt from the validation part, so that part cannot judge it. "
            "The run's `recorded` has the figures of the model that did not."
        )
    if not getattr(split, part).nnz:
        raise InputError(f"The {part} part is empty.")
    return getattr(split, part)


def rank_users(
    model: FittedModel,
    split: Split,
    part: str,
    users: np.ndarray,
    depth: int,
    candidates: np.ndarray | None = None,
    progress: Progress | None = None,
    searches: dict | None = None,
) -> Ranked:
    """`rank_items` for some users, with the ranks of each one's `candidates` among themselves.

    Calls for the same model and split that share `searches` walk the catalogue once for both
    parts, where users' vectors are the same in both.
    """
    check_may_judge(part, model)
    histories, held_out = split.history(part)[users], getattr(split, part)[users]
    candidates = np.zeros((len(users), 0), np.int32) if candidates is None else candidates
    listed, counts, parts = min(depth, len(split.item_ids)), np.diff(held_out.indptr), []
    kept = listed + candidates.shape[1]
    found, doubled = min(listed, counts.max()), np.zeros(candidates.shape, np.uint8)

    def rank(rows: slice, batch: Batch, report: Progress | None) -> tuple[np.ndarray, ...]:
        own = held_out[rows]
        seen = (histories[rows] + own).astype(bool)
        if searches is None or not isinstance(batch, VectorBatch):
            others = _pairs(batch.best(seen, listed, report))
        else:
            # One search outside all three parts serves both. Unseen test items rejoin its result.
            known = (seen + split.test[users[rows]]).astype(bool)
            vectors = hashlib.sha256(np.ascontiguousarray(batch.users).data).digest()
            if (name := (users[rows].tobytes(), vectors, listed)) not in searches:
                searches[name] = batch.best(known, listed, report)
            (owners, items), later = _pairs(searches[name]), known > seen
            others = np.append(owners, entry_rows(later)), np.append(items, later.indices)
        scores = batch.at(np.arange(own.shape[0])[:, None], candidates[rows])
        doubled[rows] = _doubled_ranks(scores)
        return *_merged(batch, own, others, listed, found), (scores >= scores[:, :1]).sum(1)

    with ThreadPoolExecutor(1) as background:
        pending = None
        for rows, batch in scored_batches(model, split, users, histories, kept):
            report = shifted(progress, rows.start, len(users))
            if isinstance(batch, VectorBatch):
                parts.append(rank(rows, batch, report))
                continue
            # Written-out scores are ranked while the model computes the next.
            parts += [pending.result()] if pending else []
            pending = background.submit(rank, rows, batch, None)
            report(len(batch.scores), len(batch.scores))
        parts += [pending.result()] if pending else []
    top_items, ranks, items, matched = map(np.concatenate, zip(*parts, strict=True))
    lists = users, top_items, ranks, items, counts
    rankings = Rankings(*lists, split.demand(), len(split.user_ids), depth)
    return Ranked(rankings, matched - 1, doubled)


def _pairs(lists: np.ndarray) -> Pairs:
    return np.nonzero(lists >= 0)[0], lists[lists >= 0]


def _merged(
    batch: Batch, held_out: sparse.csr_array, others: Pairs, depth: int, found: int
) -> tuple[np.ndarray, ...]:
    """Merge each user's held-out items with the best of the others, which win ties."""
    users = np.append(others[0], entry_rows(held_out)).astype(np.int64)
    items = np.append(others[1], held_out.indices)
    by_item = np.argsort(users << 32 | items, kind="stable")
    users, items, is_own = users[by_item], items[by_item], by_item >= len(others[0])
    # Every sort keeps the users in order, so one list of places serves all.
    places = _places(users)
    keys = users << 32 | _falling(batch.at(users, items))

    def first(owners: Any, places: Any, values: Any, width: int, padding: int) -> np.ndarray:
        rows, fits = np.full((held_out.shape[0], width), padding, np.int32), places < width
        rows[owners[fits], places[fits]] = values[fits]
        return rows

    order = np.argsort(keys, kind="stable")
    top_items = first(users, places, items[order], depth, -1)
    order = order[np.argsort((keys << 1 | is_own)[order], kind="stable")]
    ranks = np.flatnonzero(is_own[order] & (places < depth))
    slots = users[ranks], _places(users[ranks])
    return (
        top_items,
        first(*slots, places[ranks], found, NO_RANK),
        first(*slots, items[order[ranks]], found, -1),
    )


def _falling(scores: np.ndarray) -> np.ndarray:
    """Whole numbers below 2³² that rise as the scores fall."""
    bits = scores.view(np.int32).astype(np.int64)
    return 2**31 - np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def _doubled_ranks(scores: np.ndarray) -> np.ndarray:
    order, doubled = np.argsort(-scores), np.empty(scores.shape, np.uint8)
    np.put_along_axis(doubled, order, 2 * np.arange(scores.shape[1], dtype=np.uint8), 1)
    ordered = np.sort(scores)
    if (has_ties := (ordered[:, 1:] == ordered[:, :-1]).any(1)).any():
        from scipy.stats import rankdata  # It takes most of a second to import.

        doubled[has_ties] = 2 * rankdata(-scores[has_ties], axis=1) - 2
    return doubled


def _places(owners: np.ndarray) -> np.ndarray:
    """Each entry's place among those of its owner, for sorted owners."""
    counts = np.bincount(owners)
    return np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)


def shifted(progress: Progress | None, start: int, total: int) -> Progress:
    """For a piece of the work that begins at `start`."""
    return lambda done, _: progress(start + done, total) if progress else None

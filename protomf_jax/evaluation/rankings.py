"""One pass over a fitted model: each user's top list, and the ranks of their held-out items."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.progress import Progress
from consistency_jax.common.results import Result

from ..data.interactions import entry_rows, item_counts
from ..data.splits import PARTS, Split
from ..models.fitted import FittedModel
from .scoring import Batch, scored_batches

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
    """How many users have each item in the training part."""
    training_users: int = dataclasses.field(metadata={"static": True})
    depth: int = dataclasses.field(metadata={"static": True})
    """The largest cut-off that it can serve."""


class Ranked(NamedTuple):
    rankings: Rankings
    candidate_scores: Float[np.ndarray, "n candidates"]


def best_items(
    model: FittedModel,
    users: np.ndarray | None,
    histories: sparse.csr_array,
    seen: sparse.csr_array,
    top: int,
    progress: Progress | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The `top` scores and items outside `seen`, for each row of `histories` and of `seen`.

    Where too few items are left, the rest are −∞ and −1.
    """
    found = [(np.zeros((0, top), np.float32), np.zeros((0, top), np.int32))]
    for rows, batch in scored_batches(model, users, histories, top):
        scores, items = batch.best(seen[rows], top, _shifted(progress, rows, seen.shape[0]))
        if np.isnan(scores).any():
            raise InputError(f"The model {type(model).__name__} has NaN in an item's vector.")
        found.append((scores, items))
    scores, items = map(np.concatenate, zip(*found, strict=True))
    return scores, items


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
) -> Ranked:
    """`rank_items` for some users, with the scores of each one's `candidates`."""
    histories, held_out = split.history(part)[users], getattr(split, part)[users]
    candidates = np.zeros((len(users), 0), np.int32) if candidates is None else candidates
    listed, counts, parts = min(depth, len(split.item_ids)), np.diff(held_out.indptr), []
    kept, ids = listed + candidates.shape[1], (split.user_ids, split.item_ids)
    for rows, batch in scored_batches(model, users, histories, kept, ids):
        own, report = held_out[rows], _shifted(progress, rows, len(users))
        rivals = batch.best(histories[rows] + own, listed, report)[1]
        parts.append(_merged(batch, own, rivals, candidates[rows], min(listed, counts.max())))
    top_items, ranks, items, scores = map(np.concatenate, zip(*parts, strict=True))
    lists = users, top_items, ranks, items, counts
    return Ranked(Rankings(*lists, item_counts(split.train), len(split.user_ids), depth), scores)


def _merged(
    batch: Batch, held_out: sparse.csr_array, rivals: np.ndarray, candidates: np.ndarray, found: int
) -> tuple[np.ndarray, ...]:
    """Merge each user's held-out items with the best of the others, which win ties."""
    (count, depth), (owners, places) = rivals.shape, np.nonzero(rivals >= 0)
    users = np.append(owners, entry_rows(held_out))
    items = np.append(rivals[owners, places], held_out.indices)
    is_own = np.arange(len(users)) >= len(owners)
    everyone = np.repeat(np.arange(count), candidates.shape[1])
    scores = batch.at(np.append(users, everyone), np.append(items, candidates))
    scores, listed = scores[: len(users)], scores[len(users) :].reshape(candidates.shape)

    def first(owners: np.ndarray, values: np.ndarray, width: int, padding: int) -> np.ndarray:
        places, rows = _places(owners), np.full((count, width), padding, np.int32)
        rows[owners[places < width], places[places < width]] = values[places < width]
        return rows

    order = np.lexsort((items, -scores, users))
    top_items = first(users[order], items[order], depth, -1)
    order = order[np.lexsort((is_own[order], -scores[order], users[order]))]
    ranks = _places(users[order])
    is_found = is_own[order] & (ranks < depth)
    own = order[is_found]
    ranks = first(users[own], ranks[is_found], found, NO_RANK)
    return top_items, ranks, first(users[own], items[own], found, -1), listed


def _places(owners: np.ndarray) -> np.ndarray:
    """Each entry's place among those of its owner, for sorted owners."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)


def _shifted(progress: Progress | None, rows: slice, total: int) -> Callable[[int, int], None]:
    return lambda done, _: progress(rows.start + done, total) if progress else None

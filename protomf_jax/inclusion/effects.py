"""Who gained from inclusion, and who paid: each group's figures without the offsets and with."""

import numpy as np
import pandas as pd
from scipy import sparse

from consistency_jax.common.progress import Progress

from ..data.groups import Groups
from ..data.splits import Split
from ..evaluation.fairness import LEAST_HELD_OUT, per_user
from ..evaluation.lists import Request
from ..evaluation.rankings import CUTOFF
from ..models.fitted import FittedModel
from .targets import with_ungrouped


def inclusion_effects(
    model: FittedModel,
    offsets: np.ndarray | None,
    split: Split,
    groups: Groups,
    part: str,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each group, and one with no name for the items in none.

    The lists are those of the users with items in `part`, or of everyone if it is empty.
    """
    histories, held_out, items = split.history(part), getattr(split, part), len(split.item_ids)
    users = np.flatnonzero((np.diff(held_out.indptr) > 0) | (not held_out.nnz))
    histories, held_out, top = histories[users], held_out[users], min(CUTOFF, items)
    request = Request(model, users, histories, histories, top).embedded()
    before, after = (
        per_user(request.lists(added, progress)[1], 1, items) for added in (None, offsets)
    )
    members, counts = with_ungrouped(groups.membership).astype(float), split.demand()
    judged = held_out @ members
    columns = {
        "group": [*groups.names, None][: members.shape[1]],
        "items": members.sum(0).astype(int),
        "demand": counts @ members / counts.sum(),
        "held_out": judged.sum(0).astype(int),
        "too_small": judged.sum(0) < LEAST_HELD_OUT,
    }
    hits = {}
    for when, lists in (("before", before), ("after", after)):
        listed, hits[when] = lists.sum(0), lists.multiply(held_out) @ members
        most = members.multiply(listed[:, None]).max(0).toarray()
        columns[f"exposure_{when}"] = _ratio(listed @ members, lists.nnz)
        columns[f"shown_{when}"] = ((listed > 0) @ members).astype(int)
        columns[f"top_item_{when}"] = _ratio(most, listed @ members)
        columns[f"hit_rate_{when}"] = _ratio(hits[when].sum(0), judged.sum(0))
    gained, listens = (after - before).maximum(0), (histories.astype(bool) @ members) > 0
    return pd.DataFrame(
        columns
        | {
            "hit_rate_change_stderr": _stderr(hits["after"] - hits["before"], judged),
            "new_places": (places := (gained @ members).sum(0)).astype(int),
            "new_places_items": ((gained.sum(0) > 0) @ members).astype(int),
            "new_places_listeners": _ratio((gained @ members).multiply(listens).sum(0), places),
            "listeners": listens.mean(0),
        }
    )


def _ratio(part: np.ndarray, whole: np.ndarray | int) -> np.ndarray:
    return part / np.where(whole, whole, np.nan)


def _stderr(sums: sparse.csr_array, counts: sparse.csr_array) -> np.ndarray:
    """Of a ratio of two sums over users, by the delta method."""
    users, total = sums.shape[0], counts.sum(0)
    residuals = sums - counts.multiply(np.nan_to_num(_ratio(sums.sum(0), total)))
    spread = np.sqrt(residuals.power(2).sum(0) * users / max(users - 1, 1))
    return _ratio(spread, np.where(total > 1, total, 0))

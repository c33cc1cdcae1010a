"""More or less of some prototypes in a list, with no training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MORE, LESS = 0.5, 1.0
"""The default strengths."""
# Keeps the item that decides a push on the intended side of the list's end.
_MARGIN = 1e-4


class Wish(NamedTuple):
    weights: np.ndarray
    """How much each item belongs to the prototypes."""
    strength: float
    """From 0 to 1, the share of a list's other places that their items are to take. From 0 to −1,
    the share of their own places that they are to lose."""


def steer(scores: np.ndarray, wishes: Sequence[Wish], top: int) -> np.ndarray:
    """Raise or lower each user's liking for the prototypes just enough, in place.

    −∞ marks the items that are not to be listed. The result is what was added.
    """
    added = np.zeros_like(scores)
    for weights, strength in wishes:
        members = np.flatnonzero(weights)
        theirs, others = scores[:, members], np.delete(scores, members, 1)
        # Padding gives every count of places a rival.
        others = np.pad(others, ((0, 0), (0, top + 1)), constant_values=-np.inf)
        rivals = -np.sort(-np.partition(others, -top)[:, -top:])
        best = -np.sort(-theirs)[:, :top]
        held = (best > rivals[:, ::-1][:, : best.shape[1]]).sum(1)
        wanted = np.rint(held + strength * (top - held if strength > 0 else held)).astype(int)
        # The member that decides is the last to enter, or the first to leave.
        decisive = np.minimum(wanted if strength > 0 else wanted + 1, np.isfinite(best).sum(1))
        rival = np.take_along_axis(rivals, np.clip(top - decisive, 0, top - 1)[:, None], 1)
        with np.errstate(invalid="ignore"):
            needed = np.where(theirs > -np.inf, (rival - theirs) / weights[members], np.inf)
        pushes = np.take_along_axis(np.sort(needed), np.maximum(decisive - 1, 0)[:, None], 1)
        pushes = pushes + np.sign(strength) * _MARGIN * (1 + np.abs(pushes))
        is_moved = (wanted != held)[:, None] & np.isfinite(pushes) & (pushes * strength > 0)
        change = np.where(is_moved, pushes, 0) * weights[members]
        scores[:, members] += change
        added[:, members] += change
    return added

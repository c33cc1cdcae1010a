"""Ridge regression from items' features, with its penalty chosen on items that it has not seen."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

# As multiples of a row's mean squared length.
_PENALTIES = 4.0 ** np.arange(-3, 4)
# One item in this many judges the penalties, on this many of the targets.
_JUDGE_EVERY, _JUDGED_TARGETS = 5, 32
# Each feature has a row of weights, and the solver holds several copies of them.
_MOST_TERMS = 2**17
_TOLERANCE, _MOST_STEPS = 1e-3, 100


def predicted(
    features: Any, taught: np.ndarray, targets: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """For the `asked` rows of `features`, given the `targets` of the `taught` rows."""
    features, targets = _prepared(features, taught), np.asarray(targets, np.float32)
    known, penalty = features[taught], 1.0
    is_judge = np.random.default_rng(0).permutation(len(taught)) % _JUDGE_EVERY == 1
    if is_judge.any():
        judged = targets[:, :_JUDGED_TARGETS]
        solve = _solver(known[np.flatnonzero(~is_judge)], judged[~is_judge])
        theirs = known[np.flatnonzero(is_judge)]
        penalty = min(
            _PENALTIES, key=lambda p: np.square(solve(p, theirs) - judged[is_judge]).sum()
        )
    return _solver(known, targets)(penalty, features[asked])


def _prepared(features: Any, taught: np.ndarray) -> Any:
    """Numbers get one scale. A term that only one item has can predict nothing."""
    if not sparse.issparse(features):
        known = features[taught].astype(float)
        varies = np.ptp(known, axis=0) > 0
        return ((features - known.mean(0))[:, varies] / known.std(0)[varies]).astype(np.float32)
    uses, lessons = (
        np.bincount(own.indices, minlength=features.shape[1])
        for own in (features, features[taught])
    )
    useful = np.flatnonzero((uses > 1) & (lessons > 0))
    return features[:, np.sort(useful[np.argsort(-uses[useful], kind="stable")[:_MOST_TERMS]])]


def _solver(features: Any, targets: np.ndarray) -> Callable[[float, Any], np.ndarray]:
    """Conjugate gradients on the normal equations, with an intercept that has no penalty."""
    count, width = features.shape
    centre, mean = features.mean(0).astype(np.float32), targets.mean(0)
    squares = (features * features).sum(0)
    gram = None if sparse.issparse(features) else features.T @ features
    right = features.T @ (targets - mean)

    def solve(penalty: float, asked: Any) -> np.ndarray:
        if not right.any():
            return np.tile(mean, (asked.shape[0], 1))
        ridge = np.float32(penalty * squares.sum() / count)

        def normal(flat: np.ndarray) -> np.ndarray:
            weights = flat.reshape(width, -1)
            product = features.T @ (features @ weights) if gram is None else gram @ weights
            return (product - count * np.outer(centre, centre @ weights) + ridge * weights).ravel()

        scales = np.repeat(1 / (squares + ridge), targets.shape[1]).astype(np.float32)
        system, scaling = (
            linalg.LinearOperator((right.size, right.size), own, dtype=np.float32)
            for own in (normal, lambda flat: scales * flat)
        )
        flat, _ = linalg.cg(system, right.ravel(), rtol=_TOLERANCE, maxiter=_MOST_STEPS, M=scaling)
        weights = flat.reshape(width, -1)
        return asked @ weights + (mean - centre @ weights)

    return solve

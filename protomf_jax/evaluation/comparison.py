"""Differences between models, with intervals that allow for both users and training seeds."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from consistency_jax.common.errors import InputError, unknown_name

from .protocol import Evaluation

Arm = Mapping[int, Evaluation]


def compare(
    arms: Mapping[str, Arm], *, figures: Sequence[str] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Each later arm minus the first. An arm maps training seeds to evaluations on one split.

    The intervals hold together at `level` (Bonferroni). `differs` is whether one leaves out 0,
    and is missing where both arms have one seed: such an interval covers users alone.
    docs/comparing.md gives the method.
    """
    if len(arms) < 2 or not all(arms.values()):
        raise InputError("A comparison needs two models or more, each with a run.")
    if not 0 < level < 1:
        raise InputError(f"The level must be between 0 and 1, such as 0.95, not {level}.")
    (first, baseline), *others = arms.items()
    evaluations = [evaluation for arm in arms.values() for evaluation in arm.values()]
    if len({evaluation.fingerprint for evaluation in evaluations}) > 1:
        raise InputError("The evaluations differ in their split, part, seed or groups.")
    known = [name for name, value in evaluations[0].figures().items() if math.isfinite(value)]
    figures = list(dict.fromkeys(figures or known))
    known += [name for name, own in evaluations[0].hits_by_user.items() if np.isfinite(own).all()]
    for figure in figures:
        if figure not in known:
            raise unknown_name("figure", figure, known)

    tail, rows = (1 - level) / (2 * len(others) * len(figures)), []
    for name, arm in others:
        for figure in figures:
            base, own = _by_seed(baseline, figure), _by_seed(arm, figure)
            parts = _uncertainty(base, own, paired=set(arm) == set(baseline))
            difference, stderr = own.mean() - base.mean(), math.sqrt(sum(v for v, _ in parts))
            margin = _margin(parts, tail)
            is_judged = max(len(base), len(own)) > 1 and math.isfinite(margin)
            rows.append(
                {
                    "model": name,
                    "baseline": first,
                    "figure": figure,
                    "value": own.mean(),
                    "baseline_value": base.mean(),
                    "difference": difference,
                    "stderr": stderr,
                    "low": difference - margin,
                    "high": difference + margin,
                    "differs": abs(difference) > margin if is_judged else None,
                }
            )
    return pd.DataFrame(rows).astype({"differs": "boolean"})


def interval(values: np.ndarray) -> tuple[float, float]:
    """The mean of seeds × users, and its 95% margin."""
    return float(values.mean()), _margin(_uncertainty(0 * values, values, paired=True), 0.025)


def _margin(parts: list[tuple[float, float]], tail: float) -> float:
    # Pooling the parts would lend the users' degrees of freedom to a handful of seeds.
    return math.sqrt(sum(v * stats.t.isf(tail, freedom) ** 2 for v, freedom in parts))


def _by_seed(arm: Arm, figure: str) -> np.ndarray:
    return np.stack([arm[seed].figure_by_user(figure) for seed in sorted(arm)])


def _uncertainty(base: np.ndarray, own: np.ndarray, *, paired: bool) -> list[tuple[float, float]]:
    """The variance from users and from seeds, each with its degrees of freedom."""
    if (users := base.shape[1]) < 2:
        return [(math.nan, math.nan)]
    repeated = [values for values in ([own - base] if paired else [base, own]) if len(values) > 1]
    parts, counted_twice = [], 0.0
    for values in repeated:
        seeds = len(values)
        # An arm with one seed is taken to vary as the other does.
        share = 1 / seeds + (min(len(base), len(own)) == 1)
        parts.append((values.mean(1).var(ddof=1) * share, seeds - 1))
        residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
        counted_twice += (residuals**2).sum() / ((seeds - 1) * (users - 1)) * share / users
    between_users = (own.mean(0) - base.mean(0)).var(ddof=1) / users
    of_users = max(between_users - counted_twice, 0.0), users - 1
    if (of_seeds := sum(part for part, _ in parts)) == 0:
        return [of_users]
    return [of_users, (of_seeds, 1 / sum((part / of_seeds) ** 2 / df for part, df in parts))]

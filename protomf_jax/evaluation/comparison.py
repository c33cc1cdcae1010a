"""Figures of models and their differences, with intervals over users and training seeds."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.margins import with_unseen
from consistency_jax.common.results import Result, TypesetResult, acts_as

from .metric_names import figure_name
from .protocol import Evaluation, Fingerprint

Arm = Mapping[int, Evaluation]
LEAST_SEEDS = 3
"""Two seeds leave one degree of freedom. Student's t is then 12.7, or 127 for ten figures."""


@acts_as(Result)
class Interval(NamedTuple):
    value: float
    margin: float
    """Half the width; NaN from a single sample."""


def interval(values: ArrayLike, *, level: float = 0.95, trials: float = math.inf) -> Interval:
    """The mean of seeds × users, or of independent samples, for which the interval is Student's.

    For a rate or a change in one, give the number of its `trials`, so that few hits are covered.

    >>> round(interval([1.0, 2.0, 3.0]).margin, 3)
    2.484
    """
    check_level(level)
    values = np.atleast_2d(np.asarray(values, float))
    return Interval(float(values.mean()), _margin(_variances([values]), (1 - level) / 2, trials))


def summarize(
    arms: Mapping[str, Arm], *, figures: Sequence[str] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """A row for each `model` and `figure`: its `value`, `margin` and number of `seeds`.

    An arm maps training seeds to evaluations on one split. Each interval holds at `level` alone.
    """
    first, figures = _checked(arms, figures)
    return pd.DataFrame(
        {"model": name, "figure": figure}
        | interval(_by_seed(arm, figure), level=level, trials=first.trials(figure))._asdict()
        | {"seeds": len(arm)}
        for name, arm in arms.items()
        for figure in figures
    )


def compare(
    arms: Mapping[str, Arm], *, figures: Sequence[str] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Each later arm minus the first. An arm maps training seeds to evaluations on one split.

    The intervals hold together at `level` (Bonferroni), and `differs` is whether one leaves out 0.
    That verdict needs three seeds of each model, or two that agree exactly; where it is missing,
    `seeds_needed` says so. A single seed stands for that one run. Two seeds that differ give no
    interval. docs/guide/comparing.md gives the method.
    """
    if len(arms) < 2:
        raise InputError("A comparison needs two models or more, each with a run.")
    check_level(level)
    first, names = _checked(arms, figures)
    names = names if figures else [name for name in names if name not in first.optional]
    (baseline, baseline_arm), *others = arms.items()
    tail, rows = (1 - level) / (2 * len(others) * len(names)), []
    for (model, arm), figure in itertools.product(others, names):
        base, values = both = _by_seed(baseline_arm, figure), _by_seed(arm, figure)
        variances = _variances(
            [values - base] if set(arm) == set(baseline_arm) else [values, -base]
        )
        is_useless = any(len(seeds) < LEAST_SEEDS and (seeds != seeds[0]).any() for seeds in both)
        lacks_seeds = is_useless or min(map(len, both)) == 1
        margin = math.nan if is_useless else _margin(variances, tail, first.trials(figure))
        difference = values.mean() - base.mean()
        rows.append(
            {
                "model": model,
                "baseline": baseline,
                "figure": figure,
                "value": values.mean(),
                "baseline_value": base.mean(),
                "difference": difference,
                "stderr": math.sqrt(sum(variance for variance, _ in variances)),
                "low": difference - margin,
                "high": difference + margin,
                "differs": None if lacks_seeds or math.isnan(margin) else abs(difference) > margin,
                "seeds_needed": LEAST_SEEDS if lacks_seeds else None,
            }
        )
    return pd.DataFrame(rows).astype({"differs": "boolean", "seeds_needed": "Int64"})


@dataclasses.dataclass(frozen=True)
class Comparison(TypesetResult):
    """The tables of `summarize` and `compare` together, to read, plot and publish."""

    summary: pd.DataFrame
    differences: pd.DataFrame | None
    """None for a single model."""
    level: float
    part: str

    @classmethod
    def from_arms(
        cls, arms: Mapping[str, Arm], figures: Sequence[str] | None = None, level: float = 0.95
    ) -> "Comparison":
        """An arm maps a model's training seeds to its evaluations. The first is the baseline."""
        summary = summarize(arms, figures=figures, level=level)
        differences = compare(arms, figures=figures, level=level) if len(arms) > 1 else None
        _, part, *_ = _checked(arms, figures)[0].fingerprint
        return cls(summary, differences, level, part)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"The level must be between 0 and 1, such as 0.95, not {level}.")


def _checked(
    arms: Mapping[str, Arm], figures: Sequence[str] | None
) -> tuple[Evaluation, list[str]]:
    """The first evaluation, and the `figures`; by default those that all evaluations have."""
    if not arms or not all(arms.values()):
        raise InputError("Each model needs a run.")
    named = [(name, evaluation) for name, arm in arms.items() for evaluation in arm.values()]
    for (one, first), (other, second) in itertools.combinations(named, 2):
        tests = zip(Fingerprint._fields, first.fingerprint, second.fingerprint, strict=False)
        # An export has no groups, and is compared in the figures that need none.
        if apart := [what for what, *both in tests if None not in both and both[0] != both[1]]:
            raise InputError(f"The evaluations of {one} and {other} differ in their {apart[0]}.")
    first = named[0][1]
    shared = [
        name
        for name, values in first.by_user.items()
        if len(values) and np.isfinite(values).all() and all(name in e.by_user for _, e in named)
    ]
    figures = list(dict.fromkeys(map(figure_name, figures or shared)))
    if unknown := [figure for figure in figures if figure not in shared]:
        raise unknown_name("figure", unknown[0], shared)
    return first, figures


def _by_seed(arm: Arm, figure: str) -> np.ndarray:
    return np.stack([arm[seed].by_user[figure] for seed in sorted(arm)])


def _margin(variances: list[tuple[float, float]], tail: float, trials: float) -> float:
    # Pooling the variances would lend the users' degrees of freedom to a handful of seeds.
    squares = (variance * stats.t.isf(tail, freedom) ** 2 for variance, freedom in variances)
    return with_unseen(math.sqrt(sum(squares)), trials, tail)


def _variances(terms: list[np.ndarray]) -> list[tuple[float, float]]:
    """Of a sum of means over seeds × users: the users' part, and that of each term's seeds.

    Each comes with its degrees of freedom.
    """
    if (users := terms[0].shape[1]) < 2:
        return [(math.nan, math.nan)]
    of_seeds, counted_twice = [], 0.0
    for values in terms:
        if (seeds := len(values)) > 1:
            of_seeds.append((values.mean(1).var(ddof=1) / seeds, seeds - 1))
            residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
            counted_twice += (residuals**2).sum() / ((seeds - 1) * (users - 1) * values.size)
    between_users = np.sum([values.mean(0) for values in terms], 0).var(ddof=1) / users
    return [(max(between_users - counted_twice, 0.0), users - 1), *of_seeds]

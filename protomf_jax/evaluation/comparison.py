"""Figures of models and their differences, with intervals over users and training seeds."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.results import Result, acts_as

from .metric_names import figure_name
from .protocol import Evaluation

Arm = Mapping[int, Evaluation]
_FACED = ("split", "part", "seed")


@acts_as(Result)
class Interval(NamedTuple):
    value: float
    margin: float
    """Half the width; NaN from a single sample."""


def interval(values: ArrayLike, *, level: float = 0.95) -> Interval:
    """The mean of seeds × users, or of independent samples, for which the interval is Student's.

    >>> round(interval([1.0, 2.0, 3.0]).margin, 3)
    2.484
    """
    check_level(level)
    values = np.atleast_2d(np.asarray(values, float))
    parts = _uncertainty(0 * values, values, paired=True)
    return Interval(float(values.mean()), _margin(parts, (1 - level) / 2))


def summarize(
    arms: Mapping[str, Arm], *, figures: Sequence[str] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """A row for each `model` and `figure`: its `value`, `margin` and number of `seeds`.

    An arm maps training seeds to evaluations on one split. Each interval holds at `level` alone.
    """
    figures = _checked_figures(arms, figures, further=True)
    return pd.DataFrame(
        {"model": name, "figure": figure}
        | interval(_by_seed(arm, figure), level=level)._asdict()
        | {"seeds": len(arm)}
        for name, arm in arms.items()
        for figure in figures
    )


def compare(
    arms: Mapping[str, Arm], *, figures: Sequence[str] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Each later arm minus the first. An arm maps training seeds to evaluations on one split.

    The intervals hold together at `level` (Bonferroni). `differs` is whether one leaves out 0,
    and is missing where an arm has one seed and the other shows no variation between seeds: such
    an interval covers users alone. docs/guide/comparing.md gives the method.
    """
    if len(arms) < 2 or not all(arms.values()):
        raise InputError("A comparison needs two models or more, each with a run.")
    check_level(level)
    (first, baseline), *others = arms.items()
    figures = _checked_figures(arms, figures, further=False)
    tail, rows = (1 - level) / (2 * len(others) * len(figures)), []
    for name, arm in others:
        for figure in figures:
            base, own = _by_seed(baseline, figure), _by_seed(arm, figure)
            parts = _uncertainty(base, own, paired=set(arm) == set(baseline))
            difference, stderr = own.mean() - base.mean(), math.sqrt(sum(v for v, _ in parts))
            margin = _margin(parts, tail)
            varies = (base != base[0]).any() or (own != own[0]).any()
            is_judged = (min(len(base), len(own)) > 1 or varies) and math.isfinite(margin)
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


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"The level must be between 0 and 1, such as 0.95, not {level}.")


def _checked_figures(
    arms: Mapping[str, Arm], figures: Sequence[str] | None, *, further: bool
) -> list[str]:
    """By default those that all evaluations have, and the `further` built-in ones."""
    if not arms or not all(arms.values()):
        raise InputError("Each model needs a run.")
    named = [(name, evaluation) for name, arm in arms.items() for evaluation in arm.values()]
    # An export has no groups, and is compared in the figures that need none.
    grouped = [own for own in named if any(own[1].fingerprint[len(_FACED) :])]
    for place, what in enumerate((*_FACED, "groups")):
        among = grouped if what == "groups" else named
        faced = {own.fingerprint[place : place + 1]: name for name, own in among[::-1]}
        if len(faced) > 1:
            one, other = list(faced.values())[-1:-3:-1]
            raise InputError(f"The evaluations of {one} and {other} differ in their {what}.")

    def shared(field: str) -> list[str]:
        each = [getattr(evaluation, field) for _, evaluation in named]
        return [
            name
            for name, values in each[0].items()
            if len(values) and np.isfinite(values).all() and all(name in own for own in each)
        ]

    if not figures:
        return shared("all_by_user" if further else "by_user")
    known = shared("all_by_user") + shared("hits_by_user")
    figures = list(dict.fromkeys(map(figure_name, figures)))
    for figure in figures:
        if figure not in known:
            raise unknown_name("figure", figure, known)
    return figures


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

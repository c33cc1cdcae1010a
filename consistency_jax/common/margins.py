"""Figures as people read them. Wherever they stand, ± is followed by a 95% margin."""

import math
from typing import Any

Z = 1.96
MEANING = "Each ± is a 95% margin."
WITH_RANGES = f"{MEANING} Where counts are small, a 95% interval stands in brackets."
UNKNOWN = "n/a"
# From this many hits and misses on, a symmetric interval covers within half a point of its level.
_MANY = 100


def margin(stderr: Any, samples: Any = None) -> Any:
    """Half the width of a 95% interval: Student's, if the count of `samples` is given."""
    if samples is None:
        return Z * stderr
    from scipy.special import stdtrit

    return stdtrit(samples - 1, 0.975) * stderr


def rate_interval(mean: float, stderr: float, trials: int) -> tuple[float, float]:
    """A 95% interval for a mean of independent `trials` in [0, 1], which covers at small counts.

    It is Clopper and Pearson's, for as many coin flips as would give this margin. Trials that all
    agree show no margin, and count as one flip each.
    """
    from scipy.special import betaincinv

    reach, variance = float(margin(stderr, trials)), mean * (1 - mean)
    flips = variance * (Z / reach) ** 2 if reach > 1e-9 and variance > 1e-9 else trials
    hits, misses = mean * flips, (1 - mean) * flips
    if min(hits, misses) >= _MANY:
        return mean - reach, mean + reach
    low = 0.0 if hits <= 0 else float(betaincinv(hits, misses + 1, 0.025))
    return low, 1.0 if misses <= 0 else float(betaincinv(hits + 1, misses, 0.975))


def with_unseen(reach: float, trials: float, tail: float = 0.025) -> float:
    """The margin of a rate or its change, widened for outcomes too rare to have appeared yet."""
    return math.hypot(reach, math.log(tail) / max(trials, 1))


def figure(value: float | None, reach: float | None = None, style: str = ".3f") -> str:
    """A value and its margin `reach`. None and NaN are unknown, and zero has no minus sign.

    >>> figure(0.25, 0.0123, ".1%"), figure(-1e-5, None, "+.0%"), figure(None)
    ('25.0% ± 1.2', '+0%', 'n/a')
    """
    if value is None or math.isnan(value):
        return UNKNOWN
    sign, style = "+" * style.startswith("+"), style.removeprefix("+")
    text = f"{value:{sign}z{style}}"
    if reach is None or math.isnan(reach):
        return text
    return f"{text} ± {reach:{style}}".removesuffix("%")


def estimated(
    value: float | None, stderr: float | None, style: str = ".3f", samples: int | None = None
) -> str:
    """A value with the margin that its standard error gives."""
    return figure(value, None if stderr is None else margin(stderr, samples), style)


def rate(value: float, stderr: float, trials: int, style: str = ".1%") -> str:
    return bounded(value, *rate_interval(value, stderr, trials), style)


def bounded(value: float, low: float, high: float, style: str = ".3f") -> str:
    """A value with its interval, which is a margin if it is symmetric.

    >>> rate(0.0, 0.0, 41), bounded(0.5, 0.4, 0.6, ".1f")
    ('0.0% (0.0–8.6)', '0.5 ± 0.1')
    """
    if math.isnan(high) or math.isclose(value - low, high - value):
        return figure(value, high - value, style)
    return f"{value:{style}} " + f"({low:{style}}–{high:{style}})".replace("%", "")

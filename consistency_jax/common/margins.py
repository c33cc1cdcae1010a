"""Figures as people read them. Wherever they stand, ± is followed by a 95% margin."""

import math
from typing import Any

Z = 1.96
MEANING = "Each ± is a 95% margin."
UNKNOWN = "n/a"


def margin(stderr: Any, samples: Any = None) -> Any:
    """Half the width of a 95% interval: Student's, if the count of `samples` is given."""
    if samples is None:
        return Z * stderr
    from scipy.special import stdtrit

    return stdtrit(samples - 1, 0.975) * stderr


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

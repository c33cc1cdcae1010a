"""The smallest d, the largest k or the largest N that keeps consistency at a target."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common.errors import InputError, unknown_name
from ..common.progress import RemarkedProgress
from ..common.results import Result
from ..distributions.builtin import NORMAL
from ..distributions.distribution import Distribution
from ..distributions.shapes import MOST_DIM, MOST_ITEMS, check_shapes, whole_number
from ..measure.estimate import Estimate
from ..measure.trials import Budget
from ..theory import formula_consistency
from .conditional.premises import checked_law
from .simulator import conditional_part

_MOST_K, _MOST_SAMPLED_DIM = 1024, 4096
_ITEMS_RESOLUTION = 1e-3


@dataclasses.dataclass(frozen=True)
class Plan(Result):
    """The answer to a planning question."""

    unknown: str
    """`dim`, `k` or `items`."""
    value: int
    estimate: Estimate
    """Consistency at `value`."""
    surely_meets: int | None
    """The nearest value tried whose 95% interval lies at or above the target."""
    surely_misses: int | None
    """The nearest value tried whose 95% interval lies below it."""
    at_limit: bool
    """Whether the target still held where the search ends."""


def plan(
    key: PRNGKeyArray,
    distribution: Distribution,
    target: float,
    *,
    items: float | None = None,
    dim: int | None = None,
    k: int | None = None,
    method: Literal["conditional", "formula"] = "conditional",
    tolerance: float = 0.002,
    progress: RemarkedProgress | None = None,
) -> Plan:
    """Give two of `items`, `dim` and `k`, and get the third.

    Consistency rises again as k nears N; the largest k is the last before it first falls short.

    >>> from consistency_jax import normal
    >>> plan(jax.random.key(0), normal(), 0.9, items=1e6, dim=128).value
    3
    """
    given: dict[str, Any] = {"items": items, "dim": dim, "k": k}
    missing = [name for name, value in given.items() if value is None]
    if len(missing) != 1:
        raise InputError("Give exactly two of items, dim and k; the plan finds the third.")
    if not 0 < target < 1:
        raise InputError(f"The target must be above 0 and below 1, not {target}.")
    if method not in ("conditional", "formula"):
        raise unknown_name("method for planning", method, ("conditional", "formula"))
    (unknown,), budget = missing, Budget(tolerance=tolerance)
    is_sampled = method == "conditional" and distribution.family != NORMAL
    given[unknown] = MOST_ITEMS if unknown == "items" else 1
    check_shapes(given["items"], given["dim"], given["k"], None)
    whole_number("dim", given["dim"], "a plan is for one table")
    tried: dict[int, Estimate] = {}

    @functools.cache
    def meets(value: int) -> bool:
        if progress:
            progress(len(tried), len(tried) + 1, f"({unknown} = {value:,})")
        shape = {**given, unknown: value}
        # Bounds in coarse steps let most tries share a compilation.
        max_k, max_dim = (_bound(shape[n]) if n == unknown else shape[n] for n in ("k", "dim"))
        if method == "formula":
            tried[value] = Estimate.exact(formula_consistency(distribution, **shape, max_k=max_k))
        else:
            bounds = max_k, int(max_dim) if is_sampled else 1
            point = np.array([shape["items"]]), shape["dim"], *bounds, np.array([shape["k"]])
            curve = conditional_part(key, distribution, *point, budget)
            tried[value] = jax.tree.map(lambda figure: figure[0], curve)
        return bool(tried[value].value >= target)

    if unknown == "dim":
        limit = _MOST_SAMPLED_DIM if is_sampled else MOST_DIM
        value = _last_holding(lambda dim: not meets(dim), 1, limit, growth=2) + 1
        is_found, at_limit = value <= limit, False
    else:
        first, limit, growth = (
            (1, int(min(given["items"], _MOST_K)), 2)
            if unknown == "k"
            else (given["k"], int(MOST_ITEMS), 100)
        )
        value = _last_holding(meets, first, limit, growth, _ITEMS_RESOLUTION * (unknown == "items"))
        if unknown == "k" and value == limit and (short := _dip(meets, tried)):
            last_good = max(size for size in tried if size < short)
            value = _last_holding(meets, last_good, short, growth=short)
        is_found, at_limit = value >= first, value == limit
    if not is_found and unknown == "k":
        raise InputError(f"Even k = 1 falls short of {target:g}, with {tried[1].value:.4f}.")
    if not is_found:
        best = max(tried, key=lambda value: float(tried[value].value))
        raise InputError(
            f"No {unknown} up to {limit:,} reaches {target:g}: the best tried was "
            f"{tried[best].value:.4f}, at {unknown} = {best:,}."
        )
    if method == "conditional":
        checked_law(distribution, value if unknown == "dim" else given["dim"])
    nearest = sorted(tried, key=lambda other: abs(math.log(other / value)))
    surely_meets = next((n for n in nearest if tried[n].interval()[0] >= target), None)
    surely_misses = next((n for n in nearest if tried[n].interval()[1] < target), None)
    return Plan(unknown, value, tried[value], surely_meets, surely_misses, at_limit)


def _dip(meets: Callable[[int], bool], tried: dict[int, Estimate]) -> int | None:
    """A k that misses the target between the tries, found by closing in on the curve's lowest."""
    while True:
        sizes = sorted(tried)
        place = min(range(len(sizes)), key=lambda n: float(tried[sizes[n]].value))
        around = sizes[max(place - 1, 0) : place + 2]
        middles = [(a + b) // 2 for a, b in itertools.pairwise(around) if b - a > 1]
        short = next((middle for middle in middles if not meets(middle)), None)
        if short or not middles:
            return short


def _bound(value: int) -> int:
    return next(bound for bound in (64, 256, 1024, 4096, MOST_DIM) if value <= bound)


def _last_holding(
    holds: Callable[[int], bool], first: int, limit: int, growth: int, resolution: float = 0
) -> int:
    """The last value before `holds` first fails: grow until it does, then bisect."""
    good, bad = first - 1, first
    while holds(bad):
        if bad == limit:
            return limit
        good, bad = bad, min(bad * growth, limit)
    while bad - good > max(1, resolution * good):
        middle = min(max(math.isqrt(good * bad), good + 1), bad - 1)
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good

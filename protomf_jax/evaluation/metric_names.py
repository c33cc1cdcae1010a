"""Metrics by name, such as `map@20`, and a user's own beside them."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike

from consistency_jax.common.errors import InputError, unknown_name

from .list_metrics import coverage, gini, mean_popularity, novelty
from .metrics import average_precision, hit_rate, ndcg, precision, recall, reciprocal_rank
from .rankings import CUTOFF, Rankings

Metric = Callable[[Rankings], ArrayLike]
"""Gives one value for each row of the rankings."""
Metrics = Iterable[str | Metric] | Mapping[str, Metric]

ACCURACY: dict[str, Callable[..., Any]] = {
    "hr": hit_rate,
    "ndcg": ndcg,
    "recall": recall,
    "precision": precision,
    "mrr": reciprocal_rank,
    "map": average_precision,
}
LISTS: dict[str, Callable[..., Any]] = {
    metric.__name__: metric for metric in (coverage, gini, novelty, mean_popularity)
}
RESERVED = re.compile(r"(full|sampled|under|over|long_tail|mean_rank)_")
"""How the names of the other figures begin."""
_POOLS = ("under", "over", "long_tail")
_NAME = re.compile(r"(?:full_)?([a-z_]+)(?:@([1-9]\d{0,8}))?")


class Named(NamedTuple):
    figure: str
    metric: Metric
    cutoff: int = CUTOFF


def built_in(name: str) -> Named | None:
    """`mrr@5` is the figure `full_mrr@5`. A name without a cut-off is at 10."""
    if not (match := _NAME.fullmatch(name.lower())) or match[1] not in ACCURACY | LISTS:
        return None
    kind, cutoff = match[1], int(match[2] or CUTOFF)
    figure = f"full_{kind}@{cutoff}"
    if kind in LISTS:
        figure = kind if cutoff == CUTOFF else f"{kind}@{cutoff}"
    return Named(figure, functools.partial((ACCURACY | LISTS)[kind], cutoff=cutoff), cutoff)


def figure_name(name: str) -> str:
    """The one spelling of a built-in metric's figure. Other names stay."""
    return known.figure if (known := built_in(name)) else name


def figure_label(figure: str) -> str:
    """
    >>> figure_label("full_ndcg@10"), figure_label("under_mean_rank")
    ('full NDCG@10', 'under sampled mean rank')
    """
    words = figure.replace("mean_rank", "sampled_mean_rank") if family(figure) == 3 else figure
    return re.sub(r"\b(hr|ndcg|mrr|map)@", lambda name: name[0].upper(), words.replace("_", " "))


def family(figure: str) -> int:
    """0 for full accuracy, 1 for the lists and a user's own metrics, 2 for groups, 3 if sampled."""
    if figure.startswith("sampled_") or (RESERVED.match(figure) and "mean_rank" in figure):
        return 3
    return 0 if figure.startswith("full_") else 2 if RESERVED.match(figure) else 1


def metrics_for(figures: Sequence[str]) -> list[str]:
    """The `metrics` that an evaluation needs to have these figures. It refuses unknown ones."""
    others = [f"{pool}_{name}" for pool in _POOLS for name in ("mean_rank", "exposure", "hr@10")]
    others += "sampled_hr@10", "sampled_ndcg@10", "mean_rank_gap"
    for figure in figures:
        if not built_in(figure) and figure not in others:
            usual = map(figure_name, ACCURACY | LISTS)
            raise unknown_name("figure", figure, [*usual, *others])
    return [figure for figure in figures if built_in(figure)]


def named_metrics(metrics: Metrics) -> list[Named]:
    """Each with its figure's name. A function in a list goes by its own name."""
    if isinstance(metrics, str) or callable(metrics):
        metrics = [metrics]
    pairs = metrics.items() if isinstance(metrics, Mapping) else [(None, m) for m in metrics]
    named = [_named(name, metric) for name, metric in pairs]
    custom = [one.figure for one in named if not built_in(one.figure)]
    if repeated := [name for name in custom if custom.count(name) > 1]:
        raise InputError(f"Two metrics are called {repeated[0]}. Name them in a dict.")
    return named


def values_by_user(metrics: list[Named], rankings: Rankings) -> dict[str, np.ndarray]:
    """Each metric's value for each user, by the name of its figure."""
    traced = _accuracy(rankings, tuple(m.figure for m in metrics if m.figure.startswith("full_")))
    found = {}
    for figure, metric, _ in metrics:
        values = np.asarray(traced[figure] if figure in traced else metric(rankings), float)
        if values.shape != rankings.users.shape:
            raise InputError(
                f"The metric {figure} gave the shape {values.shape}, where one value for each of "
                f"{len(rankings.users):,} users was due."
            )
        for row in np.flatnonzero(~np.isfinite(values)):
            user = rankings.users[row]
            raise InputError(f"The metric {figure} gave {values[row]} for user number {user}.")
        found[figure] = values
    return found


@functools.partial(jax.jit, static_argnums=1)
def _accuracy(rankings: Rankings, figures: tuple[str, ...]) -> dict[str, ArrayLike]:
    """In one program, since compiling takes longer than running."""
    return {named.figure: named.metric(rankings) for named in named_metrics(figures)}


def _named(name: str | None, metric: Any) -> Named:
    kinds = {function: kind for kind, function in (ACCURACY | LISTS).items()}
    if name is None and (isinstance(metric, str) or (callable(metric) and metric in [*kinds])):
        if (known := built_in(kinds.get(metric, metric))) is None:
            raise unknown_name("metric", metric, [*(f"{n}@{CUTOFF}" for n in ACCURACY), *LISTS])
        return known
    if not callable(metric):
        raise InputError(f"A metric is a function of `Rankings` or a name, not {metric!r}.")
    if (name := name or getattr(metric, "__name__", "<lambda>")) == "<lambda>":
        raise InputError("A metric has no name. Pass `metrics` as a dict from names to functions.")
    if built_in(name) or RESERVED.match(name):
        raise InputError(f"The name {name} is kept for a built-in figure. Choose another.")
    return Named(name, metric, getattr(metric, "keywords", {}).get("cutoff", CUTOFF))

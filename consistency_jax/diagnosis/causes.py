"""The cost of each property of a table, its hubs, and its consistency by group."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from ..common.errors import InputError
from ..common.progress import Progress
from ..common.results import PlottedResult
from ..measure.estimate import mean_and_stderr
from ..measure.inspection import check_layout, inspect_rows
from ..measure.precision import set_precision
from ..measure.random_sets import largest_k, trial_sets
from ..measure.trials import Budget
from ..search.neighbors import top_k_search
from ..search.similarity import Similarity
from .surrogates import surrogates

MEANINGS = {
    "mean": "a mean far from 0",
    "norms": "unequal norms",
    "dimensions": "unequal or correlated dimensions",
    "tails": "heavy tails",
    "clusters": "clusters or duplicates",
}
_MOST_ENTRIES, _HUBS = 2**24, 10
_LEAST_GAP, _STANDARD_ERRORS = 0.01, 3


@dataclasses.dataclass(frozen=True)
class Diagnosis(PlottedResult):
    """At one k. Each figure is a mean over the same random sets."""

    k: int
    rows: int
    """How many rows it looked at: all, or a random sample of a large table."""
    is_sampled: bool
    consistency: float
    stderr: float
    normal: float
    normal_stderr: float
    causes: pd.DataFrame
    """Largest first: `cause`, its surrogate's `consistency`, the `loss` against normal entries
    with its `stderr`, and that loss as a `share` of the gap. Causes overlap, so shares need not
    add up to 1."""
    main_cause: str | None
    """None if the table has no clear gap, or no cause a clear loss."""
    hubs: pd.DataFrame
    """`row`, the share of the sets that it `crowds` into, and its `norm_percentile`."""
    groups: pd.DataFrame
    """`group`, `items`, and the `consistency` and `stderr` of sets drawn within it."""


def diagnose(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    k: int = 5,
    *,
    groups: Mapping[str, Sequence[int] | np.ndarray] | None = None,
    trials: int = 2000,
    similarity: Similarity = "dot",
    center: bool = False,
    progress: Progress | None = None,
) -> Diagnosis:
    """Say why a table's consistency at k is below a normal table's. `groups` list rows.

    >>> rows = np.random.default_rng(0).normal(size=(500, 32))
    >>> diagnose(jax.random.key(0), rows + 1, trials=200).main_cause
    'mean'
    """
    whole, k = np.asarray(table), int(largest_k(k, None, len(np.asarray(table))))
    check_layout(whole)
    Budget(trials)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    most = max(_MOST_ENTRIES // whole.shape[1], 20 * k)
    kept = np.sort(rng.choice(len(whole), min(most, len(whole)), replace=False))
    largest = inspect_rows(whole[kept]).high.max()
    rows = np.asarray(whole[kept], np.float32) / (largest or 1)
    geometry: dict[str, Any] = {"similarity": similarity, "center": center}
    sets = np.asarray(trial_sets(key, np.full(trials, k), np.arange(trials), len(rows), k)[0])

    tables, found = {"table": rows, **surrogates(rng, rows)}, {}
    for name, own in tables.items():
        found[name] = np.asarray(set_precision(own, sets, **geometry), float)
        if progress:
            progress(len(found), len(tables))
    gap, gap_stderr = mean_and_stderr(found["normal"] - found["table"])
    causes = pd.DataFrame(
        [
            (name, found[name].mean(), *mean_and_stderr(found["normal"] - found[name]))
            for name in MEANINGS
        ],
        columns=["cause", "consistency", "loss", "stderr"],
    ).sort_values("loss", ascending=False, ignore_index=True, kind="stable")
    has_gap = _is_clear(gap, gap_stderr)
    causes["share"] = causes["loss"] / gap if has_gap else np.nan
    is_explained = has_gap and _is_clear(causes["loss"][0], causes["stderr"][0])
    return Diagnosis(
        k,
        len(rows),
        len(rows) < len(whole),
        *mean_and_stderr(found["table"]),
        *mean_and_stderr(found["normal"]),
        causes=causes,
        main_cause=causes["cause"][0] if is_explained else None,
        hubs=_hubs(rows, sets, kept, geometry),
        groups=_by_group(rng, rows, _among(groups or {}, kept, len(whole)), sets.shape, geometry),
    )


def _is_clear(difference: float, stderr: float) -> bool:
    return difference > max(_LEAST_GAP, _STANDARD_ERRORS * stderr)


def _hubs(rows: np.ndarray, sets: np.ndarray, kept: np.ndarray, geometry: dict) -> pd.DataFrame:
    means = sum(rows[column] for column in sets.T) / sets.shape[1]
    best = np.asarray(top_k_search(rows, means, sets.shape[1], **geometry).indices)
    offsets = len(rows) * np.arange(len(sets))[:, None]
    counts = np.bincount(best[~np.isin(best + offsets, sets + offsets)], minlength=len(rows))
    hubs = np.argsort(-counts, kind="stable")[: min(_HUBS, np.count_nonzero(counts))]
    norms = np.linalg.norm(rows - rows.mean(0) * geometry["center"], axis=1)
    percentiles = 100 * (norms <= norms[hubs, None]).mean(1)
    return pd.DataFrame(
        {"row": kept[hubs], "crowds": counts[hubs] / len(sets), "norm_percentile": percentiles}
    )


def _among(groups: Mapping[str, Any], kept: np.ndarray, items: int) -> dict[str, np.ndarray]:
    """Each group's places among the kept rows."""
    places = np.full(items, -1)
    places[kept] = np.arange(len(kept))
    found = {}
    for name, rows in groups.items():
        if len(rows := np.unique(np.asarray(rows, int))) and not 0 <= rows[0] <= rows[-1] < items:
            raise InputError(f"Group {name!r} must list rows from 0 to {items - 1:,}.")
        found[name] = places[rows][places[rows] >= 0]
    return found


def _by_group(
    rng: np.random.Generator,
    rows: np.ndarray,
    groups: dict[str, np.ndarray],
    shape: tuple[int, ...],
    geometry: dict,
) -> pd.DataFrame:
    """Groups share calls of the shape that is already compiled. One below k items has NaN."""
    (trials, k), sizable = shape, [name for name, own in groups.items() if len(own) >= shape[1]]
    each = max(2, trials // min(max(len(sizable), 1), 5))
    figures: dict[str, tuple[float, float]] = {}
    for start in range(0, len(sizable), trials // each):
        names = sizable[start : start + trials // each]
        sets = [rng.choice(groups[name], k, replace=False) for name in names for _ in range(each)]
        found = np.asarray(
            set_precision(rows, np.resize(np.array(sets, np.int32), (trials, k)), **geometry), float
        )
        figures |= dict(
            zip(names, map(mean_and_stderr, found[: len(sets)].reshape(-1, each)), strict=True)
        )
    return pd.DataFrame(
        [(name, len(own), *figures.get(name, (np.nan, np.nan))) for name, own in groups.items()],
        columns=["group", "items", "consistency", "stderr"],
    ).sort_values("items", ascending=False, ignore_index=True, kind="stable")

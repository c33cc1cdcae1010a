"""What Figures 1–3 show, as numbers that need no projection."""

import numpy as np
import pandas as pd
from scipy import stats

from protomf_jax import Parameters, Run

BINS = 10
_RANKED_USERS, _MOST_SCORES = 1000, 10**8


def directions(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Item embeddings and item prototypes at unit length: the model sees only their angles."""
    assert isinstance(run.params, Parameters)
    tables = run.params.items, run.params.towers["item"]["prototypes"]
    items, prototypes = (np.asarray(rows, float) for rows in tables)
    return _unit(items), _unit(prototypes)


def measure(run: Run) -> tuple[dict[str, float], pd.DataFrame]:
    """One run's summary figures, and its curves over tenths of the items by popularity."""
    items, prototypes = directions(run)
    counts, cosines = run.split.train.sum(0), items @ prototypes.T
    per_item = {"nearest": cosines.max(1), "mean_cosine": cosines.mean(1), "rank": _ranks(run)}
    pairs = (prototypes @ prototypes.T)[np.triu_indices(len(prototypes), 1)]
    summary = {"pair_cosine": pairs.mean(), "pair_rms": np.sqrt(np.mean(pairs**2))}
    summary |= {f"{name}_rho": stats.spearmanr(counts, v).statistic for name, v in per_item.items()}
    tenth = (stats.rankdata(counts, "ordinal") - 1) * BINS // len(counts)
    curves = pd.DataFrame({"tenth": tenth, "interactions": counts, **per_item})
    return summary, curves.groupby("tenth").mean().reset_index()


def _ranks(run: Run) -> np.ndarray:
    """Each item's mean place in the whole catalogue, from 0 (first) to 99."""
    users, items = run.vectors()
    sample = np.random.default_rng(0).permutation(len(users))[
        : min(_RANKED_USERS, _MOST_SCORES // len(items))
    ]
    places = stats.rankdata(-users[sample] @ items.T, axis=1) - 1
    return 99 * places.mean(0) / (len(items) - 1)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)

"""95% intervals for one model's figures."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from protomf_jax import Evaluation


def margin(values: ArrayLike, level: float = 0.95) -> float:
    """Half the width of Student's interval for the mean; 0 for a single value."""
    count = np.size(values)
    return float(stats.t.isf((1 - level) / 2, count - 1) * stats.sem(values)) if count > 1 else 0.0


def summarize(arm: Mapping[int, Evaluation]) -> pd.DataFrame:
    """Each figure's mean, with a margin that adds those over seeds and over users in squares."""
    rows = {}
    for figure in next(iter(arm.values())).by_user:
        values = np.stack([evaluation.by_user[figure] for evaluation in arm.values()])
        both = np.hypot(margin(values.mean(1)), margin(values.mean(0)))
        rows[figure] = {"value": values.mean(), "margin": both, "seeds": len(arm)}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("figure")

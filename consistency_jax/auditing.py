"""The audit of a stored table: checked input, adaptive trials and progress."""

import dataclasses
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from .catalog import index_table, largest_k, trial_precisions
from .estimate import Estimate
from .inspection import OddRows, check_layout, inspect_rows
from .rivals import sets_per_pass
from .similarity import Similarity
from .trials import Budget, Progress, batch_size, run_trials

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_MAX_K = 50
_MOST_SETS_PER_BATCH = 8192


@dataclasses.dataclass(frozen=True)
class Audit:
    """A table's consistency at each k, its odd rows, and the time taken with compilation."""

    k: np.ndarray
    estimate: Estimate
    odd_rows: OddRows
    seconds: float

    def to_frame(self) -> "pd.DataFrame":
        """One row per k."""
        import pandas as pd

        return pd.DataFrame({"k": self.k, **self.estimate.columns("consistency")})


def audit(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    k: int | Sequence[int] | None = None,
    *,
    trials: int | None = None,
    tolerance: float | None = None,
    similarity: Similarity = "dot",
    center: bool = False,
    progress: Progress | None = None,
) -> Audit:
    """Check a table and estimate its consistency at each k (2…50 unless given).

    Every k gets `trials` random sets (1,000 unless given), or as many as bring its standard
    error down to `tolerance`. It draws the same sets as `consistency`, which is the one to use
    under `jit` or `vmap`.

    >>> table = jax.random.normal(jax.random.key(0), (1000, 16))
    >>> result = audit(jax.random.key(1), table, [2, 10], tolerance=0.02)
    >>> bool((result.estimate.stderr <= 0.02).all())
    True
    """
    start = time.perf_counter()
    budget = Budget(trials, tolerance)
    table = np.asarray(table)
    check_layout(table)
    sizes = np.ravel(range(2, min(DEFAULT_MAX_K, len(table)) + 1) if k is None else k)
    max_k = largest_k(sizes, None, len(table))
    most = min(_MOST_SETS_PER_BATCH, sets_per_pass(len(table), max_k))
    batch = batch_size(len(sizes) * budget.first_round, most)
    set_sizes = np.append(sizes, 0).astype(np.int32)  # Padding, figure −1, is an empty set.

    with ThreadPoolExecutor(1) as background:
        # Compile while the table is checked and indexed.
        shape = jax.ShapeDtypeStruct(table.shape, np.float32)
        index = index_table.eval_shape(shape, similarity, center, max_k)
        jobs = jax.ShapeDtypeStruct((batch,), np.int32)
        compiled = background.submit(
            lambda: trial_precisions.lower(key, shape, index, jobs, jobs, max_k).compile()
        )
        odd_rows = inspect_rows(table)
        rows = jax.device_put(np.asarray(table, np.float32))
        index = index_table(rows, similarity, center, max_k)
        precisions = compiled.result()

    def compute(figure: np.ndarray, trial: np.ndarray) -> jax.Array:
        return precisions(key, rows, index, set_sizes[figure], trial)

    estimate = run_trials(compute, 1 / sizes, budget, batch, progress)
    return Audit(sizes, estimate, odd_rows, time.perf_counter() - start)

"""The audit of a stored table: checked input, adaptive trials and progress."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from ..common.arrays import ceil_div
from ..common.devices.sharding import BY_ROWS, on_host, over_devices, placed
from ..common.devices.sizes import check_fits, device_bytes, host_bytes, is_cpu
from ..common.devices.sizes import sizes as device_sizes
from ..common.progress import Progress
from ..common.results import TypesetResult
from ..search.rivals import sets_per_pass
from ..search.similarity import Geometry, Similarity
from .estimate import Estimate
from .inspection import OddRows, as_float32, check_layout, inspect_rows
from .pieces import PieceTrials
from .random_sets import MOST_COPIED_BYTES, largest_k, prepared, trial_precisions
from .trials import Budget, batch_size, run_trials

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_MAX_K = 50
_MOST_BYTES_ON_A_CPU = 5 * 2**28
_MEMBERS_PER_PASS = 2**20
# The passes of a batch reuse its memory, which is slow to touch for the first time.
_PASSES = 4
_BYTES_PER_ROW, _FEWER = 24, "Audit a sample of its rows."
_geometry = jax.jit(Geometry.within, static_argnums=3)


@dataclasses.dataclass(frozen=True)
class Audit(TypesetResult):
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
    under `jit` or `vmap`. It uses all devices, and streams a table that is too large for them.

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
    set_sizes = np.append(sizes, 0).astype(np.int32)  # Padding, figure −1, is an empty set.
    jobs, is_resident = len(sizes) * budget.first_round, _fits_devices(table)
    is_whole = is_resident and (jax.device_count() == 1 or 4 * table.size <= MOST_COPIED_BYTES)
    check_fits(
        f"An audit of {len(table):,} rows", _BYTES_PER_ROW * len(table), host_bytes(), _FEWER
    )

    # The copy runs while the table is checked.
    rows = placed(as_float32(table) if is_whole else None)
    found = inspect_rows(table, by_column=center or similarity == "euclidean")
    geometry = _geometry(found.low, found.high, found.mean if center else None, similarity)
    if not is_whole:
        batch = ceil_div(jobs, ceil_div(jobs, max(1, _MEMBERS_PER_PASS // max_k)))
        pieces = PieceTrials(key, table, geometry, max_k, batch, is_resident=is_resident)
    else:
        most = min(device_sizes().sets_per_batch, _PASSES * sets_per_pass(len(table), max_k))
        batch = batch_size(jobs, most)
        shared = placed(key), *prepared(rows, placed(geometry), max_k)

    def compute(figure: np.ndarray, trial: np.ndarray, report: Progress) -> np.ndarray:
        if not is_whole:
            return pieces.compute(set_sizes[figure], trial, report)
        return on_host(_trials(max_k)(shared, placed((set_sizes[figure], trial), BY_ROWS)))

    estimate = run_trials(compute, 1 / sizes, budget, batch, progress, overlap=is_whole)
    return Audit(sizes, estimate, found.odd_rows, time.perf_counter() - start)


def _fits_devices(table: np.ndarray) -> bool:
    """A CPU gains nothing from a second copy of a large table in the same memory."""
    if is_cpu():
        return 4 * table.size <= _MOST_BYTES_ON_A_CPU * jax.process_count()
    return 4 * table.size <= device_bytes() * jax.device_count() // 3


@functools.cache
def _trials(max_k: int) -> Any:
    """Every device has the whole table, and a share of the trials."""
    return over_devices(lambda shared, jobs: trial_precisions(*shared, *jobs, max_k))

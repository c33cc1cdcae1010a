"""A sweep run from the host, with adaptive trials, progress and a guard against long runs."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common.devices.sharding import BY_ROWS, on_host, over_devices, placed
from ..common.errors import InputError
from ..common.progress import Progress
from ..distributions.distribution import Distribution
from ..distributions.shapes import check_shapes
from ..measure.estimate import Estimate
from ..measure.random_sets import trial_keys
from ..measure.trials import DEFAULT_TRIALS, UNSEEN_OUTCOMES, Budget, run_trials
from .conditional.estimator import (
    chunk_size,
    expected_precisions,
    log_beaten,
    static_width,
)
from .conditional.members import Trials
from .conditional.premises import checked_law
from .drawn_tables import Layout, TableSums, across_tables, search_table
from .sweeps import Method, Sweep, axis_of, check_sweep, stacked, sweep

_LONG_SECONDS = 3600
_OPERATIONS_PER_DRAW = 3000  # Drawing an entry takes about as long as this much matmul.
_FIRST_CATALOG_TRIALS = 256
# Near 0 and 1 a small set's expected precision is so skewed that a short run misjudges its error.
_LEAST_MEMBERS = 1000
_COMPILERS = 2


def simulate(
    key: PRNGKeyArray,
    distributions: Distribution | Sequence[Distribution],
    *,
    items: Any,
    dim: Any,
    k: Any,
    method: Method = "conditional",
    trials: int | None = None,
    tolerance: float | None = None,
    allow_long: bool = False,
    progress: Progress | None = None,
) -> Sweep:
    """As `sweep`, but each point may get only the trials that bring it down to `tolerance`.

    A catalogue run of over an hour is refused before it starts, unless `allow_long`.

    >>> from consistency_jax import normal
    >>> found = simulate(jax.random.key(0), normal(), items=1e12, dim=128, k=2, tolerance=0.01)
    >>> found.to_frame()[["items", "k", "consistency"]].round(1).to_dict("records")
    [{'items': 1000000000000, 'k': 2, 'consistency': 0.8}]
    """
    trials = None if trials is None else int(trials)
    laws, budget = check_sweep(distributions, method), Budget(trials, tolerance)
    items, dim, k = (axis_of(values) for values in (items, dim, k))
    max_k = check_shapes(items, dim, k, None)
    if method == "formula":
        estimate = sweep(key, laws, items=items, dim=dim, k=k, method=method).estimate
    elif method == "conditional":
        for law in laws:
            checked_law(law, dim.min())
        points = [
            functools.partial(conditional_part, key, law, items, d, max_k, static_width(law, d))
            for law, d in itertools.product(laws, dim)
        ]
        compiler = ThreadPoolExecutor(_COMPILERS)
        try:
            # Later points compile meanwhile. Several devices must meet their programs in one order.
            for point in points[1:] if jax.device_count() == 1 else []:
                compiler.submit(point, k[:1], Budget(2))
            parts = [functools.partial(point, k, budget) for point in points]
            estimate = _run(parts, (len(laws), len(dim), len(items), len(k)), progress)
        finally:
            compiler.shutdown(cancel_futures=True)
        estimate = jax.tree.map(lambda figure: figure.swapaxes(1, 2), estimate)
    else:
        first = trials or (_FIRST_CATALOG_TRIALS if tolerance else DEFAULT_TRIALS)
        layouts = [
            Layout.from_sizes(n, d, max_k, len(k), first) for n, d in itertools.product(items, dim)
        ]
        if not allow_long:
            _refuse_if_long(layouts * len(laws), k, first, tolerance)
        parts = [
            functools.partial(_catalog_part, key, law, k, layout, first, tolerance)
            for law, layout in itertools.product(laws, layouts)
        ]
        estimate = _run(parts, (len(laws), len(items), len(dim), len(k)), progress)
    for law, values in zip(laws, estimate.value, strict=True):
        if np.isnan(values).any():
            raise InputError(
                f"{law.label} gives entries, or a CGF, that float32 cannot hold. "
                "A CGF that is not finite everywhere needs a cgf_domain."
            )
    return Sweep(laws, items, dim, k, estimate)


def conditional_part(
    key: PRNGKeyArray,
    law: Distribution,
    items: np.ndarray,
    dim: float,
    max_k: int,
    max_dim: int,
    k: np.ndarray,
    budget: Budget,
    progress: Progress | None = None,
) -> Estimate:
    """One law at one width, for each of `items` and then each k."""
    budget = dataclasses.replace(budget, least_members=_LEAST_MEMBERS)
    # Figures go by rising k, so that a batch of trials holds little padding.
    order = np.argsort(np.tile(k, len(items)), kind="stable")
    sizes = np.append(np.tile(k, len(items))[order], 0).astype(np.int32)
    counts = np.append(np.repeat(items, len(k))[order], 1).astype(float)[:, None]
    batch = chunk_size(law, max_k, max_dim) * jax.device_count()
    key, law, width = placed((key, law, float(dim)))

    def compute(figure: np.ndarray, trial: np.ndarray, _: Progress) -> np.ndarray:
        jobs, slots = (counts[figure], sizes[figure], trial), sizes[figure].max()
        items, k, trial = placed(jobs, BY_ROWS) if jax.device_count() > 1 else jobs
        drawn = _keys()(key, (k, trial)), k
        chances = _chances(max_k, max_dim)((law, width, slots), drawn)
        return on_host(_precisions(max_k)(slots, (chances, items, drawn)))[:, 0]

    estimate = run_trials(compute, 1 / sizes[:-1], budget, batch, progress, in_order=True)
    return jax.tree.map(lambda figure: figure[np.argsort(order)], estimate)


# Three programs, because all laws can share the first and the last.
@functools.cache
def _keys() -> Any:
    return over_devices(lambda key, jobs: trial_keys(key, *jobs))


@functools.cache
def _chances(max_k: int, max_dim: int) -> Any:
    def chances(shared: tuple, drawn: tuple) -> jax.Array:
        (law, dim, slots), (keys, k) = shared, drawn
        return log_beaten(law, dim, max_dim, Trials(keys, k, slots, max_k)).T

    return over_devices(chances)


@functools.cache
def _precisions(max_k: int) -> Any:
    def precisions(slots: jax.Array, jobs: tuple) -> jax.Array:
        chances, items, (keys, k) = jobs
        return expected_precisions(chances.T, items, Trials(keys, k, slots, max_k))

    return over_devices(precisions)


@functools.cache
def _searched(layout: Layout) -> Any:
    def search(shared: tuple, job: tuple) -> jax.Array:
        (key, law, k), (tables, sets) = shared, job
        return jnp.stack(search_table(key, law, tables[0], k, sets[0], layout))[None]

    return over_devices(search)


def _catalog_part(
    key: PRNGKeyArray,
    law: Distribution,
    k: np.ndarray,
    layout: Layout,
    trials: int,
    tolerance: float | None,
    progress: Progress,
) -> Estimate:
    shared, devices = placed((key, law, k.astype(np.int32))), jax.device_count()
    plan = [np.full(len(k), layout.sets_in(table, trials)) for table in range(layout.tables)]
    sums: list[np.ndarray] = []
    done, planned = 0, trials * len(k)
    while len(sums) < len(plan):
        # A table on each device at a time. A device without one draws no sets.
        sets = np.array(plan[len(sums) :][:devices], np.int32)
        numbers = len(sums) + np.arange(devices, dtype=np.int32)
        jobs = placed((numbers, np.pad(sets, ((0, devices - len(sets)), (0, 0)))), BY_ROWS)
        sums += list(on_host(_searched(layout)(shared, jobs))[: len(sets)].astype(float))
        progress(done := done + int(sets.sum()), planned)
        if len(sums) == len(plan):
            estimate = across_tables(TableSums(*np.stack(sums, 1)))
            unseen = UNSEEN_OUTCOMES / (k * estimate.trials) ** 2
            excess = (estimate.stderr**2 + unseen) / (tolerance or np.inf) ** 2 - 1
            more = np.where(excess > 0, np.clip(excess, 0.1, 2) * estimate.trials, 0)
            starts = np.arange(0, more.max(), layout.sets_per_table)
            plan += [layout.sets_per_table * (more > start) for start in starts]
            planned = int(np.sum(plan))
    return estimate


def _run(
    parts: Sequence[Callable[[Progress], Estimate]],
    shape: tuple[int, ...],
    progress: Progress | None,
) -> Estimate:
    estimates: list[Estimate] = []
    finished = 0

    def report(done: int, planned: int) -> None:
        # Parts still to come are taken to be as long as this one.
        if progress:
            progress(finished + done, finished + planned * (len(parts) - len(estimates)))

    for part in parts:
        estimate = part(report)
        estimates.append(estimate)
        finished += int(estimate.trials.sum())
    return jax.tree.map(lambda figure: figure.reshape(shape), stacked(estimates))


def _refuse_if_long(
    layouts: list[Layout], k: np.ndarray, first: int, tolerance: float | None
) -> None:
    # The precision of k members varies about as the mean of k coins that come up 1 in 8.
    trials = np.maximum(first, 0.11 / k / (tolerance or np.inf) ** 2)
    operations = sum(
        layout.items
        * layout.dim
        * (2 * trials.sum() + _OPERATIONS_PER_DRAW * trials.max() / layout.sets_per_table)
        for layout in layouts
    )
    # No machine needs an hour for this little, so spare the measurement.
    if operations > 1e13 and (seconds := operations / _matmul_rate()) > _LONG_SECONDS:
        raise InputError(
            f"This catalog run would take about {seconds / 3600:,.1f} hours here. The conditional "
            "method (`method='conditional'`) takes seconds at any size. To run it all the same, "
            "pass `allow_long=True`."
        )


def _matmul_rate() -> float:
    matrix = jnp.ones((2048, 2048), jnp.float32)
    jnp.matmul(matrix, matrix, precision="highest").block_until_ready()
    start = time.perf_counter()
    jnp.matmul(matrix, matrix, precision="highest").block_until_ready()
    return 2 * len(matrix) ** 3 / (time.perf_counter() - start)

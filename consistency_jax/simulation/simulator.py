"""A sweep run from the host, with adaptive trials, progress and a guard against long runs."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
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
from .conditional.estimator import chunk_size, log_beaten, expected_precisions, static_width, warn_if_biased
from .conditional.members import Trials
from .drawn_tables import Layout, TableSums, across_tables, search_table
from .sweeps import Method, Sweep, axis_of, check_sweep, stacked, sweep

_LONG_SECONDS = 3600
_OPERATIONS_PER_DRAW = 3000  # Drawing an entry takes about as long as this much matmul.
_FIRST_CATALOG_TRIALS = 256
# Near 0 and 1 a small set's expected precision is so skewed that a short run misjudges its error.
_LEAST_MEMBERS = 1000
_COMPILERS = 3

Part = Callable[[Progress], Estimate]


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
            warn_if_biased(law, dim.min())
        with ThreadPoolExecutor(_COMPILERS) as compiler:
            parts = [
                conditional_part(
                    key, law, items, d, k, budget, max_k, static_width(law, d), compiler
                )
                for law, d in itertools.product(laws, dim)
            ]
            estimate = _run(parts, (len(laws), len(dim), len(items), len(k)), progress)
        estimate = jax.tree.map(lambda figure: figure.swapaxes(1, 2), estimate)
    else:
        first = trials or (_FIRST_CATALOG_TRIALS if tolerance else DEFAULT_TRIALS)
        layouts = [
            Layout.from_sizes(n, d, max_k, len(k), first) for n, d in itertools.product(items, dim)
        ]
        if not allow_long:
            _refuse_if_long(layouts * len(laws), k, first, tolerance)
        parts = [
            _catalog_part(key, law, k, layout, first, tolerance)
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
    k: np.ndarray,
    budget: Budget,
    max_k: int,
    max_dim: int,
    compiler: ThreadPoolExecutor,
) -> Part:
    """One law at one width. It compiles in the background, while earlier parts run."""
    budget = dataclasses.replace(budget, least_members=_LEAST_MEMBERS)
    # Figures go by rising k, so that a batch of trials holds little padding.
    order = np.argsort(np.tile(k, len(items)), kind="stable")
    sizes = np.append(np.tile(k, len(items))[order], 0).astype(np.int32)
    counts = np.append(np.repeat(items, len(k))[order], 1).astype(float)[:, None]
    batch = chunk_size(law, max_k, max_dim) * jax.device_count()
    key, law, width = placed((key, law, float(dim)))
    keys, chances, precisions = _programs(max_k, max_dim)

    def samples(figure: np.ndarray, trial: np.ndarray) -> np.ndarray:
        jobs, slots = (counts[figure], sizes[figure], trial), sizes[figure].max()
        items, k, trial = placed(jobs, BY_ROWS) if jax.device_count() > 1 else jobs
        drawn = keys(key, (k, trial)), k
        return on_host(precisions(slots, (chances((law, width, slots), drawn), items, drawn)))[:, 0]

    padding = np.full(batch, -1, np.int32)
    compiled = compiler.submit(lambda: jax.device_count() == 1 and samples(padding, padding))

    def run(progress: Progress | None) -> Estimate:
        compiled.result()
        estimate = run_trials(lambda *job: samples(*job[:2]), 1 / sizes[:-1], budget, batch, progress)
        return jax.tree.map(lambda figure: figure[np.argsort(order)], estimate)

    return run


@functools.cache
def _programs(max_k: int, max_dim: int) -> tuple[Any, Any, Any]:
    """Three, because all laws can share the first and the last."""

    def chances(shared: tuple, drawn: tuple) -> jax.Array:
        law, dim, slots = shared
        return log_beaten(law, dim, max_dim, Trials(*drawn, slots, max_k))

    return _keys(), over_devices(chances), _precisions(max_k)


@functools.cache
def _keys() -> Any:
    return over_devices(lambda key, jobs: trial_keys(key, *jobs))


@functools.cache
def _precisions(max_k: int) -> Any:
    return over_devices(
        lambda slots, jobs: expected_precisions(*jobs[:2], Trials(*jobs[2], slots, max_k))
    )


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
) -> Part:
    def search(plan: list[np.ndarray], first: int) -> Iterator[np.ndarray]:
        """A table on each device at a time."""
        shared, devices = placed((key, law, k.astype(np.int32))), jax.device_count()
        sets = np.pad(np.array(plan, np.int32), ((0, -len(plan) % devices), (0, 0)))
        for start in range(0, len(plan), devices):
            at = np.arange(start, start + devices, dtype=np.int32)
            found = on_host(_searched(layout)(shared, placed((first + at, sets[at]), BY_ROWS)))
            yield from found[: len(plan) - start].astype(float)

    def run(progress: Progress) -> Estimate:
        sums: list[np.ndarray] = []
        plan = [np.full(len(k), layout.sets_in(table, trials)) for table in range(layout.tables)]
        done = 0
        while True:
            planned = done + int(np.sum(plan))
            for found in search(plan, len(sums)):
                sums.append(found)
                progress(done := done + int(found[0].sum()), planned)
            estimate = across_tables(TableSums(*np.stack(sums, 1)))
            unseen = UNSEEN_OUTCOMES / (k * estimate.trials) ** 2
            excess = (estimate.stderr**2 + unseen) / (tolerance or np.inf) ** 2 - 1
            if not (excess > 0).any():
                return estimate
            more = np.where(excess > 0, np.clip(excess, 0.1, 2) * estimate.trials, 0)
            starts = np.arange(0, more.max(), layout.sets_per_table)
            plan = [layout.sets_per_table * (more > start) for start in starts]

    return run


def _run(parts: list[Part], shape: tuple[int, ...], progress: Progress | None) -> Estimate:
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

"""What a table of standard normal entries would score in an audit."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common.devices.sizes import check_fits, host_bytes
from ..common.progress import Progress
from ..distributions.builtin import normal
from ..distributions.shapes import MOST_DIM, MOST_K
from ..measure.audit import DEFAULT_MAX_K, audit
from ..measure.estimate import Estimate
from ..search.similarity import Similarity
from .simulator import simulate

_TOLERANCE = 0.002
_TRIALS_ON_A_DRAWN_TABLE = 200
# Centring moves a set's mean by about √(k/N) of its length, and consistency by far less.
_ITEMS_PER_MEMBER_TO_IGNORE_CENTRING = 100


def normal_reference(
    key: PRNGKeyArray,
    shape: tuple[int, ...],
    k: np.ndarray,
    *,
    similarity: Similarity,
    center: bool,
    progress: Progress | None = None,
) -> Estimate:
    """By the conditional estimator where it applies, and else by auditing one drawn table."""
    items, dim = shape
    if _needs_no_table(shape, k.max(), similarity, center):
        found = simulate(
            key, normal(), items=items, dim=dim, k=k, tolerance=_TOLERANCE, progress=progress
        )
        return jax.tree.map(np.ravel, found.estimate)
    remedy = "Under `similarity='dot'` it needs no table."
    check_fits("The normal reference", 8 * items * dim, host_bytes(), remedy)
    table = np.random.default_rng(np.asarray(jax.random.key_data(key))).standard_normal(
        shape, np.float32
    )
    return audit(
        key,
        table,
        k.tolist(),
        trials=_TRIALS_ON_A_DRAWN_TABLE,
        similarity=similarity,
        center=center,
        progress=progress,
    ).estimate


@contextlib.contextmanager
def compiling_reference(
    key: PRNGKeyArray,
    shape: tuple[int, ...],
    k: Sequence[int] | None,
    *,
    similarity: Similarity,
    center: bool,
) -> Iterator[None]:
    """Compile `normal_reference` meanwhile, on the core that an audit's compilation leaves idle."""
    max_k = max(k or [min(DEFAULT_MAX_K, shape[0])])
    with ThreadPoolExecutor(1) as background:
        # Several devices must meet their programs in one order.
        if jax.device_count() == 1 and _needs_no_table(shape, max_k, similarity, center):
            background.submit(
                simulate, key, normal(), items=shape[0], dim=shape[1], k=max_k, trials=2
            )
        yield


def _needs_no_table(shape: tuple[int, ...], k: int, similarity: Similarity, center: bool) -> bool:
    centring_matters = center and shape[0] < _ITEMS_PER_MEMBER_TO_IGNORE_CENTRING * k
    return similarity == "dot" and not centring_matters and k <= MOST_K and shape[1] <= MOST_DIM

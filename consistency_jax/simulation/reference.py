"""What a table of standard normal entries would score in an audit."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common.devices.sizes import check_fits, host_bytes
from ..common.progress import Progress
from ..distributions.builtin import normal
from ..distributions.shapes import MOST_DIM, MOST_K
from ..measure.audit import audit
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
    centring_matters = center and items < _ITEMS_PER_MEMBER_TO_IGNORE_CENTRING * k.max()
    if similarity == "dot" and not centring_matters and k.max() <= MOST_K and dim <= MOST_DIM:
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

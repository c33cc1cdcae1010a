"""The audit of given sets, by size, beside random sets of the same sizes."""

import dataclasses
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from ..common.arrays import checked_set, padded_rows
from ..common.devices.sizes import check_fits, device_bytes
from ..common.errors import InputError
from ..common.progress import Progress
from ..common.results import TypesetResult
from ..search.rivals import sets_per_pass
from ..search.similarity import Similarity
from .audit import audit
from .estimate import Estimate, mean_and_stderr
from .inspection import OddRows, check_layout
from .precision import set_precision
from .trials import batch_size

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_TOLERANCE = 0.005
# Sizes between two of these are padded to their largest, and share a compilation.
_WIDTHS = 64 * 4 ** np.arange(13)
_MOST_MEMBERS_PER_BATCH = 2**18


@dataclasses.dataclass(frozen=True)
class SetAudit(TypesetResult):
    k: np.ndarray
    estimate: Estimate
    """The mean precision at each size. Its trials are the sets; one alone has no error."""
    random: Estimate
    precisions: np.ndarray
    """Each set's own, or NaN if its size was left out."""
    odd_rows: OddRows
    seconds: float

    @property
    def overall(self) -> Estimate:
        """The mean precision of all the audited sets."""
        own = self.precisions[~np.isnan(self.precisions)]
        return Estimate(*mean_and_stderr(own), len(own), len(own) - 1)

    @property
    def overall_random(self) -> Estimate:
        """That of random sets with the same mix of sizes."""
        shares, own = self.estimate.trials / self.estimate.trials.sum(), self.random
        stderr = float(np.linalg.norm(shares * own.stderr))
        return Estimate(float(shares @ own.value), stderr, own.trials.sum(), own.freedom.sum())

    def to_frame(self) -> "pd.DataFrame":
        """One row per size."""
        import pandas as pd

        random = self.random.columns("random")
        random = {n if n == "random" else f"random_{n}": values for n, values in random.items()}
        return pd.DataFrame({"k": self.k, **self.estimate.columns("consistency"), **random})


def audit_sets(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    sets: Sequence[Sequence[int] | np.ndarray],
    k: int | Sequence[int] | None = None,
    *,
    trials: int | None = None,
    tolerance: float | None = None,
    similarity: Similarity = "dot",
    center: bool = False,
    progress: Progress | None = None,
) -> SetAudit:
    """The precision of sets of rows, at the sizes in `k` (by default all from 2).

    Random sets get `trials` or `tolerance` as in `audit`, by default a tolerance of 0.005.
    `set_precision` is the one to use under `jit` or `vmap`.

    >>> table = np.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    >>> audit_sets(jax.random.key(0), table, [[0, 1], [0, 2]]).estimate.value.tolist()
    [0.75]
    """
    start, table = time.perf_counter(), np.asarray(table)
    check_layout(table)
    check_fits("An audit of sets", 4 * table.size, device_bytes(), "Without `sets`, it streams.")
    members = [checked_set(number, own, len(table)) for number, own in enumerate(sets)]
    lengths = np.array([len(own) for own in members], int)
    sizes = np.unique(lengths[lengths > 1] if k is None else lengths[np.isin(lengths, k)])
    if not len(sizes := sizes[sizes > 0]):
        asked = "2 or more items" if k is None else "one of the sizes in `k`"
        raise InputError(f"None of the {len(lengths):,} sets has {asked}.")
    tolerance = _DEFAULT_TOLERANCE if trials is None and tolerance is None else tolerance
    options: dict[str, Any] = {"trials": trials, "tolerance": tolerance, "progress": progress}
    geometry: dict[str, Any] = {"similarity": similarity, "center": center}

    precisions, randoms = np.full(len(members), np.nan), []
    classes = np.searchsorted(_WIDTHS, sizes)
    for alike in (sizes[classes == number] for number in np.unique(classes)):
        randoms.append(audit(key, table, alike, **options, **geometry))
        chosen = np.flatnonzero(np.isin(lengths, alike))
        given = [members[number] for number in chosen]
        precisions[chosen] = _precisions_of(table, given, geometry, progress)

    by_size = [precisions[lengths == size] for size in sizes]
    counts = np.array([len(own) for own in by_size])
    means, errors = np.array([mean_and_stderr(own) for own in by_size]).T
    estimate = Estimate(means, errors, counts, counts - 1)
    random = jax.tree.map(lambda *parts: np.concatenate(parts), *(r.estimate for r in randoms))
    seconds = time.perf_counter() - start
    return SetAudit(sizes, estimate, random, precisions, randoms[0].odd_rows, seconds)


def _precisions_of(
    table: np.ndarray, sets: list[np.ndarray], geometry: dict[str, Any], progress: Progress | None
) -> np.ndarray:
    width, rows = max(map(len, sets)), jax.device_put(np.asarray(table, np.float32))
    most = min(sets_per_pass(len(table), width), max(16, _MOST_MEMBERS_PER_BATCH // width))
    batch, found = batch_size(len(sets), most), []
    for start in range(0, len(sets), batch):
        padded = padded_rows(sets[start : start + batch], (batch, width))
        found.append(np.asarray(set_precision(rows, padded, where=padded >= 0, **geometry)))
        if progress:
            progress(min(start + batch, len(sets)), len(sets))
    return np.concatenate(found)[: len(sets)]

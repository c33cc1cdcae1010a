"""Decide how many trials each figure gets, and run them in batches of one shape."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import ArrayLike

from ..common.arrays import ceil_div
from ..common.errors import InputError
from ..common.progress import Progress
from .estimate import Estimate

DEFAULT_TRIALS = 1000
MIN_TRIALS = 64
MAX_TRIALS = 10**8

# An outcome as likely as 3/n may be missing from n trials, so plan as if it had been seen.
UNSEEN_OUTCOMES = 3
_MOST_PLANNED = 2**20


@dataclasses.dataclass(frozen=True)
class Budget:
    """A fixed number of trials per figure, or the standard error at which each may stop."""

    trials: int | None = None
    tolerance: float | None = None
    least_members: int = 0
    """A tolerance is not trusted until the sets drawn hold this many members in all."""

    def __post_init__(self) -> None:
        if self.trials is not None and self.tolerance is not None:
            raise InputError("Give either trials or a tolerance, not both.")
        if self.trials is not None and not 2 <= self.trials <= MAX_TRIALS:
            raise InputError(f"Trials must be between 2 and {MAX_TRIALS:,}, not {self.trials}.")
        if self.tolerance is not None and not 1e-4 <= self.tolerance < 1:
            raise InputError(
                f"The tolerance is a standard error from 0.0001 to below 1, not {self.tolerance}."
            )

    @property
    def first_round(self) -> int:
        return MIN_TRIALS if self.tolerance else self.trials or DEFAULT_TRIALS

    def wanted(self, tally: "Tally", step: np.ndarray) -> np.ndarray:
        """Total trials that each figure should have next; `step` is an unseen outcome's size."""
        if self.tolerance is None:
            return tally.count
        variance = (tally.squares + UNSEEN_OUTCOMES * step**2) / (tally.count - 1)
        needed = np.ceil(np.maximum(variance / self.tolerance**2, self.least_members * step))
        # A variance from few trials is rough: approach its demand in a few steps.
        grown = np.clip(needed, np.ceil(1.1 * tally.count), 3 * tally.count).astype(np.int64)
        return np.where(needed > tally.count, grown, tally.count)


class Tally:
    """Running count, mean and sum of squared deviations of each figure, in float64."""

    def __init__(self, figures: int) -> None:
        self.count = np.zeros(figures, np.int64)
        self.mean, self.squares = np.zeros(figures), np.zeros(figures)

    def add(self, figure: np.ndarray, samples: np.ndarray) -> None:
        size, offset = len(self.count), samples - self.mean[figure]
        self.count = self.count + np.bincount(figure, minlength=size)
        shift = np.bincount(figure, offset, size) / np.maximum(self.count, 1)
        self.squares += np.bincount(figure, offset**2, size) - self.count * shift**2
        self.mean += shift

    def estimate(self) -> Estimate:
        stderr = np.sqrt(np.maximum(self.squares, 0) / (self.count - 1) / self.count)
        return Estimate(self.mean, stderr, self.count, self.count - 1)


def batch_size(jobs: int, most: int) -> int:
    """The size of equal batches, of at most `most` per device, that keep every worker busy."""
    devices, at_once = jax.device_count(), _batches_in_flight()
    share = ceil_div(jobs, devices)
    return devices * ceil_div(share, ceil_div(share, most * at_once) * at_once)


def _batches_in_flight() -> int:
    """A second batch keeps a CPU busy while the first is in one of its serial steps. Several
    devices must meet their programs in one order."""
    return 2 if jax.device_count() == 1 else 1


def run_trials(
    compute: Callable[[np.ndarray, np.ndarray, Progress], ArrayLike],
    step: np.ndarray,
    budget: Budget,
    batch: int,
    progress: Progress | None = None,
    *,
    overlap: bool = True,
    in_order: bool = False,
) -> Estimate:
    """Estimate `len(step)` figures.

    `compute(figure, trial, report)` gets two int32 arrays of length `batch`, where figure −1 is
    padding, and returns one sample for each entry. It may report how far it is. `step` is the
    least by which a rare outcome moves a figure's sample. Batches each get some trials of every
    figure, which makes them equally long, unless they are to be `in_order`.
    """
    tally, done = Tally(len(step)), 0
    wanted = np.full(len(step), budget.first_round, np.int64)

    def run_batch(jobs: np.ndarray) -> np.ndarray:
        def report(part: int, _: int) -> None:
            if progress:
                progress(done + min(part, jobs.shape[1]), int(wanted.sum()))

        # Dealing jobs round-robin gives the devices equal work.
        hands = jax.device_count() if overlap else 1
        order = np.arange(batch).reshape(-1, hands).T.ravel()
        padded = np.pad(jobs, ((0, 0), (0, batch - jobs.shape[1])), constant_values=-1)
        figure, trial = padded[:, order].astype(np.int32)
        samples = np.asarray(compute(figure, trial, report), np.float64)
        return samples[np.argsort(order)][: jobs.shape[1]]

    pool = ThreadPoolExecutor(_batches_in_flight())
    try:
        while (missing := wanted - tally.count).any():
            missing = np.minimum(missing, max(1, _MOST_PLANNED // int(np.count_nonzero(missing))))
            figure = np.repeat(np.arange(len(step)), missing)
            trial = np.arange(len(figure)) - (np.cumsum(missing) - missing - tally.count)[figure]
            jobs, batches = np.stack([figure, trial]), ceil_div(len(figure), batch)
            dealt = [
                slice(n * batch, (n + 1) * batch) if in_order else slice(n, None, batches)
                for n in range(batches)
            ]
            samples = np.empty(len(figure))
            finished = (pool.map if overlap else map)(run_batch, [jobs[:, at] for at in dealt])
            for at, part in zip(dealt, finished, strict=True):
                samples[at], done = part, done + len(part)
                if progress:
                    progress(done, int(wanted.sum()))
            # In one order, so that the sums do not depend on the batches or the devices.
            tally.add(figure, samples)
            if (tally.count == wanted).all():
                wanted = budget.wanted(tally, step)
    finally:
        pool.shutdown(cancel_futures=True)
    return tally.estimate()

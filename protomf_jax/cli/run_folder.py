"""What `protomf train` does with a folder that is already in use."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from consistency_jax.common.cli.terminal import progress_bar, say
from consistency_jax.common.devices.cluster import is_leader
from consistency_jax.common.errors import InputError
from consistency_jax.common.files import check_free

from ..names import CHECKPOINTS, IDENTITY, MANIFEST

if TYPE_CHECKING:
    from ..config.settings import TrainConfig
    from ..data.dataset import Dataset
    from ..run import Run


def check_folder(out: Path, *, resume: bool, overwrite: bool) -> None:
    check_free(out, [MANIFEST], overwrite=overwrite or resume)
    if _is_unfinished(out) and not (resume or overwrite):
        raise InputError(
            f"{out} holds an unfinished training. --resume goes on, and --overwrite starts again."
        )


def train_into(
    out: Path,
    dataset: "Dataset",
    config: "TrainConfig",
    *,
    seed: int,
    split_seed: int,
    refit: bool,
    every: float,
    resume: bool,
    overwrite: bool,
) -> "Run":
    """An earlier run in `out` stays whole until the new one replaces it."""
    from ..config.extensions import NO_EXTENSIONS
    from ..config.settings import TrainConfig
    from ..io.checkpoints import Checkpoints
    from ..io.migrations import as_finished
    from ..io.run_files import read_manifest
    from ..io.storage import load_run, save_run
    from ..pipeline import Training, planned_stages
    from ..training.loop import DivergedError

    checkpoints = Checkpoints(out / CHECKPOINTS, every=every)
    is_finished = resume and (out / MANIFEST).exists() and not _is_unfinished(out)
    if is_finished:
        dataset, config = as_finished(dataset, config, read_manifest(out))
    elif resume:
        dataset, config = checkpoints.continued(dataset, config)
    stages = planned_stages(dataset, config, split_seed, refit, NO_EXTENSIONS)
    if not resume and overwrite:
        checkpoints.discard()
    elif is_finished:
        earlier, last = load_run(out), stages[-1]
        settings = last.config.given().items() <= vars(earlier.config or TrainConfig()).items()
        known = earlier.seed, earlier.split_seed, earlier.split.fingerprint(), _labels(earlier)
        asked = seed, split_seed, last.split.fingerprint(), _labels(last.dataset)
        if settings and known == asked and not earlier.custom:
            say(f"The run in {out} is already finished.")
            return earlier
    # An unfinished training beside a run was itself started with --overwrite.
    overwrite |= resume and _is_unfinished(out)
    check_free(out, [MANIFEST], overwrite=overwrite)
    start = time.perf_counter()
    try:
        with progress_bar("settings tried" if config.is_baseline else "epochs") as progress:
            run = Training(seed, split_seed, NO_EXTENSIONS, checkpoints, progress)(*stages)
    except DivergedError:
        checkpoints.discard()
        if is_leader() and not any(out.iterdir()):
            out.rmdir()
        raise
    except KeyboardInterrupt:
        say("Stopped. The same command with --resume goes on.")
        raise
    say(f"Trained in {time.perf_counter() - start:.1f} s")
    save_run(run, out, overwrite=overwrite)
    checkpoints.discard()
    say(f"Saved the run to {out}")
    return run


def _labels(owner: "Run | Dataset") -> list[object]:
    described = owner.groups, owner.user_groups, owner.features
    return [owner.titles, *(own and own.fingerprint() for own in described)]


def _is_unfinished(out: Path) -> bool:
    return (out / CHECKPOINTS / IDENTITY).exists()

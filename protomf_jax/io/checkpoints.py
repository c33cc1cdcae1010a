"""The state of an unfinished training, kept with Orbax."""

import hashlib
import json
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from consistency_jax.common.devices.cluster import agreed, has_peers, is_leader
from consistency_jax.common.devices.sharding import on_host
from consistency_jax.common.errors import InputError
from consistency_jax.common.files import write_files
from consistency_jax.common.signals import uninterrupted

from ..config.settings import TrainConfig
from ..data.dataset import Dataset
from ..names import IDENTITY
from ..training.loop import Snapshot
from ..training.placement import placed_like
from ..training.trainer import TrainState
from .migrations import ADDED_SETTINGS, as_begun, as_split_before, current_history, current_state
from .run_files import damage_named

FORMAT, VERSION = "protomf-checkpoint", 2


class Checkpoints:
    """Pass it to `train`, which goes on from what `folder` holds.

    The state is saved at the end of an epoch once `every` seconds have passed, and on Ctrl-C.
    On one host, training goes on while it is written.
    """

    def __init__(self, folder: str | Path, *, every: float = 10.0) -> None:
        if not every >= 0:
            raise InputError(f"The seconds between checkpoints must be 0 or more, not {every}.")
        self.folder, self.every = Path(folder).absolute(), every
        self._saved_at = time.monotonic()
        self._writing: Future | None = None

    def continued(self, dataset: Dataset, config: TrainConfig) -> tuple[Dataset, TrainConfig]:
        """A training that an earlier release began keeps that release's defaults."""
        if not (self.folder / IDENTITY).exists() or self._identity().get("version") != 1:
            return dataset, config
        return as_split_before(dataset), as_begun(config, self._identity())

    def _identity(self) -> dict[str, Any]:
        with damage_named(path := self.folder / IDENTITY, "`overwrite=True` starts again."):
            return ADDED_SETTINGS | dict(json.loads(path.read_bytes()))

    def begin(self, identity: dict[str, Any]) -> None:
        """Claim the folder for this training, or check that it is already its own."""
        path, self._saved_at = self.folder / IDENTITY, time.monotonic()
        identity = {"format": FORMAT, "version": VERSION, **identity}
        if agreed() and is_leader() and not path.exists():
            if other := next(self.folder.glob("[!.]*"), None):
                raise InputError(
                    f"{self.folder} holds {other.name}; checkpoints need their own folder."
                )
            write_files(self.folder, {IDENTITY: json.dumps(identity, indent=2)}, overwrite=False)
        agreed()
        earlier = self._identity()
        identity["version"] = 1 if earlier.get("version") == 1 else VERSION
        for name in (name for name, value in identity.items() if earlier.get(name) != value):
            raise InputError(
                f"{path} is of another training: its {name} is {earlier.get(name)!r}, not "
                f"{identity[name]!r}. Repeat its settings to `resume` it, or start "
                "again with `overwrite=True`."
            )

    def restore(self, stage: str, like: TrainState) -> Snapshot | None:
        self.wait()
        if not (saved := self._saved(stage)):
            return None
        import orbax.checkpoint as ocp

        try:
            with ocp.StandardCheckpointer() as checkpointer:
                tree = checkpointer.restore(saved[-1])
            if not np.array_equal(tree["sha256"], _digest([*tree["state"], tree["history"]])):
                raise ValueError("its checksum differs from the saved one")
            history = json.loads(tree["history"].tobytes())
            if "version" in tree:
                state = jax.tree.unflatten(jax.tree.structure(like), tree["state"])
            else:
                state, history = current_state(tree["state"], like), current_history(history)
            return jax.tree.map(placed_like, state, like), history
        except Exception as error:  # Orbax reports damage through many types.
            raise InputError(
                f"The checkpoint {saved[-1]} is damaged ({str(error)[:200]}). "
                "`overwrite=True` starts again."
            ) from None

    def offer(self, stage: str, position: Snapshot, *, force: bool = False) -> None:
        """Save, if it is time. With `force`, the state is on disk when this returns."""
        if not agreed(force or time.monotonic() - self._saved_at >= self.every):
            return
        self.wait()
        state, history = position
        path, older = self.folder / f"{stage}-{len(history):07}", self._saved(stage)
        if path not in older:
            leaves = on_host(jax.tree.leaves(state))
            text = np.frombuffer(json.dumps(history).encode(), np.uint8)
            with uninterrupted():
                writer = ThreadPoolExecutor(1)
                self._writing = writer.submit(self._replace, older, path, leaves, text)
                writer.shutdown(wait=False)
            # Orbax's hosts wait for each other on the devices, which must not meet a step there.
            if force or has_peers():
                self.wait()
        self._saved_at = time.monotonic()

    def wait(self) -> None:
        """Until the last state offered is on disk. Raises what went wrong in writing it."""
        if writing := self._writing:
            with uninterrupted():  # Orbax's threads must finish.
                self._writing = None
                writing.result()

    def _replace(self, older: list[Path], path: Path, leaves: list, text: np.ndarray) -> None:
        """Orbax renames a finished folder, and only then do older ones go."""
        tree = {"version": np.array([VERSION]), "state": leaves, "history": text}
        self._write(path, tree | {"sha256": _digest([*leaves, text])})
        for folder in older if is_leader() else ():
            shutil.rmtree(folder)

    def discard(self) -> None:
        """Call it once the run is saved. The rename leaves no half-deleted checkpoint to resume."""
        self.wait()
        if is_leader() and (self.folder / IDENTITY).exists():
            shutil.rmtree(gone := self.folder.with_name(f".{self.folder.name}-discarded"), True)
            shutil.rmtree(self.folder.rename(gone))

    def _write(self, path: Path, tree: dict[str, Any]) -> None:
        import orbax.checkpoint as ocp

        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(path, tree)

    def _saved(self, stage: str) -> list[Path]:
        return sorted(self.folder.glob(f"{stage}-{'[0-9]' * 7}"))


def _digest(arrays: list[Any]) -> np.ndarray:
    """Orbax does not notice a changed bit in an array."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return np.frombuffer(digest.digest(), np.uint8)

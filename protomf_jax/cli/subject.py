"""What a report is on: one of our runs, or another library's vectors."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from consistency_jax.common.tabular.layouts import Folder
from consistency_jax.common.tabular.options import Reading

from ..data.groups import Groups
from ..data.interactions import Interactions
from ..data.readers.descriptions import GroupOptions, describe
from ..data.splits import Split
from ..io.imported import load_export
from ..io.storage import load_run
from ..names import EXPORTED, MANIFEST
from ..run import Run


@dataclasses.dataclass(frozen=True)
class Subject:
    user_vectors: np.ndarray
    item_vectors: np.ndarray
    split: Split
    groups: Groups | None = None
    user_groups: Groups | None = None
    split_seed: int = 0
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)
    sources: tuple[dict[str, Any], ...] = ()
    training: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> "Subject":
        training = {
            "config": dataclasses.asdict(run.config),
            "seed": run.seed,
            "epochs": len(run.history),
            "best_epoch": run.best_epoch,
            "refit": run.is_refitted,
            "versions": dict(run.versions),
            "inclusion": list(run.inclusion.rows) if run.inclusion else None,
        }
        known = run.groups, run.user_groups, run.split_seed, run.dropped, run.sources
        users, items = run.vectors()
        return cls(users, items, run.split, *known, training)

    @classmethod
    def load(cls, folder: Path) -> "Subject":
        if not (folder / MANIFEST).exists() and any((folder / name).exists() for name in EXPORTED):
            return cls(*load_export(folder))
        run = load_run(folder)
        run.check_testable()
        return cls.of(run)

    def regrouped(self, asked: GroupOptions, reading: Reading) -> "Subject":
        """Groups from files replace the stored ones."""
        split, files = self.split, Folder(None)
        log = Interactions(split.user_ids, split.item_ids, split.known(), has_times=False)
        names = self.sources[0]["columns"] if self.sources else {"user": "user", "item": "item"}
        found = describe(log, asked.checked(files), files, reading, names)
        return dataclasses.replace(
            self,
            groups=found.groups or self.groups,
            user_groups=found.user_groups or self.user_groups,
            sources=self.sources + found.sources,
        )

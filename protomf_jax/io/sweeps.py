"""A sweep's folder: every finished run is a file, so a killed sweep resumes."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from consistency_jax.common.errors import InputError
from consistency_jax.common.files import check_free, write_files

from ..config.settings import TrainConfig
from ..names import MANIFEST as RUN_MANIFEST
from .migrations import config_of
from .run_files import damage_named, read_versioned

FORMAT, VERSION = "protomf-sweep", 2
MANIFEST, RESULTS, BEST, RESULT = "sweep.json", "results.csv", "best.toml", "result.json"
EXTRA = "extra."
_ANEW = "`overwrite=True` to start anew, or choose another folder."


class Setting(NamedTuple):
    config: TrainConfig
    """After `for_split`."""
    extra: tuple[tuple[str, float], ...] = ()
    """The values of a user's own extensions, in the order of their names."""

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> "Setting":
        extra = [(n.removeprefix(EXTRA), v) for n, v in values.items() if n.startswith(EXTRA)]
        config = config_of({n: v for n, v in values.items() if not n.startswith(EXTRA)})
        return cls(config, tuple(sorted(extra)))

    def values(self) -> dict[str, Any]:
        return vars(self.config) | {EXTRA + name: value for name, value in self.extra}


class Manifest(NamedTuple):
    version: int
    data: dict[str, Any]
    seeds: list[int]
    names: dict[Setting, str]
    """Of every setting that the folder has seen."""
    grid: set[Setting]

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        if not (path := folder / MANIFEST).exists():
            return None
        with damage_named(path, f"Pass {_ANEW}"):
            stored = read_versioned(path, "sweep", VERSION)
            names = {Setting.from_values(values): n for n, values in stored["settings"].items()}
            grid = {setting for setting, name in names.items() if name in stored["grid"]}
            if list(names.values()) != [f"setting-{number + 1}" for number in range(len(names))]:
                raise ValueError("its settings are not numbered in order")
            return cls(stored["version"], {**stored["data"]}, sorted(stored["seeds"]), names, grid)

    @classmethod
    def planned(
        cls,
        earlier: "Manifest | None",
        data: dict[str, Any],
        settings: Sequence[Setting],
        seeds: Sequence[int],
    ) -> "Manifest":
        """A setting keeps its name for good, and a sweep its version."""
        names = dict(earlier.names) if earlier else {}
        for setting in settings:
            names.setdefault(setting, f"setting-{len(names) + 1}")
        return cls(
            earlier.version if earlier else VERSION, data, sorted(seeds), names, set(settings)
        )

    def check_continues(self, earlier: "Manifest", folder: Path, *, extend: bool) -> None:
        if changed := [name for name in self.data if self.data[name] != earlier.data.get(name)]:
            raise InputError(
                f"The data has changed ({', '.join(changed)}) since the sweep in {folder} began. "
                f"Pass {_ANEW}"
            )
        changes = _changes(earlier.grid, self.grid)
        changes += [f"seeds were {earlier.seeds}"] if earlier.seeds != self.seeds else []
        if changes and not extend:
            raise InputError(
                f"The grid has changed since the sweep in {folder} began: {'; '.join(changes)}. "
                f"Pass `extend=True` to keep the finished runs, {_ANEW}"
            )

    def write(self, folder: Path, *, overwrite: bool) -> None:
        is_begun = (folder / MANIFEST).exists()
        check_free(folder, [MANIFEST, RESULTS, BEST], overwrite=overwrite or is_begun)
        # The user may keep runs of their own beside the sweep's.
        for place in (p for p in folder.glob("runs/*") if re.fullmatch(r"setting-\d+", p.name)):
            if overwrite:
                shutil.rmtree(place)
            elif not is_begun:
                raise InputError(
                    f"{place} exists without {MANIFEST}. Pass `overwrite=True` to delete it."
                )
        for stale in (RESULTS, BEST):
            (folder / stale).unlink(missing_ok=True)
        stored = {
            "format": FORMAT,
            "version": self.version,
            "data": self.data,
            "seeds": self.seeds,
            "grid": [name for setting, name in self.names.items() if setting in self.grid],
            "settings": {name: setting.values() for setting, name in self.names.items()},
        }
        write_text(folder / MANIFEST, json.dumps(stored, indent=2) + "\n")


def earlier_result(place: Path, keep_runs: bool) -> dict[str, Any] | None:
    """None if the run is still to do, as it is when its model is wanted and was not kept."""
    if not (place / RESULT).exists():
        return None
    with damage_named(place / RESULT, "Delete it to train that run again."):
        result = {**json.loads((place / RESULT).read_bytes())}
    lacks_model = result.get("status") == "finished" and not (place / RUN_MANIFEST).exists()
    return None if keep_runs and lacks_model else result


def write_winner(folder: Path, best: Setting) -> None:
    lines = ["# Delete l2 to let l2_total scale it to other data."]
    lines += [f"{name} = {json.dumps(value)}" for name, value in best.config.given().items()]
    lines += [f"# In code, {name!r} was {value}." for name, value in best.extra]
    write_text(folder / BEST, "\n".join(lines) + "\n")


def write_text(path: Path, text: str) -> None:
    write_files(path.parent, {path.name: text}, overwrite=True)


def _changes(before: set[Setting], now: set[Setting]) -> list[str]:
    if before == now:
        return []
    names = [
        name
        for name in next(iter(now)).values()
        if {c.values().get(name) for c in before} != {c.values()[name] for c in now}
    ]
    counts = f"{len(now - before)} settings are new and {len(before - now)} are gone"
    return [counts + (f", with other values of {', '.join(names)}" if names else "")]

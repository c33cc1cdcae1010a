"""Saved repairs: one safetensors file. docs/reference/formats.md describes it."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import safetensors
import safetensors.numpy

from ..common.errors import InputError
from ..common.files import write_files
from ..repair.transforms import STEPS, Repair

FORMAT, VERSION = "consistency-repair", 1
_Parts = tuple[dict[str, np.ndarray], dict[str, str]]


def repair_parts(repair: Repair) -> _Parts:
    """Arrays and metadata."""
    names = {kind: name for name, kind in STEPS.items()}
    arrays = {
        f"{number}/{field}": np.array(value, np.float32, order="C")
        for number, step in enumerate(repair.steps)
        for field, value in step._asdict().items()
    }
    return arrays, {"steps": json.dumps([names[type(step)] for step in repair.steps])}


def repair_from(arrays: dict[str, np.ndarray], about: dict[str, str]) -> Repair:
    kinds = enumerate(STEPS[name] for name in json.loads(about["steps"]))
    steps = [kind(*(arrays[f"{n}/{field}"] for field in kind._fields)) for n, kind in kinds]  # type: ignore[arg-type]
    repair = Repair(tuple(steps))
    if steps and not np.isfinite(repair(np.ones(repair.width))).all():
        raise ValueError("its numbers are not finite")
    return jax.device_put(repair)


def repair_bytes(repair: Repair) -> bytes:
    arrays, about = repair_parts(repair)
    return safetensors.numpy.save(arrays, about | {"format": FORMAT, "version": str(VERSION)})


def save_repair(repair: Repair, path: str | Path, *, overwrite: bool = False) -> None:
    """Save a repair, to apply it to new items later."""
    write_files(Path(path).parent, {Path(path).name: repair_bytes(repair)}, overwrite=overwrite)


def load_repair(path: str | Path) -> Repair:
    """Open a repair that this or any earlier release saved."""
    with opened(path, "repair", FORMAT, VERSION) as parts:
        return repair_from(*parts)


@contextlib.contextmanager
def opened(path: str | Path, thing: str, format_name: str, version: int) -> Iterator[_Parts]:
    """A missing or ill-shaped part, also within the block, is reported as damage to the file."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = file.metadata() or {}
            if about.get("format") != format_name:
                raise InputError(f"{path} is not a saved {thing}.")
            if about["version"] != str(version):
                raise InputError(
                    f"{path} has format version {about['version']}; this release reads up to "
                    f"{version}. Upgrade the package."
                )
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("its numbers are not finite")
        yield arrays, about
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is cut or damaged, or no saved {thing} ({error}).") from None

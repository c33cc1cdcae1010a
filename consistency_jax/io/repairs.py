"""Saved repairs: one safetensors file. docs/formats.md describes it."""

import json
from pathlib import Path

import jax
import numpy as np
import safetensors
import safetensors.numpy

from ..common.errors import InputError
from ..common.files import staged
from ..repair.transforms import STEPS, Repair

FORMAT, VERSION = "consistency-repair", 1


def repair_bytes(repair: Repair) -> bytes:
    names = {kind: name for name, kind in STEPS.items()}
    arrays = {
        f"{number}/{field}": np.array(value, np.float32, order="C")
        for number, step in enumerate(repair.steps)
        for field, value in step._asdict().items()
    }
    steps = json.dumps([names[type(step)] for step in repair.steps])
    return safetensors.numpy.save(
        arrays, {"format": FORMAT, "version": str(VERSION), "steps": steps}
    )


def save_repair(repair: Repair, path: str | Path, *, overwrite: bool = False) -> None:
    """Save a repair, to apply it to new items later."""
    path = Path(path)
    with staged(path.parent, [path.name], overwrite=overwrite) as scratch:
        (scratch / path.name).write_bytes(repair_bytes(repair))


def load_repair(path: str | Path) -> Repair:
    """Open a repair that this or any earlier release saved."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = file.metadata() or {}
            if about.get("format") != FORMAT:
                raise InputError(f"{path} is not a saved repair.")
            if about["version"] != str(VERSION):
                raise InputError(
                    f"{path} has format version {about['version']}; this release reads up to "
                    f"{VERSION}. Upgrade the package."
                )
            kinds = enumerate(STEPS[name] for name in json.loads(about["steps"]))
            steps = [
                kind(*(file.get_tensor(f"{n}/{f}") for f in kind._fields)) for n, kind in kinds
            ]
        repair = Repair(tuple(steps))
        if steps and not np.isfinite(repair(np.ones(repair.width))).all():
            raise ValueError("its numbers are not finite")
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is cut or damaged, or no saved repair ({error}).") from None
    return jax.device_put(repair)

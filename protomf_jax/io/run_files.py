"""The two files of a saved run, read and checked. This imports nothing that training needs."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from scipy import sparse

from consistency_jax.common.errors import InputError

from ..data.left_out import LeftOut
from ..names import CHECKPOINTS, MANIFEST

FORMAT, VERSION = "protomf-run", 6
SEAL, _SEALED_FROM = "manifest_sha256", 4


@contextlib.contextmanager
def damage_named(path: Path, remedy: str = "") -> Iterator[None]:
    """What does not fit in a file of JSON becomes one error."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). {remedy}".strip()) from None


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """The manifest of a `run` or a `sweep`."""
    manifest = json.loads(path.read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != f"protomf-{kind}":
        raise InputError(f"{path} does not describe a {kind} of protomf.")
    if manifest["version"] not in range(1, newest + 1):
        raise InputError(
            f"{path} has format version {manifest['version']}; this release reads up to "
            f"{newest}. Upgrade the package."
        )
    return manifest


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        if (folder / CHECKPOINTS).is_dir():
            raise InputError(
                f"{folder} has no {MANIFEST} yet. If its training stopped, `resume` it."
            )
        raise InputError(f"{folder} is not a saved run: it holds no {MANIFEST}.")
    manifest = read_versioned(path, "run", VERSION)
    is_sealed = SEAL in manifest or manifest["version"] >= _SEALED_FROM
    if is_sealed and manifest.get(SEAL) != seal(manifest):
        raise InputError(
            f"{path} is damaged or was edited: its checksum differs from the saved one. "
            "To change a run, load it, change it in Python and save it again."
        )
    return manifest


def seal(manifest: dict[str, Any]) -> str:
    """A checksum of the values, whatever their order and the white space."""
    values = {name: value for name, value in manifest.items() if name != SEAL}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def arrays_name(digest: str) -> str:
    return f"arrays-{bytes.fromhex(digest)[:8].hex()}.safetensors"


def read_arrays(folder: Path, manifest: dict[str, Any]) -> dict[str, np.ndarray]:
    path = folder / arrays_name(manifest["arrays_sha256"])
    if not path.is_file():
        raise InputError(f"The run in {folder} lacks its file {path.name}.")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest["arrays_sha256"]:
        raise InputError(f"{path} is cut or damaged: its checksum differs from the saved one.")
    return safetensors.numpy.load(content)


def stored_matrix(arrays: dict[str, np.ndarray], name: str, columns: int) -> sparse.csr_array:
    indices, indptr = arrays[f"{name}/indices"], arrays[f"{name}/indptr"]
    shape = (len(indptr) - 1, columns)
    return sparse.csr_array((np.ones(len(indices), bool), indices, indptr), shape=shape)


def stored_left_out(arrays: dict[str, np.ndarray], labels: dict[str, Any]) -> LeftOut | None:
    if not (ids := labels.get("left_out")):
        return None
    pairs = stored_matrix(arrays, "left_out", len(ids["items"]))
    return LeftOut(tuple(ids["users"]), tuple(ids["items"]), pairs)

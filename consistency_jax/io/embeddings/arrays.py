"""Tables in `.npy`, `.npz` and safetensors files. Nothing is unpickled."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import ml_dtypes
import numpy as np
import safetensors

from ...common.errors import InputError
from .base import Embeddings, choose, pick_ids

_PICKLED = (
    "holds pickled objects, which are never loaded. If you trust it, open it with "
    "allow_pickle=True, and save plain arrays: numpy.stack(rows), or ids.astype(str)."
)


def read_npy(path: Path) -> np.ndarray:
    """Mapped, and read-only."""
    try:
        return _typed(np.asarray(np.lib.format.open_memmap(path, mode="r")))
    except (ValueError, OverflowError, TokenError) as error:
        raise InputError(f"{path} {_diagnosis(str(error))}") from None


def read_npz(path: Path, column: str | None, ids: str | None) -> Embeddings:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            shapes = {name: _shape(archive.zip, name) for name in archive.files}
            tables = [name for name, shape in shapes.items() if len(shape) == 2]
            vectors = _typed(archive[chosen := choose(path, tables or list(shapes), column)])
            lists = [name for name, shape in shapes.items() if shape == vectors.shape[:1]]
            found = pick_ids(lists, chosen, ids, path)
            return Embeddings(vectors, tuple(archive[found[0]].astype(str)) if found else None)
    except InputError:
        raise
    except (ValueError, KeyError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        problem = _PICKLED if "pickle" in str(error) else f"is cut, or no .npz file ({error})."
        raise InputError(f"{path} {problem}") from None


def read_safetensors(path: Path, column: str | None) -> Embeddings:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            tables = [name for name in names if len(file.get_slice(name).get_shape()) == 2]
            return Embeddings(file.get_tensor(choose(path, tables, column)))
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is cut, or no safetensors file that we read ({error}).") from None


def _shape(archive: zipfile.ZipFile | None, name: str) -> tuple[int, ...]:
    assert archive is not None
    with archive.open(f"{name}.npy") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)[0]
        return np.lib.format.read_array_header_2_0(file)[0]


def _typed(table: np.ndarray) -> np.ndarray:
    """NumPy saves bfloat16 as two bytes of no type."""
    return table.view(ml_dtypes.bfloat16) if table.dtype == np.dtype("V2") else table


def _diagnosis(problem: str) -> str:
    if "mmap length" in problem or "EOF" in problem:
        return "is cut short: it ends before the table does."
    if "Python objects" in problem:
        return _PICKLED
    return f"is not a .npy file as numpy.save writes one ({problem[:200]})."

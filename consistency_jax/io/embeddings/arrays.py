"""Tables in `.npy`, `.npz`, `.fvecs` and safetensors files. Nothing is unpickled."""

import contextlib
import json
import zipfile
from pathlib import Path
from typing import IO

import ml_dtypes
import numpy as np
import safetensors

from ...common.errors import InputError
from ...common.tabular.files import check_file, parsing
from .base import CONVERSION, Embeddings, Found, check_size, choose, pick_ids

INDEX = ".safetensors.index.json"
VECS = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
_PICKLED = (
    "holds pickled objects, which are never loaded. If you trust it, open it with "
    "allow_pickle=True, and save plain arrays: numpy.stack(rows), or ids.astype(str)."
)


def read_npy(path: Path) -> np.ndarray:
    """Mapped, and read-only."""
    with parsing(path, ".npy file as numpy.save writes one"):
        if _header(path.open("rb"))[2].hasobject:
            raise InputError(f"{path} {_PICKLED}")
        return _typed(np.asarray(np.lib.format.open_memmap(path, mode="r")))


def read_npz(path: Path, column: str | None, ids: str | None) -> Found:
    with parsing(path, ".npz file"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        members = zipfile.ZipFile(file)
        headers = {name: _header(members.open(f"{name}.npy")) for name in archive.files}
        shapes = {name: header[0] for name, header in headers.items()}
        tables = [name for name, shape in shapes.items() if len(shape) == 2]
        check_size(path, shapes[chosen := choose(path, tables or list(shapes), column)], 4)
        lists = [name for name, shape in shapes.items() if shape == shapes[chosen][:1]]
        found = pick_ids(lists, chosen, ids, path)
        if any(headers[name][2].hasobject for name in (chosen, *found)):
            raise InputError(f"{path} {_PICKLED}")
        own = ids_of(archive[found[0]], path) if found else None
        others = [name for name in shapes if name != chosen and name not in found]
        table = Embeddings(_typed(archive[chosen]), own)
        return Found(table, "NumPy archive", [chosen], found, others)


def ids_of(array: np.ndarray, path: Path) -> tuple[str, ...]:
    """Floats count as the whole numbers that they are sure to be."""
    if array.dtype.kind == "f":
        if not ((abs(array) < 2.0 ** (np.finfo(array.dtype).nmant + 1)) & (array % 1 == 0)).all():
            raise InputError(f"{path}: its ids were rounded as floats. Save them as integers.")
        array = array.astype(np.int64)
    return tuple(array.astype(str).tolist())


def read_vecs(path: Path, kind: str) -> np.ndarray:
    """Mapped. In `.fvecs` and its kin, each vector follows its own length."""
    width = int.from_bytes(bytes(np.memmap(path, mode="r")[:4]), "little")
    size = 4 + width * np.dtype(kind).itemsize
    if not width or path.stat().st_size % size:
        raise InputError(f"{path} is cut, or holds no vectors of length {width:,} as it starts.")
    rows = np.memmap(path, np.dtype([("width", "<u4"), ("vector", kind, (width,))]), "r")
    if (is_other := rows["width"] != width).any():
        raise InputError(f"{path}: vector {is_other.argmax()} does not have {width} entries.")
    return np.asarray(rows["vector"])


def read_safetensors(path: Path, column: str | None) -> Found:
    """One file, or the index of several shards."""
    with parsing(path, "safetensors file that we read"), contextlib.ExitStack() as stack:
        files = [stack.enter_context(safetensors.safe_open(p, "numpy")) for p in _shards(path)]
        owners = {name: file for file in files for name in file.keys()}  # noqa: SIM118
        shapes = {name: file.get_slice(name).get_shape() for name, file in owners.items()}
        tables = [name for name, shape in shapes.items() if len(shape) == 2]
        check_size(path, shapes[chosen := choose(path, tables, column)], 4)
        table = Embeddings(owners[chosen].get_tensor(chosen))
        return Found(table, "safetensors", [chosen], (), [n for n in tables if n != chosen])


def _shards(path: Path) -> list[Path]:
    if not path.name.endswith(INDEX):
        return [path]
    names = set(json.loads(path.read_bytes())["weight_map"].values())
    for shard in (shards := sorted(path.with_name(Path(name).name) for name in names)):
        check_file(shard, CONVERSION)
    return shards


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    with file:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)
        return np.lib.format.read_array_header_2_0(file)


def _typed(table: np.ndarray) -> np.ndarray:
    """NumPy saves bfloat16 as two bytes of no type."""
    return table.view(ml_dtypes.bfloat16) if table.dtype == np.dtype("V2") else table

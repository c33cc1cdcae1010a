"""Read an embedding table, whatever its format."""

from importlib.metadata import entry_points
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.tabular.files import check_file, format_suffix
from ...common.tabular.options import Reading
from ...common.tabular.sources import first_lines, is_parquet
from ...common.tabular.typed import parquet_parts
from ...measure.inspection import check_layout
from .arrays import read_npy, read_npz, read_safetensors
from .base import CONVERSION, ROW_NUMBERS, Embeddings, choose, read_id_file
from .columns import read_columns
from .words import has_words, read_words

_EXPORTED = "_vectors.npy"
REPAIR = "repair.safetensors"


def load_embeddings(
    path: str | Path,
    *,
    column: str | None = None,
    ids: str | Path | None = None,
    encoding: str | None = None,
    least_rows: int = 2,
) -> Embeddings:
    """A table and its ids, from any of the formats in docs/reading.md.

    `column` chooses among several tables in one file. `ids` is the column or array that holds the
    ids, or a file with one on each line, or "none". A `.npy` file is mapped, not read.
    """
    path, reading = Path(path), Reading(encoding=encoding, skip_bad_rows=None)
    if path.is_dir() and (path / f"item{_EXPORTED}").is_file() and not _opener(path):
        path, column = path / f"{choose(path, ['item', 'user'], column)}{_EXPORTED}", None
    id_file = Path(ids) if ids is not None and Path(ids).is_file() else None
    is_ours = path.name.endswith(_EXPORTED) or path.with_name(f"{path.stem}.{REPAIR}").is_file()
    if ids is None and is_ours and ids_beside(path).is_file():
        id_file = ids_beside(path)
    name = ROW_NUMBERS if id_file else None if ids is None else str(ids)
    found = _read(path, column, name, reading)
    try:
        check_layout(found.vectors, least_rows)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if id_file:
        return Embeddings(
            found.vectors, read_id_file(id_file, len(found.vectors), reading.encoding_of(id_file))
        )
    if name not in (None, ROW_NUMBERS) and found.ids is None:
        raise InputError(f"`ids` {ids} is not a file, and {path} has no such column.")
    return Embeddings(found.vectors) if name == ROW_NUMBERS else found


def ids_beside(path: Path) -> Path:
    """Where an export, or a repair, keeps a table's ids."""
    return path.with_name(f"{path.stem.removesuffix('_vectors')}_ids.txt")


def load_table(path: str | Path, *, column: str | None = None) -> np.ndarray:
    """The vectors of `load_embeddings`."""
    return load_embeddings(path, column=column, ids=ROW_NUMBERS).vectors


def _read(path: Path, column: str | None, ids: str | None, reading: Reading) -> Embeddings:
    if path.is_dir():
        if openers := _opener(path):
            return openers[0].load()(path, choose(path, ["item", "user"], column))
        if not parquet_parts(path):
            raise InputError(f"{path} is a folder, but no saved run, export or Parquet table.")
        return read_columns(path, column, ids, reading)
    check_file(path, CONVERSION)
    with path.open("rb") as file:
        suffix = ".npy" if file.read(6) == np.lib.format.MAGIC_PREFIX else format_suffix(path)
    if suffix == ".npz":
        return read_npz(path, column, ids)
    if suffix == ".safetensors":
        return read_safetensors(path, column)
    encoding = reading.encoding_of(path)
    is_text = suffix not in (".npy", ".zip", ".xlsx") and not is_parquet(path)
    if suffix != ".npy" and not (is_text and has_words(first_lines(path, encoding))):
        return read_columns(path, column, ids, reading)
    if column is not None:
        raise InputError(f"{path} holds one table, so `column` {column} has nothing to choose.")
    return read_words(path, encoding) if is_text else Embeddings(read_npy(path))


def _opener(folder: Path) -> list:
    """Packages register a function under the name of a file that marks their folders."""
    return [e for e in entry_points(group="consistency_jax.folders") if (folder / e.name).is_file()]

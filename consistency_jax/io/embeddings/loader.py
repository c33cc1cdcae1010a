"""Read an embedding table, whatever its format."""

from importlib.metadata import entry_points
from pathlib import Path

import numpy as np

from ...common.errors import InputError, warn
from ...common.folders import repair_files
from ...common.tabular.delimited import first_lines
from ...common.tabular.files import check_file, format_suffix, lines_of, unzipped
from ...common.tabular.options import ReadOptions
from ...common.tabular.parts import find_parts
from ...common.tabular.sources import format_of
from ...measure.inspection import check_layout
from .arrays import INDEX, VECS, read_npy, read_npz, read_safetensors, read_vecs
from .base import CONVERSION, ROW_NUMBERS, Embeddings, Found, choose
from .columns import read_columns
from .id_files import read_id_file
from .words import has_words, read_words

_EXPORTED = "_vectors.npy"
_SAMPLE = 1000


def load_embeddings(
    path: str | Path,
    *,
    column: str | None = None,
    ids: str | Path | None = None,
    encoding: str | None = None,
    least_rows: int = 2,
) -> Embeddings:
    """A table and its ids, from any of the formats in docs/guide/reading.md.

    `column` chooses among several tables in one file. `ids` is the column or array that holds the
    ids, or a file with one on each line, or "none". A `.npy` file is mapped, not read.
    """
    return find_embeddings(Path(path), column, ids, encoding, least_rows).table


def find_embeddings(
    path: Path, column: str | None, ids: str | Path | None, encoding: str | None, least_rows: int
) -> Found:
    """As `load_embeddings`, with where in the file the table came from."""
    with unzipped(path) as inner:
        found = _with_ids(inner, column, ids, ReadOptions(encoding=encoding, skip_bad_rows=None))
        if inner != path:
            # A mapped file would go with the scratch folder.
            found = found._replace(table=Embeddings(np.array(found.table[0]), found.table.ids))
    try:
        check_layout(found.table.vectors, least_rows)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    _warn_of_counts(path, found.table.vectors)
    return found


def _with_ids(
    path: Path, column: str | None, ids: str | Path | None, options: ReadOptions
) -> Found:
    if path.is_dir() and (path / f"item{_EXPORTED}").is_file() and not _opener(path):
        path, column = path / f"{choose(path, ['item', 'user'], column)}{_EXPORTED}", None
    id_file = Path(ids) if ids is not None and Path(ids).is_file() else None
    # An export keeps its ids under the same name as a repair does.
    repair, beside = (path.parent / name for name in repair_files(path.stem)[1:3])
    if ids is None and (path.name.endswith(_EXPORTED) or repair.is_file()) and beside.is_file():
        id_file = beside
    name = ROW_NUMBERS if id_file else None if ids is None else str(ids)
    found = _read(path, column, name, options)
    vectors = found.table.vectors
    if id_file and vectors.ndim == 2:
        own = read_id_file(id_file, len(vectors), options.encoding_of(id_file))
        return found._replace(table=Embeddings(vectors, own), ids=[id_file.name])
    if name not in (None, ROW_NUMBERS) and found.table.ids is None:
        raise InputError(f"`ids` {ids} is not a file, and {path} has no such column.")
    return found._replace(table=Embeddings(vectors), ids=()) if name == ROW_NUMBERS else found


def _warn_of_counts(path: Path, vectors: np.ndarray) -> None:
    """An id or a year that was stacked beside the vectors would outweigh them."""
    with np.errstate(all="ignore"):
        top = vectors[:_SAMPLE].astype(float)
        is_whole = ~(top % 1 != 0).any(0)
        is_count = is_whole & (top.max(0) > 1) & (top.min(0) < top.max(0))
    if len(top) > 2 and is_count.any() and 2 * is_whole.sum() < len(is_whole):
        warn(
            f"{path}: dimension {is_count.argmax()} (counting from 0) holds only whole numbers. "
            "If it is an id or a label, leave it out."
        )


def load_table(path: str | Path, *, column: str | None = None) -> np.ndarray:
    """The vectors of `load_embeddings`."""
    return load_embeddings(path, column=column, ids=ROW_NUMBERS).vectors


def _read(path: Path, column: str | None, ids: str | None, options: ReadOptions) -> Found:
    if path.is_dir():
        if openers := _opener(path):
            side = choose(path, ["item", "user"], column)
            return Found(openers[0].load()(path, side), "saved run", [side], [side])
        models = list(path.glob(f"*{INDEX}")) or list(path.glob("*.safetensors"))
        if find_parts(path):
            return read_columns(path, column, ids, options)
        if len(models) != 1:
            raise InputError(f"{path} is a folder, but no saved run, export or table in parts.")
        path = models[0]
    check_file(path, CONVERSION)
    with path.open("rb") as file:
        suffix = ".npy" if file.read(6) == np.lib.format.MAGIC_PREFIX else format_suffix(path)
    if suffix == ".npz":
        return read_npz(path, column, ids)
    if suffix == ".safetensors" or path.name.endswith(INDEX):
        return read_safetensors(path, column)
    encoding, lines = options.encoding_of(path), []
    if suffix not in (".npy", *VECS):
        lines = first_lines(lines_of(path, encoding)) if format_of(path, encoding) == "text" else []
        if not has_words(lines):
            return read_columns(path, column, ids, options)
    if column is not None:
        raise InputError(f"{path} holds one table, so `column` {column} has nothing to choose.")
    if suffix in VECS:
        return Found(Embeddings(read_vecs(path, VECS[suffix])), suffix)
    if suffix == ".npy":
        return Found(Embeddings(read_npy(path)), "NumPy array")
    return Found(read_words(path, lines, options), "word vectors", ids=["the words"])


def _opener(folder: Path) -> list:
    """Packages register a function under the name of a file that marks their folders."""
    return [e for e in entry_points(group="consistency_jax.folders") if (folder / e.name).is_file()]

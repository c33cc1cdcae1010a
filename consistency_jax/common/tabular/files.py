"""From a path to its bytes or lines: archives, compression, and the files that are refused."""

import bz2
import contextlib
import gzip
import io
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ..claims import claim_inputs
from ..errors import InputError
from ..files import scratch_folder, write_fault, writing
from .limits import LONGEST_LINE, check_bytes, check_rows, check_unpacked

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_PICKLED = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".model", ".kv")
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_OTHER_FORMATS = (
    *(".7z", ".rar", ".tar", ".tgz", ".xls", ".ods", ".h5", ".hdf5", ".feather", ".arrow"),
    *(".orc", ".avro", ".snappy", ".lz4", ".bin"),
)
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
# Far more than a decompressor reads ahead, so that the bytes read tell how far it is.
_CHUNK = 2**21
# Asking for the size of the memory takes as long as reading a chunk.
_GROWTH_BETWEEN_CHECKS = 1.2


class WrongEncoding(InputError):
    """Its advice names `encoding`, which not every reader takes."""


def format_suffix(path: Path) -> str:
    """`.csv` for `Log.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def check_file(path: Path, conversion: str) -> None:
    """`conversion` tells the owner of a pickle how to save it instead."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    claim_inputs([path])
    with path.open("rb") as file:
        start, suffix = file.read(2), format_suffix(path)
    if not start:
        raise InputError(f"{path} is empty.")
    # These start with a length, which may be any bytes.
    has_length = suffix.endswith((".safetensors", "vecs"))
    if suffix in _PICKLED or (start in _PICKLE_STARTS and not has_length):
        raise InputError(
            f"{path} is a pickle, which can run code and is never loaded. If you trust it, open "
            f"it with the library that wrote it, and {conversion}."
        )
    if suffix in _OTHER_FORMATS:
        raise InputError(
            f"{path}: {suffix} files are not read. Unpack or open it, and {conversion}."
        )


@contextlib.contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[tuple[IO[bytes], IO[str]]]:
    """The file, and its text: decompressed and decoded, with every line ending as LF."""
    try:
        with path.open("rb") as raw:
            known = (own for start, own in _DECOMPRESSORS.items() if raw.peek(8).startswith(start))
            with io.TextIOWrapper(
                next(known, lambda plain: plain)(raw), encoding or "utf-8-sig"
            ) as file:
                yield raw, file
    except UnicodeError as error:
        raise WrongEncoding(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Name its encoding, such as "
            f"`encoding='{path.name}=cp1252'`, or `encoding='utf-16'` for all files."
        ) from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{path} is cut or damaged ({error}).") from None


@contextlib.contextmanager
def parsing(path: object, kind: str) -> Iterator[None]:
    """Around a library that reads a binary format, and reports damage through any type."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError | MemoryError) or write_fault(error):
            raise
        raise InputError(f"{path} is cut, or no {kind} ({str(error)[:300]}).") from None


def head(path: Path, encoding: str | None) -> str:
    with _opened(path, encoding) as (_, file):
        return file.read(2**16).removeprefix("\ufeff")


def chunks_of(
    path: Path, encoding: str | None, skip: int = 0, *, is_json: bool = False
) -> Iterator[str]:
    """The text in whole lines, the first `skip` of them empty. JSON may be one endless line.

    The part that has been read tells whether the whole would pass a limit.
    """
    packed, size, rows = path.stat().st_size, 0, skip
    next_check: float = min(_CHUNK, packed)
    with _opened(path, encoding) as (raw, file):
        for _ in range(skip):
            file.readline(LONGEST_LINE)
            yield "\n"
        while text := file.read(_CHUNK):
            size += len(text := text + (end := file.readline(LONGEST_LINE)))
            # NumPy counts five times as fast as `str.count`.
            lines = np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n"))
            rows += max(int(lines), is_json and text.count("},"))
            if len(end) == LONGEST_LINE and not is_json:
                raise InputError(f"{path}, line {rows + 1} is over {len(end):,} characters long.")
            if size > next_check:
                next_check = _GROWTH_BETWEEN_CHECKS * size
                check_rows(path, rows * packed / raw.tell())
                check_unpacked(path, size * packed / raw.tell(), packed)
            # Files joined end to end repeat their byte order mark.
            yield text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def lines_of(path: Path, encoding: str | None = None) -> Iterator[str]:
    for text in chunks_of(path, encoding):
        yield from text.removesuffix("\n").split("\n")


@contextlib.contextmanager
def unzipped(path: Any) -> Iterator[Any]:
    """The one file or folder in a zip archive. Any other source is passed on."""
    path = Path(path) if isinstance(path, str) else path
    if not isinstance(path, Path) or path.suffix.lower() != ".zip" or not path.is_file():
        yield path
        return
    claim_inputs([path])
    with scratch_folder() as scratch:
        with (
            writing(f"{scratch.parent} (TMPDIR)"),
            parsing(path, "zip file that can be unpacked"),
            zipfile.ZipFile(path) as archive,
        ):
            size = sum(member.file_size for member in archive.infolist())
            check_bytes(path, size, shutil.disk_usage(scratch).free, "what TMPDIR has free")
            check_unpacked(path, size, path.stat().st_size)
            archive.extractall(scratch)
        found = [p for p in scratch.iterdir() if not p.name.startswith((".", "__MACOSX"))]
        try:
            yield found[0] if len(found) == 1 else scratch
        except InputError as error:
            raise InputError(str(error).replace(str(scratch), str(path))) from None

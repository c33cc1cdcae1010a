"""From a path to its bytes or lines: archives, compression, and the files that are refused."""

import bz2
import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from ..claims import claim_inputs
from ..errors import InputError
from ..files import scratch_folder, write_fault, writing
from .limits import LONGEST_LINE, check_rows, check_unpacked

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
_PACKED_SAMPLE = 2**21
_CHUNK = 2**22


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
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Decompressed and decoded, with every line ending as LF."""
    try:
        with _unpacked(path) as (_, file), io.TextIOWrapper(file, encoding or "utf-8-sig") as text:
            yield text
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Name its encoding, such as "
            f"`encoding='{path.name}=cp1252'`, or `encoding='utf-16'` for all files."
        ) from None


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file, and its content: the same, unless it is compressed."""
    with path.open("rb") as raw:
        try:
            known = (own for start, own in _DECOMPRESSORS.items() if raw.peek(8).startswith(start))
            yield raw, next(known, lambda plain: plain)(raw)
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
    with open_text(path, encoding) as file:
        return file.read(2**16)


def check_expansion(path: Path) -> None:
    """Judge a compressed file by how much its start grows."""
    packed, size, rows = path.stat().st_size, 0, 0
    with _unpacked(path) as (raw, file):
        while file is not raw and raw.tell() < _PACKED_SAMPLE and (chunk := file.read(_CHUNK)):
            size, rows = size + len(chunk), rows + max(map(chunk.count, (b"\n", b"},")))
            check_rows(path, rows * packed / raw.tell())
            check_unpacked(path, size * packed / raw.tell(), packed)


def chunks_of(
    path: Path, encoding: str | None, skip: int = 0, *, may_cut: bool = False
) -> Iterator[str]:
    """The text, cut at the ends of lines. The first `skip` lines become empty."""
    check_expansion(path)
    size, read, counted, lines = path.stat().st_size, 0, 0, 0
    with open_text(path, encoding) as file:
        for _ in range(skip):
            file.readline(LONGEST_LINE)
            yield "\n"
        while text := file.read(_CHUNK):
            # The start tells the number of lines, unless the file is packed.
            if not read or read > size:
                lines, counted = lines + text.count("\n"), counted + len(text)
                check_rows(path, lines / counted * max(size, read) * (len(text) == _CHUNK))
            read += len(text)
            if len(end := file.readline(LONGEST_LINE)) == LONGEST_LINE and not may_cut:
                raise InputError(f"{path} has a line of over {LONGEST_LINE:,} characters.")
            # Files joined end to end repeat their byte order mark.
            yield (text + end).replace("\ufeff", "")


def lines_of(path: Path, encoding: str | None = None) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
            if len(line) == LONGEST_LINE:
                raise InputError(f"{path}, line {number} is over {LONGEST_LINE:,} characters long.")
            yield line.rstrip("\n").lstrip("\ufeff")


@contextlib.contextmanager
def unzipped(path: Path) -> Iterator[Path]:
    """The one file or folder in a zip archive. Any other path is passed on."""
    if path.suffix.lower() != ".zip" or not path.is_file():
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
            check_unpacked(path, size, path.stat().st_size)
            archive.extractall(scratch)
        found = [p for p in scratch.iterdir() if not p.name.startswith((".", "__MACOSX"))]
        try:
            yield found[0] if len(found) == 1 else scratch
        except InputError as error:
            raise InputError(str(error).replace(str(scratch), str(path))) from None

"""From a path to its bytes or lines: archives, compression, and the files that are refused."""

import contextlib
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ..claims import claim_inputs
from ..errors import InputError
from .limits import LONGEST_LINE

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_PICKLED = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".model", ".kv")
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_OTHER_FORMATS = (".7z", ".rar", ".tar", ".tgz", ".xls", ".ods", ".h5", ".feather", ".bin")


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
    # A safetensors file starts with a length, which may be any bytes.
    if suffix in _PICKLED or (start in _PICKLE_STARTS and suffix != ".safetensors"):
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
    from xopen import xopen

    try:
        with xopen(path, "rt", encoding=encoding or "utf-8-sig", threads=0) as file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Name its encoding, such as "
            f"`encoding='{path.name}=cp1252'`, or `encoding='utf-16'` for all files."
        ) from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{path} is cut or damaged ({error}).") from None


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
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size > shutil.disk_usage(scratch).free:
                    raise InputError(
                        f"{path} unpacks to {size:,} bytes, more than TMPDIR has free."
                    )
                archive.extractall(scratch)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{path} cannot be unpacked ({error}).") from None
        found = [p for p in Path(scratch).iterdir() if not p.name.startswith((".", "__MACOSX"))]
        try:
            yield found[0] if len(found) == 1 else Path(scratch)
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(path))) from None

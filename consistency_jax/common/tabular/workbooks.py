"""Excel's sheets, row by row, so that a stray cell far away costs nothing."""

import contextlib
import csv
import io
import itertools
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from ..devices.memory import host_bytes
from ..errors import InputError
from .delimited import Header
from .files import parsing
from .limits import check_bytes

_MOST_ROWS = 2**20


def copy_sheet(
    path: Path, target: Path, header_of: Callable[[list[str]], Header | None], top: int, wanted: str
) -> tuple[str, Header]:
    """Write as CSV the one sheet with a header in its `top` rows."""
    found = {}
    with _workbook(path) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            rows = list(itertools.islice(sheet.values, top))
            used = sorted({c for row in rows for c, cell in enumerate(row) if cell is not None})
            _write(rows, used, text := io.StringIO())
            if used and (header := header_of(text.getvalue().split("\n"))):
                found[sheet.title] = header, used
        if len(found) != 1:
            raise InputError(
                f"{path} needs one sheet with {wanted}, and has "
                f"{' and '.join(map(repr, found)) or 'none'}. Save the right sheet alone."
            )
        ((name, (header, used)),) = found.items()
        with target.open("w", encoding="utf-8", newline="") as file:
            _write(itertools.islice(rest := book[name].values, _MOST_ROWS), used, file)
        if next(rest, None) is not None:
            raise InputError(f"{path} has more than Excel's {_MOST_ROWS:,} rows. Save it as CSV.")
    return name, header


@contextlib.contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(), parsing(path, "Excel workbook"):
        # They are about styles and the like, which are not read.
        warnings.filterwarnings("ignore", module="openpyxl")
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        check_bytes(path, size, min(2**30, host_bytes() / 8), "save such a workbook as CSV")
        yield openpyxl.load_workbook(file, read_only=True, data_only=True)


def _write(rows: Iterable[Sequence[Any]], used: Sequence[int], file: IO[str]) -> None:
    from openpyxl.cell.cell import ERROR_CODES

    def plain(cell: Any) -> Any:
        if isinstance(cell, float) and cell.is_integer():
            return int(cell)
        return None if cell in ERROR_CODES else cell

    csv.writer(file, lineterminator="\n").writerows(
        [plain(row[c]) if c < len(row) else None for c in used] if row else () for row in rows
    )

"""Excel's sheets, row by row, so that a stray cell far away costs nothing."""

import csv
import io
import itertools
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

from ..devices.memory import host_bytes
from ..errors import InputError
from .files import parsing
from .limits import check_bytes
from .table import TOP_ROWS

_MOST_ROWS = 2**20


def copy_sheet(path: Path, target: Path, has_header: Callable[[list[str]], object]) -> str:
    """Write as CSV the one sheet that has a header, or else the first, and return its name."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(), parsing(path, "Excel workbook"):
        # They are about styles and the like, which are not read.
        warnings.filterwarnings("ignore", module="openpyxl")
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        check_bytes(path, size, min(2**30, host_bytes() / 8), "save such a workbook as CSV")
        book, used, tables = openpyxl.load_workbook(file, read_only=True, data_only=True), {}, []
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            rows = list(itertools.islice(sheet.values, TOP_ROWS))
            used[sheet] = sorted({c for row in rows for c, v in enumerate(row) if v is not None})
            _write(rows, used[sheet], text := io.StringIO())
            tables += [sheet] if has_header(text.getvalue().split("\n")) else []
        if len(tables) > 1:
            names = " and ".join(repr(sheet.title) for sheet in tables)
            raise InputError(f"{path} has tables in {names}. Save the right sheet alone.")
        sheet = (tables or book.worksheets)[0]
        with target.open("w", encoding="utf-8", newline="") as copy:
            _write(itertools.islice(rest := sheet.values, _MOST_ROWS), used[sheet], copy)
        if next(rest, None) is not None:
            raise InputError(f"{path} has more than Excel's {_MOST_ROWS:,} rows. Save it as CSV.")
    return sheet.title


def _write(rows: Iterable[Sequence[Any]], used: Sequence[int], file: IO[str]) -> None:
    from openpyxl.cell.cell import ERROR_CODES

    def plain(cell: Any) -> Any:
        if type(cell) in (int, float) and cell % 1 == 0:
            # Excel keeps 15 digits. In this form, a longer number is refused as an id.
            return int(cell) if abs(cell) < 1e15 else f"{cell:.16e}"
        return None if cell in ERROR_CODES else cell

    csv.writer(file, lineterminator="\n").writerows(
        [plain(row[c]) if c < len(row) else None for c in used] if row else () for row in rows
    )

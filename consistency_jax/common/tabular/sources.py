"""Open a path or a data frame as a `Table`."""

import contextlib
import dataclasses
import itertools
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import user_lines
from .delimited import SEPARATORS, DelimitedTable, Header, fields_of, find_header
from .files import check_file, format_suffix, lines_of, unzipped
from .layouts import known_encoding, known_header
from .options import Reading
from .plain_copy import EMPTY_ROW
from .table import Table
from .typed import FrameTable, JsonTable, ParquetTable

_SEARCHED_LINES = 100
_NAMING = "give `columns`, such as user,item,rating,time, or user,item... for lines of items"
_CONVERSION = 'save it as CSV or Parquet, as with frame.to_parquet("log.parquet")'


@dataclasses.dataclass(frozen=True)
class Wanted:
    """How to tell the header of a text file."""

    accepts: Callable[[list[str]], bool]
    description: str
    is_log: bool = False
    """Whether one line per user would do."""
    otherwise: Callable[[Sequence[str]], Header | None] = lambda lines: None


@contextlib.contextmanager
def open_table(source: Any, wanted: Wanted, reading: Reading) -> Iterator[Table]:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if isinstance(source, str | Path):
            table = _open_path(
                stack.enter_context(unzipped(Path(source))), wanted, scratch, reading
            )
        else:
            table = FrameTable(as_frame(source), scratch, reading)
        stack.enter_context(table.database)
        yield table


def as_frame(source: Any) -> Any:
    import pandas as pd

    try:
        frame = source.to_pandas() if hasattr(source, "to_pandas") else source
        return frame if isinstance(frame, pd.DataFrame) else pd.DataFrame(frame)
    except (ValueError, TypeError) as error:
        raise InputError(f"This {type(source).__name__} is not a table ({error}).") from None


def first_lines(path: Path, encoding: str | None) -> list[str]:
    lines = list(itertools.islice(lines_of(path, encoding), _SEARCHED_LINES))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    return _blanked(lines)


def _blanked(lines: Sequence[str]) -> list[str]:
    return ["" if re.fullmatch(EMPTY_ROW, line) else line for line in lines]


def is_parquet(path: Path) -> bool:
    if path.is_dir() or format_suffix(path) in (".parquet", ".pq"):
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _open_path(path: Path, wanted: Wanted, scratch: Path, reading: Reading) -> Table:
    if not path.is_dir():
        check_file(path, _CONVERSION)
    if is_parquet(path):
        return ParquetTable(path, scratch, reading)
    if format_suffix(path) in (".xlsx", ".xlsm"):
        return _open_workbook(path, wanted, scratch, dataclasses.replace(reading, encoding=None))
    reading = dataclasses.replace(reading, encoding=reading.encoding_of(path, known_encoding(path)))
    lines = first_lines(path, reading.encoding)
    first = next(filter(None, lines), "")
    if format_suffix(path) in (".json", ".jsonl", ".ndjson") or first.startswith('{"'):
        return JsonTable(path, scratch, reading)
    if reading.columns == user_lines.COLUMNS:
        return user_lines.UserLines(path, 0, scratch, reading)
    if reading.columns:
        header: Header | None = _named_header(path, lines, reading.columns, wanted)
    else:
        header = known_header(path, first) or find_header(lines, wanted.accepts)
    if wanted.is_log and not reading.columns and _may_list_items(header, lines):
        skip = header.skip if header else 0
        if (start := user_lines.first_user_line(lines[skip:], reading.expects_lines)) is not None:
            return user_lines.UserLines(path, skip + start, scratch, reading)
    if header := header or wanted.otherwise(lines):
        return DelimitedTable(path, header, scratch, reading)
    remedy = _NAMING if wanted.is_log else "add a header"
    raise InputError(
        f"{path} has no header with {wanted.description}. It begins: {first[:200]!r}. "
        f"If that is data, {remedy}."
    )


def _may_list_items(header: Header | None, lines: Sequence[str]) -> bool:
    """Under the header `user items`, lines may still be longer."""
    if header is None:
        return True
    is_pair = header.separator == " " and len(header.names) == 2
    return is_pair and any(len(fields_of(line, " ")) > 2 for line in lines[header.skip :])


def _named_header(path: Path, lines: Sequence[str], names: Sequence[str], wanted: Wanted) -> Header:
    number, first = next(((n, line) for n, line in enumerate(lines) if line), (0, ""))
    for separator in SEPARATORS:
        if len(fields := fields_of(first, separator)) == len(names):
            return Header(names, separator, number, is_written=wanted.accepts(fields))
    raise InputError(
        f"`columns` names {len(names)} columns, which line {number + 1} of {path} does not have: "
        f"{first[:200]!r}."
    )


def _open_workbook(path: Path, wanted: Wanted, scratch: Path, reading: Reading) -> Table:
    """The one sheet that has the header, by way of CSV."""
    import pandas as pd

    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is cut, or no Excel workbook ({error}).") from None
    headers = {}
    for name, sheet in sheets.items():
        top = sheet.head(_SEARCHED_LINES).to_csv(header=False, index=False, lineterminator="\n")
        lines = _blanked(top.split("\n"))
        if header := find_header(lines, wanted.accepts) or wanted.otherwise(lines):
            headers[name] = header
    if len(headers) != 1:
        found = " and ".join(map(repr, headers)) or "none"
        raise InputError(
            f"{path} needs one sheet with {wanted.description}, and has {found}. "
            "Save the right sheet alone."
        )
    ((name, header),) = headers.items()
    sheets[name].to_csv(scratch / "sheet.csv", header=False, index=False)
    table = DelimitedTable(scratch / "sheet.csv", header, scratch, reading, name=path)
    table.layout = f"Excel sheet {name!r}"
    return table

"""Open a path or a data frame as a `Table`."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, warn
from ..files import scratch_folder, writing
from . import user_lines
from .delimited import EMPTY_ROW, SEPARATORS, DelimitedTable, Header, fields_of, find_header
from .files import check_file, format_suffix, head, lines_of, unzipped
from .layouts import known_encoding, known_header
from .options import Reading
from .parts import find_parts, is_parquet, join_text
from .table import Table
from .typed import FrameTable, JsonTable, ParquetTable
from .workbooks import copy_sheet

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
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(writing(f"{scratch.parent} (TMPDIR)"))
        if isinstance(source, str | Path):
            table = _open_path(
                stack.enter_context(unzipped(Path(source))), wanted, scratch, reading
            )
        else:
            table = FrameTable(as_frame(source), scratch, reading)
        stack.enter_context(table.database)
        if reading.columns and isinstance(table, ParquetTable | JsonTable):
            warn(f"`columns` has no effect on {table.name}, which names its own.")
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
    return ["" if EMPTY_ROW.fullmatch(line) else line for line in lines]


def is_json(path: Path, encoding: str | None) -> bool:
    is_named = format_suffix(path) in (".json", ".jsonl", ".ndjson")
    return is_named or bool(re.match(r'\s*(\[\s*)?\{\s*"', head(path, encoding)))


def _open_path(path: Path, wanted: Wanted, scratch: Path, reading: Reading) -> Table:
    if not (parts := find_parts(path) if path.is_dir() else [path]):
        raise InputError(f"{path} is a folder without Parquet files or numbered parts.")
    check_file(parts[0], _CONVERSION)
    if is_parquet(parts[0]):
        return ParquetTable(path, scratch, reading)
    name, encoding = str(path), reading.encoding_of(path, known_encoding(path))
    reading = dataclasses.replace(reading, encoding=encoding)
    if format_suffix(path) in (".xlsx", ".xlsm"):
        return _open_workbook(path, wanted, scratch, dataclasses.replace(reading, encoding=None))
    if path.is_dir():
        path = scratch / "joined.txt"
        join_text(parts, path, encoding, has_header=not reading.columns)
        name, reading = f"{name} (joined)", dataclasses.replace(reading, encoding=None)
    if is_json(path, reading.encoding):
        return JsonTable(path, scratch, reading, name)
    if reading.columns == user_lines.COLUMNS:
        return user_lines.UserLines(path, 0, scratch, reading, name)
    lines = first_lines(path, reading.encoding)
    first = next(filter(None, lines), "")
    if reading.columns:
        header: Header | None = _named_header(name, lines, reading.columns, wanted)
    else:
        header = known_header(path, first) or find_header(lines, wanted.accepts)
    if wanted.is_log and not reading.columns and _may_list_items(header, lines):
        skip = header.skip if header else 0
        if (start := user_lines.first_user_line(lines[skip:], reading.expects_lines)) is not None:
            user_lines.check_plain(name, lines[skip + start :])
            return user_lines.UserLines(path, skip + start, scratch, reading, name)
    if header := header or wanted.otherwise(lines):
        return DelimitedTable(path, header, scratch, reading, name)
    remedy = _NAMING if wanted.is_log else "add a header"
    hint = f" {user_lines.MATRIX}" if wanted.is_log and user_lines.is_matrix(lines) else ""
    raise InputError(
        f"{name} has no header with {wanted.description}. It begins: {first[:200]!r}. "
        f"If that is data, {remedy}.{hint}"
    )


def _may_list_items(header: Header | None, lines: Sequence[str]) -> bool:
    """Under the header `user items`, lines may still be longer."""
    if header is None:
        return True
    is_pair = header.separator == " " and len(header.names) == 2
    return is_pair and any(len(fields_of(line, " ")) > 2 for line in lines[header.skip :])


def _named_header(
    path: object, lines: Sequence[str], names: Sequence[str], wanted: Wanted
) -> Header:
    number, first = next(((n, line) for n, line in enumerate(lines) if line), (0, ""))
    for separator in SEPARATORS:
        if len(fields := fields_of(first, separator)) == len(names):
            return Header(names, separator, number, is_written=wanted.accepts(fields))
    raise InputError(
        f"`columns` names {len(names)} columns, which line {number + 1} of {path} does not have: "
        f"{first[:200]!r}."
    )


def _open_workbook(path: Path, wanted: Wanted, scratch: Path, reading: Reading) -> Table:
    def header_of(lines: list[str]) -> Header | None:
        lines = _blanked(lines)
        if reading.columns:
            with contextlib.suppress(InputError):
                return _named_header(path, lines, reading.columns, wanted)
        return find_header(lines, wanted.accepts) or wanted.otherwise(lines)

    copy = scratch / "sheet.csv"
    name, header = copy_sheet(path, copy, header_of, _SEARCHED_LINES, wanted.description)
    table = DelimitedTable(copy, header, scratch, reading, path)
    table.layout = f"Excel sheet {name!r}"
    return table

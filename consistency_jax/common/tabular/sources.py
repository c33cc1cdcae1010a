"""Open a path or a data frame as a `Table`."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..devices.memory import host_bytes
from ..errors import InputError
from ..files import scratch_folder, writing
from .columns import MissingColumn, Role
from .delimited import SEPARATORS, DelimitedTable, Header, find_header, first_lines, top_rows
from .files import check_file, format_suffix, head, lines_of, parsing, unzipped
from .layouts import known_encoding, known_header
from .options import ReadOptions
from .parts import find_parts, is_parquet, join_text
from .table import Session, Table
from .typed import open_frame, open_json, open_parquet
from .workbooks import copy_sheet

Headerless = Callable[[Sequence[str], str], Header | None]
"""From a file's first lines and its name to its layout, if it has no header."""
_CONVERSION = 'save it as CSV or Parquet, as with frame.to_parquet("log.parquet")'


@contextlib.contextmanager
def open_table(
    source: Any, options: ReadOptions, *roles: Role, otherwise: Headerless | None = None
) -> Iterator[Table]:
    """A header is a row that names all the `roles`."""
    import duckdb

    is_path = isinstance(source, str | Path)
    name = str(source) if is_path else getattr(source, "attrs", {}).get("name", "The data frame")
    with scratch_folder() as scratch, duckdb.connect() as database:
        database.execute("SET temp_directory = ?", [str(scratch / "spill")])
        database.execute(
            f"""SET memory_limit = '{host_bytes() // 2}B'; SET enable_progress_bar = false;
            SET autoinstall_known_extensions = false; SET TimeZone = 'UTC'"""
        )
        session = Session(database, scratch, name, options)
        try:
            with writing(f"{scratch.parent} (TMPDIR)"), unzipped(source) as path:
                if is_path:
                    yield _open_path(session._replace(name=str(path)), path, roles, otherwise)
                else:
                    yield open_frame(session, source)
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(str(error)) from None
        except duckdb.Error as error:
            # The rest suggests options that our users cannot set.
            cause = re.split(r"\n|\s+Try ", str(error))[0].split(": ", 1)[-1].strip()[:300]
            cause = cause.replace(str(scratch.resolve() / "joined"), name)
            # DuckDB numbers a file's first JSON record 2.
            cause = re.sub(r"(line|record/value) (\d+)", lambda m: f"record {int(m[2]) - 1}", cause)
            raise InputError(f"{name} cannot be read, and may be cut: {cause}") from None


def format_of(path: Path, encoding: str | None) -> str:
    if (suffix := format_suffix(path)) in (".xlsx", ".xlsm") or is_parquet(path):
        return "Parquet" if is_parquet(path) else "Excel"
    is_json = suffix in (".json", ".jsonl", ".ndjson")
    return "JSON" if is_json or re.match(r'\s*(\[\s*)?\{\s*"', head(path, encoding)) else "text"


def _open_path(
    session: Session, path: Path, roles: Sequence[Role], otherwise: Headerless | None
) -> Table:
    if not (parts := find_parts(path) if path.is_dir() else [path]):
        raise InputError(f"{path} is a folder without Parquet files or numbered parts.")
    check_file(parts[0], _CONVERSION)
    options, text = session.options, session.scratch / "joined"
    encoding = options.encoding_of(path, known_encoding(path))

    def accepts(names: list[str]) -> bool:
        return bool(roles) and all(role.matches(names) for role in roles)

    def header_of(lines: list[str]) -> Header | None:
        """A file's own names come after the user's, and before those of an earlier file."""
        start = next((number for number, line in enumerate(lines) if line), None)
        if start is None:
            return None
        header = None if options.is_renamed else known_header(path, lines[start])
        header = header or (None if options.is_renamed else find_header(lines, accepts))
        for separator in SEPARATORS if options.names[-1:] != ["item..."] else ():
            fields = next(top_rows(lines[start:], separator))
            if header is None and len(fields) == len(options.names):
                return Header(options.names, separator, start, fields * accepts(fields))
        return header or (otherwise(lines, session.name) if otherwise else None)

    if (form := format_of(parts[0], encoding)) == "Parquet":
        with parsing(path, "Parquet file"):
            return open_parquet(session, parts, is_folder=path.is_dir())
    if form == "Excel":
        sheet = copy_sheet(path, text, lambda lines: header_of(first_lines(lines)))
    elif form == "JSON" or path.is_dir():
        join_text(parts, text, encoding, is_json=form == "JSON", has_header=not options.columns)
    else:
        text = path
    if form == "JSON":
        table = open_json(session, text)
    else:
        encoding = encoding if text == path else None
        if (header := header_of(lines := first_lines(lines_of(text, encoding)))) is None:
            raise _no_header(session, roles, next(filter(None, lines), ""))
        table = DelimitedTable(session, text, encoding, header)
        if header.names != header.written:
            table.resolved["columns"] = ",".join(header.names)
    if form == "Excel":
        table.layout = f"Excel sheet {sheet!r}"
    else:
        table.resolved["encoding"] = options.encoding_of(path)
    return table


def _no_header(session: Session, roles: Sequence[Role], first: str) -> InputError:
    name, options = session.name, session.options
    if not first:
        return InputError(f"{name} is empty.")
    if options.is_renamed:
        count = len(options.names)
        return InputError(f"`columns` names {count} columns, unlike {name}: {first[:200]!r}.")
    wanted = " and ".join(f"the {r.chosen or r.meaning} (see `{r.option}`)" for r in roles)
    naming = "give `columns`, such as user,item,rating,time, or user,item... for lines of items"
    return MissingColumn(
        f"{name} has no header with {wanted or 'columns of numbers'}. It begins: {first[:200]!r}. "
        f"If that is data, {naming if len(roles) > 1 else 'add a header'}."
    )

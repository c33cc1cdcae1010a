"""A delimited text file, parsed by DuckDB, with errors that name the file, line and value."""

import csv
import glob
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from consistency_jax.errors import InputError

_SEPARATORS = (",", "\t", ";", "::", "|", " ")
_UNQUOTED = "::"
_HEADER_SEARCH_LINES = 100
_BYTE_ORDER_MARK = "\ufeff"


def untyped(name: str) -> str:
    """A column name without RecBole's type."""
    return re.sub(r":(token|float)(_seq)?\s*$", "", name)


def simplify(name: str) -> str:
    """A column name without case, punctuation or RecBole's type: `User ID:token` is `userid`."""
    return "".join(filter(str.isalnum, untyped(name).casefold()))


class TextTable:
    """All fields as trimmed text. Columns go by number, so no name from the file reaches SQL."""

    def __init__(
        self,
        path: Path,
        columns: Sequence[str],
        *,
        separator: str,
        skip: int = 0,
        encoding: str = "utf-8",
    ) -> None:
        import duckdb

        self.path, self.columns = path, list(columns)
        self._separator, self._skip, self._encoding = separator, skip, encoding
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._database.execute("SET enable_progress_bar = false")
        self._is_quoted = separator != _UNQUOTED
        problem = self._load()
        if separator == "\t" and (problem or self._rows_that_span_lines()):
            # Many tab-separated files never quote, and hold titles that start with a quote.
            self._is_quoted = False
            problem = self._load()
        if problem:
            raise InputError(f"{path}: {problem}")
        if not self._query("SELECT count(*) AS n FROM fields")["n"][0]:
            raise InputError(f"{path} has no rows of data.")
        self._check_quotes()

    @classmethod
    def open(cls, path: Path, is_header: Callable[[list[str]], bool], needs: str) -> "TextTable":
        """Read a UTF-8 file from the first line that `is_header` accepts under some separator."""
        lines = [line.rstrip("\n") for line in itertools.islice(_lines(path), _HEADER_SEARCH_LINES)]
        filled = [line for line in lines if line.strip()]
        if not filled:
            raise InputError(f"{path} is empty.")
        # A title such as "user item pairs" must not pass for a header, so spaces come last.
        for separators in (_SEPARATORS[:-1], _SEPARATORS[-1:]):
            for (number, line), separator in itertools.product(enumerate(lines, 1), separators):
                names = [name.strip() for name in next(_split([line], separator), [])]
                if len(names) > 1 and is_header(names):
                    return cls(path, names, separator=separator, skip=number)
        raise InputError(
            f"{path} has no header with {needs}. It begins: {filled[0][:200]!r}. "
            "If that is data, add a header line above it that names every column."
        )

    def text(self, column: int) -> list[str]:
        """Every value of a column; a missing one is empty."""
        return list(self._query(f"SELECT c{column} AS v FROM fields ORDER BY rowid")["v"])

    def ids(self, column: int) -> tuple[list[str], np.ndarray]:
        """The distinct ids of a column, shorter first, and each row's position among them."""
        self._require(
            column, rf"c{column} <> '' AND NOT regexp_matches(c{column}, '[\r\n]')", "an id"
        )
        self._database.execute(
            f"""CREATE OR REPLACE TABLE ids AS
            SELECT id, (row_number() OVER (ORDER BY length(id), id) - 1)::INTEGER AS code
            FROM (SELECT DISTINCT c{column} AS id FROM fields)"""
        )
        codes = self._query(
            f"SELECT code FROM fields JOIN ids ON c{column} = id ORDER BY fields.rowid"
        )
        return list(self._query("SELECT id FROM ids ORDER BY code")["id"]), codes["code"]

    def numbers(self, column: int) -> np.ndarray:
        """A column of numbers. A decimal comma is read unless it could group thousands."""
        return self._parse(column, _number(column), "a number such as 4 or 3.5")

    def times(self, column: int) -> np.ndarray:
        """A column of numbers, or of year-first dates, as numbers in the same order."""
        is_numeric = self._query(
            f"SELECT {_number(column)} IS NOT NULL AS v FROM fields ORDER BY rowid LIMIT 1"
        )["v"][0]
        if is_numeric:
            return self._parse(column, _number(column), "a number, as the first time is")
        self._database.execute("SET TimeZone = 'UTC'")
        date = (
            rf"CASE WHEN regexp_matches(c{column}, '^\d{{4}}\D') "
            f"THEN epoch(try_cast(c{column} AS TIMESTAMPTZ)) END"
        )
        return self._parse(column, date, "a time such as 978300760 or 2024-12-31 23:59:00")

    def _load(self) -> str | None:
        """Fill the table `fields`, or say why the file cannot be parsed."""
        import duckdb

        names = [f"c{number}" for number in range(len(self.columns))]
        trimmed = ", ".join(f"coalesce(trim({name}), '') AS {name}" for name in names)
        # Files joined end to end repeat their header, with its byte order mark.
        is_header = " AND ".join(f"{name} IN (${name}, $mark || ${name})" for name in names)
        try:
            self._database.execute(
                f"""CREATE OR REPLACE TABLE fields AS SELECT * FROM (
                    SELECT {trimmed} FROM read_csv($path, columns = $columns, delim = $separator,
                        quote = $quote, escape = $quote, skip = $skip, encoding = $encoding,
                        header = false, auto_detect = false, hive_partitioning = false,
                        compression = 'none')
                ) WHERE ({" OR ".join(f"{name} <> ''" for name in names)}) AND NOT ({is_header})""",
                {
                    **dict(zip(names, self.columns, strict=True)),
                    "mark": _BYTE_ORDER_MARK,
                    "path": glob.escape(str(self.path.resolve())),
                    "columns": dict.fromkeys(names, "VARCHAR"),
                    "separator": self._separator,
                    "quote": '"' if self._is_quoted else "",
                    "skip": self._skip,
                    "encoding": self._encoding,
                },
            )
        except duckdb.Error as error:
            return self._explain(str(error))
        return None

    def _explain(self, error: str) -> str:
        if blank := re.search(r"Line: (\d+)\nOriginal Line: [ \t]+\r?\n", error):
            return f"line {blank[1]} holds only spaces. Delete it."
        # DuckDB takes mixed endings only in a mode that also cuts overlong rows short.
        if "invalid state" in error and (line := _first_odd_ending(self.path)):
            return f"line {line} ends unlike line 1. Use one line ending, LF or CRLF, throughout."
        # DuckDB goes on to suggest options of its own, which our users cannot set.
        summary = re.split(r"\n\s*(?:Possible|LINE|file =)", error)[0]
        return "; ".join(summary.split(": ", 1)[-1].strip().splitlines())[:400]

    def _rows_that_span_lines(self) -> list[tuple[int, str]]:
        """Each such row's number, and its text without quotes."""
        names = [f"c{number}" for number in range(len(self.columns))]
        spans = " OR ".join(f"contains({name}, chr(10))" for name in names)
        return self._database.execute(
            f"SELECT rowid, concat_ws(?, {', '.join(names)}) FROM fields WHERE {spans} ORDER BY 1",
            [self._separator],
        ).fetchall()

    def _check_quotes(self) -> None:
        """Refuse a stray quote, which swallows the rows up to the next one."""
        if not self._is_quoted or not (rows := self._rows_that_span_lines()):
            return
        separator, gaps = self._separator, len(self.columns) - 1
        header = "".join(itertools.islice(_lines(self.path), max(self._skip - 1, 0), self._skip))

        def is_row(line: str) -> bool:
            # Prose may hold as many commas as a row does, but puts a space after them.
            is_prose = f"{separator} " in line and f"{separator} " not in header
            return line.count(separator) == gaps and not is_prose

        for row, text in rows:
            first, *rest = text.split("\n")
            rest = [line for line in rest if line.strip()]
            if first.count(separator) >= gaps and 2 * sum(map(is_row, rest)) > len(rest):
                passed = self._line_of(row - 1) if row else self._skip
                later = itertools.islice(enumerate(_lines(self.path), 1), passed, None)
                number, line = next((number, line) for number, line in later if '"' in line)
                raise InputError(
                    f"{self.path}, line {number}: the quote in {line.strip()[:100]!r} is not "
                    f"closed on that line, and takes in rows such as {rest[0].strip()[:100]!r}. "
                    'Close it, or write a quote inside a quoted field as "".'
                )

    def _query(self, sql: str) -> dict[str, Any]:
        return self._database.execute(sql).fetchnumpy()

    def _first_row(self, condition: str) -> int | None:
        rows = self._query(f"SELECT rowid FROM fields WHERE {condition} ORDER BY rowid LIMIT 1")
        return next(iter(rows["rowid"].tolist()), None)

    def _parse(self, column: int, expression: str, expected: str) -> np.ndarray:
        self._require(column, f"coalesce(isfinite({expression}), false)", expected)
        return self._query(f"SELECT {expression} AS v FROM fields ORDER BY rowid")["v"]

    def _require(self, column: int, condition: str, expected: str) -> None:
        if (row := self._first_row(f"NOT ({condition})")) is not None:
            self._refuse(row, column, expected)

    def _refuse(self, row: int, column: int, expected: str) -> NoReturn:
        value = self._query(f"SELECT c{column} AS v FROM fields WHERE rowid = {row}")["v"][0]
        raise InputError(
            f"{self.path}, line {self._line_of(row)}: column {self.columns[column]!r} holds "
            f"{value[:100]!r}, which is not {expected}."
        )

    def _line_of(self, row: int) -> int:
        """The line on which a row ends, with titles, blank lines and quoted breaks counted."""
        lines = itertools.islice(_lines(self.path, self._encoding), self._skip, None)
        counter = itertools.count(self._skip + 1)
        counted = (line for line, _ in zip(lines, counter, strict=False))
        rows = _split(counted, self._separator, self._is_quoted)
        trimmed = ([field.lstrip(_BYTE_ORDER_MARK).strip() for field in f] for f in rows)
        next(
            itertools.islice((f for f in trimmed if any(f) and f != self.columns), row, None), None
        )
        return next(counter) - 1


def _number(column: int) -> str:
    return (
        rf"coalesce(try_cast(c{column} AS DOUBLE), CASE WHEN NOT regexp_matches(c{column}, "
        rf"',\d{{3}}$') THEN try_cast(replace(c{column}, ',', '.') AS DOUBLE) END)"
    )


def _split(lines: Any, separator: str, is_quoted: bool = True) -> Iterator[list[str]]:
    if separator == _UNQUOTED or not is_quoted:
        return (line.split(separator) for line in lines)
    return csv.reader(lines, delimiter=separator)


def _first_odd_ending(path: Path) -> int | None:
    with path.open("rb") as file:
        endings = (line.endswith(b"\r\n") for line in file if line.endswith(b"\n"))
        first = next(endings, None)
        return next((number for number, ending in enumerate(endings, 2) if ending != first), None)


def _lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
            yield from iter(lambda: file.readline(csv.field_size_limit()), "")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None

"""Text with one separator between its fields."""

import csv
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ...errors import InputError
from .files import lines_of
from .limits import LONGEST_LINE
from .options import Reading
from .plain_copy import PlainCopy
from .table import Table, literal, summary

SEPARATORS = {",": "comma", "\t": "tab", ";": "semicolon", "::": "::", "|": "bar", " ": "space"}
# Many such files never quote, and hold titles that start with a quote.
_OFTEN_UNQUOTED = ("\t", "|")
_SHORTEST_TIME = 8


@dataclasses.dataclass(frozen=True)
class Header:
    names: Sequence[str]
    separator: str
    title_lines: int = 0
    is_written: bool = True

    @property
    def skip(self) -> int:
        return self.title_lines + self.is_written


def find_header(lines: Sequence[str], accepts: Callable[[list[str]], bool]) -> Header | None:
    """The first line that `accepts` takes under some separator, and that the rows below fit."""
    misfit = None
    # A title such as "user item pairs" must not pass for a header, so spaces come last.
    for separators in (list(SEPARATORS)[:-1], [" "]):
        for (number, line), separator in itertools.product(enumerate(lines), separators):
            names = fields_of(line, separator)
            if len(names) < 2 or not accepts(names) or (misfit and any(map(str.isdecimal, names))):
                continue
            rows = (fields_of(text, separator) for text in lines[number + 1 :])
            below = next(filter(any, rows), names)
            header = Header(
                names if any(names[len(below) :]) else names[: len(below)], separator, number
            )
            is_padded_title = not names[-1] and below != names and accepts(below)
            if len(below) == len(header.names) and not is_padded_title:
                return header
            misfit = misfit or header
    return misfit


def fields_of(line: str, separator: str) -> list[str]:
    try:
        fields = next(_split([line.strip(" ")], separator, is_quoted=True), [])
    except csv.Error:
        return []
    return [field.strip() for field in fields]


class DelimitedTable(Table):
    def __init__(
        self, path: Path, header: Header, scratch: Path, reading: Reading, name: object = None
    ) -> None:
        layout = f"{SEPARATORS[header.separator]}-separated"
        super().__init__(name or path, layout, header.names, scratch, reading)
        self.title_lines, self._header = header.title_lines, header
        self._copy = PlainCopy.of(
            path,
            scratch / "rows.txt",
            reading.encoding,
            skip=header.skip,
            aligned=header.separator == " ",
        )
        self._is_quoted = self._copy.has_quotes and header.separator != "::"

    def check_whole(self, column: int) -> None:
        last = len(self.keep) - 1
        if self._copy.ends_mid_line and column == len(self.columns) - 1 and last:
            lengths = self.fetch(f"length(c{column})::INTEGER")
            is_whole = lengths >= lengths[:last].min() * (lengths[:last].min() >= _SHORTEST_TIME)
            self.check(is_whole, column, "as long as the others", "The file seems cut short.")

    def _fill(self, columns: Sequence[int]) -> None:
        problem = self._try(columns)
        may_be_plain = self._is_quoted and self._header.separator in _OFTEN_UNQUOTED
        if (
            may_be_plain
            and (problem or self._rows_that_span_lines())
            and not self._quotes_pair_up()
        ):
            self._is_quoted = False
            problem = self._try(columns)
        if problem and self.reading.skip_bad_rows:
            problem = self._try(columns, is_lenient=True)
            rejected = self.database.sql("SELECT count(DISTINCT line) FROM reject_errors")
            self.unparsed = rejected.fetchall()[0][0]
        if problem:
            raise InputError(self._first_fault() or f"{self.name}: {problem}")
        self._check_quotes()

    def _try(self, columns: Sequence[int], *, is_lenient: bool = False) -> str | None:
        """Fill the table, or say why the file cannot be parsed."""
        import duckdb

        names = [f"c{number}" for number in range(len(self.columns))]
        trimmed = ", ".join(f"coalesce({_trimmed(f'c{c}')}, '') AS c{c}" for c in columns)
        # Files joined end to end repeat their header.
        is_header = " AND ".join(f"coalesce(trim(f.{name}), '') = ${name}" for name in names)
        whole = f"concat_ws($separator, {', '.join(f'f.{name}' for name in names)})"
        spanning = f"if(contains({whole}, chr(10)), {whole}, NULL)" if self._is_quoted else "NULL"
        try:
            self.database.execute(
                f"""CREATE OR REPLACE TABLE fields AS
                SELECT {trimmed}, {spanning}::VARCHAR AS spanning
                FROM read_csv($path, columns = $columns, delim = $separator, quote = $quote,
                    escape = $quote, store_rejects = $is_lenient, max_line_size = {LONGEST_LINE},
                    header = false, auto_detect = false, hive_partitioning = false) f
                WHERE NOT ({is_header})""",
                {
                    **dict(zip(names, self.columns, strict=True)),
                    "path": literal(self._copy.path),
                    "columns": dict.fromkeys(names, "VARCHAR"),
                    "separator": self._header.separator,
                    "quote": '"' * self._is_quoted,
                    "is_lenient": is_lenient,
                },
            )
        except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
            return summary(error)
        return None

    def _rows_that_span_lines(self) -> list[tuple[int, str]]:
        query = "SELECT rowid, spanning FROM fields WHERE spanning IS NOT NULL ORDER BY rowid"
        return self.database.sql(query).fetchall()

    def _quotes_pair_up(self) -> bool:
        """Whether the first row quotes its first field, as files that always quote do."""
        first = next(filter(None, lines_of(self._copy.path)), "").split(self._header.separator)[0]
        return len(first) > 1 and first[0] == first[-1] == '"'

    def _check_quotes(self) -> None:
        """Refuse a stray quote, which swallows the rows up to the next one."""
        separator, gaps = self._header.separator, len(self.columns) - 1
        for row, text in self._rows_that_span_lines():
            first, *rest = text.split("\n")
            rest = [line for line in rest if line.strip()]
            # Prose may hold as many commas as a row does, but puts a space after them.
            rows = [n for n in rest if n.count(separator) == gaps and f"{separator} " not in n]
            if first.count(separator) >= gaps and 2 * len(rows) > len(rest):
                raise InputError(
                    f"{self.name}, {self._place(row)}: the quote in {first[:100]!r} is not closed "
                    f"on that line, and takes in rows such as {rest[0][:100]!r}. Close it, or "
                    'write a quote inside a quoted field as "".'
                )

    def _first_fault(self) -> str | None:
        """DuckDB does not count lines as an editor does, so the file is walked again."""
        width = len(self.columns)
        for line, fields in self._records():
            if fields is None:
                fault = "has a quote that is not closed, or text after a closing quote"
            elif len(fields) < width or any(fields[width:]):
                shown = self._header.separator.join(fields)[:100]
                fault = f"has {len(fields)} fields, not {width}: {shown!r}"
            else:
                continue
            return (
                f"{self.name}, line {line} {fault}. If the file is not cut, mend the line, or "
                "leave such rows out with --skip-bad-rows."
            )
        return None

    def _place(self, row: int) -> str:
        width = len(self.columns)
        lines = (
            line
            for line, fields in self._records()
            if fields
            and len(fields) >= width
            and not any(fields[width:])
            and fields != self.columns
        )
        line = next(itertools.islice(lines, row, None), None)
        return f"line {line}" if line else super()._place(row)

    def _records(self) -> Iterator[tuple[int, list[str] | None]]:
        """Each row with the line on which it starts. None stands for broken quoting."""
        read = 0

        def counted() -> Iterator[str]:
            nonlocal read
            for line in lines_of(self._copy.path):
                read += 1
                yield f"{line}\n"

        rows = _split(counted(), self._header.separator, self._is_quoted, is_strict=True)
        while True:
            start = read + 1
            try:
                if (fields := next(rows, None)) is None:
                    return
            except csv.Error:
                yield start, None
            else:
                if any(fields := [field.strip() for field in fields]):
                    yield start, fields


def _trimmed(name: str) -> str:
    """Naming the characters makes `trim` ten times slower, so that is kept for fields with tabs."""
    return f"if(contains({name}, chr(9)), trim({name}, ' ' || chr(9)), trim({name}))"


def _split(
    lines: Iterable[str], separator: str, is_quoted: bool, is_strict: bool = False
) -> Iterator[list[str]]:
    if separator == "::" or not is_quoted:
        return (line.split(separator) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=is_strict)

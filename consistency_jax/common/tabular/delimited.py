"""Text with one separator between its fields."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from .files import lines_of
from .limits import LONGEST_LINE
from .options import Reading
from .plain_copy import PlainCopy
from .table import Table, literal, summary

SEPARATORS = {",": "comma", "\t": "tab", ";": "semicolon", "::": "::", "|": "bar", " ": "space"}
# Many such files never quote, and hold titles that start with a quote.
_OFTEN_UNQUOTED = ("\t", "|")
_LEAST_EPOCH = 1e8
_OR_EMPTY = "coalesce(f.{}, '')"


@dataclasses.dataclass(frozen=True)
class Header:
    names: Sequence[str]
    separator: str
    title_lines: int = 0
    is_written: bool = True
    is_spaced: bool = False
    """Whether a space follows each separator."""

    @property
    def skip(self) -> int:
        return self.title_lines + self.is_written


def find_header(lines: Sequence[str], accepts: Callable[[list[str]], bool]) -> Header | None:
    """The line that `accepts` takes under some separator, and that the rows below fit."""
    misfit = None
    # A title such as "user item pairs" must not pass for a header, so spaces come last.
    for separators in (list(SEPARATORS)[:-1], [" "]):
        for (number, line), separator in itertools.product(enumerate(lines), separators):
            names = fields_of(uncommented(line), separator)
            if len(names) < 2 or not accepts(names) or (misfit and any(map(str.isdecimal, names))):
                continue
            next_line = next(filter(None, lines[number + 1 :]), line)
            below = fields_of(next_line, separator)
            # R leaves out the heading of its row names.
            if len(below) == len(names) + 1 and below[-1] and line[0] == next_line[0] == '"':
                names = ["", *names]
            names = names if any(names[len(below) :]) else names[: len(below)]
            header = Header(names, separator, number, is_spaced=f"{separator} " in line)
            # Notes above a table may read like a header, such as "Customer, Acme, Product, Radio".
            is_note = (
                _letters(below) != _letters(names)
                and accepts(below)
                and not any(map(str.isdecimal, below))
            )
            if len(below) == len(names) and not is_note:
                return header
            misfit = misfit or header
    return misfit


def uncommented(line: str) -> str:
    return re.sub(r'^#+ *(?=[^\W\d]|")', "", line)


def _letters(names: Sequence[str]) -> str:
    return "".join(filter(str.isalnum, "".join(names).casefold()))


def fields_of(line: str, separator: str) -> list[str]:
    try:
        fields = next(_split([line.strip(" ")], separator, is_quoted=True), [])
    except csv.Error:
        return []
    return [field.strip() for field in fields]


class DelimitedTable(Table):
    def __init__(
        self, path: Path, header: Header, scratch: Path, reading: Reading, name: object
    ) -> None:
        layout = f"{SEPARATORS[header.separator]}-separated"
        super().__init__(name, layout, header.names, scratch, reading)
        self.title_lines, self._header = header.title_lines, header
        self._copy = PlainCopy.from_file(
            path,
            scratch / "rows.txt",
            reading.encoding,
            skip=header.skip,
            separator=header.separator,
        )
        self._is_quoted = self._copy.has_quotes and header.separator != "::"

    def check_whole(self, column: int) -> None:
        if not (
            self._copy.ends_mid_line and column == len(self.columns) - 1 and len(self.keep) > 1
        ):
            return
        last, is_whole = self.value(len(self.keep) - 1, column), np.ones_like(self.keep)
        if last.isdecimal():
            least = self.fetch(f"coalesce(try_cast(c{column} AS DOUBLE), 'inf')")[:-1].min()
            is_whole[-1] = least < _LEAST_EPOCH or float(last) > least / 5
        elif re.match(r"\d{4}-\d\d", last):
            lengths = self.fetch(f"length(c{column})")[:-1]
            is_whole[-1] = not len(last) < lengths.min() == lengths.max()
        self.check(is_whole, column, "as long as the others", "The file seems cut short.")

    def _fill(self, columns: Sequence[int]) -> None:
        if self._fill_plain(columns):
            return
        problem = self._try(columns)
        if self._is_quoted and (problem or self._stray_quote()):
            may_be_unquoted = self._header.separator in _OFTEN_UNQUOTED
            if may_be_unquoted and not (self._copy.has_escapes or self._quotes_pair_up()):
                self._is_quoted = False
            else:
                self._copy.mend_quotes(self._header.separator, len(self.columns))
            problem = self._try(columns)
        if problem and self.reading.skip_bad_rows:
            problem = self._try(columns, is_lenient=True)
            rejected = self.database.sql("SELECT count(DISTINCT line) FROM reject_errors")
            self.unparsed = rejected.fetchall()[0][0]
        if problem:
            raise InputError(self._first_fault() or f"{self.name}: {problem}")
        if stray := self._stray_quote():
            raise InputError(stray)

    def _fill_plain(self, columns: Sequence[int]) -> bool:
        """Arrow parses three times as fast. What it cannot take whole is left to DuckDB."""
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.csv

        if self._copy.has_quotes or self._copy.has_padding or len(self._header.separator) > 1:
            return False
        kinds = {f"c{column}": pa.string() for column in columns}
        try:
            rows = pyarrow.csv.read_csv(
                self._copy.path,
                pyarrow.csv.ReadOptions(column_names=[f"c{c}" for c in range(len(self.columns))]),
                pyarrow.csv.ParseOptions(delimiter=self._header.separator),
                pyarrow.csv.ConvertOptions(column_types=kinds, include_columns=list(kinds)),
            )
        except pa.ArrowInvalid:
            return False
        if pc.any(pc.equal(rows[0], self.columns[columns[0]])).as_py():
            return False
        self.lent = rows.append_column("rowid", pa.array(np.arange(len(rows), dtype=np.int32)))
        self.database.register("fields", self.lent)
        return True

    def _try(self, columns: Sequence[int], *, is_lenient: bool = False) -> str | None:
        """Fill the table, or say why the file cannot be parsed."""
        import duckdb

        names = [f"c{number}" for number in range(len(self.columns))]
        clean = _trimmed if self._copy.has_padding else str
        trimmed = ", ".join(f"coalesce({clean(f'c{c}')}, '') AS c{c}" for c in columns)
        # Files joined end to end repeat their header.
        is_header = " AND ".join(f"coalesce({clean(f'f.{name}')}, '') = ${name}" for name in names)
        whole = f"concat_ws($separator, {', '.join(map(_OR_EMPTY.format, names))})"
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

    def _quotes_pair_up(self) -> bool:
        """Whether the first row quotes its first field, as files that always quote do."""
        first = next(filter(None, lines_of(self._copy.path)), "").split(self._header.separator)[0]
        return len(first) > 1 and first[0] == first[-1] == '"'

    def _stray_quote(self) -> str | None:
        """Describe the first quote that swallows the rows up to the next one."""
        separator, gaps = self._header.separator, len(self.columns) - 1

        def is_row(line: str) -> bool:
            # Prose may hold as many commas as a row does, but puts a space after them.
            is_prose = line.partition(separator)[2].startswith(" ") and not self._header.is_spaced
            return line.count(separator) >= gaps and not is_prose

        query = "SELECT rowid, spanning FROM fields WHERE spanning IS NOT NULL ORDER BY rowid"
        for row, text in self.database.sql(query).fetchall():
            first, *rest = text.split("\n")
            rest = [line for line in rest if line.strip()]
            if first.count(separator) >= gaps and 2 * sum(map(is_row, rest)) > len(rest):
                return (
                    f"{self.name}, {self._place(row)}: the quote in {first[:100]!r} is not closed "
                    f"on that line, and takes in rows such as {rest[0][:100]!r}. Close it, or "
                    'write a quote inside a quoted field as "".'
                )
        return None

    def _first_fault(self) -> str | None:
        """DuckDB does not count lines as an editor does, so the file is walked again."""
        width = len(self.columns)
        records = itertools.pairwise(itertools.chain(self._records(), [(0, None)]))
        for (line, fields), (next_line, _) in records:
            if fields is None:
                fault = "has a quote that is not closed, or text after a closing quote"
            elif len(fields) < width or any(fields[width:]):
                shown = self._header.separator.join(fields)[:100]
                fault = f"has {len(fields)} fields, not {width}: {shown!r}"
            else:
                continue
            advice = 'Quote a field that holds a separator, and write a quote inside it as "".'
            if not next_line and len(fields or ()) < width:
                advice = "Is the file cut?"
            return f"{self.name}, line {line} {fault}. {advice} {self.reading.offer}".strip()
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

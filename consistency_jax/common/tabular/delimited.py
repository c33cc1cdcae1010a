"""Text with one separator between its fields."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ..errors import InputError
from .files import chunks_of, lines_of
from .limits import LONGEST_LINE
from .table import BAD_ROWS, TOP_ROWS, Session, Table, literal

SEPARATORS = {",": "comma", "\t": "tab", ";": "semicolon", "::": "::", "|": "bar", " ": "space"}
WHOLE_LINE = "\x1f"
"""As the separator, it makes each line one field."""
# Spreadsheets save an empty row as its separators.
_EMPTY_ROW = re.compile(r"[\s,;|]*")
# Many such files never quote, and hold titles that start with a quote.
_OFTEN_UNQUOTED = ("\t", "|")
# At a line's start, after a space, or at its end. A pattern that starts with the space is fastest.
_SPARE_SPACES = re.compile(r"(?m) (?:(?<=^ ) *|(?<=  ) *| *$)")
_STRAY = r'(?<![^{0}\n])"([^"{0}\n]+)"( *[^"\s{0}][^"{0}\n]*)(?![^{0}\n])'


class Header(NamedTuple):
    names: Sequence[str]
    separator: str
    title_lines: int = 0
    written: Sequence[str] = ()
    """The names as the file has them, if it does."""


def find_header(lines: Sequence[str], accepts: Callable[[list[str]], bool]) -> Header | None:
    """The first row that `accepts` takes under some separator, and that the next row fits."""
    misfit = None
    # A title such as "user item pairs" must not pass for a header, so spaces come last.
    places = itertools.product(range(len(lines)), SEPARATORS)
    for start, separator in sorted(places, key=lambda place: place[1] == " "):
        names = next(rows := top_rows(lines[start:], separator))
        if len(names) < 2 or not accepts(names) or (misfit and any(map(str.isdecimal, names))):
            continue
        below = next(filter(any, rows), names)
        # R leaves out the heading of its row names.
        if len(below) == len(names) + 1 and below[-1] and lines[start][0] == '"':
            names = ["", *names]
        names = names if any(names[len(below) :]) else names[: len(below)]
        # Notes above a table may read like a header, such as "Customer, Acme, Product, Radio".
        is_note = below != names and accepts(below) and not any(map(str.isdecimal, below))
        if len(below) == len(names) and not is_note:
            return Header(names, separator, start, names)
        misfit = misfit or (None if separator == " " else Header(names, separator, start, names))
    return misfit


def first_lines(lines: Iterable[str]) -> list[str]:
    return ["" if _EMPTY_ROW.fullmatch(n) else n for n in itertools.islice(lines, TOP_ROWS)]


def top_rows(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    """A look at a file's first lines, to find its header."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    texts = (re.sub(r'^#+ *(?=[^\W\d]|")', "", line.strip(" ")) + "\n" for line in lines)
    rows: Any = (text.split(separator) for text in texts)
    if len(separator) == 1:
        rows = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    return ([field.strip() for field in row] for row in rows)


class DelimitedTable(Table):
    """DuckDB parses plain text in place, and any other as a copy in UTF-8 with one line end."""

    def __init__(self, session: Session, path: Path, encoding: str | None, header: Header) -> None:
        super().__init__(session, f"{SEPARATORS.get(header.separator)}-separated", header.names)
        self.skipped["line above the data"] = header.title_lines
        self._path, self._encoding, self._header = path, encoding, header
        self._copy, self._separator = session.scratch / "copy", header.separator
        self._width = 1 if header.separator == WHOLE_LINE else len(header.names)
        self._is_quoted, self._is_mended = header.separator not in ("::", WHOLE_LINE), False
        self._skip = header.title_lines + bool(header.written) + "".join(header.written).count("\n")
        self._omitted: set[int] = set()

    def first_rows(self) -> Sequence[Sequence[object]]:
        lines = first_lines(
            itertools.islice(lines_of(self._path, self._encoding), self._skip, None)
        )
        return [row for row in top_rows(lines, self._separator) if len(row) == self._width]

    def _read(self, columns: Sequence[int]) -> Sequence[pa.ChunkedArray]:
        rows, faults = self._parse(fields := [f"c{column}" for column in columns])
        if self._is_quoted and re.search('["\n]', text := "".join(faults)):
            is_habit = '\\"' in text or f'"{self._separator}"' in text
            self._is_quoted = self._is_mended = is_habit or self._separator not in _OFTEN_UNQUOTED
            rows, faults = self._parse(fields)
        # An open quote hides the rows after it, and their faults, until its line is left out.
        while faults:
            numbered = (f.partition(self._separator) for f in self._parse(["line"])[1] or faults)
            for number, record in sorted((int(number), text) for number, _, text in numbered):
                if not _EMPTY_ROW.fullmatch(record.replace('""', "")):
                    self._check_skipping(number, record)
                self._omitted.add(number)
            rows, faults = self._parse(fields)
        return rows.columns[: len(fields)]

    def _place(self, row: int) -> str:
        return f"line {self._parse(['line'])[0][0][row]}"

    def _parse(self, fields: list[str]) -> tuple[pa.Table, list[str]]:
        """The rows, and the text of those that do not fit. The field `line` numbers both."""
        separator, is_numbered, has_quotes = self._separator, "line" in fields, False
        # DuckDB may drop a quote that stays open. This bad row closes it, so that it is reported.
        ending, path, skip = f'end"end{separator * (self._width + 1)}end', self._path, self._skip
        if (by_line := is_numbered or self._omitted) or not self._is_plain():
            path, skip = self._copy, 0
            with path.open("w", encoding="utf-8", newline="") as copy:
                for text in self._lines(is_numbered) if by_line else self._text():
                    has_quotes |= self._is_quoted and '"' in text
                    copy.write(text)
                copy.write(f"{ending}\n" * has_quotes)
        data = [f"c{column}" for column in range(self._width)]
        names, quote = ["line"] * is_numbered + data, literal('"' * has_quotes)
        longest = min(path.stat().st_size + 99, 4 * LONGEST_LINE)
        whole, header = f"concat_ws({literal(separator)}, {', '.join(names)})", self._header.written
        self.database.sql("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
        fields = fields + [f"if(chr(10) IN {whole}, {whole}, NULL)"] * has_quotes
        # Threads can start inside a quoted field. Files joined end to end repeat their header.
        rows = self.database.sql(
            rf"""SELECT {", ".join(fields)}
            FROM read_csv({literal(path)}, columns = {dict.fromkeys(names, "VARCHAR")},
                skip = {skip}, new_line = '\n', compression = 'none',
                auto_detect = false, header = false, hive_partitioning = false,
                delim = {literal(separator)}, quote = {quote}, escape = {quote},
                force_not_null = {names}, max_line_size = {longest}, buffer_size = {longest},
                parallel = {not has_quotes}, store_rejects = true, rejects_limit = 100000)
            WHERE if(c0 > ',' AND NOT c0 ^@ {literal(header[0] if header else ";")}, true,
                regexp_replace(concat({", ".join(data)}), '[\s\pZ,;|]', '', 'g')
                NOT IN ('', {literal(_EMPTY_ROW.sub("", "".join(header)))}))"""
        ).to_arrow_table()
        rejected = self.database.sql("SELECT DISTINCT trim(csv_line, chr(10)) FROM reject_errors")
        spanning = rows.columns[-1].drop_null().to_pylist() if has_quotes else []
        faults = [text for (text,) in rejected.fetchall() if text != ending]
        return rows, faults + [text for text in spanning if self._swallows_rows(text, len(names))]

    def _is_plain(self) -> bool:
        """Whether the data has no quotes, and needs no change."""
        with self._path.open("rb") as file:
            top = b"".join(itertools.islice(file, self._skip))
            chunks = map(str.encode, itertools.islice(self._text(), self._skip, None))
            is_same = (b'"' not in chunk and chunk == file.read(len(chunk)) for chunk in chunks)
            return top.isascii() and b"\r" not in top and all(is_same) and not file.read(1)

    def _text(self) -> Iterator[str]:
        for text in chunks_of(self._path, self._encoding, self._skip):
            self.may_be_cut = not text.endswith("\n")
            if self._separator == " ":
                text = _SPARE_SPACES.sub("", text)
            elif '"' in text and '  "' in text:
                text = re.sub(f'({re.escape(self._separator)}) +"', r'\1"', text)
            # Spark's `"a \"b\""`, and `"Weird Al" Yankovic`, become standard CSV.
            if self._is_mended:
                text = re.sub(r'\\(["\\])', lambda escaped: escaped[1].replace('"', '""'), text)
                text = re.sub(_STRAY.format(self._separator), r'"""\1""\2"', text)
            yield text + "\n" * self.may_be_cut

    def _lines(self, is_numbered: bool) -> Iterator[str]:
        lines = (line for text in self._text() for line in text[:-1].split("\n"))
        for number, line in enumerate(lines, 1):
            if number not in self._omitted:
                yield f"{number}{self._separator}{line}\n" if is_numbered and line else f"{line}\n"

    def _swallows_rows(self, record: str, width: int) -> bool:
        """Whether one record's lines look like rows. Prose has a space after its commas."""
        lines, gap = list(filter(None, record.split("\n"))), re.escape(self._separator)
        gap += "" if f"{self._separator} " in "".join(lines[:1]) else "(?! )"
        first, *rest = (len(re.split(gap, line)) >= width for line in lines or [""])
        return first and 2 * sum(rest) > len(rest)

    def _check_skipping(self, number: int, record: str) -> None:
        if not self.options.skip_bad_rows:
            line = record.partition("\n")[0]
            fields = len(next(top_rows([line], self._separator)))
            fault = f"{fields} fields, not {self._width}"
            if line != record or fields == self._width:
                fault = "a quote that is not closed, or text after a closing quote"
            raise InputError(
                f"{self.name}, line {number} has {fault}: {line[:100]!r}. Is the file cut? Quote a "
                f'field that holds a separator, and write a quote in it as "". {self.options.offer}'
            )
        self.skipped[BAD_ROWS] += 1

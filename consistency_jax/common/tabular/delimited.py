"""Text with one separator between its fields."""

import csv
import dataclasses
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..errors import InputError
from .files import chunks_of
from .limits import LONGEST_LINE
from .options import Reading
from .table import Table

SEPARATORS = {",": "comma", "\t": "tab", ";": "semicolon", "::": "::", "|": "bar", " ": "space"}
# Many such files never quote, and hold titles that start with a quote.
_OFTEN_UNQUOTED = ("\t", "|")
_LEAST_EPOCH = 1e8
# Spreadsheets save an empty row as its separators.
EMPTY_ROW = re.compile(r'(?!"$)[ \t,;|"\xa0]*')
_BLANKS = " \t\xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
# Arrow's separator is one character, so ASCII's own stands in for `::`.
_ONE_MARK = "\x1f"
# At a line's start, after a space, or at its end. A pattern that starts with the space is fastest.
_SPARE_SPACES = re.compile(r"(?m) (?:(?<=^ ) *|(?<=  ) *| *$)")
_ESCAPED = re.compile(r'\\(["\\])')
_BATCH = 2**12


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
    line = line.strip(" ")
    fields = line.split("::") if separator == "::" else _parsed([line], separator, is_strict=False)
    return [field.strip() for field in fields or ()]


class DelimitedTable(Table):
    """Arrow parses a file of regular rows. Any other is walked record by record."""

    def __init__(
        self, path: Path, header: Header, scratch: Path, reading: Reading, name: object
    ) -> None:
        layout = f"{SEPARATORS[header.separator]}-separated"
        super().__init__(name, layout, header.names, scratch, reading)
        self.title_lines, self._header, self._path = header.title_lines, header, path
        self._separator, self._is_quoted = header.separator, header.separator != "::"
        self._is_strict = header.separator in _OFTEN_UNQUOTED
        """Whether a fault would show that the file's quotes are plain text."""
        self._ends_mid_line = False

    def check_whole(self, column: int) -> None:
        if not (self._ends_mid_line and column == len(self.columns) - 1 and len(self.keep) > 1):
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
        try:
            self._lend(self._regular(columns) or self._walked(columns))
        except InputError:
            if not self._is_strict:
                raise
            self._is_strict, self._is_quoted = False, self._shows_quoting()
            self._fill(columns)

    def _shows_quoting(self) -> bool:
        """Whether the first field is quoted, as in files that always quote, or any is escaped."""
        first = next(filter(None, self._lines()), "").split(self._separator)[0]
        return bool(re.fullmatch('".*"', first)) or any('\\"' in text for text in self._chunks())

    def _regular(self, columns: Sequence[int]) -> list[pa.Table]:
        """Nothing, unless each line is one whole row and no quote is in doubt."""
        with ThreadPoolExecutor(cores := pa.cpu_count()) as pool:
            parses = []
            for text in itertools.filterfalse(str.isspace, self._chunks()):
                parses.append(pool.submit(self._block, text, columns))
                # Waiting keeps the file's text from piling up.
                if len(parses) > cores and parses[-cores - 1].result() is None:
                    break
        blocks = [parse.result() for parse in parses]
        return [] if any(block is None for block in blocks) else blocks

    def _block(self, text: str, columns: Sequence[int]) -> pa.Table | None:
        mark = self._separator.replace("::", _ONE_MARK)
        is_sound = rf'^(?:(?:"(?:[^"\n]|"")*"| *(?:[^" {mark}\n][^{mark}\n]*)?)[{mark}\n])*$'
        if self._is_quoted and '"' in text and not pc.match_substring_regex(text, is_sound).as_py():
            return None
        names, kinds = (
            [f"c{c}" for c in range(len(self.columns))],
            {f"c{c}": pa.string() for c in columns},
        )
        try:
            rows = pyarrow.csv.read_csv(
                content := pa.py_buffer(text.replace(self._separator, mark).encode()),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=content.size, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=mark, quote_char=self._is_quoted and '"'),
                pyarrow.csv.ConvertOptions(column_types=kinds, include_columns=list(kinds)),
            )
        except pa.ArrowInvalid:
            return None
        if not text.isascii() or any(blank in text for blank in " \t" if blank != mark):
            rows = pa.table({name: pc.utf8_trim(rows[name], _BLANKS) for name in kinds})
        # Such a row may be an empty one, or the header again.
        is_odd = any(pc.any(pc.equal(rows[0], v)).as_py() for v in ("", self.columns[columns[0]]))
        return None if is_odd else rows

    def _walked(self, columns: Sequence[int]) -> list[pa.Table]:
        self.unparsed, records, blocks = 0, self._records(), []
        while batch := [fields for _, fields in itertools.islice(records, _BATCH)]:
            blocks.append(
                pa.table({f"c{c}": [row[c].strip(_BLANKS) for row in batch] for c in columns})
            )
        return blocks

    def _place(self, row: int) -> str:
        return f"line {next(itertools.islice(self._records(), row, None))[0]}"

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row of data, with the line on which it starts."""
        lines, width = enumerate(self._lines(), 1), len(self.columns)
        unread: list[tuple[int, str]] = []

        def rest() -> Iterator[tuple[int, str]]:
            return iter(lambda: unread.pop() if unread else next(lines, None), None)

        for number, line in rest():
            if EMPTY_ROW.fullmatch(line):
                continue
            taken: list[tuple[int, str]] = []
            is_plain = not self._is_quoted or '"' not in line
            fields = line.split(self._separator) if is_plain else self._quoted(line, rest(), taken)
            if fields is None or len(fields) < width or any(map(str.strip, fields[width:])):
                unread += reversed(taken)
                if self._is_strict or not self.reading.skip_bad_rows:
                    raise self._fault(number, fields, is_last=not any(text for _, text in rest()))
                self.unparsed += 1
                continue
            if taken:
                self._check_closed(number, fields)
            # Files joined end to end repeat their header.
            if any(map(operator.ne, map(str.strip, fields), self.columns)):
                yield number, fields

    def _quoted(
        self, line: str, rest: Iterator[tuple[int, str]], taken: list[tuple[int, str]]
    ) -> list[str] | None:
        """None stands for broken quoting. The further lines of a field go to `taken`."""

        def further() -> Iterator[str]:
            for numbered in rest:
                taken.append(numbered)
                yield f"{numbered[1]}\n"

        separator, width = self._separator, len(self.columns)
        if fields := _unquoted(line, separator, width, is_strict=self._is_strict):
            return fields
        # This only finds where the record ends.
        _parsed(itertools.chain([f"{line}\n"], further()), separator, is_strict=False)
        whole = "\n".join([line, *(text for _, text in taken)])
        return _unquoted(whole, separator, width, is_strict=True)

    def _check_closed(self, number: int, fields: Sequence[str]) -> None:
        """Refuse a quote that swallows the rows up to the next one."""
        separator, gaps = self._separator, len(self.columns) - 1

        def is_row(line: str) -> bool:
            # Prose may hold as many commas as a row does, but puts a space after them.
            is_prose = line.partition(separator)[2].startswith(" ") and not self._header.is_spaced
            return line.count(separator) >= gaps and not is_prose

        first, *rest = separator.join(fields).split("\n")
        rest = [line for line in rest if line.strip()]
        if first.count(separator) >= gaps and 2 * sum(map(is_row, rest)) > len(rest):
            raise InputError(
                f"{self.name}, line {number}: the quote in {first[:100]!r} is not closed on that "
                f"line, and takes in rows such as {rest[0][:100]!r}. Close it, or write a quote "
                'inside a quoted field as "".'
            )

    def _fault(self, number: int, fields: Sequence[str] | None, *, is_last: bool) -> InputError:
        fault, width = (
            "a quote that is not closed, or text after a closing quote",
            len(self.columns),
        )
        if fields is not None:
            fault = f"{len(fields)} fields, not {width}: {self._separator.join(fields)[:100]!r}"
        advice = 'Quote a field that holds a separator, and write a quote inside it as "".'
        if is_last and len(fields or ()) < width:
            advice = "Is the file cut?"
        return InputError(
            f"{self.name}, line {number} has {fault}. {advice} {self.reading.offer}".strip()
        )

    def _lines(self) -> Iterator[str]:
        return (line for text in self._chunks() for line in text[:-1].split("\n"))

    def _chunks(self) -> Iterator[str]:
        """Whole lines. Runs of a separating space become one."""
        for text in chunks_of(self._path, self.reading.encoding, self._header.skip):
            self._ends_mid_line = not text.endswith("\n")
            text += "\n" * self._ends_mid_line
            yield _SPARE_SPACES.sub("", text) if self._separator == " " else text


def _parsed(lines: Iterable[str], separator: str, *, is_strict: bool = True) -> list[str] | None:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=is_strict))
    except csv.Error:
        return None


def _unquoted(line: str, separator: str, width: int, *, is_strict: bool) -> list[str] | None:
    """Also reads `"a" , b` and, unless strict, Spark's `"a \\"b\\""` and `"Weird Al" Yankovic`."""
    if len(usual := _parsed([line], separator) or []) == width:
        return usual
    field = (
        rf'(?:^|[{separator}])(?: *"([^"]*(?:""[^"]*)*)" *(?=[{separator}]|$)|([^{separator}]*))'
    )
    doubled = _ESCAPED.sub(lambda found: found[1].replace('"', '""'), line)
    for text, may_pair in ((line, False), (doubled, False), (line, True))[: 1 if is_strict else 3]:
        fields = re.findall(field, text)
        quotes = (plain.count('"') for _, plain in fields)
        if len(fields) == width and not any(n % 2 if may_pair else n for n in quotes):
            return [plain or quoted.replace('""', '"') for quoted, plain in fields]
    return usual or None

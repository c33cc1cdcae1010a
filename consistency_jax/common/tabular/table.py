"""The columns that DuckDB has parsed, with errors that name the place and the value."""

import abc
import collections
import glob
import itertools
import re
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .limits import check_rows
from .options import MISSING, NAME, ReadOptions

BAD_ROWS = "bad row"
TOP_ROWS = 100
"""How many are looked at, to find a header and to tell what a column holds."""
EMPTY = ("", r"\N")
"""The second is how databases export a missing value."""
NULLS = (
    *("NULL", "Null", "null", "(null)", "NAN", "NaN", "nan", "NONE", "None", "none", "NaT"),
    *("<NA>", "N/A", "n/a", "#N/A", "undefined", "<null>", "(none)", "(not set)"),
    *("#REF!", "#VALUE!", "#NAME?", "#NULL!", "#NUM!", "#DIV/0!"),
)
"""These could also be names. NA is left out, since it is Namibia."""
NULLS_REMEDY = "Give `nulls='missing'` if it stands for none, or `nulls='name'` if it is a name."
_ROUNDED = r"-?(\d(\.\d{1,5})?E\+\d\d|\d(\.\d+)?[eE]\+?(1[5-9]|[2-9]\d)|\d{16,}\.0)"


class Session(NamedTuple):
    """A connection to DuckDB and a folder, for reading one source."""

    database: Any
    scratch: Path
    name: str
    options: ReadOptions


class Table(abc.ABC):
    """Choose columns from `columns`, `load` them, then read each."""

    def __init__(self, session: Session, layout: str, columns: Sequence[str] = ()) -> None:
        self.database, _, self.name, self.options = session
        self.layout, self.columns = layout, list(columns)
        self.values: dict[int, pa.ChunkedArray] = {}
        self.keep = np.ones(0, bool)
        """False for the loaded rows that failed a check, if bad rows are to be skipped."""
        self.skipped: collections.Counter[str] = collections.Counter()
        self.resolved: dict[str, Any] = {"nulls": self.options.nulls}
        """The options that would read a like file in the same way."""
        self.dates: list[str] = []
        """The columns that are dates by their type."""
        self.may_be_cut = self.is_exploded = False
        self._origin: np.ndarray | None = None

    @abc.abstractmethod
    def first_rows(self) -> Sequence[Sequence[object]]:
        """A look at all the columns, before any is loaded."""

    @abc.abstractmethod
    def _read(self, columns: Sequence[int]) -> Sequence[pa.ChunkedArray]: ...

    @abc.abstractmethod
    def _place(self, row: int) -> str: ...

    def load(self, *columns: int) -> None:
        self.values = dict(zip(wanted := sorted(set(columns)), self._read(wanted), strict=True))
        self._count(len(self.values[wanted[0]]))

    def sql(self, expression: str, values: Any) -> pa.ChunkedArray:
        """An expression of `v`, for each of these values."""
        rows = self.database.from_arrow(pa.table({"v": values}))
        return rows.select(expression).to_arrow_table()[0]

    def floats(self, expression: str, values: Any) -> np.ndarray:
        """As `sql`, with NaN for what is no number."""
        return self.sql(f"try_cast({expression} AS DOUBLE)", values).to_numpy()

    def as_text(self, values: Any) -> pa.ChunkedArray:
        """A float is a whole number's digits if it is sure of them all, and else like 1.2E+17."""
        if pa.types.is_floating(values.type):
            exact = 2 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
            digits = r"regexp_replace(v::VARCHAR, '\.0$', '')"
            values = self.sql(f"if(abs(v) < {exact}, {digits}, printf('%.5E', v))", values)
        elif not pa.types.is_string(values.type):
            values = self.sql("v::VARCHAR", values)
        return pc.utf8_trim_whitespace(values.fill_null(""))

    def text(self, column: int) -> list[str]:
        return self.as_text(self.values[column]).to_pylist()

    def sample(self, column: int) -> list[str]:
        """The first values that are not missing."""
        rows = self.database.from_arrow(pa.table({"v": self.values[column]}))
        rows = rows.select("trim(v::VARCHAR) AS t").filter(f"NOT {is_missing('t')}")
        return [text for (text,) in rows.limit(TOP_ROWS).fetchall()]

    def is_list(self, column: int) -> bool:
        return pa.types.is_list(self.values[column].type)

    def codes(self, values: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
        """The distinct texts, shorter first, and each row's position among them.

        Texts that differ only in how Unicode composes their accents are one.
        """
        # Counting is several times as fast as hashing.
        if (numbers := whole_numbers(values, np.int32)) is not None and numbers.max() < len(values):
            is_used = np.zeros(numbers.max() + 1, bool)
            is_used[numbers] = True
            places = np.cumsum(is_used, dtype=np.int32) - 1
            labels = list(map(str, np.flatnonzero(is_used).tolist()))
            return labels, numbers if is_used.all() else places[numbers]
        encoded = values.dictionary_encode(null_encoding="encode")
        texts = self.as_text(encoded.chunks[-1].dictionary).to_pylist()
        composed = [unicodedata.normalize("NFC", text) for text in texts]
        spelling = dict(zip(composed, texts, strict=True))
        labels = sorted(sorted(spelling.values()), key=len)
        place = dict(zip(labels, range(len(labels)), strict=True))
        places = np.array([place[spelling[text]] for text in composed], np.int32)
        return labels, np.concatenate([places.take(chunk.indices) for chunk in encoded.chunks])

    def ids(self, column: int) -> tuple[list[str], np.ndarray]:
        """As `codes`, with −1 for the rows that are left out because they have no id."""
        if self.is_list(column):
            self.refuse(0, column, "an id", "Name another column.")
        labels, codes = self.codes(self.values[column])
        self.check_unrounded(column, labels, codes)
        nulls = () if self.options.nulls == NAME else NULLS
        is_none = matching(labels, "|".join(map(re.escape, (*EMPTY, *nulls))) + r"|(?s:.*\n.*)")
        if is_none.any():
            if self.options.nulls != MISSING:
                remedy = NULLS_REMEDY * (labels[codes[is_none[codes].argmax()]] in nulls)
                self.check(~is_none[codes], column, "an id", remedy)
            labels = list(itertools.compress(labels, ~is_none))
            codes = np.where(is_none, -1, np.cumsum(~is_none, dtype=np.int32) - 1)[codes]
            self.keep &= codes >= 0
        return labels, codes

    def check_unrounded(self, column: int, labels: Any, codes: Any = slice(None)) -> None:
        if (is_rounded := matching(labels, _ROUNDED)).any():
            remedy = "It was rounded as a float, which merges ids. Save them as text or integers."
            self.refuse_any(is_rounded[codes], column, "an id", remedy)

    def explode(self, lead: int, remedy: str = "") -> None:
        """Give each element of a column's lists a row. Other lists of a row run in parallel."""
        expected = f"as long as the list in {self.columns[lead]!r}"
        while self.is_list(lead):
            lengths = list_lengths(self.values[lead])
            self.skipped["empty list"] += int((lengths == 0).sum())
            for column in (lists := list(filter(self.is_list, self.values))):
                is_other = list_lengths(self.values[column]) != lengths
                self.refuse_any(is_other, column, expected, remedy)
            flat = {column: pc.list_flatten(self.values.pop(column)) for column in lists}
            self.take(np.repeat(np.arange(len(lengths)), lengths))
            self.values, self.is_exploded = self.values | flat, True

    def take(self, rows: np.ndarray) -> None:
        """Go on with these rows, which keep their places in the file."""
        self._count(len(rows))
        self.values = {column: values.take(rows) for column, values in self.values.items()}
        self._origin = rows if self._origin is None else self._origin[rows]

    def best(self, readings: Sequence[np.ndarray], column: int, expected: str, remedy: str) -> int:
        """Which way to read a column leaves the fewest NaN. Ways that tie must agree."""
        gaps = [np.isnan(reading).sum() for reading in readings]
        first, *others = (number for number, count in enumerate(gaps) if count == min(gaps))
        for other in others:
            self.refuse_any(abs(readings[first] - readings[other]) > 0, column, expected, remedy)
        return first

    def check(self, is_good: np.ndarray, column: int, expected: str, remedy: str = "") -> None:
        """Refuse the first row that is not good, unless bad rows are to be skipped."""
        if not (is_bad := self.keep & ~is_good).any():
            return
        if not (self.options.skip_bad_rows and (self.keep & is_good).any()):
            self.refuse(is_bad.argmax(), column, expected, f"{remedy} {self.options.offer}".strip())
        self.keep &= is_good

    def refuse_any(self, is_bad: np.ndarray, column: int, expected: str, remedy: str = "") -> None:
        if is_bad.any():
            self.refuse(is_bad.argmax(), column, expected, remedy)

    def refuse(self, row: Any, column: int, expected: str, remedy: str = "") -> NoReturn:
        value = self.as_text(self.values[column][row : row + 1])[0].as_py()
        place = self._place(int(row if self._origin is None else self._origin[row]))
        raise InputError(
            f"{self.name}, {place}: column {self.columns[column]!r} holds {value[:100]!r}, which "
            f"is not {expected}. {remedy}".strip()
        )

    def describe(self, columns: dict[str, int]) -> dict[str, Any]:
        """The source record: what was read, and with which options."""
        failed = collections.Counter({BAD_ROWS: int((~self.keep).sum())})
        return {
            "file": Path(self.name).name,
            "layout": self.layout,
            "rows": len(self.keep) + self.skipped[BAD_ROWS],
            "columns": {role: self.columns[column] for role, column in columns.items()},
            "skipped": dict(self.skipped + failed),
            "options": {name: value for name, value in self.resolved.items() if value is not None},
        }

    def _count(self, rows: int) -> None:
        if not rows:
            raise InputError(f"{self.name} has no rows of data.")
        check_rows(self.name, rows)
        self.keep = np.ones(rows, bool)


def whole_numbers(values: pa.ChunkedArray, kind: Any) -> np.ndarray | None:
    """Text that is all plain digits, and fits that kind of integer. `007` is no such text."""
    least = np.array([0, 0, *(10**n for n in range(1, len(str(np.iinfo(kind).max)) - 1))], kind)

    def convert(text: pa.Array, out: np.ndarray) -> bool:
        lengths = pc.binary_length(text).to_numpy(zero_copy_only=False)
        if pc.ascii_is_decimal(text).true_count < len(text) or lengths.max(initial=0) >= len(least):
            return False
        out[:] = text.cast(out.dtype.name)
        return bool((out >= least.take(lengths)).all())

    if not pa.types.is_string(values.type) or not str(values[0]).isdecimal():
        return None
    numbers = np.empty(len(values), kind)
    places = np.split(numbers, np.cumsum(list(map(len, values.chunks))))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return numbers if all(pool.map(convert, values.chunks, places)) else None


def list_lengths(lists: pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def matching(texts: Any, pattern: str) -> np.ndarray:
    """For each text, whether all of it fits."""
    texts = pa.array(texts, pa.string()) if isinstance(texts, list) else texts
    return np.array(pc.match_substring_regex(texts, f"^(?:{pattern})$"), bool)


def is_missing(value: str) -> str:
    """The SQL for whether a text stands where a list or a number is missing."""
    return f"{value} IN ({', '.join(map(literal, (*EMPTY, *NULLS, 'NA')))})"


def literal(value: str | Path) -> str:
    """For SQL. DuckDB takes a path neither for a pattern nor for an address."""
    text = glob.escape(str(value.resolve())) if isinstance(value, Path) else value
    return "'" + text.replace("'", "''") + "'"

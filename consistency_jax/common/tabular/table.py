"""Rows of any origin in DuckDB, with errors that name the place and the value.

Columns are c0, c1, … in SQL, and whatever comes from a file or a user is a bound parameter.
"""

import abc
import glob
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..devices.memory import host_bytes
from ..errors import InputError, warn
from ..files import write_fault
from .limits import check_rows
from .options import Reading

Kind = Literal["text", "number", "time", "list"]
"""Missing text is held as the empty string."""

BAD_ROWS = "bad row"
EMPTY = ("", r"\N")
"""The second is how databases export a missing value."""
# These could be names. NA is left out, since it is Namibia.
_MAYBE_EMPTY = frozenset(("NULL", "null", "NaN", "nan", "None", "<NA>", "N/A", "#N/A"))
_SAFE_DIGITS = 18
_LEAST_OF_LENGTH = np.array([0, 0, *(10**n for n in range(1, _SAFE_DIGITS))])
_NOT_IDS = {
    # The last digits are gone, so distinct ids have merged.
    r"\d(\.\d{1,5})?E\+[1-9]\d$": "A spreadsheet has rounded it. Save the ids as text.",
    r"""\[\s*(\d+|'.*'|".*")\s*,.*\]$|\d+([|;]\d+){2,}$|\d+( \d+){4,}$""": (
        "If the column holds lists of items, write each as [1, 2], or name it `items`."
    ),
}


class Table(abc.ABC):
    """Choose columns from `columns`, `load` them, then read each."""

    def __init__(
        self, name: object, layout: str, columns: Sequence[str], scratch: Path, reading: Reading
    ) -> None:
        import duckdb

        self.name, self.layout, self.columns = str(name), layout, list(columns)
        self.reading = reading
        self.kinds: list[Kind] = ["text"] * len(columns)
        self.keep = np.ones(0, bool)
        """False for the loaded rows that failed a check, if bad rows are to be skipped."""
        self.unparsed = self.empty_lists = self.title_lines = 0
        self.lent: Any = None
        """An Arrow table that serves as `fields` without a copy."""
        self.is_exploded = False
        self._loaded: list[int] = []
        self._origin = "rowid"
        self.database = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": str(scratch / "spill")}
        )
        self.database.execute(f"SET memory_limit = '{host_bytes() // 2}B'")
        self.database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")

    @abc.abstractmethod
    def _fill(self, columns: Sequence[int]) -> None:
        """Create the table `fields` with these columns, in the rows' order."""

    def _place(self, row: int) -> str:
        return f"row {row + 1}"

    def load(self, *columns: int | None) -> None:
        import duckdb

        self._loaded = sorted({column for column in columns if column is not None})
        try:
            self._fill(self._loaded)
        except duckdb.Error as error:
            if write_fault(error):
                raise
            raise InputError(f"{self.name} cannot be read: {summary(error)}") from None
        self._count()

    def fetch(self, expression: str, **parameters: Any) -> np.ndarray:
        """An expression's value in every row."""
        found = self.database.execute(f"SELECT {expression} AS v FROM fields", parameters)
        return found.fetchnumpy()["v"]

    def holds(self, condition: str) -> bool:
        """Whether any row meets a condition."""
        return bool(self.database.sql(f"FROM fields SELECT 1 WHERE {condition} LIMIT 1").fetchall())

    def as_text(self, column: int) -> str:
        """A whole number loses the `.0` that a column of floats gives it."""
        if self.kinds[column] == "text":
            return f"c{column}"
        return rf"coalesce(regexp_replace(c{column}::VARCHAR, '\.0$', ''), '')"

    def text(self, column: int) -> list[str]:
        return self.fetch(self.as_text(column)).tolist()

    def value(self, row: int, column: int) -> str:
        if self.lent is not None:
            return self.lent[f"c{column}"][int(row)].as_py()
        query = f"SELECT {self.as_text(column)} FROM fields WHERE rowid = ?"
        return self.database.execute(query, [int(row)]).fetchall()[0][0]

    def whole_numbers(self, column: int) -> np.ndarray | None:
        """A column of plain digits as int64. With `007` in it, it is no such column."""
        if self.kinds[column] != "text" or not self.value(0, column).isdecimal():
            return None
        numbers = self._mapped(column, _whole_or_negative, np.int64)
        return numbers if numbers.min() >= 0 else None

    def matches(self, column: int, pattern: str) -> np.ndarray:
        """For each row, whether its whole text fits."""

        def fits(text: pa.Array) -> pa.Array:
            found = text.dictionary_encode()
            return pc.match_substring_regex(found.dictionary, f"^(?:{pattern})$").take(
                found.indices
            )

        return self._mapped(column, fits, bool)

    def codes(self, expression: str) -> tuple[list[str], np.ndarray]:
        """The distinct values of some text, shorter first, and each row's position among them."""
        found = self._arrow(expression).dictionary_encode().combine_chunks()
        labels = found.dictionary.to_pylist()
        order = sorted(range(len(labels)), key=lambda n: (len(labels[n]), labels[n]))
        return [labels[n] for n in order], np.argsort(order).astype(np.int32)[found.indices]

    def ids(self, column: int, *refused: tuple[str, str]) -> tuple[list[str], np.ndarray]:
        """`refused` holds further patterns of what is no id, each with its remedy."""
        if self.kinds[column] == "list":
            self.refuse(0, column, "an id", "Name another column.")
        if (numbers := self.whole_numbers(column)) is not None and (top := numbers.max()) < len(
            numbers
        ):
            is_used = np.zeros(top + 1, bool)
            is_used[numbers] = True
            places = np.cumsum(is_used, dtype=np.int32) - 1
            return list(map(str, np.flatnonzero(is_used).tolist())), places.take(numbers)
        labels, codes = self.codes(self.as_text(column))
        is_id = np.array([label not in EMPTY and "\n" not in label for label in labels])
        self.check(is_id[codes], column, "an id")
        self.warn_of_nulls(column, labels, "an id")
        if all(re.fullmatch(r"\d+\.0", label) for label in labels):
            warn(f"{self.name}: ids are text, so {labels[0]!r} does not match {labels[0][:-2]!r}.")
        for pattern, remedy in (*refused, *_NOT_IDS.items()):
            is_bad = np.fromiter(map(bool, map(re.compile(pattern).match, labels)), bool)
            if is_bad.any():
                self.refuse(int(is_bad[codes].argmax()), column, "an id", remedy)
        return labels, codes

    def warn_of_nulls(self, column: int, labels: Iterable[str], meaning: str) -> None:
        if found := sorted(_MAYBE_EMPTY.intersection(labels)):
            warn(
                f"{self.name}: column {self.columns[column]!r} holds "
                f"{' and '.join(map(repr, found))}, which counts as {meaning}. If it means that "
                "there is none, leave the field empty."
            )

    def explode(self, lists: Mapping[int, str]) -> None:
        """Give each element of these lists a row of its own. Lists of one row run in parallel."""
        lead = next(iter(lists.values()))
        lengths = self.fetch(f"coalesce(len({lead}), 0)")
        check_rows(self.name, lengths.sum())
        self.empty_lists = int((lengths == 0).sum())
        fields = ", ".join(
            f"coalesce(trim(unnest({lists[c]})::VARCHAR), '') AS c{c}" if c in lists else f"c{c}"
            for c in self._loaded
        )
        self._replace(f"SELECT rowid AS origin, {fields} FROM fields")
        self.is_exploded = True
        for column in lists:
            self.kinds[column] = "text"
        self._count()
        for column in lists:
            if (is_gap := self.fetch(f"c{column} = '...'")).any():
                remedy = "NumPy shortens long arrays so when they are printed. Save them as lists."
                self.refuse(int(is_gap.argmax()), column, "a value", remedy)

    def restrict(self, column: int, values: Collection[str]) -> int:
        """Keep the rows whose text in a column is among `values`, and count them."""
        import pandas as pd

        self.database.register("kept", pd.DataFrame({"v": list(values)}, dtype=object))
        fields = ", ".join(f"c{c}" for c in self._loaded)
        is_kept = f"{self.as_text(column)} IN (SELECT v FROM kept)"
        self._replace(f"SELECT rowid AS origin, {fields} FROM fields WHERE {is_kept} ORDER BY 1")
        return self.database.sql("SELECT count(*) FROM fields").fetchall()[0][0]

    def check(self, is_good: np.ndarray, column: int, expected: str, remedy: str = "") -> None:
        """Refuse the first row that is not good, unless bad rows are to be skipped."""
        if is_good.all():
            return
        if not (self.reading.skip_bad_rows and (self.keep & is_good).any()):
            self.refuse(
                int(is_good.argmin()), column, expected, f"{remedy} {self.reading.offer}".strip()
            )
        self.keep &= is_good

    def refuse(self, row: int, column: int, expected: str, remedy: str = "") -> NoReturn:
        raise InputError(
            f"{self.where(row)}: column {self.columns[column]!r} holds "
            f"{self.value(row, column)[:100]!r}, which is not {expected}. {remedy}".strip()
        )

    def where(self, row: int) -> str:
        query = f"SELECT {self._origin} FROM fields WHERE rowid = ?"
        return f"{self.name}, {self._place(self.database.execute(query, [row]).fetchall()[0][0])}"

    def check_whole(self, column: int) -> None:
        """Refuse a last value that shows the file to be cut. Only text can end unnoticed."""
        return

    def describe(self, **roles: int | None) -> dict[str, Any]:
        """What was read, for the summary."""
        skipped = {
            BAD_ROWS: self.unparsed + int((~self.keep).sum()),
            "line above the data": self.title_lines,
            "empty list": self.empty_lists,
        }
        return {
            "file": Path(self.name).name,
            "layout": self.layout,
            "rows": len(self.keep) + self.unparsed,
            "columns": {role: self.columns[c] for role, c in roles.items() if c is not None},
            "skipped": {why: count for why, count in skipped.items() if count},
        }

    def _arrow(self, expression: str) -> Any:
        if self.lent is not None and expression in self.lent.column_names:
            return self.lent[expression]
        return self.database.sql(f"SELECT {expression} FROM fields").to_arrow_table()[0]

    def _mapped(self, column: int, function: Callable[[pa.Array], Any], kind: type) -> np.ndarray:
        """A function of a column's text, taken piece by piece on all cores."""
        pieces = self._arrow(self.as_text(column)).chunks
        values: np.ndarray = np.empty(len(self.keep), kind)
        places = np.split(values, np.cumsum(list(map(len, pieces))))
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list(pool.map(lambda text, place: np.copyto(place, function(text)), pieces, places))
        return values

    def _lend(self, blocks: Sequence[pa.Table]) -> None:
        if not blocks:
            raise InputError(f"{self.name} has no rows of data.")
        rows = pa.concat_tables(blocks)
        self.lent = rows.append_column("rowid", pa.array(np.arange(len(rows), dtype=np.int32)))
        self.database.register("fields", self.lent)

    def _replace(self, query: str) -> None:
        """The query's `origin` keeps each row's place in the file."""
        self.database.execute(f"CREATE TABLE next AS {query}")
        self.database.execute(f"DROP {'TABLE' if self.lent is None else 'VIEW'} fields")
        self.database.execute("ALTER TABLE next RENAME TO fields")
        self._origin, self.lent = "origin", None

    def _count(self) -> None:
        query = "SELECT count(*) FROM fields"
        rows = len(self.lent) if self.lent else self.database.sql(query).fetchall()[0][0]
        if not rows:
            raise InputError(f"{self.name} has no rows of data.")
        check_rows(self.name, rows)
        self.keep = np.ones(rows, bool)


def _whole_or_negative(text: pa.Array) -> np.ndarray | int:
    lengths = pc.binary_length(text).to_numpy()
    if pc.ascii_is_decimal(text).false_count or lengths.max(initial=0) > _SAFE_DIGITS:
        return -1
    numbers = text.cast("int64").to_numpy()
    return -1 if (numbers < _LEAST_OF_LENGTH.take(lengths)).any() else numbers


def literal(path: Path) -> str:
    """A path that DuckDB takes neither for a pattern nor for an address."""
    return glob.escape(str(path.resolve()))


def summary(error: Exception) -> str:
    """DuckDB's message, without the options that it suggests, which our users cannot set."""
    if type(error).__name__ == "OutOfMemoryException":
        raise MemoryError(str(error))
    text = re.split(r"\n\s*(?:Possible|LINE|file =)|\s+Try ", str(error))[0]
    return "; ".join(text.split(": ", 1)[-1].strip().splitlines())[:400]

"""Rows of any origin in DuckDB, with errors that name the place and the value.

Columns are c0, c1, … in SQL, and whatever comes from a file or a user is a bound parameter.
"""

import abc
import glob
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np

from ..errors import InputError
from .limits import check_rows
from .options import Reading

Kind = Literal["text", "number", "time", "list"]
"""A time is held as seconds since 1970, and missing text as the empty string."""

_BRACKETED = r"^(\[.*\]|\{.*\}|\(.*\))$"
BAD_ROWS = "bad row"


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
        self._loaded: list[int] = []
        self._origin = "rowid"
        self.database = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": str(scratch / "spill")}
        )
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
        query = f"SELECT {self.as_text(column)} FROM fields WHERE rowid = ?"
        return self.database.execute(query, [int(row)]).fetchall()[0][0]

    def codes(self, expression: str) -> tuple[list[str], np.ndarray]:
        """The distinct values of some text, shorter first, and each row's position among them."""
        self.database.execute(
            f"""DROP TYPE IF EXISTS label; CREATE TYPE label AS ENUM (
                SELECT v FROM (SELECT DISTINCT {expression} AS v FROM fields) ORDER BY length(v), v
            )"""
        )
        labels = self.database.sql("SELECT unnest(enum_range(NULL::label))").fetchnumpy()
        codes = self.fetch(f"enum_code(({expression})::label)::INTEGER")
        return next(iter(labels.values())).tolist(), codes

    def ids(self, column: int) -> tuple[list[str], np.ndarray]:
        if self.kinds[column] == "list":
            self.refuse(0, column, "an id", "Name another column.")
        labels, codes = self.codes(self.as_text(column))
        is_id = np.array([bool(label) and "\n" not in label for label in labels])
        self.check(is_id[codes], column, "an id")
        return labels, codes

    def as_list(self, column: int, *, is_promised: bool = False) -> str | None:
        """The expression for a column of lists: real ones, `[a, b]`, or plain text if promised."""
        name = f"c{column}"
        if self.kinds[column] != "text":
            return name if self.kinds[column] == "list" else None
        first = self.database.sql(f"SELECT {name} FROM fields WHERE {name} <> '' LIMIT 50")
        values = [value for (value,) in first.fetchall()]
        is_bracketed = values and all(re.match(_BRACKETED, value, re.DOTALL) for value in values)
        if not (is_bracketed or is_promised):
            return None
        marks = "," if is_bracketed else "|;,"
        gap = next((mark for mark in marks if self.holds(f"contains({name}, '{mark}')")), r"\s")
        element = rf"""''[^'']*''|"[^"]*"|[^{gap}\s][^{gap}]*"""
        inner = f"{name}[2:-2]" if is_bracketed else name
        unquoted = r"""regexp_replace(trim(v), '(?s)^[''"](.*)[''"]$', '\1')"""
        return f"list_transform(regexp_extract_all({inner}, '{element}'), lambda v: {unquoted})"

    def explode(self, lists: Mapping[int, str]) -> None:
        """Give each element of these lists a row of its own. Lists of one row run in parallel."""
        lead = next(iter(lists.values()))
        self.empty_lists = int(self.fetch(f"coalesce(len({lead}), 0) = 0").sum())
        fields = ", ".join(
            f"coalesce(trim(unnest({lists[c]})::VARCHAR), '') AS c{c}" if c in lists else f"c{c}"
            for c in self._loaded
        )
        self.database.execute(
            f"CREATE OR REPLACE TABLE fields AS SELECT rowid AS origin, {fields} FROM fields"
        )
        self._origin = "origin"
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
        return self.database.execute(
            f"""CREATE OR REPLACE TABLE fields AS FROM fields
            WHERE {self.as_text(column)} IN (SELECT v FROM kept) ORDER BY rowid"""
        ).fetchall()[0][0]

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

    def _count(self) -> None:
        rows = self.database.sql("SELECT count(*) FROM fields").fetchall()[0][0]
        if not rows:
            raise InputError(f"{self.name} has no rows of data.")
        check_rows(self.name, rows)
        self.keep = np.ones(rows, bool)


def literal(path: Path) -> str:
    """A path that DuckDB takes neither for a pattern nor for an address."""
    return glob.escape(str(path.resolve()))


def summary(error: Exception) -> str:
    """DuckDB's message, without the options that it suggests, which our users cannot set."""
    text = re.split(r"\n\s*(?:Possible|LINE|file =)|\s+Try ", str(error))[0]
    return "; ".join(text.split(": ", 1)[-1].strip().splitlines())[:400]

"""Sources that name and type their columns themselves: Parquet, JSON and data frames."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from .files import lines_of
from .limits import check_rows
from .options import Reading
from .plain_copy import PlainCopy
from .table import Kind, Table, literal, summary

_NUMBERS = ("INT", "FLOAT", "DOUBLE", "DECIMAL")
_KEYED_RECORDS = 10_000
_FORMS: dict[Kind, str] = {
    "text": "coalesce(trim({}::VARCHAR), '')",
    "time": "epoch({})",
    "number": "{}",
    "list": "{}",
}


class _TypedTable(Table):
    _source: str
    _parameters: dict[str, Any]

    def _inspect(self, source: str, **parameters: Any) -> list[str]:
        """Take the kinds from the source, and return its own names for the columns."""
        import duckdb

        self._source, self._parameters = source, parameters
        try:
            described = self.database.execute(f"DESCRIBE FROM {source}", parameters).fetchall()
            count = self.database.execute(f"SELECT count(*) FROM {source}", parameters).fetchall()
        except duckdb.Error as error:
            raise InputError(f"{self.name} is cut, or no {self.layout}: {summary(error)}") from None
        check_rows(self.name, count[0][0])
        self.kinds = [_kind(row[1]) for row in described]
        return [row[0] for row in described]

    def _fill(self, columns: Sequence[int]) -> None:
        names = ", ".join(f"c{number}" for number in range(len(self.columns)))
        fields = ", ".join(f"{_FORMS[self.kinds[c]].format(f't.c{c}')} AS c{c}" for c in columns)
        self.database.execute(
            f"CREATE OR REPLACE TABLE fields AS SELECT {fields} FROM {self._source} t({names})",
            self._parameters,
        )


class ParquetTable(_TypedTable):
    """One file, or a folder of parts as warehouses write them."""

    def __init__(self, path: Path, scratch: Path, reading: Reading) -> None:
        super().__init__(path, "Parquet file", (), scratch, reading)
        self.columns = self._inspect(
            "read_parquet($paths, hive_partitioning = $is_folder, hive_types_autocast = false, "
            "union_by_name = true, binary_as_string = true)",
            paths=[literal(part) for part in parquet_parts(path) or [path]],
            is_folder=path.is_dir(),
        )
        if path.is_file() and (index := self._range_index(path)):
            counter = f"{int(index['start'])} + {int(index['step'])} * (row_number() OVER () - 1)"
            self._inspect(f"(SELECT *, {counter} FROM {self._source})", **self._parameters)
            self.columns.append(str(index["name"] or "index"))

    def _range_index(self, path: Path) -> dict[str, Any] | None:
        """pandas stores an index of consecutive ids as a note, not as a column."""
        query = "SELECT decode(value) FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
        for (note,) in self.database.execute(query, [literal(path)]).fetchall():
            for index in json.loads(note).get("index_columns", ()):
                is_range = isinstance(index, dict) and index["name"] not in self.columns
                if is_range and (index["name"] or (index["start"], index["step"]) != (0, 1)):
                    return index
        return None


class FrameTable(_TypedTable):
    def __init__(self, frame: Any, scratch: Path, reading: Reading) -> None:
        frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
        name = frame.attrs.get("name", "The data frame")
        super().__init__(
            name, "data frame", [str(name) for name in frame.columns], scratch, reading
        )
        # From a sample, DuckDB would take a column of numbers and text for one of numbers.
        self.database.execute(f"SET GLOBAL pandas_analyze_sample = {max(len(frame), 1)}")
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
        self.database.register("frame", frame.astype(_plain_types(frame)))
        self._inspect("frame")

    def _place(self, row: int) -> str:
        return f"row {row} (counting from 0)"


class JsonTable(Table):
    """Objects, one to a line or in one array. Values stay text, and `a.b` names a nested one."""

    def __init__(self, path: Path, scratch: Path, reading: Reading) -> None:
        import duckdb

        super().__init__(path, "JSON", (), scratch, reading)
        copy = PlainCopy.from_file(path, scratch / "rows.json", reading.encoding).path
        self._path = literal(copy)
        first = next(filter(None, lines_of(copy)), "").strip()
        is_lenient = reading.skip_bad_rows and first.startswith("{") and first.endswith("}")
        form = "'newline_delimited', ignore_errors = true" if is_lenient else "'auto'"
        self._source = f"read_json_objects($path, format = {form}, hive_partitioning = false)"
        try:
            query = f"SELECT json(json) FROM {self._source} WHERE json IS NOT NULL"
            query += f" LIMIT {_KEYED_RECORDS}"
            records = self.database.execute(query, {"path": self._path}).fetchall()
        except duckdb.Error as error:
            raise self._malformed(error) from None
        self._is_list: dict[tuple[str, ...], bool] = {}
        for (record,) in records:
            for keys, value in _leaves(json.loads(record)):
                self._is_list[keys] = self._is_list.get(keys, False) or isinstance(value, list)
        self.columns = [".".join(keys) for keys in self._is_list]
        self.kinds = ["list" if is_list else "text" for is_list in self._is_list.values()]

    def _fill(self, columns: Sequence[int]) -> None:
        import duckdb

        forms = {
            "text": "coalesce(trim(json_extract_string(json, $p{0})), '') AS c{0}",
            "list": "json_extract_string(json_extract(json, $p{0}), '$[*]') AS c{0}",
        }
        pointers = [
            "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
            for keys in self._is_list
        ]
        fields = ", ".join(forms[self.kinds[c]].format(c) for c in columns)
        try:
            self.database.execute(
                f"CREATE OR REPLACE TABLE fields AS SELECT {fields} FROM {self._source}",
                {"path": self._path} | {f"p{c}": pointers[c] for c in columns},
            )
        except duckdb.InvalidInputException as error:
            raise self._malformed(error) from None

    def _place(self, row: int) -> str:
        return f"record {row + 1}"

    def _malformed(self, error: Exception) -> InputError:
        problem = summary(error).replace(self._path, self.name)
        return InputError(f"{problem} Is the file cut? {self.reading.offer}".strip())


def parquet_parts(folder: Path) -> list[Path]:
    parts = folder.rglob("*.parquet")
    # Spark keeps unfinished parts under such names.
    shown = (p for p in parts if all(name[0] not in "._" for name in p.relative_to(folder).parts))
    return sorted(filter(Path.is_file, shown))


def _plain_types(frame: Any) -> dict[int, str]:
    """For the columns of a type that DuckDB refuses, even unused."""
    kinds = (getattr(kind, "categories", None) for kind in frame.dtypes)
    names = (
        str(own if inner is None else inner.dtype)
        for own, inner in zip(frame.dtypes, kinds, strict=True)
    )
    odd = "period", "interval", "Sparse", "complex"
    return {column: "string" for column, name in enumerate(names) if name.startswith(odd)}


def _kind(sql_type: str) -> Kind:
    if sql_type.endswith("]"):
        return "list"
    if sql_type.startswith(("TIMESTAMP", "DATE")):
        return "time"
    base = sql_type.split("(")[0]
    return "number" if base != "INTERVAL" and any(n in base for n in _NUMBERS) else "text"


def _leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, (*keys, key))
    elif keys:
        yield keys, value

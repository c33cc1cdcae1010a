"""Sources that name and type their columns themselves: Parquet, JSON and data frames."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from .files import chunks_of, head, parsing
from .limits import check_rows
from .options import Reading
from .parts import find_parts
from .table import Kind, Table, literal, summary

_NUMBERS = ("INT", "FLOAT", "DOUBLE", "DECIMAL")
_KEYED_RECORDS = _MOST_KEYS = 10_000
# A vector of Spark's MLlib is dense, or lists the entries that are not zero.
_SPARK_VECTOR = r'STRUCT\(("?(type|size|indices|values)"? [\w"\[\]]+(, |\))){4}'
_DENSE = """if({0}.type = 1, {0}.values, list_transform(range({0}.size::BIGINT),
    lambda n: coalesce({0}.values[list_position({0}.indices::BIGINT[], n)], 0)))"""
_UUID = r"""regexp_replace(
    lower(hex({})), '^(.{{8}})(.{{4}})(.{{4}})(.{{4}})(.{{12}})$', '\1-\2-\3-\4-\5')"""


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
        self._types = [row[1] for row in described]
        self.kinds = list(map(_kind, self._types))
        return [row[0] for row in described]

    def _fill(self, columns: Sequence[int]) -> None:
        names = ", ".join(f"c{number}" for number in range(len(self.columns)))
        source = f"{self._source} t({names})"
        fields = ", ".join(f"{self._plain(c, source)} AS c{c}" for c in columns)
        self.database.execute(
            f"CREATE OR REPLACE TABLE fields AS SELECT {fields} FROM {source}", self._parameters
        )

    def _plain(self, column: int, source: str) -> str:
        name, kind = f"t.c{column}", self._types[column]
        if re.fullmatch(_SPARK_VECTOR, kind):
            return _DENSE.format(name)
        if kind in ("BLOB", "BLOB[]"):
            # Old writers store text as bytes. Other bytes become hex, and 16 of them a UUID.
            each = name if kind == "BLOB" else f"unnest({name})"
            binary = rf"""FROM (SELECT {each} AS b FROM {source}) SELECT 1 WHERE b IS NOT NULL
                AND coalesce(regexp_matches(try(decode(b)), '[\x00-\x08]'), true) LIMIT 1"""
            is_binary = self.database.execute(binary, self._parameters).fetchall()
            form = (_UUID if is_binary else "decode({})").format
            name = (
                form(name) if kind == "BLOB" else f"list_transform({name}, lambda b: {form('b')})"
            )
        return f"coalesce(trim({name}::VARCHAR), '')" if self.kinds[column] == "text" else name


class ParquetTable(_TypedTable):
    """One file, or a folder of parts as warehouses write them."""

    def __init__(self, path: Path, scratch: Path, reading: Reading) -> None:
        super().__init__(path, "Parquet file", (), scratch, reading)
        self.columns = self._inspect(
            "read_parquet($paths, hive_partitioning = $is_folder, hive_types_autocast = false, "
            "union_by_name = true)",
            paths=[literal(part) for part in (find_parts(path) if path.is_dir() else [path])],
            is_folder=path.is_dir(),
        )
        with parsing(path, self.layout):
            if path.is_file() and (index := self._range_index(path)):
                start, step = int(index["start"]), int(index["step"])
                counter = f"{start} + {step} * (row_number() OVER () - 1)"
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
        frame = frame.astype(_plain_types(frame))
        # With a zone, DuckDB would drop the nanoseconds.
        for column in frame.select_dtypes("datetimetz"):
            frame[column] = frame[column].dt.tz_convert(None)
        self.database.register("frame", frame)
        self._inspect("frame")

    def _place(self, row: int) -> str:
        return f"row {row} (counting from 0)"


class JsonTable(Table):
    """Objects or lists, one to a line or in one array. `a.b` names a nested value."""

    def __init__(self, path: Path, scratch: Path, reading: Reading, name: object) -> None:
        import duckdb

        super().__init__(name, "JSON", (), scratch, reading)
        with (copy := scratch / "rows.json").open("w", encoding="utf-8") as out:
            out.writelines(chunks_of(path, reading.encoding, is_json=True))
        self._path = literal(copy)
        first = head(copy, None).strip().partition("\n")[0].strip()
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
        try:
            for (record,) in records:
                for keys, value in _leaves(json.loads(record)):
                    self._is_list[keys] = self._is_list.get(keys, False) or isinstance(value, list)
        except (RecursionError, ValueError):
            raise InputError(f"{self.name} nests too deeply, or has an endless number.") from None
        if not 0 < len(self._is_list) <= _MOST_KEYS:
            raise InputError(
                f"{self.name} has {len(self._is_list):,} keys, so it is no table. Save one object "
                'for each row, as with frame.to_json(orient="records").'
            )
        self.columns = [".".join(keys) or "list" for keys in self._is_list]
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
        if "maximum_object_size" in str(error):
            return InputError(f"{self.name} has a record of over 16 MB. Save one for each row.")
        problem = summary(error).replace(self._path, self.name)
        return InputError(f"{problem} Is the file cut? {self.reading.offer}".strip())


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
    if sql_type.endswith("]") or re.fullmatch(_SPARK_VECTOR, sql_type):
        return "list"
    if sql_type.startswith(("TIMESTAMP", "DATE")):
        return "time"
    base = sql_type.split("(")[0]
    return "number" if base != "INTERVAL" and any(n in base for n in _NUMBERS) else "text"


def _leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, (*keys, key))
    elif keys or isinstance(value, list):
        yield keys, value

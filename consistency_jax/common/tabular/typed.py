"""Sources that name and type their columns themselves: Parquet, JSON and data frames."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .limits import LARGEST_RECORD, check_rows
from .table import TOP_ROWS, Session, Table, literal, matching

_KEYED_RECORDS = _MOST_KEYS = 10_000
_DEEPEST = 12
_UUID = r"regexp_replace(lower(hex(v)), '^(.{8})(.{4})(.{4})(.{4})(.{12})$', '\1-\2-\3-\4-\5')"


class TypedTable(Table):
    """Each nested value is a column, named `a.b`. Inside lists of records, it is a list."""

    def __init__(self, session: Session, layout: str, rows: Any, names: Sequence[object]) -> None:
        super().__init__(session, layout)
        self._rows, self._expressions = rows, []
        for number, (column, kind) in enumerate(zip(names, rows.types, strict=True), 1):
            for path, expression in _leaves(str(column), f"#{number}", kind):
                self.columns.append(path.removeprefix(".") or "list")
                self._expressions.append(expression)
            self.dates += [str(column)] * kind.id.startswith(("timestamp", "date"))

    def first_rows(self) -> Sequence[Sequence[object]]:
        fields = ", ".join(f"({expression})::VARCHAR" for expression in self._expressions)
        return self._rows.limit(TOP_ROWS).select(fields).fetchall()

    def _read(self, columns: Sequence[int]) -> Sequence[pa.ChunkedArray]:
        check_rows(self.name, self._rows.count("*").fetchall()[0][0])
        fields = ", ".join(f"{self._expressions[c]} AS c{c}" for c in columns)
        return list(map(self._decoded, self._rows.select(fields).to_arrow_table().columns))

    def _decoded(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Old writers store text as bytes. Other bytes become hex, and 16 of them a UUID."""
        is_list = pa.types.is_list(values.type)
        if not pa.types.is_binary(values.type.value_type if is_list else values.type):
            return values
        each = self.sql("unnest(v)", values) if is_list else values
        texts = self.sql("coalesce(try(decode(v)), chr(0))", each.drop_null())
        form = "decode(v)" if matching(texts, r"[^\x00-\x08]*").all() else _UUID
        return self.sql(f"list_transform(v, lambda v: {form})" if is_list else form, values)

    def _place(self, row: int) -> str:
        places = {"data frame": f"row {row} (counting from 0)", "JSON": f"record {row + 1}"}
        return places.get(self.layout, f"row {row + 1}")


def open_parquet(session: Session, parts: list[Path], *, is_folder: bool) -> Table:
    database, files = session.database, ", ".join(map(literal, parts))
    rows = database.sql(
        f"""FROM read_parquet([{files}], hive_partitioning = {is_folder},
        hive_types_autocast = false, union_by_name = true)"""
    )
    names = rows.columns
    # pandas stores an index of consecutive ids as a note, not as a column.
    notes = f"SELECT decode(value) FROM parquet_kv_metadata([{files}]) WHERE key = 'pandas'"
    for (note,) in [] if is_folder else database.sql(notes).fetchall():
        for index in json.loads(note).get("index_columns", ()):
            is_range = isinstance(index, dict) and index["name"] not in names
            if is_range and (index["name"] or (index["start"], index["step"]) != (0, 1)):
                counter = f"{index['start']:d} + {index['step']:d} * (row_number() OVER () - 1)"
                rows, names = rows.select(f"*, {counter}"), [*names, index["name"] or "index"]
    return TypedTable(session, "Parquet file", rows, names)


def open_frame(session: Session, source: Any) -> Table:
    """A data frame, a mapping of columns, a tuple of arrays, or an array of rows."""
    import pandas as pd

    options, is_array = session.options, isinstance(source, np.ndarray) and not source.dtype.names
    is_bare = is_array or (isinstance(source, tuple) and (options.columns or len(source) > 3))
    try:
        if isinstance(source, tuple):
            arrays = [np.asarray(array) if hasattr(array, "ndim") else array for array in source]
            source = dict(zip(["user", "item", "time", *range(len(source))], arrays, strict=False))
        frame = source.to_pandas() if hasattr(source, "to_pandas") else pd.DataFrame(source)
    except (ValueError, TypeError) as error:
        raise InputError(f"This {type(source).__name__} is not a table ({error}).") from None
    names = options.names if options.is_renamed or is_bare else None
    if names is None:
        frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
    elif len(names) != frame.shape[1]:
        raise InputError(
            f'Name these {frame.shape[1]} columns, as in columns=("user", "item", "time"). For a '
            "matrix of users × items, pass scipy.sparse.csr_array(matrix)."
        )
    # From a sample, DuckDB would take a column of numbers and text for one of numbers.
    session.database.execute(f"SET GLOBAL pandas_analyze_sample = {max(len(frame), 1)}")
    plain = frame.set_axis(range(frame.shape[1]), axis=1)
    for column, values in plain.items():
        kind = str(getattr(values.dtype, "categories", values).dtype)
        # DuckDB refuses these types, even unused. With a zone, it would drop the nanoseconds.
        if kind.startswith(("period", "interval", "Sparse", "complex")):
            plain[column] = values.astype("string")
        elif getattr(values.dtype, "tz", None):
            plain[column] = values.dt.tz_convert(None)
    rows = session.database.from_df(plain)
    table = TypedTable(session, "data frame", rows, names or frame.columns)
    table.resolved["columns"] = options.columns if names else None
    return table


def open_json(session: Session, path: Path) -> Table:
    """Objects or lists, one to a line or in one array. Ids such as 01-02-03 must stay text."""
    source = f"""FROM read_json({literal(path)}, records = false, hive_partitioning = false,
        maximum_object_size = {min(path.stat().st_size + 99, LARGEST_RECORD)}"""
    (kind,) = session.database.sql(
        f"""{source}, sample_size = {_KEYED_RECORDS}, maximum_depth = {_DEEPEST},
        ignore_errors = true,
        field_appearance_threshold = 0, map_inference_threshold = {_MOST_KEYS})"""
    ).types
    source += f", ignore_errors = {bool(session.options.skip_bad_rows)}"
    rows = session.database.sql(f"{source}, columns = {{json: {literal(_of_text(kind))}}})")
    return TypedTable(session, "JSON", rows, [""])


def _of_text(kind: Any) -> str:
    """A type of the same shape, with text at its leaves."""
    if kind.id == "list":
        return f"{_of_text(kind.child)}[]"
    if kind.id != "struct":
        return "VARCHAR"
    fields = ((key.replace('"', '""'), _of_text(inner)) for key, inner in kind.children)
    return "STRUCT({})".format(", ".join(f'"{key}" {inner}' for key, inner in fields))


def _leaves(name: str, value: str, kind: Any) -> Iterator[tuple[str, str]]:
    """The names of the plain values and lists inside `value`, and their SQL."""
    if kind.id == "struct":
        for number, (key, inner) in enumerate(kind.children, 1):
            yield from _leaves(f"{name}.{key}", f"struct_extract_at({value}, {number})", inner)
    elif kind.id in ("list", "array"):
        inner = kind.children[0][1]
        # A list of lists may hold pairs, such as an item and its rating, so it is not flattened.
        each = "e::VARCHAR" if inner.id in ("list", "array") else "e"
        for path, expression in _leaves(name, "e", inner) if each == "e" else [(name, each)]:
            yield path, f"list_transform({value}, lambda e: {expression})"
    else:
        yield name, f"{value}::VARCHAR" if kind.id in ("map", "enum", "uuid", "null") else value

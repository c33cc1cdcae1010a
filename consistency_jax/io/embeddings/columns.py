"""Tables in Parquet, CSV or JSON: one column of lists, or one column per dimension."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.tabular.columns import simplify
from ...common.tabular.delimited import SEPARATORS, Header, fields_of, uncommented
from ...common.tabular.numbers import numbers_or_nan, read_numbers
from ...common.tabular.options import Reading
from ...common.tabular.sources import Wanted, open_table
from ...common.tabular.table import Table
from .base import Embeddings, choose, pick_ids
from .words import is_number

_NUMBERED = re.compile(r"(.*?)(\d+)\]?")
_WHOLE = re.compile(r"\d+\.0+|\d\.\d+e\+\d+")


def read_columns(path: Path, column: str | None, ids: str | None, reading: Reading) -> Embeddings:
    wanted = Wanted(lambda names: False, "columns of numbers", otherwise=_header)
    with open_table(path, wanted, reading) as table:
        names = table.columns
        table.load(*range(len(names)))
        lists = {name: found for c, name in enumerate(names) if (found := _as_list(table, c))}
        families = _families(names, skip=lists)
        chosen = choose(path, [*lists, *families], column) if lists or families else ""
        plain = [name for name in names if name not in lists]
        key = pick_ids(plain, chosen, ids, path)
        dimensions = families.get(chosen, [])
        if not chosen:
            dimensions = [
                c for c, n in enumerate(names) if n not in key and _is_dimension(table, c)
            ]
            choose(path, [names[c] for c in dimensions[:1]], column)
        if lists.get(chosen):
            vectors = _stack(table, names.index(chosen), lists[chosen])
        else:
            vectors = np.empty((len(table.keep), len(dimensions)), np.float32)
            for place, dimension in enumerate(dimensions):
                vectors[:, place] = read_numbers(table, dimension, may_group=False)
        others = [name for name in plain if names.index(name) not in dimensions]
        if not key and ids is None and len(others) == 1:
            key = others
        return Embeddings(vectors, _as_ids(table.text(names.index(key[0]))) if key else None)


def _as_ids(values: list[str]) -> tuple[str, ...]:
    """Ids that were stacked beside floats are written as floats."""
    if all(map(_WHOLE.fullmatch, values)):
        return tuple(f"{float(value):.0f}" for value in values)
    return tuple(values)


def _header(lines: Sequence[str]) -> Header | None:
    """The line above the first row of numbers, or else names for that row."""
    for separator in dict.fromkeys(("\t", ";", "|", *SEPARATORS)):
        rows = [
            (n, fields_of(uncommented(line), separator)) for n, line in enumerate(lines) if line
        ]
        for place, (number, _) in enumerate(rows):
            below = [fields for _, fields in rows[place:]]
            if not _is_data(below):
                continue
            line, above = rows[place - 1]
            # A title fills only the first column.
            if place and any(above[1:]):
                return Header(above, separator, line)
            return Header(_invented(below), separator, number, is_written=False)
    return None


def _is_data(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is data. pandas heads its columns 0, 1, 2, and MATLAB 1, 2, 3."""
    filled = list(filter(None, rows[0]))
    numbers = list(filter(is_number, filled))
    if len(filled) < 2 or any(map(_is_vector, filled)):
        return len(filled) > 1
    starts = (0, 1) if any(_is_fraction(value) for row in rows[1:] for value in row) else (0,)
    counts = [[str(n) for n in range(start, start + len(numbers))] for start in starts]
    is_numeric = 2 * len(numbers) > len(filled) or sum(map(_is_fraction, numbers)) > 1
    return is_numeric and numbers not in counts


def _is_vector(text: str) -> bool:
    parts = re.split(r"[\s,;|]+", text.strip("[]{}() "))
    return not is_number(text) and len(parts) > 1 and all(map(is_number, parts))


def _is_fraction(text: str) -> bool:
    return is_number(text) and float(text.replace(",", ".")) % 1 > 0


def _invented(rows: Sequence[Sequence[str]]) -> list[str]:
    """An outer column of text, or of distinct whole numbers beside fractions, holds the ids."""
    if any(map(_is_vector, rows[0])):
        return [
            f"column {n + 1}" if _is_vector(v) else "" if n else "id" for n, v in enumerate(rows[0])
        ]
    columns = list(zip(*(row for row in rows if len(row) == len(rows[0])), strict=True))
    names = [str(number) for number in range(len(columns))]
    has_fraction = [any(map(_is_fraction, values)) for values in columns]
    for edge in (0, -1):
        is_distinct = len(set(columns[edge])) == len(columns[edge])
        has_text = not all(map(is_number, columns[edge]))
        if not has_fraction[edge] and (has_text or (is_distinct and any(has_fraction))):
            names[edge] = "id"
            break
    return names


def _as_list(table: Table, column: int) -> str | None:
    return table.as_list(column, is_promised=True) if _is_vector(table.value(0, column)) else None


def _families(names: Sequence[str], skip: dict[str, str]) -> dict[str, list[int]]:
    """Columns such as dim_0, dim_1, … under the name `dim_*`, in the order of their numbers."""
    found = defaultdict(list)
    for column, name in enumerate(names):
        if name not in skip and (match := _NUMBERED.fullmatch(name)):
            found[f"{match[1].casefold()}*"].append((int(match[2]), column))
    return {name: [c for _, c in sorted(own)] for name, own in found.items() if len(own) > 1}


def _is_dimension(table: Table, column: int) -> bool:
    """Among columns with unrelated names, those that hold fractions."""
    if table.kinds[column] == "list" or not simplify(table.columns[column]):
        return False
    values = numbers_or_nan(table, column, may_group=False)
    known = values[np.isfinite(values)]
    return 2 * len(known) > len(values) and bool((known % 1).any())


def _stack(table: Table, column: int, listed: str) -> np.ndarray:
    lengths = table.fetch(f"coalesce(len({listed}), 0)")
    width = int(np.bincount(lengths).argmax())
    if (lengths != width).any():
        table.refuse(int((lengths != width).argmax()), column, f"a list of {width} numbers")
    entries = table.fetch(f"coalesce(try_cast(unnest({listed}) AS FLOAT), 'nan')")
    if np.isnan(entries).any():
        table.refuse(int(np.isnan(entries).argmax()) // width, column, "a list of numbers")
    if not width:
        raise InputError(f"{table.name}: the lists in {table.columns[column]!r} are empty.")
    return entries.reshape(-1, width)

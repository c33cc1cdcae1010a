"""Tables in Parquet, CSV or JSON: one column of lists, or one column per dimension."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..tabular.columns import simplify
from ..tabular.delimited import SEPARATORS, Header, fields_of
from ..tabular.numbers import numbers_or_nan, read_numbers
from ..tabular.opening import Wanted, open_table
from ..tabular.options import Reading
from ..tabular.table import Table
from .base import ID, ROW_NUMBERS, Embeddings, choose
from .words import is_number

_NUMBERED = re.compile(r"(\D*?)(\d+)\]?")
_FRACTION = re.compile(r"[-+]?\d*([.,]\d+|[.,]?\d*[eE][-+]\d+)")
_VECTOR_NAMES = re.compile("emb|vec|factor|feature|latent")
_LIST_GAP = r"[\s,;|]+"


def read_columns(path: Path, column: str | None, ids: str | None, reading: Reading) -> Embeddings:
    wanted = Wanted(lambda names: False, "columns of numbers", otherwise=_header)
    with open_table(path, wanted, reading) as table:
        names = table.columns
        table.load(*range(len(names)))
        lists = {name: found for c, name in enumerate(names) if (found := _as_list(table, c))}
        families = _families(names, skip=lists)
        key = [] if ids == ROW_NUMBERS else ID.named(ids).pick(names, path)
        if lists or families:
            chosen = choose(path, [*lists, *families], column)
            dimensions = families.get(chosen, [])
        else:
            chosen = None
            dimensions = [
                c for c, n in enumerate(names) if n not in key and _is_dimension(table, c)
            ]
            choose(path, [names[c] for c in dimensions[:1]], column)
        if chosen in lists:
            vectors = _stack(table, names.index(chosen), lists[chosen])
        else:
            vectors = np.empty((len(table.keep), len(dimensions)), np.float32)
            for place, dimension in enumerate(dimensions):
                vectors[:, place] = read_numbers(table, dimension, may_group=False)
        others = [name for c, name in enumerate(names) if c not in dimensions and name not in lists]
        if not key and ids is None and len(others) == 1:
            key = others
        return Embeddings(vectors, tuple(table.text(names.index(key[0]))) if key else None)


def _header(lines: Sequence[str]) -> Header | None:
    """The first of the rows that are as wide as the last, and names for it if it is data."""
    for separator in ("\t", ";", "|", *SEPARATORS):
        rows = {n: fields_of(line, separator) for n, line in enumerate(lines) if line}
        # A list may span lines, so the last row proves nothing if it is part of one.
        for number, names in rows.items():
            filled = sum(map(bool, names))
            below = [row for n, row in rows.items() if n > number]
            if filled > 1 and (not below or len(below[0]) == len(names) or "[" in below[0][-1]):
                if sum(map(is_number, names)) < filled / 2 or _counts(names):
                    return Header(names, separator, number)
                return Header(_invented([names, *below]), separator, number, is_written=False)
    return None


def _counts(names: Sequence[str]) -> bool:
    numbers = [name for name in names if is_number(name)]
    counts = ([str(n) for n in range(start, start + len(numbers))] for start in (0, 1))
    return numbers in counts


def _invented(rows: Sequence[Sequence[str]]) -> list[str]:
    """An outer column of text, or of distinct whole numbers beside fractions, holds the ids."""
    columns = list(zip(*(row for row in rows if len(row) == len(rows[0])), strict=True))
    names = [str(number) for number in range(len(columns))]
    has_fraction = [any(_FRACTION.fullmatch(value) for value in values) for values in columns]
    for edge in (0, -1):
        is_distinct = len(set(columns[edge])) == len(columns[edge])
        has_text = not all(map(is_number, columns[edge]))
        if not has_fraction[edge] and (has_text or (is_distinct and any(has_fraction))):
            names[edge] = "id"
            break
    return names


def _as_list(table: Table, column: int) -> str | None:
    name = table.columns[column]
    first = table.value(0, column)
    is_named = name.endswith("_seq") or _VECTOR_NAMES.search(name.casefold())
    has_gaps = not is_number(first) and all(map(is_number, re.split(_LIST_GAP, first)))
    found = table.as_list(column, _LIST_GAP if is_named and has_gaps else None)
    return found if found and is_number(re.split(_LIST_GAP, first.strip("[]{} "))[0]) else None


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

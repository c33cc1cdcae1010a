"""A file that gives the id of each row of a table."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.tabular.columns import Role, simplify
from ...common.tabular.delimited import Header
from ...common.tabular.files import check_file, lines_of
from ...common.tabular.numbers import numbers_or_nan
from ...common.tabular.options import NAME, ReadOptions
from ...common.tabular.sources import format_of, open_table
from ...common.tabular.table import Table
from .arrays import ids_of, read_npy
from .base import ID

_LABEL = Role("ids", "ids", (("name",), ("title",), ("label",)))
_KEY = ID._replace(guess=lambda names: ID.guess(names) or _LABEL.matches(names))
_ROW = re.compile(r"\w*(idx|index|row|position)|(row|new|inner|internal|remap|encoded)(id|number)")
_NUMBERED = re.compile(r"(\d+)[,; ].+|.+[,;](\d+)")


def read_id_file(path: Path, rows: int, encoding: str | None = None) -> tuple[str, ...]:
    """One id per line, or a table with a header and a row for each vector."""
    check_file(path, "write one id per line")
    if path.suffix == ".npy":
        if (array := read_npy(path)).shape != (rows,):
            raise InputError(f"{path} has ids of shape {array.shape}, for {rows:,} vectors.")
        return ids_of(array, path)
    if format_of(path, encoding) == "text":
        ids = tuple(filter(None, (line.strip(" \t") for line in lines_of(path, encoding))))
        has_names = bool(ids and _KEY.matches(re.split("[,;\t| ]", ids[0])))
        if len(ids) == rows:
            return _checked(path, ids, has_names)
        if len(ids) < rows or (len(ids) == rows + 1 and not has_names and "\t" not in ids[0]):
            raise InputError(f"{path} has {len(ids):,} ids, one per line, for {rows:,} vectors.")
    options = ReadOptions(encoding=encoding, nulls=NAME, skip_bad_rows=None)
    with open_table(path, options, _KEY, otherwise=_first_line) as table:
        table.load(*range(len(table.columns)))
        if len(table.keep) != rows:
            raise InputError(f"{path} has {len(table.keep):,} rows of ids, for {rows:,} vectors.")
        others = [name for name in table.columns if name and not _ROW.fullmatch(simplify(name))]
        key = table.columns.index([*_KEY.pick(others, path), *others, *table.columns][0])
        labels, codes = table.ids(key)
        return tuple(labels[code] for code in codes[_order(table, key, is_alone=len(others) < 2)])


def _first_line(lines: Sequence[str], name: str) -> Header:
    """One column, or any names between tabs, as TensorFlow's projector takes."""
    names = (first := next(filter(None, lines))).split("\t")
    return Header(names, "\t", lines.index(first), names)


def _order(table: Table, key: int, *, is_alone: bool) -> np.ndarray:
    """A column that numbers the rows says which vector each is for.

    In `asin,item_id`, what is named as the id may be such a column.
    """
    count, named, unnamed = np.arange(len(table.keep)), {}, {}
    for column, name in enumerate(table.columns):
        order = np.argsort(numbers := numbers_or_nan(table, column, may_group=False))
        is_odd = numbers[order] - (numbers.min() == 1) != count
        if column != key and _ROW.fullmatch(simplify(name)):
            table.refuse_any(is_odd[np.argsort(order)], column, "the number of one of the vectors")
            named[name] = order
        elif not (is_odd.any() or (column == key and is_alone)):
            unnamed[name] = order
    first, *rest = named.values() or [count, *unnamed.values()]
    if not all(np.array_equal(first, order) for order in rest):
        raise InputError(
            f"{table.name}: {' and '.join(map(repr, named or unnamed))} may say which vector a row "
            "is for. Number the vectors in one column, and name it row."
        )
    return first


def _checked(path: Path, ids: tuple[str, ...], has_names: bool) -> tuple[str, ...]:
    # An id may hold a comma, but hardly beside a number that alone tells the rows apart.
    numbers = {match[1] or match[2] for name in ids if (match := _NUMBERED.fullmatch(name))}
    has_columns = all("\t" in name for name in ids) or len(numbers) == len(ids) > 1
    # A word such as `name` may be an id among words, but not above ids with digits.
    first, *rest = (bool(re.search(r"\d", name)) for name in ids)
    is_above = re.match(r"(\w*_|item|movie)?ids?\b", ids[0].lower()) or (rest and all(rest))
    if has_columns or (has_names and is_above and not first):
        raise InputError(
            f"{path} starts with {ids[0][:100]!r}, which is no id. Write one id per line, or a "
            f"header such as item_id and {len(ids):,} rows."
        )
    return ids

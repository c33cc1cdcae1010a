"""Tables in Parquet, CSV or JSON: one column of lists, or one column per dimension."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.tabular.columns import simplify
from ...common.tabular.delimited import SEPARATORS, Header, fields_of, uncommented
from ...common.tabular.lists import MISSING, as_list, sample
from ...common.tabular.numbers import numbers_or_nan, read_numbers
from ...common.tabular.options import Reading
from ...common.tabular.sources import Wanted, open_table
from ...common.tabular.table import Table
from .base import Embeddings, Found, check_size, choose, pick_ids
from .words import is_number

_NUMBERED = re.compile(r"(.*?)(\d+)\]?")
_WHOLE = re.compile(r"\d+\.0+|\d\.\d+e\+\d+")
_WRAPPERS = re.compile(r"dtype=[\w.]+|[a-zA-Z][\w.]*\(|[][(){}'\"]|\.\.\.")
_VECTOR_NAME = re.compile(r".*(emb(ed|edding)?|vec(tor)?|feature|factor|latent)s?")
_PACKING = re.compile(r"(bytes|blob|bin(ary)?|buffer|raw|hex|b(ase)?64|f(loat|p)?\d\d|data|str)$")
_MANY_FRACTIONS = re.compile(r"(?s)(<tf\.|[\w.]*[\[({])(.*?\d\.\d){2}")
# Hex or Base64, and longer than the usual hashes.
_PACKED = re.compile(r"(\\x)?[A-Za-z\d+/=]{80,}")
_MOST_NUMBERED_FIELDS = 7
_BARE = "*"


def read_columns(path: Path, column: str | None, ids: str | None, reading: Reading) -> Found:
    wanted = Wanted(lambda names: False, "columns of numbers", otherwise=_header)
    with open_table(path, wanted, reading) as table:
        names = table.columns
        table.load(*range(len(names)))
        samples = {name: sample(table, c) for c, name in enumerate(names)}
        lists = [name for name in names if _is_mostly_vectors(samples[name])]
        families = _families(names, skip=lists)
        if (
            column
            and column not in names
            and set(own := column.split(",")) <= set(names) - {*lists}
        ):
            families[column] = list(map(names.index, own))
        chosen = choose(path, [*lists, *families], column) if lists or families else ""
        plain = [name for name in names if name not in lists]
        dimensions, edges = families.get(chosen, []), list[int]()
        if chosen == _BARE:
            dimensions, edges = _without_ids(table, dimensions, samples)
        # Without a header, the ids have always gone by this name.
        is_edge = ids == "id" and edges and ids not in names
        key = [] if is_edge else pick_ids(plain, chosen, ids, path)
        if not chosen:
            dimensions = [c for c, n in enumerate(names) if _is_dimension(table, c)]
        dimensions = [c for c in dimensions if names[c] not in key]
        used = [chosen] if chosen in lists else [names[c] for c in dimensions]
        others = [name for name in plain if name not in used and samples[name]]
        if chosen in lists:
            vectors = _stack(table, names.index(chosen))
        else:
            if not (chosen and column):
                unused = {n: samples[n] for n in plain if n not in used}
                _refuse_unread_vectors(table, unused, is_guess=not chosen)
            choose(path, [chosen] if chosen else used[:1], None if chosen else column)
            vectors = np.empty((len(table.keep), len(dimensions)), np.float32)
            for place, dimension in enumerate(dimensions):
                vectors[:, place] = read_numbers(table, dimension, may_group=False)
            if chosen and not column and not (vectors % 1).any():
                _refuse_numbered_fields(table, chosen, used, [n for n in others if n not in key])
        if not key and (ids is None or is_edge):
            key = others if len(others) == 1 else _id_among(table, edges)
        found = _as_ids(table.text(names.index(key[0]))) if key else None
        if found and not any(found):
            table.refuse(0, names.index(key[0]), "an id", "`ids='none'` takes the rows' numbers.")
        if chosen not in lists and not column:
            _refuse_long_form(table, used, key or others[: len(used) == 1])
        passed_over = [name for name in names if name not in used and name not in key]
        return Found(Embeddings(vectors, found), table.layout, used, key, passed_over)


def _as_ids(values: list[str]) -> tuple[str, ...]:
    """Ids that were stacked beside floats are written as floats."""
    if all(map(_WHOLE.fullmatch, values)):
        return tuple(f"{float(value):.0f}" for value in values)
    return tuple(values)


def _header(lines: Sequence[str]) -> Header | None:
    """The line above the first row of numbers, or else the columns' places as their names."""
    for separator in dict.fromkeys(("\t", ";", "|", *SEPARATORS)):
        rows = [
            (n, fields_of(uncommented(line), separator)) for n, line in enumerate(lines) if line
        ]
        for place, (number, first) in enumerate(rows):
            if not _is_data([fields for _, fields in rows[place:]]):
                continue
            line, above = rows[place - 1]
            # A title fills only the first column.
            if place and any(above[1:]):
                return Header(above, separator, line)
            names = [f"column {n + 1}" if _is_vector(v) else str(n) for n, v in enumerate(first)]
            return Header(names, separator, number, is_written=False)
    return None


def _is_data(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is data. pandas heads its columns 0, 1, 2, and MATLAB 1, 2, 3."""
    filled = list(filter(None, rows[0]))
    numbers = list(filter(is_number, filled))
    if len(filled) < 2 or any(map(_is_vector, filled)):
        return len(filled) > 1
    if all(re.fullmatch(MISSING, value) for value in filled[1:]):
        return True
    starts = (0, 1) if any(_is_fraction(value) for row in rows[1:] for value in row) else (0,)
    counts = [[str(n) for n in range(start, start + len(numbers))] for start in starts]
    # A row of the table's width with a fraction in it is data, whatever else it holds.
    fractions = sum(map(_is_fraction, filled)) + (len(rows[0]) == len(rows[-1]) == len(filled))
    return (2 * len(numbers) > len(filled) or fractions > 1) and numbers not in counts


def _is_vector(text: str) -> bool:
    parts = re.split(r"[\s,;|]+", _WRAPPERS.sub(" ", text[:1000]).strip(" ,"))
    parts = parts[:-1] if len(text) > 1000 else parts
    is_listed = len(parts) > 1 or text.startswith("[")
    return is_listed and not is_number(text) and all(map(is_number, parts))


def _is_mostly_vectors(values: Sequence[str]) -> bool:
    filled = [value for value in values if value != "[]"]
    if not filled or not any(mark in filled[0] for mark in " ,;|"):
        return False
    return 2 * sum(map(_is_vector, filled)) > len(filled)


def _is_fraction(text: str) -> bool:
    """In any script's signs, so that a number which cannot be read is still no name."""
    if is_number(text):
        return float(text.replace(",", ".").replace("−", "-")) % 1 > 0
    return bool(re.fullmatch(r"\W?\d*[.,]\d+([eE]\W?\d+)?\W?", text))


def _families(names: Sequence[str], skip: Sequence[str]) -> dict[str, list[int]]:
    """Columns such as dim_0, dim_1, … under the name `dim_*`, in the order of their numbers."""
    found = defaultdict(list)
    for column, name in enumerate(names):
        if name not in skip and (match := _NUMBERED.fullmatch(name)):
            found[f"{match[1].casefold()}*"].append((int(match[2]), column))
    return {name: [c for _, c in sorted(own)] for name, own in found.items() if len(own) > 1}


def _without_ids(
    table: Table, columns: list[int], samples: dict[str, list[str]]
) -> tuple[list[int], list[int]]:
    """Unnamed outer columns are no dimensions if they hold text or distinct whole numbers."""
    fractions = [c for c in columns if any(map(_is_fraction, samples[table.columns[c]]))]

    def is_id(column: int) -> bool:
        if column in fractions:
            return False
        values = numbers_or_nan(table, column, may_group=False)
        if np.isnan(values).any():
            return True
        is_distinct = len(np.unique(values)) == len(values)
        return bool(fractions and is_distinct and (values >= 0).all() and not (values % 1).any())

    kept, edges = list(columns), []
    # A separator may end each line.
    if not table.holds(f"{table.as_text(kept[-1])} <> ''"):
        kept.pop()
    for edge in (0, -1):
        while len(kept) > 1 and is_id(kept[edge]):
            edges.append(kept.pop(edge))
    return kept, edges


def _id_among(table: Table, edges: list[int]) -> list[str]:
    """Beside a count of the rows, the other column."""
    counts = [np.arange(start, start + len(table.keep)) for start in (0, 1)]
    for count in counts if len(edges) > 1 else ():
        if np.array_equal(numbers_or_nan(table, edges[0], may_group=False), count):
            edges = edges[1:]
            break
    if len(names := [table.columns[column] for column in edges]) > 1:
        raise InputError(
            f"{table.name}: columns {' and '.join(names)} (counting from 0) could each hold the "
            "ids. Choose with `ids`."
        )
    return names


def _refuse_unread_vectors(table: Table, samples: dict[str, list[str]], *, is_guess: bool) -> None:
    """Where only their fractions speak for the dimensions, fainter signs count."""
    for name, values in samples.items():
        stem = _PACKING.sub("", simplify(name)) if is_guess else simplify(name)
        is_named = _VECTOR_NAME.fullmatch(stem) and not any(map(is_number, values))
        is_packed = (
            is_guess and len(set(map(len, values))) == 1 and all(map(_PACKED.fullmatch, values))
        )
        if is_named or is_packed or (values and all(map(_MANY_FRACTIONS.match, values))):
            raise InputError(
                f"{table.name}: column {name!r} seems to hold the vectors, but "
                f"{''.join(values[:1])[:60]!r} is no list of numbers. Save them as lists, or "
                "name the dimensions, as in `column='dim_*'` or `column='a,b,c'`."
            )


def _refuse_numbered_fields(table: Table, family: str, used: list[str], others: list[str]) -> None:
    """Whole numbers in address1 and address2 are no better a guess than fractions beside them."""
    stem = simplify(family)
    if (
        len(used) > _MOST_NUMBERED_FIELDS
        or len(stem) < 2
        or stem == "dim"
        or _VECTOR_NAME.fullmatch(stem)
    ):
        return
    if len(rivals := [n for n in others if _is_dimension(table, table.columns.index(n))]) > 1:
        raise InputError(
            f"{table.name}: the whole numbers in {family!r} and the fractions beside them could "
            f"each be the vectors. Choose with `column={family!r}` or "
            f"`column={','.join(rivals)!r}`."
        )


def _refuse_long_form(table: Table, used: list[str], key: list[str]) -> None:
    """Rows of id, dimension and value. Without a header, the dimension passes for a value."""
    ids = table.text(table.columns.index(key[0])) if key and len(used) <= 2 else []
    if ids and 2 * len(set(ids)) <= len(ids):
        raise InputError(
            f"{table.name}: column {key[0]!r} repeats its values, so each row seems to hold one "
            "entry of a vector. Save one row for each id, as with frame.pivot, or if these rows "
            f"are whole vectors, give `column={','.join(used)!r}`."
        )


def _is_dimension(table: Table, column: int) -> bool:
    """Among columns with unrelated names, those that hold fractions."""
    if table.kinds[column] in ("list", "time") or not simplify(table.columns[column]):
        return False
    values = numbers_or_nan(table, column, may_group=False)
    known = values[np.isfinite(values)]
    is_unread = 2 * sum(map(_is_fraction, own := sample(table, column))) > len(own)
    return is_unread or (2 * len(known) > len(values) and bool((known % 1).any()))


def _stack(table: Table, column: int) -> np.ndarray:
    listed = as_list(table, column, is_promised=True)
    lengths = table.fetch(f"coalesce(len({listed}), 0)")
    width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    if (lengths != width).any() or not width:
        table.refuse(int((lengths != width).argmax()), column, f"a list of {width} numbers")
    check_size(table.name, (len(lengths), width), 4)
    entry = f"unnest({listed})"
    entry = f"replace({entry}, '−', '-')" if table.kinds[column] == "text" else entry
    entries = table.fetch(f"coalesce(try_cast({entry} AS FLOAT), 'nan')")
    if np.isnan(entries).any():
        table.refuse(int(np.isnan(entries).argmax()) // width, column, "a list of numbers")
    return entries.reshape(-1, width)

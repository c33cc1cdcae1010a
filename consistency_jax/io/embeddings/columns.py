"""Tables in Parquet, CSV or JSON: one column of lists, or one column per dimension."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ...common.errors import InputError
from ...common.tabular.columns import simplify
from ...common.tabular.delimited import SEPARATORS, Header, top_rows
from ...common.tabular.lists import split_lists
from ...common.tabular.numbers import numbers_or_nan, read_numbers
from ...common.tabular.options import ReadOptions
from ...common.tabular.sources import open_table
from ...common.tabular.table import NULLS, Table, list_lengths
from .base import Embeddings, Found, check_size, choose, pick_ids

_WRAPPERS = re.compile(r"dtype=[\w.]+|[a-zA-Z][\w.]*\(|[][(){}'\"]|\.\.\.")
_VECTOR_NAME = r"(.*(emb(ed|edding)?|vec(tor)?|feature|factor|latent)s?|dim|.?)"
_PACKED_NAME = r"..+(bytes|blob|hex|b(ase)?64)|.*(emb|vec|latent|factor).*"
# Fractions inside some wrapper, or Hex or Base64 that is longer than the usual hashes.
_PACKED = re.compile(r"(?s)(<tf\.|[\w.]*[\[({])(.*?\d\.\d){2}.*|(\\x)?[A-Za-z\d+/=]{80,}")
_TOTAL = "The last row is the total of the others. Delete it."
_MOST_NUMBERED_FIELDS, _BARE = 7, "*"


def read_columns(path: Path, column: str | None, ids: str | None, options: ReadOptions) -> Found:
    with open_table(path, options, otherwise=_header) as table:
        table.load(*range(len(names := table.columns)))
        samples = {name: table.sample(c) for c, name in enumerate(names)}
        lists = [n for n in names if 2 * sum(map(_is_vector, samples[n])) > len(samples[n])]
        plain = [name for name in names if name not in lists]
        fractions = [n for n in plain if simplify(n) and _is_fractional(table, n, samples[n])]
        tables = {name: [name] for name in lists} | _families(plain)
        if column and column not in tables and set(column.split(",")) <= set(plain):
            tables[column] = column.split(",")
        # Whole numbers in address1 and address2 are no better a guess than fractions beside them.
        if not lists and fractions and not any(_is_plain(*t, fractions) for t in tables.items()):
            tables[",".join(fractions)] = fractions
        chosen = choose(path, list(tables), column)
        used, edges = tables[chosen], list[str]()
        if chosen == _BARE:
            used, edges = _without_ids(table, used, fractions)
        key = pick_ids(plain, chosen, ids, path)
        used = [name for name in used if name not in key]
        others = [name for name in plain if name not in used and samples[name]]
        if not key and ids is None:
            key = others if len(others) == 1 else edges
        if len(key) > 1:
            raise InputError(
                f"{path}: columns {' and '.join(key)} could each hold the ids. Choose with `ids`."
            )
        row_ids = _ids(table, names.index(key[0])) if key else None
        if chosen in lists:
            split_lists(table, place := names.index(chosen), is_promised=True)
            vectors = stacked(table, place, table.values[place])
        else:
            if not column:
                _check_guess(table, used, {n: samples[n] for n in others}, row_ids)
            vectors = np.empty((len(table.keep), len(used)), np.float32)
            for place, name in enumerate(used):
                vectors[:, place] = read_numbers(table, names.index(name), may_group=False)
            if len(vectors) > 3 and np.allclose(vectors[:-1].sum(0), vectors[-1], 1e-3, 0):
                table.refuse(len(vectors) - 1, names.index(used[0]), "a vector's", _TOTAL)
    passed_over = [name for name in names if name not in used and name not in key]
    return Found(Embeddings(vectors, row_ids), table.layout, used, key, passed_over)


def stacked(table: Table, column: int, lists: Any) -> np.ndarray:
    """The `lists` that a column holds, as rows of numbers."""
    lengths = list_lengths(lists)
    width = max(1, int(np.bincount(lengths[lengths > 0], minlength=1).argmax()))
    table.refuse_any(lengths != width, column, f"a list of {width} numbers")
    check_size(table.name, (len(lengths), width), 4)
    entry = "replace(v, '−', '-')" if lists.type.value_type == "string" else "v"
    numbers = table.sql(f"try_cast({entry} AS FLOAT)", pc.list_flatten(lists)).to_numpy()
    table.refuse_any(~np.isfinite(numbers).reshape(-1, width).all(1), column, "a list of numbers")
    return numbers.reshape(-1, width)


def is_number(text: str) -> bool:
    return bool(re.fullmatch(r"(?i)[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+−]?\d+)?|nan|inf)", text))


def _ids(table: Table, column: int) -> tuple[str, ...]:
    """Ids that were stacked beside floats are written as floats."""
    table.check_unrounded(column, ids := table.text(column))
    table.refuse_any(np.equal(ids, ""), column, "an id", "`ids='none'` takes the rows' numbers.")
    are_floats = all(re.fullmatch(r"\d+\.0+|\d\.\d+e\+\d+", name) for name in ids)
    return tuple(f"{float(name):.0f}" if are_floats else name for name in ids)


def _header(lines: Sequence[str], name: str) -> Header | None:
    """The line above the first row of numbers, or else the columns' places as their names."""
    for separator in dict.fromkeys(("\t", ";", "|", *SEPARATORS)):
        rows = [(n, next(top_rows([line], separator))) for n, line in enumerate(lines) if line]
        for place, (number, first) in enumerate(rows):
            if _is_data(first, rows[-1][1]):
                line, above = rows[place - 1]
                # A title fills only the first column.
                if place and any(above[1:]):
                    return Header(above, separator, line, above)
                names = [
                    f"column {n + 1}" if _is_vector(v) else str(n) for n, v in enumerate(first)
                ]
                return Header(names, separator, number)
    return None


def _is_data(row: Sequence[str], last: Sequence[str]) -> bool:
    """pandas heads its columns 0, 1, 2, and MATLAB 1, 2, 3."""
    filled, numbers = list(filter(None, row)), list(filter(is_number, row))
    if len(filled) < 2 or any(map(_is_vector, filled)) or set(filled[1:]) <= {*NULLS, "NA"}:
        return len(filled) > 1
    counts = [[str(n + start) for n in range(len(numbers))] for start in (0, _has_fractions(last))]
    # A row of the table's width with a fraction in it is data, whatever else it holds.
    is_full = len(filled) == len(last) and _has_fractions(filled)
    return (2 * len(numbers) > len(filled) or is_full) and numbers not in counts


def _is_vector(text: str) -> bool:
    parts = re.split(r"[\s,;|]+", _WRAPPERS.sub(" ", text[:1000]).strip(" ,"))
    parts = parts[:-1] if len(text) > 1000 else parts
    return len(parts) > 1 and not is_number(text) and all(map(is_number, parts))


def _has_fractions(texts: Sequence[str]) -> bool:
    """In any script's signs, so that a number which cannot be read is still no name."""
    numbers = (re.sub(r"^[^\w.,]|\W$", "", text).replace("−", "-") for text in texts)
    return any(is_number(n) and float(n.replace(",", ".")) % 1 > 0 for n in numbers)


def _is_fractional(table: Table, name: str, sample: list[str]) -> bool:
    """A sparse dimension may start with many zeros."""
    if _has_fractions(sample) or not all(map(is_number, sample)):
        return _has_fractions(sample)
    return bool((numbers_or_nan(table, table.columns.index(name), may_group=False) % 1 > 0).any())


def _families(names: Sequence[str]) -> dict[str, list[str]]:
    """Columns such as dim_0, dim_1, … under the name `dim_*`, in the order of their numbers."""
    families = defaultdict(list)
    for match in filter(None, map(re.compile(r"(.*?)(\d+)\]?").fullmatch, names)):
        families[f"{match[1].casefold()}*"].append((int(match[2]), match[0]))
    return {stem: [n for _, n in sorted(ns)] for stem, ns in families.items() if len(ns) > 1}


def _is_plain(stem: str, names: list[str], fractions: list[str]) -> bool:
    is_named = len(names) > _MOST_NUMBERED_FIELDS or re.fullmatch(_VECTOR_NAME, simplify(stem))
    return bool(is_named or set(names) & set(fractions))


def _without_ids(
    table: Table, names: list[str], fractions: list[str]
) -> tuple[list[str], list[str]]:
    """Unnamed outer columns are no dimensions if they hold text or distinct whole numbers."""
    # A separator may end each line.
    kept, edges = names[: None if any(table.text(table.columns.index(names[-1]))) else -1], {}
    for edge in (0, -1):
        while len(kept) > 1 and kept[edge] not in fractions:
            values = numbers_or_nan(table, table.columns.index(kept[edge]), may_group=False)
            is_distinct = fractions and values.min() >= 0 and len(np.unique(values)) == len(values)
            if not (np.isnan(values).any() or (is_distinct and not (values % 1).any())):
                break
            edges[kept.pop(edge)] = values[0] < 2 and (np.diff(values) == 1).all()
    # Beside a count of the rows, the ids are the other column.
    return kept, [name for name, is_count in edges.items() if not is_count] or list(edges)[:1]


def _check_guess(table: Table, used: list[str], others: dict[str, list[str]], ids: Any) -> None:
    """Prices must not pass for vectors that are packed, nested, or spread over several rows."""
    naming = f"To take the other columns, give `column={','.join(used)[:200]!r}`."
    nested = {name.rpartition(".")[0] for name in used if "separated" not in table.layout}
    suspects = [*filter(None, nested)] * (len(nested) > 1)
    for name, values in others.items():
        is_named = re.fullmatch(_PACKED_NAME, simplify(name)) and not any(map(is_number, values))
        suspects += [name] * bool(is_named or all(map(_PACKED.fullmatch, values)))
    for name in suspects:
        raise InputError(
            f"{table.name}: column {name!r} seems to hold the vectors, but not as lists. {naming}"
        )
    if len(used) < 2 or (ids and len(used) == 2 and 2 * len(set(ids)) <= len(ids)):
        raise InputError(
            f"{table.name}: each row seems to hold one entry of a vector. Save one row for each "
            f"id, as with frame.pivot. {naming}"
        )

"""Lists in a field, as Python, NumPy, R, Spark and PostgreSQL print them."""

import re

import numpy as np
import pyarrow.compute as pc

from .table import Table, is_missing, literal, matching

# What is left of records, pairs or inner lists that were cut at their commas.
_FRAGMENT = (
    r"""(?s)(\{\s*["']|\{.*[:=]|[\[(]\s*(["']|-?[\d.]+\s*(,|$))|:|\d+:( [-\d.]+)?$|\w+\(\w+=).*"""
)
_BRACKETED = r"(?s)^[\[({](.*)[\])}]$"
# array([1, 2], dtype=int32), c(1, 2) and WrappedArray(1, 2)
_CALL = r"(?s)^(?:[\w.]+\((\[.*\]|\{.*\}).*\)|(?:c|set|[lL]ist|\w*Array\w*)(\(.*\)))$"
_SCALAR = r"""\b(?:np\.\w+|tensor)\((''[^'']*''|"[^"]*"|[^()]*)\)"""


def split_lists(
    table: Table, column: int, separator: str | None = None, *, is_promised: bool = False
) -> bool:
    """Whether a column now holds lists: real ones, `[a, b]`, or plain text if promised."""
    if table.is_list(column):
        return True
    values = table.sample(column)
    lists = [value for value in values if re.match(_BRACKETED, value) or re.match(_CALL, value)]
    is_bracketed = 2 * len(lists) + bool(lists and is_promised) > len(values)
    if not (is_bracketed or is_promised or separator or table.columns[column].endswith("_seq")):
        return False
    text = table.as_text(table.values[column])
    if is_bracketed:
        inner = rf"regexp_replace(regexp_replace(v, '{_CALL}', '\1\2'), '{_SCALAR}', '\1', 'g')"
        inner = rf"regexp_replace(if(contains(v, '('), {inner}, v), '{_BRACKETED}', '\1')"
        text = table.sql(f"if({is_missing('v')}, '', {inner})", text)
    if separator and not is_bracketed:
        parts = f"list_filter(string_split(v, {literal(separator)}), lambda v: trim(v) <> '')"
    else:
        marks = "," if is_bracketed else "|;,"
        gap = next((m for m in marks if pc.any(pc.match_substring(text, m)).as_py()), r"\s")
        element = rf"""''[^'']*''|"[^"]*"|[^{gap}\s][^{gap}]*"""
        unquoted = r"""regexp_replace(trim(v), '(?s)^[''"](.*)[''"]$', '\1')"""
        parts = f"list_transform(regexp_extract_all(v, '{element}'), lambda v: {unquoted})"
    table.values[column] = table.sql(parts, text)
    return True


def check_elements(table: Table, column: int, labels: list[str], codes: np.ndarray) -> None:
    """Of a column whose lists were exploded."""
    for pattern, remedy in (
        (_FRAGMENT, "Its list holds records or lists. Save a plain list of names."),
        (r"\.\.\.", "NumPy shortens long arrays so when they are printed. Save them as lists."),
    ):
        table.refuse_any(matching(labels, pattern)[codes], column, "a name", remedy)

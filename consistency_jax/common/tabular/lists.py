"""Lists in a field, as Python, NumPy, R, Spark and PostgreSQL print them."""

import re

from .table import Table

MISSING = r"(?i)|none|null|nan|n/?a|<na>|\\n"
# What is left of records, pairs or inner lists that were cut at their commas.
FRAGMENT = r"""\{\s*["']|\{.*[:=]|[\[(]\s*(["']|-?[\d.]+\s*(,|$))|:|\d+:( [-\d.]+)?$|\w+\(\w+="""
FLATTEN = "Its list holds records or lists. Save a plain list of names."
_BRACKETED = r"(?s)^[\[({](.*)[\])}]$"
# array([1, 2], dtype=int32), c(1, 2) and WrappedArray(1, 2)
_CALL = r"(?s)^(?:[\w.]+\((\[.*\]|\{.*\}).*\)|(?:c|set|[lL]ist|\w*Array\w*)(\(.*\)))$"
_SCALAR = r"""\b(?:np\.\w+|tensor)\((''[^'']*''|"[^"]*"|[^()]*)\)"""


def sample(table: Table, column: int) -> list[str]:
    """The first values that are not missing, as text."""
    text = table.as_text(column)
    query = f"SELECT {text} FROM fields WHERE NOT regexp_full_match({text}, '{MISSING}') LIMIT 50"
    return [value for (value,) in table.database.sql(query).fetchall()]


def as_list(table: Table, column: int, *, is_promised: bool = False) -> str | None:
    """The expression for a column of lists: real ones, `[a, b]`, or plain text if promised."""
    inner = name = f"c{column}"
    if table.kinds[column] != "text":
        return name if table.kinds[column] == "list" else None
    values = sample(table, column)
    lists = [value for value in values if re.match(_BRACKETED, value) or re.match(_CALL, value)]
    if is_bracketed := 2 * len(lists) > len(values):
        if table.holds(f"contains({name}, '(')"):
            inner = rf"regexp_replace({name}, '{_CALL}', '\1\2')"
            inner = rf"regexp_replace({inner}, '{_SCALAR}', '\1', 'g')"
        inner = rf"regexp_replace({inner}, '{_BRACKETED}', '\1')"
        inner = f"if(regexp_full_match({name}, '{MISSING}'), '', {inner})"
    elif not is_promised:
        return None
    marks = "," if is_bracketed else "|;,"
    gap = next((mark for mark in marks if table.holds(f"contains({inner}, '{mark}')")), r"\s")
    element = rf"""''[^'']*''|"[^"]*"|[^{gap}\s][^{gap}]*"""
    unquoted = r"""regexp_replace(trim(v), '(?s)^[''"](.*)[''"]$', '\1')"""
    return f"list_transform(regexp_extract_all({inner}, '{element}'), lambda v: {unquoted})"

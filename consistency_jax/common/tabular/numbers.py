"""Numbers as any locale writes them."""

import numpy as np

from .table import Table

_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(\{0}\d{{3}})+(\{1}\d*)?$"
_BLANK_MARK = r"[ ''’\x{a0}\x{202f}](\d{3})"
_EITHER = r"^[-+]?[1-9]\d{0,2},\d{3}$"


def read_numbers(table: Table, column: int, *, may_group: bool = True) -> np.ndarray:
    values = numbers_or_nan(table, column, may_group=may_group)
    table.check(np.isfinite(values), column, "a number such as 4 or 3.5")
    return values


def numbers_or_nan(table: Table, column: int, *, may_group: bool = True) -> np.ndarray:
    """The whole column decides whether its commas are decimal or group thousands.

    If it cannot, that is an error, or without `may_group` a decimal comma.
    """
    name = f"c{column}"
    values = table.fetch(f"coalesce(try_cast({name} AS DOUBLE), 'nan')")
    if table.kinds[column] != "text" or not np.isnan(values).any():
        return values
    bare = rf"regexp_replace(replace({name}, '−', '-'), '{_BLANK_MARK}', '\1', 'g')"
    by_commas, by_points = (
        f"regexp_matches({bare}, '{_GROUPED.format(*marks)}')" for marks in (",.", ".,")
    )
    could_be_either = f"regexp_matches({bare}, '{_EITHER}')"
    has_decimal_comma = rf"regexp_matches({bare}, '^[-+]?[\d.]*,\d+([eE].*)?$') AND NOT {by_commas}"
    has_two_points = rf"{by_points} AND regexp_matches({bare}, '\..*\.')"
    is_decimal = table.holds(f"({has_decimal_comma}) OR ({has_two_points})")
    is_grouped = table.holds(f"{by_commas} AND NOT {could_be_either}")
    if not is_decimal and not is_grouped and table.holds(could_be_either):
        if may_group:
            row = int(table.fetch(could_be_either).argmax())
            remedy = "Its comma could be decimal or group thousands. Save it without either."
            table.refuse(row, column, "a clear number", remedy)
        is_decimal = True
    if is_decimal:
        plain = f"replace(if({by_points}, replace({bare}, '.', ''), {bare}), ',', '.')"
    else:
        plain = f"if({by_commas}, replace({bare}, ',', ''), {bare})"
    return table.fetch(f"coalesce(try_cast({plain} AS DOUBLE), 'nan')")

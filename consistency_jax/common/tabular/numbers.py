"""Numbers as any locale writes them."""

import numpy as np

from .table import Table, matching

_GROUPED = r"[-+]?[1-9]\d{{0,2}}(\{0}\d{{3}})+(\{1}\d*)?"
_BARE = r"regexp_replace(replace(v, '−', '-'), '[ ''’\x{a0}\x{202f}](\d{3})', '\1', 'g')"


def read_numbers(table: Table, column: int, *, may_group: bool = True) -> np.ndarray:
    values = numbers_or_nan(table, column, may_group=may_group)
    table.check(np.isfinite(values), column, "a number such as 4 or 3.5")
    return values


def numbers_or_nan(table: Table, column: int, *, may_group: bool = True) -> np.ndarray:
    """The whole column decides whether its commas are decimal or, if they may, group thousands."""
    if not np.isnan(values := table.floats("v", table.values[column])).any():
        if may_group and table.values[column].type == "string" and 10 <= values.max() < 1000:
            _check_points(table, column)
        return values
    bare = table.sql(_BARE, table.as_text(table.values[column]))
    by_commas, by_points = (f"regexp_full_match(v, '{_GROUPED.format(*m)}')" for m in (",.", ".,"))
    forms = (
        f"if({by_commas} AND ({may_group} OR contains(v, '.')), replace(v, ',', ''), v)",
        f"replace(if({by_points}, replace(v, '.', ''), v), ',', '.')",
    )
    readings = [table.floats(form, bare) for form in forms]
    if np.isnan(readings[1]).sum() >= np.isnan(table.floats("v", bare)).sum():
        return readings[0]
    remedy = "Its comma could be decimal or group thousands. Save it without either."
    return readings[table.best(readings, column, "a clear number", remedy)]


def _check_points(table: Table, column: int) -> None:
    """Among numbers such as 532, a point that three digits always follow may group thousands."""
    has_point = matching(texts := table.values[column], r".*\..*")
    if not has_point.all() and matching(texts.filter(has_point), r" *[1-9]\d?\d?\.\d{3} *").all():
        remedy = "Its point could be decimal or group thousands. Save it without either."
        table.refuse_any(has_point, column, "a clear number", remedy)

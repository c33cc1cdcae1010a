"""Times as numbers in the same order: a file's own numbers, or a date's seconds since 1970."""

import contextlib
import datetime
import re

import numpy as np

from ..errors import InputError, warn
from .numbers import numbers_or_nan
from .table import Table, summary

_ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_FILLERS = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|t|at|of")
_CLOCK = (
    r"(?i)(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?[\s\x{a0}\x{202f}]*(?:([ap])\.?m\.?)?"
    r"\s*(?:Z|UTC|GMT)?(?:([+-])(\d\d):?(\d\d)?)?"
)
_EXPECTED = "a time such as 978300760 or 2024-12-31 23:59:00"
_REMEDY = "`time_format` takes its pattern, and `time_column='none'` ignores the times."
_COMPACT = r"[0-3]\d[0-3]\d(19|20)\d\d", r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
_SAMPLE = 99


def read_times(table: Table, column: int) -> np.ndarray:
    """Whole numbers past 2⁵³, such as nanoseconds, are int64, since as floats they would tie."""
    table.check_whole(column)
    form, kind = table.reading.time_format, table.kinds[column]
    if kind == "text" and form is not None and form not in _ORDERS:
        times = _by_pattern(table, column, form)
    elif kind != "text" or _is_mostly_numbers(table, column):
        if form is not None:
            warn(f"`time_format` has no effect: {table.columns[column]!r} holds no dates as text.")
        if (whole := table.whole_numbers(column)) is not None:
            _warn_of_mixed_units(table, column, whole)
            return whole
        if kind == "time":
            times = table.fetch(f"coalesce(epoch(c{column}::TIMESTAMPTZ), 'nan')")
        else:
            times = numbers_or_nan(table, column)
            _warn_of_mixed_units(table, column, times)
    else:
        # DuckDB's cast is the fastest, but takes 01-02-03 for the year 1.
        is_iso = rf"regexp_matches(c{column}, '^\d{{4}}\D')"
        cast = f"if({is_iso}, epoch(try_cast(c{column} AS TIMESTAMPTZ)), NULL)"
        times = table.fetch(f"coalesce({cast}, 'nan')")
        if np.isnan(times).any():
            times = _days(table, column, form) + _clock(table, column)
    table.check(np.isfinite(times), column, _EXPECTED, _REMEDY)
    if 2**53 <= abs(times[table.keep]).max() < 2**63:
        whole = table.fetch(f"coalesce(try_cast(c{column} AS BIGINT), 0)")
        return whole if np.allclose(whole[table.keep], times[table.keep]) else times
    return times


def _warn_of_mixed_units(table: Table, column: int, times: np.ndarray) -> None:
    """Seconds of recent decades, times of a finer unit, and nothing between. A sample is enough."""
    # An odd step also meets rows that take turns.
    some = times[:: len(times) // 2**14 | 1]
    seconds, between, finer = np.histogram(some, (5e8, 4e9, 5e11, np.inf))[0]
    if seconds and finer and not between:
        warn(
            f"{table.name}: column {table.columns[column]!r} seems to mix seconds with "
            "milliseconds or a finer unit, which puts its rows out of order. Save it in one unit."
        )


def finer_order(table: Table, column: int) -> np.ndarray | None:
    """The rows by their fraction of a second, if it has more digits than a float of seconds."""
    text = table.as_text(column)
    top = f"(SELECT {text} AS v FROM fields LIMIT {_SAMPLE})"
    if not table.database.sql(rf"FROM {top} WHERE regexp_matches(v, '[.,]\d{{7}}')").fetchall():
        return None
    digits = rf"regexp_extract({text}, '[.,](\d+)\s*(Z|[A-Z]{{3}}|[-+][\d:]+)?$', 1)"
    return np.argsort(table.fetch(f"('0.' || {digits} || '0')::DOUBLE"), kind="stable")


def moment(text: str, times: np.ndarray) -> float:
    """A number as it is, or an ISO date in the unit that the size of `times` shows."""
    with contextlib.suppress(ValueError):
        return int(text) if text.isdecimal() else float(text)
    try:
        date = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is neither a number nor a date such as 2024-12-31.") from None
    latest = times.max()
    for pattern in ("%Y%m%d", "%Y%m%d%H%M%S"):
        scale = 10 ** (len(date.strftime(pattern)) - 4)
        if times.min() >= 1900 * scale and latest < 2100 * scale:
            return float(date.strftime(pattern))
    per_second = 1000 ** sum(latest > limit for limit in (1e11, 1e14, 1e17))
    return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() * per_second


def _is_mostly_numbers(table: Table, column: int) -> bool:
    first = table.database.sql(
        f"SELECT c{column} FROM fields WHERE c{column} <> '' LIMIT {_SAMPLE}"
    )
    pattern = r"[-+]?(\d*[.,]?\d+([eE][-+]?\d+)?|\d{1,3}(\W\d{3})+([.,]\d+)?)"
    values = [value for (value,) in first.fetchall()]
    ends_in_year, starts_with_year = (
        all(re.fullmatch(form, v) for v in values) for form in _COMPACT
    )
    if ends_in_year and not starts_with_year:
        return False
    return 2 * sum(bool(re.fullmatch(pattern, value)) for value in values) >= len(values)


def _by_pattern(table: Table, column: int, pattern: str) -> np.ndarray:
    import duckdb

    if "%" not in pattern:
        raise InputError(
            f"`time_format` takes {', '.join(_ORDERS)} or a pattern such as '%d/%m/%Y %H:%M', "
            f"not {pattern!r}."
        )
    try:
        return table.fetch(f"coalesce(epoch(try_strptime(c{column}, $form)), 'nan')", form=pattern)
    except duckdb.Error as error:
        raise InputError(f"`time_format` {pattern!r}: {summary(error)}") from None


def _spelled_out(column: int) -> str:
    """Set the clock apart in 20240131T235900 and in a web server's 31/Jan/2024:23:59:00."""
    compact = rf"regexp_replace(c{column}, '^(\d{{8}})T(\d\d)(\d\d)(\d\d)', '\1 \2:\3:\4')"
    return rf"regexp_replace({compact}, '(/\d{{4}}):', '\1 ')"


def _days(table: Table, column: int, form: str | None) -> np.ndarray:
    """The start of each row's day. One order of day, month and year must fit the whole column."""
    dates, codes = table.codes(f"regexp_replace({_spelled_out(column)}, '{_CLOCK}', ' ')")
    orders = [_ORDERS[form]] if form else _ORDERS.values()
    readings = np.array(
        [[_day(date, order, is_chosen=bool(form)) for date in dates] for order in orders]
    )
    known = np.isfinite(readings) @ np.bincount(codes)
    best = readings[known == known.max()]
    differs = ~np.isclose(best, best[0], rtol=0, equal_nan=True).all(0)
    if differs.any():
        remedy = "Give `time_format='day-first'` or month-first."
        table.refuse(int(differs[codes].argmax()), column, "clear about day and month", remedy)
    return best[0][codes]


def _day(text: str, order: str, *, is_chosen: bool) -> float:
    words = [w for w in re.findall(r"\d+|[^\W\d]+", text.lower()) if not _FILLERS.fullmatch(w)]
    if len(words) == 1 and len(words[0]) == 8:
        year_first = re.fullmatch(_COMPACT[1], digits := words[0]) and (
            order == "ymd" or not re.fullmatch(_COMPACT[0], digits)
        )
        words = (
            [digits[:4], digits[4:6], digits[6:]]
            if year_first
            else [digits[:2], digits[2:4], digits[4:]]
        )
    if len(words) != 3:
        return np.nan
    if words[0].isdecimal() and len(words[0]) == 4:
        order = "ymd"
    elif not words[0].isdecimal() or not words[1].isdecimal():
        order = "dmy" if words[0].isdecimal() else "mdy"
    elif order == "ymd" and "-" not in text and not is_chosen:
        return np.nan
    year, month, day = (words[order.index(part)] for part in "ymd")
    named = [n for n, name in enumerate(_MONTHS, 1) if len(month) > 2 and name.startswith(month)]
    pattern = "%y %m %d %z" if len(year) == 2 else "%Y %m %d %z"
    try:
        written = f"{year} {named[0] if named else month} {day} Z"
        return datetime.datetime.strptime(written, pattern).timestamp()
    except ValueError:
        return np.nan


def _clock(table: Table, column: int) -> np.ndarray:
    """Seconds into the day, less the zone's offset."""
    hour, minute, second, zone_hour, zone_minute = (
        f"coalesce(try_cast(replace(p.{part}, ',', '.') AS DOUBLE), 0)"
        for part in ("h", "m", "s", "zh", "zm")
    )
    hours = f"if(p.half = '', {hour}, {hour} % 12 + 12 * (lower(p.half) = 'p')::INTEGER)"
    offset = f"if(p.sign = '-', -60, 60) * (60 * {zone_hour} + {zone_minute})"
    is_clock = f"{hour} <= 24 AND {minute} < 60 AND {second} < 61"
    names = ["h", "m", "s", "half", "sign", "zh", "zm"]
    parts = f"regexp_extract({_spelled_out(column)}, '{_CLOCK}', {names})"
    return table.database.sql(
        f"""SELECT if({is_clock}, 3600 * {hours} + 60 * {minute} + {second} - {offset}, 'nan') AS v
        FROM (SELECT {parts} AS p FROM fields)"""
    ).fetchnumpy()["v"]

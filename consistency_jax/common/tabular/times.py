"""Times as exact numbers in the same order, and how many of them make a second."""

import datetime
import re

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .numbers import numbers_or_nan
from .table import Table, literal, matching, whole_numbers

# Patterns for a date's words. The first hold in any order.
_CLEAR = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")
_ORDERS = {
    "day-first": ("%d %m %Y", "%d %m %y", "%d%m%Y"),
    "month-first": ("%m %d %Y", "%m %d %y", "%m%d%Y"),
    "year-first": ("%y %m %d",),
}
_FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|t|at|of")
_MONTH_ENDING = r"(?<=jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)[a-z]+"
_CLOCK = (
    r"(?i)(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?[\s\x{a0}\x{202f}]*(?:([ap])\.?m\.?)?"
    r"\s*(?:Z|UTC|GMT)?([+-]\d\d:?(?:\d\d)?)?"
)
_NUMBER = r"[-+]?(\d*[.,]?\d+([eE][-+]?\d+)?|\d{1,3}(\W\d{3})+([.,]\d+)?)"
_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?"
_YEAR_LAST = r"[0-3]\d[0-3]\d(19|20)\d\d"
_ROUNDED = r"\d([.,]\d{1,5})?E\+\d\d"
_REMEDY = "`time_format` takes its pattern, and `time_column='none'` ignores the times."
# Seconds at 1901, 1979 and 2099. Databases fill in 1900-01-01 or 9999-12-31 for no date at all.
_EARLIEST, _RECENT, _LATEST = -2.1774528e9, 3e8, 4.0709088e9
_EPOCH_EDGES = np.outer(1000.0 ** np.arange(4), (_RECENT, _LATEST)).ravel()


def read_times(table: Table, column: int) -> tuple[np.ndarray, int | None]:
    """The ticks, and the ticks in a second. That is None for numbers that are no real times."""
    values, form, sample = table.values[column], table.options.time_format, table.sample(column)
    _check_whole(table, column)
    are_numbers, *are_dates = (
        2 * matching(sample, form).sum() >= len(sample) for form in (_NUMBER, _COMPACT, _YEAR_LAST)
    )
    is_compact = any(are_dates)
    per_second: int | None = 1
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        ticks = table.floats("epoch(v)", values)
    elif form not in (None, *_ORDERS) and (pa.types.is_string(values.type) or is_compact):
        ticks, table.resolved["time_format"] = _by_pattern(table, column, str(form)), form
    elif are_numbers and not is_compact:
        whole = whole_numbers(values, np.int64)
        ticks = numbers_or_nan(table, column) if whole is None else whole
        per_second = _epoch_unit(ticks)
        if matching(sample, _ROUNDED).any() and pa.types.is_string(values.type):
            remedy = "A spreadsheet has rounded it. Save the times with all their digits."
            table.check(~matching(values, _ROUNDED), column, "an exact time", remedy)
    else:
        ticks = _dates(table, column)
    table.check(np.isfinite(ticks), column, "a time such as 978300760 or 2024-12-31 23:59", _REMEDY)
    if per_second:
        # A time in a coarser unit would sort before all the others.
        is_good = (ticks > _EARLIEST * per_second) & (ticks < _LATEST * per_second)
        is_good &= per_second == 1 or (ticks < _RECENT) | (ticks > _LATEST * per_second / 1000)
        remedy = "It stands for no date, or the column mixes units, such as s and ms."
        table.check(is_good, column, "a time like the others", remedy)
    ticks = ticks if table.keep.all() else np.where(table.keep, ticks, 0)
    # As floats, nanoseconds would tie.
    if 2**53 <= ticks.max() < 2**63:
        return table.sql("coalesce(try_cast(v AS BIGINT), 0)", values).to_numpy(), per_second
    if per_second == 1 and any(re.search(r"[.,]\d{7}", value) for value in sample):
        digits = r"regexp_extract(v, '[.,](\d+)\s*(Z|[A-Z]{3}|[-+][\d:]+)?$', 1)"
        nanos = table.floats(f"rpad({digits}, 9, '0')", table.as_text(values))
        return np.round(ticks - nanos / 1e9).astype(np.int64) * 10**9 + nanos.astype(int), 10**9
    return ticks, per_second


def moment(text: str, per_second: int | None) -> float:
    """A number or an ISO date, in ticks. An epoch number may have any unit."""
    try:
        if re.fullmatch(_NUMBER, text) and not (per_second and re.fullmatch(_COMPACT, text)):
            number = int(text) if text.isdecimal() else float(text)
            unit = _epoch_unit(np.array([number], float))
            if per_second and unit and unit != per_second:
                return number * per_second / unit
            return number
        date = datetime.datetime.fromisoformat(re.sub(r"^(\d{8})(\d)", r"\1T\2", text))
    except ValueError:
        raise InputError(f"{text!r} is neither a number nor a date such as 2024-12-31.") from None
    return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() * (per_second or 1)


def _epoch_unit(numbers: np.ndarray) -> int | None:
    """Ticks in a second, if the numbers are times of recent decades. A count would start lower."""
    # An odd step also meets rows that take turns. 0 stands for an unknown time.
    some = numbers[:: len(numbers) // 2**14 | 1]
    counts = np.bincount(_EPOCH_EDGES.searchsorted(some[some > 0]), minlength=9)
    power = int(counts[1::2].argmax())
    is_plain = 100 * counts[: 2 * power + 1 : 2].sum() < counts[1::2].sum()
    return 1000**power if is_plain else None


def _check_whole(table: Table, column: int) -> None:
    """Without a last line end, a last time that is shorter than all others shows a cut."""
    if table.may_be_cut and column == len(table.columns) - 1:
        lengths = table.floats("length(trim(v))", values := table.values[column])
        is_whole = lengths >= lengths[:-1].min(initial=np.inf if len(lengths) > 1 else 0)
        if lengths[0] >= 9 and re.fullmatch(r"\d+|\d{4}-.{0,13}", str(values[-1])):
            table.check(is_whole, column, "as long as the others", "The file seems cut short.")


def _by_pattern(table: Table, column: int, pattern: str) -> np.ndarray:
    if "%" not in pattern:
        raise InputError(
            f"`time_format` takes {', '.join(_ORDERS)} or a pattern such as '%d/%m/%Y %H:%M', "
            f"not {pattern!r}."
        )
    text = table.as_text(table.values[column])
    return table.floats(f"epoch(try_strptime(v, {literal(pattern)}))", text)


def _dates(table: Table, column: int) -> np.ndarray:
    """One order of day, month and year must fit the whole column."""
    # DuckDB's cast is the fastest, but takes 01-02-03 for the year 1.
    iso = "if(v::VARCHAR LIKE '____-__-%', epoch(try_cast(v::VARCHAR AS TIMESTAMPTZ)), NULL)"
    if not np.isnan(seconds := table.floats(iso, table.values[column])).any():
        table.resolved["time_format"] = table.options.time_format
        return seconds
    # Set the clock apart in 20240131T235900 and in a web server's 31/Jan/2024:23:59:00.
    compact = r"regexp_replace(v, '^(\d{8})T?(\d\d)(\d\d)(\d\d)', '\1 \2:\3:\4')"
    text = table.as_text(table.values[column])
    text = table.sql(rf"regexp_replace({compact}, '(/\d{{4}}):', '\1 ')", text)
    dates, codes = table.codes(table.sql(f"regexp_replace(v, '{_CLOCK}', ' ')", text))
    orders = [table.options.time_format] if table.options.time_format in _ORDERS else list(_ORDERS)
    if len(orders) > 1 and "-" not in dates[-1]:
        orders.remove("year-first")
    days = [np.array([_day(date, _ORDERS[str(o)]) for date in dates])[codes] for o in orders]
    remedy = "Give `time_format='day-first'` or month-first."
    best = table.best(days, column, "clear about day and month", remedy)
    if sum(np.array_equal(days[best], other, equal_nan=True) for other in days) == 1:
        table.resolved["time_format"] = orders[best]
    return days[best] + _clock(table, text)


def _day(text: str, patterns: tuple[str, ...]) -> float:
    words = re.findall(r"\d+|[^\W\d]+", re.sub(_MONTH_ENDING, "", text.lower()))
    date = " ".join(word for word in words if not _FILLER.fullmatch(word))
    for pattern in ["%Y%m%d"] if re.fullmatch(_COMPACT, date) else [*_CLEAR, *patterns]:
        try:
            return datetime.datetime.strptime(f"{date} Z", f"{pattern} %z").timestamp()
        except ValueError:
            continue
    return np.nan


def _clock(table: Table, text: pa.ChunkedArray) -> np.ndarray:
    """Seconds into the day, less the zone's offset."""
    parts = table.sql(f"regexp_extract(v, '{_CLOCK}', ['h', 'm', 's', 'half', 'zone'])", text)
    hour = "if(v.half = '', v.h::INT, v.h::INT % 12 + 12 * (lower(v.half) = 'p')::INT)"
    second = "if(v.s = '', '00', replace(v.s, ',', '.'))"
    clock = f"concat('1970-01-01 ', {hour}, ':', v.m, ':', {second}, v.zone)"
    return table.floats(f"if(v.h = '', 0, epoch(try_cast({clock} AS TIMESTAMPTZ)))", parts)

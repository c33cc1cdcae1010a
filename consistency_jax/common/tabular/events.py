"""Who met which item, and when: the rows of a log, from any source."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ..errors import InputError
from .columns import ITEM, RATING, TIME, USER, Role, is_plural, wanted
from .delimited import Header
from .numbers import read_numbers
from .options import Reading
from .sources import as_frame, open_table
from .table import BAD_ROWS, Table
from .times import read_times

NO_TIMES, ROW_ORDER = "none", "order"
_PLACE = "the order of the rows"


@dataclasses.dataclass(frozen=True)
class Log:
    """How to read a log. A column that is not named is found by its usual names."""

    user_column: str | None = None
    item_column: str | None = None
    time_column: str | None = None
    rating_column: str | None = None
    min_rating: float | None = None
    reading: Reading = dataclasses.field(default_factory=Reading)


@dataclasses.dataclass(frozen=True)
class Events:
    """`users` and `items` hold positions in the id lists, which may have unused entries."""

    user_ids: list[str]
    users: np.ndarray
    item_ids: list[str]
    items: np.ndarray
    times: np.ndarray | None
    dropped: dict[str, int]
    source: dict[str, Any]

    def after(self, earlier: "Events") -> "Events":
        """Times that are places go on counting from the file before."""
        if self.source["columns"].get("time") != _PLACE or earlier.times is None:
            return self
        return dataclasses.replace(self, times=self.times + earlier.times.max(initial=0) + 1)


def read_events(
    source: Any, log: Log, *, known: Collection[str] | None = None, skip_unknown: bool = False
) -> Events:
    """An item outside `known` is an error, or with `skip_unknown` a dropped row."""
    user, item = USER.named(log.user_column), ITEM.named(log.item_column)
    if sparse.issparse(source) and (log.time_column or "").casefold() == ROW_ORDER:
        raise InputError(f"A matrix keeps no order of events for `time_column='{ROW_ORDER}'`.")
    source = _named_arrays(source, log.reading)
    header = wanted(user, item, is_log=True)
    if (log.time_column or "").casefold() == ROW_ORDER:
        header = dataclasses.replace(header, otherwise=_sequence_header)
    with open_table(source, header, log.reading) as table:
        columns = _load(table, user, item, log)
        user_ids, users = table.ids(columns["user"])
        item_ids, items = table.ids(columns["item"])
        times = read_times(table, columns["time"]) if "time" in columns else None
        filters = {"low rating": _is_liked(table, columns.get("rating"), log.min_rating)}
        if known is not None:
            is_known = np.array([name in known for name in item_ids])[items] | ~table.keep
            if not (is_known.all() or (skip_unknown and is_known.any())):
                remedy = (
                    "`ids` names the table's ids, and `skip_unknown=True` leaves such items out."
                )
                table.refuse(int(is_known.argmin()), columns["item"], "in the table", remedy)
            filters["unknown item"] = is_known
        described, keep = table.describe(**columns), table.keep
        if _is_in_order(table, log):
            times, described["columns"]["time"] = np.arange(len(keep)), _PLACE
    dropped = {BAD_ROWS: count} if (count := described["skipped"].get(BAD_ROWS)) else {}
    for why, passes in filters.items():
        dropped[why], keep = int((keep & ~passes).sum()), keep & passes
    times = None if times is None else times[keep]
    return Events(user_ids, users[keep], item_ids, items[keep], times, dropped, described)


def _load(table: Table, user: Role, item: Role, log: Log) -> dict[str, int]:
    """Load one row per event, and return each role's column."""
    columns = {"user": user.require(table), "item": item.require(table)}
    if columns["user"] == columns["item"]:
        raise InputError(
            f"{table.name}: column {table.columns[columns['user']]!r} cannot be both the user and "
            f"the item. Name another with {user.argument} or {item.argument}."
        )
    if (log.time_column or "").casefold() != NO_TIMES and not _is_in_order(table, log):
        time = TIME.named(log.time_column).find(table)
        columns |= {} if time is None else {"time": time}
    if log.min_rating is not None or log.rating_column is not None:
        rating = RATING.named(log.rating_column).require(table)
        columns |= {} if log.min_rating is None else {"rating": rating}
    table.load(*columns.values())

    def as_list(column: int) -> str | None:
        name = table.columns[column]
        is_sequence = re.search(r"_seq\s*$", name) or (
            column == columns["item"] and is_plural(name)
        )
        return table.as_list(column, is_promised=bool(is_sequence))

    if items := as_list(columns["item"]):
        beside = [column for role, column in columns.items() if role not in ("user", "item")]
        lists = {column: found for column in beside if (found := as_list(column))}
        table.explode({columns["item"]: items} | lists)
    return columns


def _sequence_header(lines: Sequence[str]) -> Header | None:
    """Papers on sequences share their logs as bare `user item` lines."""
    is_bare = all(re.fullmatch(r"\d+ \d+ *", line) for line in lines if line)
    return Header(("user", "item"), " ", is_written=False) if is_bare else None


def _is_in_order(table: Table, log: Log) -> bool:
    """Whether a row's place is its time. A column of that name comes first."""
    is_asked = (log.time_column or "").casefold() == ROW_ORDER
    return is_asked and not TIME.named(log.time_column).matches(table.columns)


def _is_liked(table: Table, column: int | None, least: float | None) -> np.ndarray:
    if column is None or least is None:
        return np.ones_like(table.keep)
    ratings = read_numbers(table, column)
    if not (ratings >= least).any():
        raise InputError(
            f"The filter leaves nothing: no rating in {table.name} reaches {least:g}; the highest "
            f"is {np.nanmax(ratings):g}. Lower `min_rating`."
        )
    return ratings >= least


def _named_arrays(source: Any, reading: Reading) -> Any:
    """Columns by name, for the sources that have no names."""
    if sparse.issparse(source):
        pairs = sparse.coo_array(source, copy=True)
        pairs.sum_duplicates()
        pairs.eliminate_zeros()
        return {"user": pairs.row, "item": pairs.col, "rating": pairs.data.astype(float)}
    if isinstance(source, tuple):
        arrays, names = source, reading.columns or ("user", "item", "time")[: max(len(source), 2)]
    elif hasattr(source, "ndim") and not hasattr(source, "columns") and not source.dtype.names:
        arrays, names = tuple(np.atleast_2d(source).T), reading.columns or ()
    elif reading.columns and not isinstance(source, str | Path):
        arrays, names = tuple(values for _, values in as_frame(source).items()), reading.columns
    else:
        return source
    if len(arrays) != len(names):
        raise InputError(
            f'Name these {len(arrays)} columns, as in columns=("user", "item", "time"). For a '
            "matrix of users × items, pass scipy.sparse.csr_array(matrix)."
        )
    return {
        name: np.asarray(array) if hasattr(array, "ndim") else array
        for name, array in zip(names, arrays, strict=True)
    }

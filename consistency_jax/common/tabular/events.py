"""Who met which item, and when: the rows of a log, from any source."""

import dataclasses
import math
import re
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ..errors import InputError, warn
from .columns import (
    ITEM,
    LABEL,
    LIKE,
    OUTCOME,
    RATING,
    TIME,
    USER,
    WEIGHT,
    Role,
    is_plural,
    simplify,
    wanted,
)
from .delimited import Header
from .files import check_file, parsing
from .limits import check_rows
from .lists import FLATTEN, FRAGMENT, as_list
from .numbers import numbers_or_nan, read_numbers
from .options import Reading
from .sources import as_frame, open_table
from .table import BAD_ROWS, Table
from .times import finer_order, read_times

NO_TIMES, ROW_ORDER = "none", "order"
PLACE, REPEATS = "the order of the rows", "the number of repeats"
_VALUES = "values"
_UNKNOWN = "`ids` names the table's ids, and `skip_unknown=True` leaves such items out."
_NO = r"(?i:[-−][\d.,].*|0([.,]0+)?|false|no|f|n|neg(ative)?|disliked?)"
_YES = r"(?i:\+?1([.,]0+)?|true|yes|t|y|)"
_PRAISE = r"(?i:pos(itive)?|liked?)"


@dataclasses.dataclass(frozen=True)
class Log:
    """How to read a log. A column that is not named is found by its usual names."""

    user_column: str | None = None
    item_column: str | None = None
    time_column: str | None = None
    rating_column: str | None = None
    min_rating: float | None = None
    """-inf keeps every row. None keeps all but those that a label or a sign marks as no like."""
    reading: Reading = dataclasses.field(default_factory=Reading)
    weight_column: str | None = None
    count_repeats: bool = False
    may_lack_ratings: bool = False
    """Whether a file without the rating's column is taken whole."""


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
    weights: np.ndarray | None = None

    def after(self, earlier: "Events") -> "Events":
        """Times that are places go on counting from the file before."""
        if self.source["columns"].get("time") != PLACE or earlier.times is None:
            return self
        return dataclasses.replace(self, times=self.times + earlier.times.max(initial=0) + 1)


def read_events(source: Any, log: Log, *, known: Collection[str] | None = None) -> Events:
    """An item outside `known` is an error."""
    user, item = USER.named(log.user_column), ITEM.named(log.item_column)
    header = wanted(user, item, is_log=True)
    source = _as_matrix(source)
    if (log.time_column or "").casefold() == ROW_ORDER:
        if sparse.issparse(source):
            raise InputError(f"A matrix keeps no order of events for `time_column='{ROW_ORDER}'`.")
        header = dataclasses.replace(header, otherwise=_sequence_header)
    with open_table(_named_arrays(source, log), header, log.reading) as table:
        if log.may_lack_ratings and not RATING.named(log.rating_column).matches(table.columns):
            if log.min_rating not in (None, -math.inf):
                warn(f"`min_rating` has no effect on {table.name}, which lacks the ratings.")
            log = dataclasses.replace(log, rating_column=None, min_rating=None)
        columns = _load(table, user, item, log)
        user_ids, users = table.ids(columns["user"])
        item_ids, items = table.ids(columns["item"], *[(FRAGMENT, FLATTEN)] * table.is_exploded)
        times, order = None, None
        if "time" in columns:
            times, order = read_times(table, columns["time"]), finer_order(table, columns["time"])
        filters = _liked(table, columns, log, is_matrix=sparse.issparse(source))
        if (weights := _weights(table, columns, filters)) is not None:
            filters["zero weight"] = weights > 0
        if known is not None:
            is_known = np.array([name in known for name in item_ids])[items] | ~table.keep
            if not is_known.all():
                table.refuse(int(is_known.argmin()), columns["item"], "in the table", _UNKNOWN)
        described, keep = table.describe(**columns), table.keep
        if _is_in_order(table, log):
            times, described["columns"]["time"] = np.arange(len(keep)), PLACE
    if weights is None and log.count_repeats:
        weights, described["columns"]["weight"] = np.ones(len(keep), np.float32), REPEATS
    dropped = {BAD_ROWS: count} if (count := described["skipped"].get(BAD_ROWS)) else {}
    for why, passes in filters.items():
        dropped[why], keep = int((keep & ~passes).sum()), keep & passes
    # Events of equal times keep the order that they have here.
    rows = order[keep[order]] if order is not None else slice(None) if keep.all() else keep
    times, weights = (None if own is None else own[rows] for own in (times, weights))
    return Events(user_ids, users[rows], item_ids, items[rows], times, dropped, described, weights)


def _load(table: Table, user: Role, item: Role, log: Log) -> dict[str, int]:
    """Load one row per event, and return each role's column."""
    columns = {"user": user.require(table), "item": item.require(table)}
    if columns["user"] == columns["item"]:
        raise InputError(
            f"{table.name}: column {table.columns[columns['user']]!r} cannot be both the user and "
            f"the item. Name another with {user.argument} or {item.argument}."
        )
    if (time := _time_column(table, log)) is not None:
        columns["time"] = time
    elif log.reading.time_format is not None:
        warn(f"`time_format` has no effect: no times are read from {table.name}.")
    if log.weight_column is not None:
        weight = WEIGHT.named(log.weight_column).require(table)
        for role in (role for role in ("user", "item") if columns[role] == weight):
            raise InputError(f"{table.name}: `weight_column` names the column of the {role}.")
        columns["weight"] = weight
    if log.min_rating is None:
        columns |= _verdict_column(table, log, taken=columns.values())
    elif log.min_rating > -math.inf:
        columns["rating"] = RATING.named(log.rating_column).require(table)
    table.load(*columns.values())

    def listed(column: int) -> str | None:
        name = table.columns[column]
        is_sequence = re.search(r"_seq\s*$", name) or (
            column == columns["item"] and is_plural(name)
        )
        return as_list(table, column, is_promised=bool(is_sequence))

    if items := listed(columns["item"]):
        is_history = item.chosen is None and simplify(table.columns[columns["item"]]) == "history"
        if is_history and len(table.ids(columns["user"])[0]) < len(table.keep):
            raise InputError(
                f"{table.name} has several rows for a user, so 'history' may only tell what came "
                f"before each. Name the items' column with {item.argument}."
            )
        beside = [c for role, c in columns.items() if role not in ("user", "item", "outcome")]
        lists = {column: found for column in beside if (found := listed(column))}
        table.explode({columns["item"]: items} | lists)
    return columns


def _time_column(table: Table, log: Log) -> int | None:
    if (log.time_column or "").casefold() == NO_TIMES or _is_in_order(table, log):
        return None
    time = TIME.named(log.time_column).find(table)
    is_clock = time is not None and simplify(table.columns[time]) == "time"
    if is_clock and log.time_column is None and "date" in map(simplify, table.columns):
        raise InputError(
            f"{table.name}: 'date' and 'time' could each be the time, or half of it. Join them, or "
            f"choose with {TIME.argument}."
        )
    typed = [name for name, kind in zip(table.columns, table.kinds, strict=True) if kind == "time"]
    if log.time_column is None and typed and (time is None or table.kinds[time] == "text"):
        warn(f"{table.name}: the times in {typed[0]!r} are not used. `time_column` names them.")
    return time


def _verdict_column(table: Table, log: Log, taken: Collection[int]) -> dict[str, int]:
    """Without `min_rating`, the column that could still mark a row as no like."""
    if log.rating_column is not None:
        rating = RATING.named(log.rating_column).require(table)
        if rating not in LABEL.matches(table.columns):
            warn("`rating_column` has no effect without `min_rating`.")
            return {}
        return {"label": rating}
    for role in (LABEL, LIKE, OUTCOME):
        for column in (c for c in role.matches(table.columns) if c not in taken):
            return {role.meaning: column}
    return {}


def _sequence_header(lines: Sequence[str]) -> Header | None:
    """Papers on sequences share their logs as bare `user item` lines."""
    is_bare = all(re.fullmatch(r"\d+ \d+ *", line) for line in lines if line)
    return Header(("user", "item"), " ", is_written=False) if is_bare else None


def _is_in_order(table: Table, log: Log) -> bool:
    """Whether a row's place is its time. A column of that name comes first."""
    is_asked = (log.time_column or "").casefold() == ROW_ORDER
    return is_asked and not TIME.named(log.time_column).matches(table.columns)


def _liked(
    table: Table, columns: dict[str, int], log: Log, *, is_matrix: bool
) -> dict[str, np.ndarray]:
    """The rows that pass, by the reason of the others. `columns` loses what had no effect."""
    least, passes = log.min_rating, {"low rating": np.ones_like(table.keep)}
    if least is not None and "rating" in columns:
        ratings = read_numbers(table, columns["rating"])
        if not (ratings >= least).any():
            raise InputError(
                f"The filter leaves nothing: no rating in {table.name} reaches {least:g}; the "
                f"highest is {np.nanmax(ratings):g}. Lower `min_rating`."
            )
        return {"low rating": ratings >= least}
    role = next((role for role in ("label", "outcome") if role in columns), "rating")
    if (column := columns.pop(role, None)) is None or table.kinds[column] == "list":
        return passes
    if not (is_no := table.matches(column, _NO)).any():
        return passes
    if is_matrix or (role == "label" and (is_no | table.matches(column, _YES)).all()):
        columns[role] = column
        return passes | {"marked as no like": ~is_no}
    if role == "outcome" and not (is_no | table.matches(column, f"{_YES}|{_PRAISE}")).all():
        return passes
    name, value = table.columns[column], table.value(int(is_no.argmax()), column)
    what, remedy = "0 or less", f"`min_rating` with `rating_column={name!r}` leaves them out."
    if value.isalpha():
        what, remedy = repr(value), "To leave them out, write 0 and 1 in a column named label."
    warn(f"{table.name}: {is_no.sum():,} rows whose {name!r} is {what} count as likes. {remedy}")
    return passes


def _weights(
    table: Table, columns: dict[str, int], filters: dict[str, np.ndarray]
) -> np.ndarray | None:
    """A row that a filter leaves out needs no weight."""
    if (column := columns.get("weight")) is None:
        return None
    values, is_used = numbers_or_nan(table, column), np.all(list(filters.values()), axis=0)
    is_weight = (values >= 0) & (values <= np.finfo(np.float32).max)
    table.check(is_weight | ~is_used, column, "a weight: a finite number of 0 or more")
    if not (weights := np.where(is_weight & is_used, values, 0).astype(np.float32)).any():
        raise InputError(f"{table.name}: every weight in {table.columns[column]!r} is 0.")
    return weights


def _as_matrix(source: Any) -> Any:
    """A matrix that SciPy saved. Any other source is passed on."""
    if not isinstance(source, str | Path) or Path(source).suffix.lower() != ".npz":
        return source
    check_file(Path(source), "")
    with parsing(source, "file of scipy.sparse.save_npz"), zipfile.ZipFile(source) as archive:
        check_rows(source, max(member.file_size for member in archive.infolist()) / 8)
        return sparse.coo_array(sparse.load_npz(source))


def _named_arrays(source: Any, log: Log) -> Any:
    """Columns by name, for the sources that have no names."""
    reading, is_weighted = log.reading, log.weight_column is not None
    if sparse.issparse(source):
        pairs = sparse.coo_array(source, copy=True)
        for bad in np.flatnonzero(~np.isfinite(pairs.data) | is_weighted & (pairs.data < 0))[:1]:
            raise InputError(
                f"The matrix holds {pairs.data[bad]} in row {pairs.row[bad]}, column "
                f"{pairs.col[bad]}. Store only the pairs that met."
            )
        pairs.sum_duplicates()
        pairs.eliminate_zeros()
        values = dict.fromkeys(("rating", _VALUES), pairs.data.astype(float))
        return {"user": pairs.row, "item": pairs.col, **values}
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

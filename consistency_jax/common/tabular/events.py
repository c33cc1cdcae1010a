"""Who met which item, and when: the rows of a log, from any source."""

import collections
import dataclasses
import functools
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ..errors import InputError, warn
from .columns import ITEM, RATING, TIME, USER, WEIGHT, Role, is_plural, may_date_events, simplify
from .files import check_file, parsing
from .kinds import counted_rows, kind_columns
from .limits import check_rows
from .lists import check_elements, split_lists
from .numbers import numbers_or_nan, read_numbers
from .options import NO_SEPARATOR, NO_TIMES, ROW_ORDER, ReadOptions
from .sources import open_table
from .table import BAD_ROWS, Table, matching
from .times import read_times
from .user_lines import NAMES, find_lines, load_lines

PLACE, REPEATS = "the order of the rows", "the number of repeats"
LOW_RATING, NO_LIKE = "low rating", "marked as no like"
_GAPS = r"[\s,;|]+"


@dataclasses.dataclass(frozen=True)
class Events:
    """Every row that names a user and an item. `users` and `items` are positions in the ids."""

    user_ids: list[str]
    item_ids: list[str]
    source: dict[str, Any]
    dropped: dict[str, int]
    per_second: int | None
    """How many ticks make a second, if they are real times."""
    users: np.ndarray
    items: np.ndarray
    ticks: np.ndarray | None
    """The times, exact: in the file's own unit, or as places."""
    weights: np.ndarray | None
    is_like: np.ndarray
    is_low: np.ndarray
    """Whether a row's rating is below the limit."""

    def settled(self, parts: np.ndarray | None = None) -> "Events":
        """The latest rating of a pair stands. Each of the `parts` is settled on its own."""
        if not self.is_low.any():
            return self
        pairs = self.users.astype(np.int64) * len(self.item_ids) + self.items
        pairs = pairs if parts is None else 3 * pairs + parts
        ordered = np.sort(pairs[is_rated := self.is_like | self.is_low])
        repeated = pa.array(ordered[1:][ordered[1:] == ordered[:-1]])
        rows = np.flatnonzero(is_rated & np.asarray(pc.is_in(pairs, repeated)))
        rows = rows[np.lexsort((rows if self.ticks is None else self.ticks[rows], pairs[rows]))]
        latest = rows[pairs[rows].searchsorted(pairs[rows], "right") - 1]
        is_low = self.is_low.copy()
        is_low[rows[self.is_low[latest]]] = True
        low = self.dropped | {LOW_RATING: int(is_low.sum())}
        return dataclasses.replace(self, is_like=self.is_like & ~is_low, is_low=is_low, dropped=low)


def read_events(source: Any, options: ReadOptions, refused: tuple[str, ...] = ()) -> Events:
    """`refused` holds an item, what it is not, and a remedy, for an error that names its line."""
    roles = _role(USER, options), _role(ITEM, options)
    lines, ticks, per_second = functools.partial(find_lines, options=options), None, None
    with open_table(_as_columns(source, options), options, *roles, otherwise=lines) as table:
        columns, kinds = _load(table)
        user_ids, users = table.ids(columns["user"])
        item_ids, items = _items(table, columns["item"])
        if "time" in columns:
            ticks, per_second = read_times(table, columns["time"])
        is_low = np.zeros_like(table.keep)
        if "rating" in columns:
            is_low = read_numbers(table, columns["rating"]) < options.min_rating
        is_like = counted_rows(table, kinds, table.keep & ~is_low)
        passes = {LOW_RATING: ~is_low, "kind of event" if options.events else NO_LIKE: is_like}
        weights = _weights(table, columns["weight"], is_like) if "weight" in columns else None
        passes |= {} if weights is None else {"zero weight": weights > 0}
        if refused:
            is_refused = is_like & (items == item_ids.index(refused[0]))
            table.refuse_any(is_refused, columns["item"], *refused[1:])
    source, is_like = _source(table, columns, per_second), table.keep
    ticks = np.arange(len(users)) if source["times"] == "places" else ticks
    if source["columns"].get("weight") == REPEATS:
        weights = np.ones(len(users), np.float32)
    dropped = {why: count for why, count in source["skipped"].items() if why == BAD_ROWS}
    for why, is_good in passes.items():
        dropped[why], is_like = int(np.count_nonzero(is_like & ~is_good)), is_like & is_good
    arrays: Any = users, items, ticks, weights, is_like, is_low & table.keep
    if not table.keep.all():
        arrays = [a if a is None else a[(users >= 0) & (items >= 0)] for a in arrays]
    dropped = {why: count for why, count in dropped.items() if count or why == LOW_RATING}
    return Events(user_ids, item_ids, source, dropped, per_second, *arrays)


def _role(role: Role, options: ReadOptions) -> Role:
    return role.named(getattr(options, role.option), is_preference=options.may_lack(role.option))


def _load(table: Table) -> tuple[dict[str, int], list[int]]:
    """Load one row per event. Returns each role's column, and those that may hold kinds."""
    if is_loaded := table.columns == NAMES:
        load_lines(table)
    options, rating = table.options, _role(RATING, table.options)
    # A count must not stand in for the ratings of an earlier file.
    rating = rating._replace(tiers=rating.tiers[:2]) if rating.is_preference else rating
    named = {role.meaning: _role(role, options).require(table) for role in (USER, ITEM)}
    optional = {"time": _time_column(table), "weight": _role(WEIGHT, options).find(table)}
    if options.min_rating in (None, -math.inf):
        # A name that has no effect must still exist.
        if options.rating_column and not options.inherited:
            rating.require(table)
    elif options.is_lenient and not rating.matches(table.columns):
        warn(f"`min_rating` has no effect: {table.name} lacks the ratings, so every row counts.")
    elif math.isnan(options.min_rating):
        raise InputError("The run was saved without its limit. Give `min_rating` again.")
    else:
        optional["rating"] = rating.require(table)
    columns = named | {role: column for role, column in optional.items() if column is not None}
    for role, other in (("item", "user"), ("weight", "user"), ("weight", "item")):
        if columns.get(role) == columns[other]:
            raise InputError(
                f"{table.name}: column {table.columns[columns[role]]!r} cannot be both the {other} "
                f"and the {role}. Name another with `{other}_column` or `{role}_column`."
            )
    kinds = kind_columns(table, [column for role, column in columns.items() if role != "weight"])
    if not is_loaded:
        table.load(*columns.values(), *kinds)
    name, separator = table.columns[item := columns["item"]], options.item_separator
    if separator != NO_SEPARATOR:
        split_lists(table, item, separator, is_promised=is_plural(name))
    if table.is_list(item):
        if options.item_column is None and simplify(name) == "history":
            remedy = "'history' may only tell what came before each row. Give `item_column`."
            is_again = np.bincount(users := table.codes(table.values[named["user"]])[1])[users] > 1
            table.refuse_any(is_again, named["user"], "a user with one row", remedy)
        for column in table.values.keys() - {columns["user"]}:
            split_lists(table, column)
        table.explode(item, "`events='all'` ignores a column of kinds." * bool(kinds))
    return columns, kinds


def _time_column(table: Table) -> int | None:
    """A column that is named `order` comes before the rows' order."""
    if table.options.asks(ROW_ORDER) or table.options.asks(NO_TIMES):
        named = TIME.named(ROW_ORDER).matches(table.columns)
        return named[0] if named and table.options.asks(ROW_ORDER) else None
    column, names = _role(TIME, table.options).find(table), list(map(simplify, table.columns))
    is_half = column is not None and names[column] == "time" and "date" in names
    if is_half and table.options.time_column is None:
        raise InputError(
            f"{table.name}: 'date' and 'time' could each be the time, or half of it. Join them, or "
            "choose with `time_column`."
        )
    # Without its times, a split would train on the future.
    for name in filter(may_date_events, table.dates if column is None else ()):
        raise InputError(
            f"{table.name}: column {name!r} holds dates. Give `time_column='{name}'` if they are "
            "those of the events, or else `time_column='none'`."
        )
    return column


def _items(table: Table, column: int) -> tuple[list[str], np.ndarray]:
    """Refuse fields that seem to hold several ids."""
    labels, codes = table.ids(column)
    table.resolved["item_separator"] = separator = table.options.item_separator
    if table.is_exploded:
        check_elements(table, column, labels, codes)
    elif not separator and (is_several := matching(labels, f".+{_GAPS}.+")).any():
        # Unlike titles, lists hardly repeat as a whole, while most of their parts do.
        parts = collections.Counter(p for label in labels for p in set(re.split(_GAPS, label)))
        is_pooled = 3 * sum(count > 1 for count in parts.values()) > 2 * len(parts)
        is_pooled &= len(codes) < 2 * len(labels) or len(parts) ** 2 < 2 * len(labels)
        is_list = is_several & (is_pooled or all(re.search(r"\d|^\w$", part) for part in parts))
        is_list |= is_several & (2 * matching(labels, r".*\S\|\S.*").sum() > len(labels))
        is_list |= matching(labels, r"""\[\s*(\d+|'.*'|".*")\s*,.*\]""")
        remedy = "For lists, give `item_separator=' '` or its like; else `item_separator='none'`."
        table.refuse_any(is_list[codes], column, "plainly one id", remedy)
        table.resolved["item_separator"] = NO_SEPARATOR
    return labels, codes


def _weights(table: Table, column: int, is_used: np.ndarray) -> np.ndarray:
    """A row that a filter leaves out needs no weight."""
    values = numbers_or_nan(table, column)
    is_weight = (values >= 0) & (values <= np.finfo(np.float32).max)
    remedy = f"`events='{table.columns[column]}=positive'` leaves such rows out."
    table.check(is_weight | ~is_used, column, "a weight: a finite number of 0 or more", remedy)
    return np.where(is_weight & is_used, values, 0).astype(np.float32)


def _source(table: Table, columns: dict[str, int], per_second: int | None) -> dict[str, Any]:
    options = table.options
    is_ordered = options.asks(ROW_ORDER) or (options.is_lenient and not options.asks(NO_TIMES))
    table.resolved["time_column"] = ROW_ORDER if is_ordered else NO_TIMES
    table.resolved["count_repeats"] = options.count_repeats
    table.resolved |= {f"{role}_column": table.columns[c] for role, c in columns.items()}
    source = table.describe(columns)
    source["times"] = "seconds" if per_second else "numbers" if "time" in columns else None
    if is_ordered and "time" not in columns:
        source["times"], source["columns"]["time"] = "places", PLACE
    if options.count_repeats and options.weight_column is None:
        source["columns"]["weight"] = REPEATS
    # JSON has no infinity. None lifts the limit of an earlier file.
    limit = options.min_rating if "rating" in columns else None
    source["options"]["min_rating"] = limit and float(limit)
    return source


def _as_columns(source: Any, options: ReadOptions) -> Any:
    """Columns by name, for a matrix. Any other source is passed on."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".npz":
        check_file(Path(source), "")
        with parsing(source, "file of scipy.sparse.save_npz"), zipfile.ZipFile(source) as archive:
            check_rows(source, max(member.file_size for member in archive.infolist()) / 8)
            source = sparse.coo_array(sparse.load_npz(source))
    if not sparse.issparse(source):
        return source
    if options.asks(ROW_ORDER):
        raise InputError(f"A matrix keeps no order of events for `time_column='{ROW_ORDER}'`.")
    pairs, is_weighted = sparse.coo_array(source, copy=True), options.weight_column is not None
    for bad in np.flatnonzero(~np.isfinite(pairs.data) | is_weighted & (pairs.data < 0))[:1]:
        place = f"row {pairs.row[bad]}, column {pairs.col[bad]}"
        raise InputError(
            f"The matrix holds {pairs.data[bad]} in {place}. Store only pairs that met."
        )
    pairs.sum_duplicates()
    pairs.eliminate_zeros()
    values = dict.fromkeys(("rating", "values"), pairs.data.astype(float))
    label = {"label": pairs.data > 0} if options.min_rating is None else {}
    return {"user": pairs.row, "item": pairs.col, **values, **label}

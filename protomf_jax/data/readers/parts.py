"""How a log is to be split, and its files merged into one set of interactions."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.tabular.events import Events
from consistency_jax.common.tabular.spellings import spelled_as
from consistency_jax.common.tabular.times import moment

from ..growth import places_in
from ..interactions import BY_DATE, NO_INTERACTIONS, REPEATED, Interactions, factorize
from ..left_out import LeftOut
from ..splits import GIVEN, LEAVE_ONE_OUT, PARTS, pair_matrix

# With one date, at least this share of the events before it come before validation too.
_TRAINED_FIRST = 0.85


class SplitRule(NamedTuple):
    is_asked: bool = False
    share: float | None = None
    time: str | None = None

    @classmethod
    def parse(cls, text: str | None) -> "SplitRule":
        kind, _, value = (part.strip() for part in (text or "").partition(":"))
        if text is None or text.lower() == LEAVE_ONE_OUT:
            return cls(text is not None)
        if kind.lower() == "time" and value:
            return cls(True, time=value)
        try:
            share = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
        except ValueError:
            share = math.nan
        if kind.lower() != "random" or not 0 < share < 1:
            raise InputError(
                f"`split` takes {LEAVE_ONE_OUT}, random:0.2 (a share between 0 and 1), "
                f"time:2024-06-01 or time:2024-05-01,2024-06-01, not {text!r}."
            )
        return cls(True, share=share)


def merged(
    files: dict[str, Events], rule: SplitRule, *, count_repeats: bool, described: Collection[str]
) -> tuple[Events, Interactions]:
    """All rows, and their likes. Held-out files make the split, unless another was asked for."""
    events, kind, parts = _joined(list(files.values())), GIVEN, None
    if rule.time is not None:
        kind, parts = BY_DATE, _by_time(events, rule.time)
    elif len(files) > 1 and not rule.is_asked:
        if "test" not in files:
            raise InputError("A validation file needs a `test_file` beside it.")
        numbers = [PARTS.index(name) for name in files]
        parts = np.repeat(numbers, [len(log.users) for log in files.values()])
    # A rating that comes in a later part must not change what trains.
    events = events.settled(parts)
    if not events.is_like.any():
        return events, dataclasses.replace(NO_INTERACTIONS, dropped=events.dropped)
    rows = slice(None) if events.is_like.all() else events.is_like
    whole = Interactions.from_codes(
        *(events.user_ids, events.users[rows], events.item_ids, events.items[rows]),
        None if events.ticks is None else events.ticks[rows],
        parts=None if parts is None else (kind, parts[rows]),
        weights=None if events.weights is None else events.weights[rows],
        count_repeats=count_repeats,
        described=described,
    )
    if events.weights is not None and not count_repeats and (repeats := whole.dropped[REPEATED]):
        warn(
            f"{repeats:,} rows repeat a pair, which keeps the weight of its first row. "
            "`count_repeats=True` adds their weights up."
        )
    per_second = 0 if events.source["times"] == "places" else events.per_second
    dropped = {**events.dropped, **whole.dropped}
    return events, dataclasses.replace(whole, dropped=dropped, per_second=per_second)


def left_out(events: Events, kept: Interactions) -> LeftOut:
    """The filters of `Interactions` drop whole users and items, so few rows need a look-up."""
    rows = np.flatnonzero(~events.is_like)
    if len(rows) or kept.matrix.shape != (len(events.user_ids), len(events.item_ids)):
        users = places_in(kept.user_ids, events.user_ids)
        items = places_in(kept.item_ids, events.item_ids)
        is_known = (users >= 0)[events.users] & (items >= 0)[events.items]
        if len(rows := rows[is_known[rows]]):
            is_known[rows] = kept.matrix[users[events.users[rows]], items[events.items[rows]]] > 0
        rows = np.flatnonzero(~is_known)
    shape = len(events.user_ids), len(events.item_ids)
    every, low, liked = (
        pair_matrix(events.users[some], events.items[some], shape)
        for some in (rows, rows[events.is_low[rows]], rows[events.is_like[rows]])
    )
    return LeftOut(tuple(events.user_ids), tuple(events.item_ids), every, low > liked)


def _joined(logs: list[Events]) -> Events:
    """One after the other. Times that are places go on counting from the file before."""
    if len(logs) == 1:
        return logs[0]
    fields: dict[str, Any] = {}
    for side in ("user", "item"):
        ids = [getattr(log, f"{side}_ids") for log in logs]
        for n, log in enumerate(logs[1:], 1):
            # A file that shares no id with the first may spell them all in another way.
            distinct = None if set(ids[0]).isdisjoint(ids[n]) else True
            ids[n] = spelled_as(ids[0], ids[n], log.source["file"], distinct, f"{side} ids")
        fields[f"{side}_ids"] = every = factorize(list(itertools.chain(*ids)))[0]
        codes = [places_in(every, ids[n])[getattr(log, f"{side}s")] for n, log in enumerate(logs)]
        fields[f"{side}s"] = np.concatenate(codes)
    for name in ("ticks", "weights", "is_like", "is_low"):
        columns = [getattr(log, name) for log in logs]
        fields[name] = None if any(c is None for c in columns) else np.concatenate(columns)
    units = {log.per_second for log in logs}
    if logs[0].source["times"] == "places":
        fields["ticks"] = np.arange(len(fields["is_like"]))
    elif len(units) > 1 and None not in units:
        seconds = [np.divide(log.ticks, log.per_second) for log in logs]  # type: ignore[arg-type]
        fields |= {"ticks": np.concatenate(seconds), "per_second": 1}
    dropped: collections.Counter[str] = collections.Counter()
    for log in logs:
        dropped.update(log.dropped)
    return dataclasses.replace(logs[0], **fields, dropped=dict(dropped))


def _by_time(events: Events, text: str) -> np.ndarray:
    if (times := events.ticks) is None:
        raise InputError(
            f"`split='time:{text}'` needs times. Name their column with `time_column`."
        )
    starts = [moment(date.strip(), events.per_second) for date in text.split(",", 1)]
    if len(starts) == 1 and len(earlier := times[times < starts[0]]):
        # Validation is as long as the test, unless that leaves too little before it.
        latest = np.quantile(earlier, _TRAINED_FIRST, method="higher")
        starts.insert(0, min(max(starts[0] - (times.max() - starts[0]), latest), earlier.max()))
    parts = (times >= starts[0]).astype(np.int8) + (times >= starts[-1])
    sizes = np.bincount(parts, minlength=3) if starts == sorted(starts) else [1, 0, 1]
    for part in (part for part, size in zip(PARTS, sizes, strict=True) if not size):
        raise InputError(
            f"`split='time:{text}'` ({starts[-1]:.0f}) leaves no events for the {part} part: the "
            f"times run from {times.min():.0f} to {times.max():.0f}."
        )
    return parts

"""How a log is to be split, and its files merged into one set of interactions."""

import collections
import dataclasses
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.tabular.events import Events
from consistency_jax.common.tabular.times import moment

from ..interactions import REPEATED, Interactions, factorize
from ..splits import GIVEN, LEAVE_ONE_OUT, PARTS, POINT_IN_TIME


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
                f"`split` takes {LEAVE_ONE_OUT}, random:0.2 (a share between 0 and 1) or "
                f"time:2024-06-01, not {text!r}."
            )
        return cls(True, share=share)


def merged(
    files: dict[str, Events],
    rule: SplitRule,
    *,
    count_repeats: bool,
    described: Collection[str] = (),
) -> Interactions:
    """Held-out files make the split, unless another was asked for: then all are pooled."""
    logs = list(files.values())
    users = _joined([(log.user_ids, log.users) for log in logs])
    items = _joined([(log.item_ids, log.items) for log in logs])
    times, weights = _of_all([log.times for log in logs]), _of_all([log.weights for log in logs])
    parts = None
    if rule.time is not None:
        parts = POINT_IN_TIME, _by_time(times, rule.time)
    elif len(files) > 1 and not rule.is_asked:
        if "test" not in files:
            raise InputError("A validation file needs a `test_file` beside it.")
        numbers = [PARTS.index(name) for name in files]
        parts = GIVEN, np.repeat(numbers, [len(log.users) for log in logs])
    whole = Interactions.from_codes(
        *users,
        *items,
        times,
        parts=parts,
        weights=weights,
        count_repeats=count_repeats,
        described=described,
    )
    if weights is not None and not count_repeats and (repeats := whole.dropped[REPEATED]):
        warn(
            f"{repeats:,} rows repeat a pair, which keeps the weight of its first row. "
            "`count_repeats=True` adds their weights up."
        )
    dropped: collections.Counter[str] = collections.Counter()
    for counts in (*(log.dropped for log in logs), whole.dropped):
        dropped.update(counts)
    return dataclasses.replace(whole, dropped=dict(dropped))


def _of_all(columns: list[np.ndarray | None]) -> np.ndarray | None:
    known = [column for column in columns if column is not None]
    if len(known) < len(columns):
        return None
    return known[0] if len(known) == 1 else np.concatenate(known)


def _joined(columns: list[tuple[list[str], np.ndarray]]) -> tuple[list[str], np.ndarray]:
    if len(columns) == 1:
        return columns[0]
    labels, codes = factorize([name for names, _ in columns for name in names])
    starts = np.cumsum([0, *(len(names) for names, _ in columns)])
    return labels, np.concatenate([codes[starts[n] + own] for n, (_, own) in enumerate(columns)])


def _by_time(times: np.ndarray | None, text: str) -> np.ndarray:
    if times is None:
        raise InputError(
            f"`split='time:{text}'` needs times. Name their column with `time_column`."
        )
    is_test = times >= (at := moment(text, times))
    if is_test.all() or not is_test.any():
        side = "before" if is_test.all() else "after"
        raise InputError(
            f"`split='time:{text}'` ({at:.0f}) has no events {side} it: the times run from "
            f"{times.min():.0f} to {times.max():.0f}."
        )
    return PARTS.index("test") * is_test.astype(np.int8)

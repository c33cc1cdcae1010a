"""Check a stored table on the host, and find the rows that deserve a remark."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..common.errors import InputError
from ..common.results import Result

_CHUNK_ENTRIES = 2**18
_MOST_THREADS = 16
_TINY_SHARE = 1e-12
_FLOAT32 = np.finfo(np.float32)


@dataclasses.dataclass(frozen=True)
class OddRows(Result):
    """Numbers of the rows that are valid, but often a sign of a fault upstream."""

    zero: np.ndarray
    tiny: np.ndarray
    """Not zero, but with no entry above 1e-12 of the table's largest."""
    repeated: np.ndarray
    """Equal to an earlier row."""


def check_layout(table: np.ndarray, least_rows: int = 2) -> None:
    """Refuse an array whose shape or type is not that of an embedding table."""
    if table.ndim != 2 or table.shape[1] == 0:
        raise InputError(f"A table must have shape (items, dimensions), not {table.shape}.")
    if not least_rows <= len(table) < 2**31:
        raise InputError(
            f"A table needs from {least_rows} to 2^31 − 1 rows; this one has {len(table):,}."
        )
    if not np.can_cast(table.dtype, np.longdouble):
        raise InputError(f"A table must hold real numbers, not {table.dtype}.")


class Inspection(NamedTuple):
    odd_rows: OddRows
    low: np.ndarray
    """Bounds on each column, which are tight if `by_column` was asked for."""
    high: np.ndarray
    mean: np.ndarray | None


def inspect_rows(table: np.ndarray, *, by_column: bool = False) -> Inspection:
    """One pass over the table. An entry that float32 cannot hold is an error."""
    largest, hashes = np.empty(len(table), np.float32), np.empty(len(table), np.uint64)
    mixers = np.random.default_rng(0).integers(2**64, size=table.shape[1], dtype=np.uint64) | 1
    size = max(1, _CHUNK_ENTRIES // table.shape[1])

    def inspect(start: int) -> tuple[np.ndarray, ...] | None:
        at = slice(start, start + size)
        rows = _as_seen(table[at])
        bits = rows.view(np.uint32)
        largest[at] = (bits & 0x7FFFFFFF).max(1).view(np.float32)
        hashes[at] = np.einsum("nd,d->n", bits, mixers)
        with np.errstate(invalid="ignore"):
            return (rows.min(0), rows.max(0), rows.sum(0, float)) if by_column else None

    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        columns = list(pool.map(inspect, range(0, len(table), size)))
    if not np.isfinite(largest).all():
        bad_rows = np.flatnonzero(~np.isfinite(largest))
        row = bad_rows[0]
        column = np.flatnonzero(~np.isfinite(_as_seen(table[row])))[0]
        raise InputError(
            f"Row {row}, column {column} holds {table[row, column]}, which is not a finite "
            f"float32 (counting from 0; rows affected: {len(bad_rows):,})."
        )
    if largest.max() < _FLOAT32.tiny and table.any():
        raise InputError(f"Every entry is below {_FLOAT32.tiny:.0e} in size. Scale the table up.")
    is_tiny = (largest > 0) & (largest < _TINY_SHARE * largest.max())
    odd = OddRows(np.flatnonzero(largest == 0), np.flatnonzero(is_tiny), _repeats(table, hashes))
    if not by_column:
        bound = np.full(table.shape[1], largest.max())
        return Inspection(odd, -bound, bound, None)
    low, high, total = np.stack(columns, 1)  # type: ignore[arg-type]
    figures = low.min(0), high.max(0), total.sum(0) / len(table)
    return Inspection(odd, *(figure.astype(np.float32) for figure in figures))


def as_float32(rows: np.ndarray) -> np.ndarray:
    """An entry that is too large becomes infinite without a warning: `inspect_rows` names it."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(rows, np.float32)


def _as_seen(rows: np.ndarray) -> np.ndarray:
    """The values that the search sees, with −0 as 0."""
    with np.errstate(invalid="ignore"):
        return as_float32(rows) + np.float32(0)


def _repeats(table: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(hashes)
    if not len(shared := np.unique(ordered[1:][ordered[1:] == ordered[:-1]])):
        return np.zeros(0, int)
    kinds = np.searchsorted(shared[:-1], hashes)
    suspects = np.flatnonzero(shared[kinds] == hashes)
    firsts = suspects[np.unique(kinds[suspects], return_index=True)[1]][kinds[suspects]]
    is_repeat, size = suspects != firsts, max(1, _CHUNK_ENTRIES // table.shape[1])
    for at in (slice(start, start + size) for start in range(0, len(suspects), size)):
        is_repeat[at] &= (_as_seen(table[suspects[at]]) == _as_seen(table[firsts[at]])).all(1)
    return suspects[is_repeat]

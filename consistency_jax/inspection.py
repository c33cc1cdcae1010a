"""Check a stored table on the host, and find the rows that deserve a remark."""

import dataclasses

import numpy as np

from .errors import InputError

_CHUNK_ENTRIES = 2**20
_TINY_SHARE = 1e-12
_FLOAT32 = np.finfo(np.float32)


@dataclasses.dataclass(frozen=True)
class OddRows:
    """Numbers of the rows that are valid, but often a sign of a fault upstream."""

    zero: np.ndarray
    tiny: np.ndarray
    """Not zero, but with no entry above 1e-12 of the table's largest."""
    repeated: np.ndarray
    """Equal to an earlier row."""


def check_layout(table: np.ndarray) -> None:
    """Refuse an array whose shape or type is not that of an embedding table."""
    if table.ndim != 2 or table.shape[1] == 0:
        raise InputError(f"A table must have shape (items, dimensions), not {table.shape}.")
    if not 2 <= len(table) < 2**31:
        raise InputError(f"A table needs from 2 to 2^31 − 1 rows; this one has {len(table):,}.")
    if not np.can_cast(table.dtype, np.longdouble):
        raise InputError(f"A table must hold real numbers, not {table.dtype}.")


def inspect_rows(table: np.ndarray) -> OddRows:
    """Find odd rows in one pass. An entry that float32 cannot hold is an error."""
    largest, hashes = np.empty(len(table), np.float32), np.empty(len(table), np.uint32)
    mixers = np.random.default_rng(0).integers(2**32, size=table.shape[1], dtype=np.uint32) | 1
    size = max(1, _CHUNK_ENTRIES // table.shape[1])
    for start in range(0, len(table), size):
        at = slice(start, start + size)
        rows = _as_float32(table[at])
        bits = rows.view(np.uint32)
        largest[at] = (bits & 0x7FFFFFFF).max(1).view(np.float32)
        hashes[at] = np.einsum("nd,d->n", bits ^ (bits >> 15), mixers)
    if not np.isfinite(largest).all():
        bad_rows = np.flatnonzero(~np.isfinite(largest))
        row = bad_rows[0]
        column = np.flatnonzero(~np.isfinite(_as_float32(table[row])))[0]
        raise InputError(
            f"Row {row}, column {column} holds {table[row, column]}, which is not a finite "
            f"float32 (counting from 0; rows affected: {len(bad_rows):,})."
        )
    if largest.max() < _FLOAT32.tiny and table.any():
        raise InputError(f"Every entry is below {_FLOAT32.tiny:.0e} in size. Scale the table up.")
    is_tiny = (largest > 0) & (largest < _TINY_SHARE * largest.max())
    return OddRows(np.flatnonzero(largest == 0), np.flatnonzero(is_tiny), _repeats(table, hashes))


def _as_float32(rows: np.ndarray) -> np.ndarray:
    """The values that the search sees, with −0 as 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(rows, np.float32) + np.float32(0)


def _repeats(table: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(hashes)
    suspects = np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    rows = np.ascontiguousarray(_as_float32(table[suspects]))
    firsts = np.unique(rows.view(f"V{4 * table.shape[1]}").ravel(), return_index=True)[1]
    return np.delete(suspects, firsts)

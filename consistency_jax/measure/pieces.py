"""Trials on a table in pieces: one for each device, and as many in turn as memory demands.

Counts of rivals add up over pieces, so only the members' rows need to be in one place.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ..common.arrays import ceil_div
from ..common.devices.sharding import BY_ROWS, on_host, over_devices, placed, placed_rows
from ..common.devices.sizes import sizes
from ..common.progress import Progress
from ..search.rivals import BlockIndex, Rivals, SetQueries, count_rivals
from ..search.similarity import Geometry
from .precision import retrieved_share
from .random_sets import trial_sets

_set_queries = jax.jit(SetQueries.from_sets)
_shares = jax.jit(retrieved_share)


class PieceTrials:
    """`compute` reads the table once for as many sets as it has room for the members of."""

    def __init__(
        self,
        key: PRNGKeyArray,
        table: np.ndarray,
        geometry: Geometry,
        max_k: int,
        sets: int,
        *,
        is_resident: bool,
    ) -> None:
        self.key, self.table, self.max_k = key, table, max_k
        row_bytes, share = 4 * table.shape[1], ceil_div(len(table), jax.device_count())
        turns = 1 if is_resident else ceil_div(share, max(1, sizes().piece_bytes // row_bytes))
        self.piece_rows = ceil_div(share, turns)
        self.starts = range(0, len(table), self.piece_rows * jax.device_count())
        self.room = min(len(table), sets * max_k, max(max_k, sizes().member_bytes // row_bytes))
        self.geometry, self.count = geometry, _counter(max_k)
        self.resident = [self._piece(0)] if is_resident else None

    def compute(self, k: np.ndarray, trial: np.ndarray, report: Progress) -> np.ndarray:
        sets, where = map(np.asarray, trial_sets(self.key, k, trial, len(self.table), self.max_k))
        # Beyond the room for members, the sets take turns.
        is_tight = self.room < len(self.table) and k.sum() > self.room
        turns = (np.cumsum(k) - k) // (self.room - self.max_k + 1) if is_tight else 0 * k
        found = np.zeros(len(k))
        for turn in np.unique(turns[k > 0]):
            own = turns == turn

            def report_pieces(done: int, pieces: int, own: np.ndarray = own) -> None:
                report(int(own.argmax() + own.sum() * done / pieces), len(k))

            found[own] = self._precisions(sets, where & own[:, None], report_pieces)[own]
        return found

    def _precisions(self, sets: np.ndarray, where: np.ndarray, report: Progress) -> np.ndarray:
        members, local = np.unique(sets[where], return_inverse=True)
        places = np.zeros_like(sets)
        places[where] = local
        rows = placed(self.table[np.resize(members, self.room)].astype(np.float32, copy=False))
        asked = _set_queries(rows, *placed((self.geometry, places, where)))
        needed = on_host(asked.places)
        rivals = Rivals(0 * needed, 0 * needed)
        for number, piece in enumerate(self.resident or map(self._piece, self.starts), 1):
            left = asked._replace(places=placed(np.maximum(needed - rivals.above, 0)))
            found = on_host(self.count((placed(self.geometry), rows, left), piece))
            rivals = Rivals(*(a + b.sum(0, np.int32) for a, b in zip(rivals, found, strict=True)))
            report(number, len(self.starts))
        return np.asarray(_shares(rivals, needed))

    def _piece(self, start: int) -> tuple[Array, Array]:
        """Each device's rows, and how many of them are no padding."""
        devices, size = jax.device_count(), self.piece_rows
        real = np.clip(len(self.table) - start - size * np.arange(devices), 0, size)
        rows = placed_rows(self.table[start : start + devices * size], devices * size)
        return rows, placed(real.astype(np.int32), BY_ROWS)


@functools.cache
def _counter(max_k: int) -> Any:
    def count(shared: tuple[Geometry, Array, SetQueries], piece: tuple[Array, Array]) -> Rivals:
        (geometry, members, asked), (rows, real) = shared, piece
        index = BlockIndex.from_table(rows, geometry, max_k, real[0])
        found = count_rivals(rows, index, members, asked)
        return jax.tree.map(lambda counts: jnp.expand_dims(counts, 0), found)

    return over_devices(count)

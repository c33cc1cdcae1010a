"""How much to do at once, and how much memory there is."""

from typing import NamedTuple

import jax

from ..errors import InputError
from .memory import host_bytes


class Sizes(NamedTuple):
    """A CPU wants pieces that fit its cache, and an accelerator pieces that fill it."""

    tile_rows: int
    """Rows in one matmul of a search."""
    scan_queries: int
    screen_sets: int
    rescore_sets: int
    gathered_rows: int
    """Rows that are gathered and scored in one step."""
    maxima: int
    """Block maxima held at a time."""
    sets_per_batch: int
    conditional_trials: int
    conditional_entries: int
    piece_bytes: int
    """Of a streamed table, per device."""
    member_bytes: int
    """Of the members' rows in one pass over a streamed table."""


_CPU = Sizes(4096, 512, 256, 16, 2**13, 5 * 2**24, 2**13, 256, 2**19, 2**26, 2**28)
_ACCELERATOR = Sizes(2**15, 4096, 4096, 1024, 2**20, 2**29, 2**15, 2**14, 2**26, 2**30, 2**31)


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def sizes() -> Sizes:
    return _CPU if is_cpu() else _ACCELERATOR


def device_bytes() -> int:
    """The memory of one device. A host's CPU devices share its memory."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"]
    return host_bytes() // jax.local_device_count()


def check_fits(job: str, needed: int, available: int, remedy: str) -> None:
    if needed > available:
        raise InputError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory, and there are "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )

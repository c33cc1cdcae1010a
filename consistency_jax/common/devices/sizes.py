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
    screen_rows: int
    """Rows in one matmul of an audit, which may stop after any of them."""
    screen_sets: int
    rescored_rows: int
    gathered_rows: int
    """Rows that are gathered and scored in one step."""
    longest_selection: int
    """Of more scores than this, the largest are selected in stages."""
    maxima: int
    """Block maxima held at a time."""
    sets_per_batch: int
    conditional_trials: int
    conditional_entries: int
    piece_bytes: int
    """Of a streamed table, per device."""
    member_bytes: int
    """Of the members' rows in one pass over a streamed table."""
    screens_coarsely: bool
    """Whether a search's first pass multiplies in bfloat16, and keeps a byte of each score."""
    skips_work: bool
    """Whether loops test what they can skip. On a GPU each such test waits for the host."""


_CPU = Sizes(
    tile_rows=4096,
    scan_queries=512,
    screen_rows=1024,
    screen_sets=256,
    rescored_rows=2**11,
    gathered_rows=2**13,
    longest_selection=2**31,
    maxima=2**25,
    sets_per_batch=2**15,
    conditional_trials=256,
    conditional_entries=2**21,
    piece_bytes=2**26,
    member_bytes=2**28,
    screens_coarsely=False,
    skips_work=True,
)
_ACCELERATOR = Sizes(
    tile_rows=2**15,
    scan_queries=4096,
    screen_rows=2**15,
    screen_sets=4096,
    rescored_rows=2**22,
    gathered_rows=2**20,
    longest_selection=1024,
    maxima=2**29,
    sets_per_batch=2**15,
    conditional_trials=2**14,
    conditional_entries=2**26,
    piece_bytes=2**30,
    member_bytes=2**31,
    screens_coarsely=True,
    skips_work=False,
)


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

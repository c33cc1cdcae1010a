"""How much to do at once, and how much memory there is."""

from typing import NamedTuple

import jax

from ..errors import InputError
from .memory import host_bytes


class Sizes(NamedTuple):
    """The defaults are for a CPU, whose pieces must fit its cache. An accelerator wants to fill."""

    tile_rows: int = 4096
    """Rows in one matmul of a search."""
    scan_queries: int = 512
    screen_rows: int = 1024
    """Rows in one matmul of an audit, which may stop after any of them."""
    screen_sets: int = 256
    rescored_rows: int = 2**11
    gathered_rows: int = 2**13
    """Rows that are gathered and scored in one step."""
    longest_selection: int = 2**31
    """Of more scores than this, the largest are selected in stages."""
    maxima: int = 2**25
    """Block maxima held at a time."""
    sets_per_batch: int = 2**15
    conditional_trials: int = 256
    conditional_entries: int = 2**21
    piece_bytes: int = 2**26
    """Of a streamed table, per device."""
    member_bytes: int = 2**28
    """Of the members' rows in one pass over a streamed table."""
    screens_coarsely: bool = False
    """Whether a search's first pass multiplies in bfloat16, and keeps a byte of each score."""
    skips_work: bool = True
    """Whether loops test what they can skip. On a GPU each such test waits for the host."""


_CPU = Sizes()
_ACCELERATOR = Sizes(
    tile_rows=2**15,
    scan_queries=4096,
    screen_rows=2**15,
    screen_sets=4096,
    rescored_rows=2**22,
    gathered_rows=2**20,
    longest_selection=1024,
    maxima=2**29,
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

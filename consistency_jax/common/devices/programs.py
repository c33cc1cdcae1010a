"""A bound on the compiled programs that a long-lived process keeps."""

import gc
import sys
from pathlib import Path

import jax

from .memory import give_back_freed

# Each program has about 130 memory mappings, and Linux ends a process that passes 65,530.
_MOST_MAPPINGS = 20_000


def limit_programs() -> None:
    """Drop them all once they are too many. Call it where shapes keep changing."""
    if (
        sys.platform == "linux"
        and Path("/proc/self/maps").read_bytes().count(b"\n") > _MOST_MAPPINGS
    ):
        jax.clear_caches()
        gc.collect()
        give_back_freed()

"""The memory that this process may use. Importing this does not import JAX."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MOST_ARENAS = -8  # M_ARENA_MAX in malloc.h


def host_bytes() -> int:
    """The least of the machine's memory and the limits of a container, Slurm and `ulimit -v`."""
    limits = [psutil.virtual_memory().total, *_group_limits(), _slurm_limit(), _address_limit()]
    return min(limit for limit in limits if limit > 0)


def spare_addresses() -> None:
    """Under `ulimit -v`, keep Arrow and glibc from reserving gigabytes that they never use."""
    if _address_limit() > 0:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_MOST_ARENAS, 1)


def give_back_freed() -> None:
    """glibc keeps what the compiler's threads have freed, which is hundreds of megabytes."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def _address_limit() -> int:
    return psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if sys.platform == "linux" else 0


def _group_limits() -> Iterator[int]:
    """Of this process's control group and those above it, in versions 2 and 1."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.is_file() else []
    owned = (line.split(":", 2) for line in lines)
    places = {name: place for _, names, place in owned for name in names.split(",")}
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        own = PurePosixPath(places.get(controller, "/").lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                yield int((_GROUPS / controller / group / name).read_text())


def _slurm_limit() -> int:
    """Slurm counts in MiB, and 0 stands for no limit."""
    node, cpu, cpus = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (node or cpu * cpus) * 2**20

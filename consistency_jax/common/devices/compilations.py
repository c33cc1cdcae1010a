"""How the commands compile, and their cache of programs. Importing this does not import JAX."""

import contextlib
import gc
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path

# Some hundreds of trainings of different shapes.
_MOST_BYTES = 2**30
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")
# The older emitter of CPU loops compiles in half the time. From jaxlib 0.11 its loops are slower.
_QUICK_FLAGS = (
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=1 "
    "--xla_cpu_prefer_vector_width=512"
)


def compile_quickly() -> None:
    """For commands that compile about as long as they run.

    A process that has JAX already is left alone: only its children would take the flags, and they
    would then round differently from it.
    """
    if "jax" in sys.modules:
        return
    # Imports and tracing make millions of objects, and each full collection walks them all.
    gc.set_threshold(100_000, 20, 100)
    flags = os.environ.get("XLA_FLAGS", "")
    if version("jaxlib").startswith("0.10."):
        os.environ["XLA_FLAGS"] = f"{_QUICK_FLAGS} {flags}"


def keep_compilations() -> None:
    """Name the folder before JAX is imported, unless the user has named their own."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = caches / "embedding-recommenders-jax"
        folder.mkdir(parents=True, exist_ok=True)
        trim(folder, _MOST_BYTES)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)


def trim(folder: Path, most_bytes: int) -> None:
    """Drop the programs that were used longest ago.

    JAX's own bound locks the folder at every read, and fails on what was cached without it.
    """
    found = []
    for path in folder.glob("*-cache"):
        with contextlib.suppress(OSError):  # Another command may be trimming too.
            own = path.stat()
            found.append((max(own.st_atime, own.st_mtime), own.st_size, path))
    for _, size, path in sorted(found, reverse=True):
        if (most_bytes := most_bytes - size) < 0:
            path.unlink(missing_ok=True)


def drop_unreadable(warning: str) -> bool:
    """Whether JAX warns of a cached program that it cannot read, such as one that was cut off.

    It never writes over a file, so those of that name go, and the program is cached anew.
    """
    found, folder = _UNREADABLE.match(warning), os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if not found or not folder:
        return False
    with contextlib.suppress(OSError):
        for path in Path(folder).glob(f"{found[1]}-*-cache"):
            path.unlink(missing_ok=True)
        return True
    return False

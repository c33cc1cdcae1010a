"""The commands' cache of compiled programs. Importing this does not import JAX."""

import contextlib
import os
from pathlib import Path

# Some hundreds of trainings of different shapes.
_MOST_BYTES = 2**30


def compile_quickly() -> None:
    """For commands that compile about as long as they run. It must come before JAX computes.

    XLA's older emitter of CPU loops takes half the time, and our kernels run as fast from it.
    """
    option = "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=1"
    if option not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{option} {flags}"


def keep_compilations() -> None:
    """Name the folder before JAX is imported, unless the user has named their own."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    import platformdirs

    folder = platformdirs.user_cache_path("embedding-recommenders-jax")
    with contextlib.suppress(OSError):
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

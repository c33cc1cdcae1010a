"""What one command reads and writes: it never replaces an input, nor shares an output."""

import contextlib
import contextvars
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from .errors import InputError


class _Claims(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: set[Path] = set()
        self.doomed: set[Path] = set()
        """Files that the command has said it will replace."""
        self.locked: dict[Path, set[str]] = {}


_CURRENT = contextvars.ContextVar[_Claims | None]("claims", default=None)


@contextlib.contextmanager
def claims() -> Iterator[None]:
    """The span of one command. Outside it, the functions below do nothing."""
    with _Claims() as own:
        own.callback(_CURRENT.reset, _CURRENT.set(own))
        yield


def claim_inputs(paths: Iterable[Path]) -> None:
    if (own := _CURRENT.get()) is not None:
        own.inputs |= (new := set(paths))
        _check_apart(new, own.doomed)


def inputs() -> set[Path]:
    own = _CURRENT.get()
    return {path.resolve() for path in own.inputs} if own else set()


def claim_outputs(folder: Path, names: Iterable[str]) -> None:
    """Keep other commands from writing these files until this one ends."""
    if (own := _CURRENT.get()) is None:
        return
    # Resolving also sees through `new/../log.csv`, where `new` is yet to be made.
    real, names = folder.resolve(), sorted(names)
    existing = {real / name for name in names if (real / name).exists()}
    _check_apart(own.inputs, existing)
    own.doomed |= existing
    # The locks of a sweep stand for its runs, which may be more than a process can hold open.
    if any(parent in own.locked for parent in real.parents):
        return
    for missing in reversed([path for path in (real, *real.parents) if not path.exists()]):
        missing.mkdir(exist_ok=True)
        own.callback(_remove_if_empty, missing)
    held = own.locked.setdefault(real, set())
    for name in (name for name in names if name not in held):
        try:
            own.enter_context(lock(real / f".{name}.lock"))
        except (BlockingIOError, FileExistsError):
            raise InputError(
                f"Another command is writing {folder / name}. Wait for it, or choose another place."
            ) from None
        held.add(name)


def note_replaced(folder: Path, names: Iterable[str]) -> None:
    """A command may read what it has written."""
    if (own := _CURRENT.get()) is not None:
        own.doomed -= {folder.resolve() / name for name in names}


def _check_apart(inputs: set[Path], outputs: set[Path]) -> None:
    for output in filter(os.path.exists, outputs):
        for path in (path for path in inputs if path.is_file() and path.samefile(output)):
            raise InputError(
                f"Writing {output} would replace an input of this command, {path}. "
                "Choose another `out`."
            )


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


@contextlib.contextmanager
def lock(path: Path) -> Iterator[bool]:
    """Yields whether the file system has locks. It frees those of a process that is killed."""
    if sys.platform == "win32":
        with os.fdopen(os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)):
            yield True
        return
    import fcntl

    has_locks = True
    while True:
        with path.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:
                has_locks = False  # As on some network file systems.
            # Its last holder may have removed the file since we opened it.
            if os.fstat(file.fileno()).st_nlink:
                try:
                    yield has_locks
                finally:
                    # The folder may have turned read-only, and a lock that stays does no harm.
                    with contextlib.suppress(OSError):
                        path.unlink()
                return

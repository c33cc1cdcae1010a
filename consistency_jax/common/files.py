"""Write results without ever leaving half a file, or replacing one unasked."""

import contextlib
import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .claims import claim_outputs, lock, note_replaced
from .devices.cluster import is_leader
from .errors import InputError
from .folders import outdated_by
from .progress import REMARKS
from .signals import uninterrupted

_WRITE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_SCRATCH = ".writing-"


def check_free(folder: Path, names: Sequence[str], *, overwrite: bool) -> None:
    """Refuse a folder that cannot take these files. Call it before long work, too."""
    if not is_leader():
        return
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"Cannot write into {folder}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write into {folder}: no permission, or {nearest} is read-only.")
    with writing(folder):
        claim_outputs(folder, names)
    _remove_abandoned(folder)
    for name in (*names, *outdated_by(folder, names)):
        if (path := folder.resolve() / name).is_dir():
            raise InputError(f"Cannot write {folder / name}: a folder has that name.")
        if os.path.lexists(path) and not overwrite:
            raise InputError(
                f"{folder / name} already exists. Choose another place, or pass `overwrite=True`."
            )


@contextlib.contextmanager
def staged(folder: Path, names: Sequence[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder. Once all is written, `names` move into `folder`, in order.

    What they outdate is removed. Of several processes, only the leader's files are kept.
    """
    if not is_leader():
        with scratch_folder() as scratch:
            yield scratch
        return
    check_free(folder, names, overwrite=overwrite)
    with writing(folder / names[0] if len(names) == 1 else folder):
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder) as scratch:
            yield scratch
            for name in names:
                _settle(scratch / name)
            # Another program may have taken a name meanwhile.
            check_free(folder, names, overwrite=overwrite)
            with uninterrupted():
                for name in outdated_by(folder, names):
                    (folder / name).unlink()
                    REMARKS.info(f"Removed {folder / name}, which belonged to the earlier result.")
                for name in names:
                    (scratch / name).replace(folder / name)
    note_replaced(folder, names)


def write_files(folder: Path, contents: Mapping[str, Any], *, overwrite: bool) -> list[str]:
    """Stage text, bytes, arrays, data frames, charts, or functions that write to a path."""
    import numpy as np

    with staged(folder, list(contents), overwrite=overwrite) as scratch:
        for name, content in contents.items():
            if isinstance(content, str | bytes):
                encoded = content.encode(errors="replace") if isinstance(content, str) else content
                (scratch / name).write_bytes(encoded)
            elif callable(content):
                content(scratch / name)
            elif name.endswith(".npy"):
                np.save(scratch / name, content)
            elif name.endswith(".csv"):
                content.to_csv(scratch / name, index=False, float_format="%.7g")
            else:
                content.savefig(scratch / name, dpi=200)
    return [str(folder / name) for name in contents]


def _settle(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    if path.suffix == ".npy":
        import numpy as np

        # `numpy.save` says nothing when the disk fills within an array's last few kilobytes.
        try:
            np.lib.format.open_memmap(path, mode="r")
        except ValueError:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A folder, in TMPDIR by default, that no interrupt leaves behind."""
    stack = contextlib.ExitStack()
    try:
        with uninterrupted():
            if parent is None:
                path = Path(tempfile.mkdtemp())
            else:
                # The lock comes first, so a folder whose lock is free has no living owner.
                path = parent.absolute() / f"{_SCRATCH}{uuid.uuid4().hex}"
                stack.enter_context(lock(path.with_suffix(".lock")))
                path.mkdir(0o700)
            stack.callback(shutil.rmtree, path, ignore_errors=True)
        yield path
    finally:
        with uninterrupted():
            stack.close()


def _remove_abandoned(folder: Path) -> None:
    """The scratch folders of processes that were killed."""
    for path in {path.with_suffix("") for path in folder.glob(f"{_SCRATCH}*")}:
        with contextlib.suppress(OSError), lock(path.with_suffix(".lock")) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(path)


@contextlib.contextmanager
def writing(place: object) -> Iterator[None]:
    """A full or read-only disk becomes an OSError that names `place`."""
    try:
        yield
    except Exception as error:
        if (number := write_fault(error)) is None:
            raise
        raise OSError(number, os.strerror(number), str(place)) from error


def write_fault(error: BaseException) -> int | None:
    """The number of a disk's fault. DuckDB, Orbax and safetensors give only its words."""
    if isinstance(error, InputError):
        return None
    text = str(error)
    # NumPy says only how much it could not write.
    if isinstance(error, OSError) and text.endswith(" written") and " requested " in text:
        return errno.ENOSPC
    own = getattr(error, "errno", None)
    found = next((n for n in _WRITE_FAULTS if n == own or os.strerror(n) in text), None)
    return found or (error.__cause__ and write_fault(error.__cause__)) or None

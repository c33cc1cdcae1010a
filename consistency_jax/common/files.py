"""Write results without ever leaving half a file, or replacing one unasked."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .devices.cluster import is_leader
from .errors import InputError


def check_free(folder: Path, names: Sequence[str], *, overwrite: bool) -> None:
    """Refuse a folder that cannot take these files. Call it before long work, too."""
    if not is_leader():
        return
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"Cannot write into {folder}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write into {folder}: no permission for {nearest}.")
    for path in (folder / name for name in names):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: a folder has that name.")
        if os.path.lexists(path) and not overwrite:
            raise InputError(
                f"{path} already exists. Choose another place, or pass `overwrite=True`."
            )


@contextlib.contextmanager
def staged(folder: Path, names: Sequence[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder. Once all is written, `names` move into `folder`, in order.

    Of several processes, only the leader's files are kept.
    """
    if not is_leader():
        with tempfile.TemporaryDirectory() as name:
            yield Path(name)
        return
    check_free(folder, names, overwrite=overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as name:
        scratch = Path(name)
        yield scratch
        for name in names:
            with (scratch / name).open("r+b") as file:
                os.fsync(file.fileno())
        for name in names:
            (scratch / name).replace(folder / name)

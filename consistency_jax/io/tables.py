"""Read an embedding table."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from ..errors import InputError
from ..inspection import check_layout


def load_table(path: str | Path) -> np.ndarray:
    """Map a `.npy` file of shape (items, dimensions), read-only. Nothing is unpickled."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the path of one .npy file.")
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty.")
    try:
        table = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, TokenError) as error:
        raise InputError(f"{path} {_diagnosis(str(error))}") from None
    try:
        check_layout(table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return np.asarray(table)


def _diagnosis(problem: str) -> str:
    if "mmap length" in problem or "EOF" in problem:
        return "is cut short: it ends before the table does."
    if "Python objects" in problem:
        return "holds pickled objects, which are never loaded. Save one array of numbers."
    return f"is not a .npy file as numpy.save writes one ({problem[:200]})."

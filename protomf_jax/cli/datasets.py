"""The data set that a command names."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from consistency_jax.errors import InputError

from ..io import SYNTHETIC

if TYPE_CHECKING:
    from ..data.dataset import Dataset


def read_dataset(
    data: Path, options: dict[str, Any], under: Sequence[str], over: Sequence[str]
) -> "Dataset":
    """`options` are those of `load_dataset`."""
    from ..data.readers import load_dataset
    from ..data.synthetic import synthetic_dataset

    if str(data) != SYNTHETIC or data.exists():
        dataset = load_dataset(data, **options)
    elif options:
        flag = next(iter(options)).replace("_", "-")
        raise InputError(f"--{flag} applies to files, not to the synthetic catalogue.")
    else:
        dataset = synthetic_dataset()
    if not under and not over:
        return dataset
    if dataset.groups is None:
        raise InputError("--under and --over need groups: give --item-file and --group-by.")
    return dataclasses.replace(dataset, groups=dataset.groups.compared(under=under, over=over))

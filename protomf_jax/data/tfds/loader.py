"""From a name to the frames of a TensorFlow data set."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import tensorflow_datasets as tfds

from consistency_jax.common.errors import InputError
from consistency_jax.common.tabular.layouts import Folder

from .movielens import ARCHIVES, download
from .records import read_split


def load_tfds(name: str) -> Folder | Path:
    """`movielens/1m` and its kin are downloaded. Any other data set must be prepared already."""
    family, _, config = name.lower().partition("/")
    # Progress is not a result.
    with contextlib.redirect_stdout(sys.stderr):
        if family == "movielens" and config in ARCHIVES:
            return download(config)
        builder = _prepared(name)
        parts = {split: read_split(builder, split) for split in builder.info.splits}
    family = "MovieLens" if builder.name == "movielens" else "TFDS"
    if {"train", "test"} <= set(parts) <= {"train", "validation", "test"}:
        return Folder(parts.pop("train"), family, **parts)
    return Folder(pd.concat(parts.values(), ignore_index=True), family)


def _prepared(name: str) -> Any:
    # TFDS itself looks at the variable only once.
    folder = os.environ.get("TFDS_DATA_DIR")
    try:
        if (Path(name) / "dataset_info.json").is_file():
            return tfds.builder_from_directory(name)
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=folder)
    except (tfds.core.DatasetNotFoundError, ValueError):
        own = ", ".join(f"movielens/{config}" for config in ARCHIVES)
        raise InputError(
            f"No prepared TFDS data set {name!r} is under TFDS_DATA_DIR (by default "
            f"~/tensorflow_datasets), nor is it a folder with dataset_info.json. Only {own} are "
            "downloaded."
        ) from None

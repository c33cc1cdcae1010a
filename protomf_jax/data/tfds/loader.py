"""From a name to the frames of a TensorFlow data set."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import requests
import tensorflow_datasets as tfds

from consistency_jax.common.errors import InputError
from consistency_jax.common.tabular.layouts import Folder

from .movielens import ARCHIVES, DESCRIPTIONS, MovielensByUser
from .records import read_split


def load_tfds(name: str) -> Folder:
    """`movielens/1m` and its kin are downloaded. Any other data set must be prepared already."""
    family, _, config = name.lower().partition("/")
    # Progress is not a result.
    with contextlib.redirect_stdout(sys.stderr):
        if family == "movielens" and config in ARCHIVES:
            return _movielens(config)
        builder = _prepared(name)
        parts = {split: read_split(builder, split) for split in builder.info.splits}
    family = "MovieLens" if builder.name == "movielens" else "TFDS"
    if {"train", "test"} <= set(parts) <= {"train", "validation", "test"}:
        return Folder(parts.pop("train"), family, **parts)
    return Folder(pd.concat(parts.values(), ignore_index=True), family)


def _movielens(config: str) -> Folder:
    builder = MovielensByUser(config=config, file_format="array_record", data_dir=_data_folder())
    url = ARCHIVES[config].url
    settings = tfds.download.DownloadConfig(try_download_gcs=False, force_checksums_validation=True)
    instead = "You can also download it yourself, and give the zip file as DATA."
    try:
        builder.download_and_prepare(download_config=settings)
    except tfds.download.download_manager.NonMatchingChecksumError:
        raise InputError(
            f"The download of {url} does not have the published size and SHA-256 checksum, so it "
            f"was not used. {instead}"
        ) from None
    except (requests.RequestException, tfds.download.DownloadError) as error:
        raise InputError(f"Cannot download {url} ({str(error)[:200]}). {instead}") from None
    described = {}
    for kind, columns in json.loads((builder.data_path / DESCRIPTIONS).read_text()).items():
        described[kind] = pd.DataFrame(columns)
        described[kind].attrs["name"] = f"{builder.name} {kind}"
    return Folder(read_split(builder, "train"), "MovieLens", **described)


def _data_folder() -> str | None:
    """TFDS itself looks at the variable only once."""
    return os.environ.get("TFDS_DATA_DIR")


def _prepared(name: str) -> Any:
    try:
        if (Path(name) / "dataset_info.json").is_file():
            return tfds.builder_from_directory(name)
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=_data_folder())
    except (tfds.core.DatasetNotFoundError, ValueError):
        own = ", ".join(f"movielens/{config}" for config in ARCHIVES)
        raise InputError(
            f"No prepared TFDS data set {name!r} is under TFDS_DATA_DIR (by default "
            f"~/tensorflow_datasets), nor is it a folder with dataset_info.json. Only {own} are "
            "downloaded."
        ) from None

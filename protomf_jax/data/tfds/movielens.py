"""MovieLens from its publisher's archives. The stock builder needs TensorFlow to prepare."""

import os
from pathlib import Path
from typing import NamedTuple

import requests
import tensorflow_datasets as tfds

from consistency_jax.common.errors import InputError

_SITE = "https://files.grouplens.org/datasets/movielens"


class Archive(NamedTuple):
    url: str
    size: int
    sha256: str


ARCHIVES = {
    "100k": Archive(
        f"{_SITE}/ml-100k.zip",
        4924029,
        "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    ),
    "1m": Archive(
        f"{_SITE}/ml-1m.zip",
        5917549,
        "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    ),
    "latest-small": Archive(
        f"{_SITE}/ml-latest-small.zip",
        978202,
        "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    ),
}


def download(config: str) -> Path:
    """The checked zip file, which TFDS keeps among its downloads."""
    url, size, sha256 = ARCHIVES[config]
    root = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    info = tfds.download.checksums.UrlInfo(tfds.core.utils.Size(size), sha256, Path(url).name)
    manager = tfds.download.DownloadManager(
        download_dir=root / "downloads",
        dataset_name="movielens_by_user",
        url_infos={url: info},
        force_checksums_validation=True,
    )
    try:
        return Path(manager.download(url))
    except tfds.download.download_manager.NonMatchingChecksumError:
        fault = "it does not have the published size and SHA-256 checksum"
    except (requests.RequestException, tfds.download.DownloadError) as error:
        fault = str(error)[:200]
    instead = "You can also download it yourself, and give the zip file as DATA."
    raise InputError(f"Cannot download {url} ({fault}). {instead}")

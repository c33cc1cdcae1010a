"""MovieLens from its publisher's archives. The stock builder needs TensorFlow to prepare."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow_datasets as tfds

from consistency_jax.common.tabular.files import unzipped
from consistency_jax.common.tabular.layouts import find_files
from consistency_jax.common.tabular.options import Reading
from consistency_jax.common.tabular.sources import Wanted, open_table

DESCRIPTIONS = "descriptions.json"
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
_COLUMNS = {"item_id": np.int64, "rating": np.float32, "timestamp": np.int64}


class MovielensByUser(tfds.core.GeneratorBasedBuilder):
    """One record per user, since a record per rating takes minutes per million."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in ARCHIVES]  # noqa: RUF012

    @tfds.core.utils.classproperty
    @classmethod
    def url_infos(cls) -> dict[str, Any]:
        return {
            url: tfds.download.checksums.UrlInfo(tfds.core.utils.Size(size), sha, Path(url).name)
            for url, size, sha in ARCHIVES.values()
        }

    def _info(self) -> Any:
        lists = {n: tfds.features.Tensor(shape=(None,), dtype=kind) for n, kind in _COLUMNS.items()}
        return tfds.core.DatasetInfo(
            builder=self,
            description="MovieLens ratings by user. Harper and Konstan, TiiS 2015; GroupLens.",
            homepage="https://grouplens.org/datasets/movielens/",
            features=tfds.features.FeaturesDict({"user_id": np.int64, **lists}),
        )

    def _split_generators(self, manager: Any) -> dict[str, Iterator]:
        with unzipped(Path(manager.download(ARCHIVES[self.builder_config.name].url))) as folder:
            files = dataclasses.asdict(find_files(folder))
            frames = {
                name: _frame(files[name]) for name in ("log", "items", "users") if files[name]
            }
        ratings = frames.pop("log").set_axis(["user_id", *_COLUMNS], axis=1)
        described = {name: frame.to_dict("list") for name, frame in frames.items()}
        # While it is prepared, this is a scratch folder that is then moved into place.
        (self.data_path / DESCRIPTIONS).write_text(json.dumps(described))
        return {"train": self._generate_examples(ratings.astype({"user_id": np.int64} | _COLUMNS))}

    def _generate_examples(self, ratings: pd.DataFrame) -> Iterator[tuple[int, dict[str, Any]]]:
        for user, own in ratings.groupby("user_id"):
            yield int(user), {"user_id": user, **{name: own[name].to_numpy() for name in _COLUMNS}}


def _frame(path: Path) -> pd.DataFrame:
    with open_table(path, Wanted(lambda names: True, "columns"), Reading()) as table:
        table.load(*range(len(table.columns)))
        return pd.DataFrame({name: table.text(c) for c, name in enumerate(table.columns)})

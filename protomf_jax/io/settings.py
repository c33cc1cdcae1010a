"""Training settings from a TOML file."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Any

from consistency_jax.errors import InputError, unknown_name

from ..training.config import TrainConfig

# These choose the data or the draw, so they are not settings of the model.
_FLAGS_ONLY = (
    *("min_user", "min_item", "min_rating", "seed", "split_seed", "item_file", "group_by"),
    *("under", "over", "user_column", "item_column", "time_column", "rating_column"),
    "item_file_id",
)


def load_config(path: str | Path | None, **overrides: Any) -> TrainConfig:
    """The settings in a file of `name = value` lines, less those that `overrides` replaces."""
    if path is None:
        return TrainConfig(**overrides)
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        written = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    valid = [field.name for field in dataclasses.fields(TrainConfig)]
    settings: dict[str, Any] = {}
    for name, value in written.items():
        setting = name.lower().replace("-", "_")
        if setting in _FLAGS_ONLY:
            flag = setting.replace("_", "-")
            raise InputError(f"{path}: {name} is not read from this file. Give it as --{flag}.")
        if setting not in valid:
            raise InputError(f"{path}: {unknown_name('setting', name, valid)}")
        if setting in settings:
            raise InputError(f"{path} sets {setting} twice.")
        settings[setting] = value
    try:
        return TrainConfig(**{**settings, **overrides})
    except InputError as error:
        source = f"{path} and the command line" if overrides else path
        raise InputError(f"In {source}: {error}") from None

"""Training settings from a TOML file."""

import dataclasses
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from consistency_jax.common.errors import InputError, unknown_name

from ..config.settings import TrainConfig
from ..names import READING
from .migrations import ADDED_SETTINGS

SETTINGS = tuple(field.name for field in dataclasses.fields(TrainConfig))
# These choose the data or the draw, so they are not settings of the model.
_FLAGS_ONLY = (*READING, "under", "over", "seed", "split_seed")


def load_config(path: str | Path | None, **overrides: Any) -> TrainConfig:
    """The settings in a file of `name = value` lines, less those that `overrides` replaces."""
    if path is None:
        return TrainConfig(**overrides)
    written = read_toml(Path(path))
    for name in written:
        if _plain(name) in _FLAGS_ONLY:
            flag = _plain(name).replace("_", "-")
            raise InputError(f"{path}: {name} is not read from this file. Give it as --{flag}.")
    settings = with_known_names(written, SETTINGS, str(path))
    # A sweep's winner lists every setting that its release had, though users may delete l2.
    is_complete = len({*settings, *ADDED_SETTINGS, "l2"}) == len(SETTINGS)
    settings = ADDED_SETTINGS | settings if is_complete else settings
    for name in ("model", "preset", "users") if is_complete else ():
        if _plain(overrides.get(name, str(settings[name]))) != _plain(str(settings[name])):
            raise InputError(
                f"{path} fixes every setting for {name} {settings[name]}. Drop --{name}."
            )
    try:
        return TrainConfig(**{**settings, **overrides})
    except InputError as error:
        source = f"{path} and the command line" if overrides else path
        raise InputError(f"In {source}: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None


def with_known_names(
    written: Mapping[str, Any], valid: Collection[str], source: str
) -> dict[str, Any]:
    """The same values under their valid names, whatever the case and the dashes."""
    values: dict[str, Any] = {}
    for name, value in written.items():
        if _plain(name) not in valid and isinstance(value, dict) and "low" not in value:
            raise InputError(
                f"{source}: remove the line [{name}]; settings stand at the top level."
            )
        if _plain(name) not in valid:
            raise InputError(f"{source}: {unknown_name('setting', name, valid)}")
        if _plain(name) in values:
            raise InputError(f"{source} sets {_plain(name)} twice.")
        values[_plain(name)] = value
    return values


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")

"""The public data sets of the experiments, with their filters and groups."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import typer

from protomf_jax import Dataset, load_dataset, synthetic_dataset


class _Source(NamedTuple):
    files: tuple[str, ...]
    origin: str
    under: tuple[str, ...] = ()
    over: tuple[str, ...] = ()


_SOURCES = {
    "ml-1m": _Source(
        ("ratings.dat", "movies.dat"),
        "Unpack MovieLens-1M from https://grouplens.org/datasets/movielens/1m/.",
        ("War", "Sci-Fi", "Western"),
        ("Drama", "Comedy"),
    ),
    "lfm-countries": _Source(
        ("listens.inter", "tracks.csv"),
        "They are the example data in the code of Lesota et al. (RecSys 2024), an excerpt of "
        "LFM-2b. listens.inter needs user and item columns; tracks.csv needs item_id and country.",
        ("BR", "NL", "PL"),
        ("US", "GB"),
    ),
    "lastfm-2k": _Source(
        ("user_artists.dat",),
        "Unpack hetrec2011-lastfm-2k from https://grouplens.org/datasets/hetrec-2011/.",
    ),
    "ml-latest-small": _Source(
        ("ratings.csv", "movies.csv"),
        "Unpack it from https://grouplens.org/datasets/movielens/latest/.",
    ),
}
NAMES = ("ml-1m", "lfm-countries")
QUICK = "synthetic"
_BUILT_IN = {QUICK: {"users": 200, "items": 200}, "demo": {}}


def load(name: str, root: Path) -> Dataset:
    """`root` holds a folder for each name. The synthetic data sets need no file."""
    if name in _BUILT_IN:
        return synthetic_dataset(**_BUILT_IN[name])
    require([name], root)
    source, folder = _SOURCES[name], root / name
    options: dict[str, Any] = {"path": folder}
    if name == "lastfm-2k":
        options = {"path": folder / source.files[0]}
    if name == "lfm-countries":
        log, items = (folder / file for file in source.files)
        options = {"path": log, "item_file": items, "group_by": "country"}
    dataset = load_dataset(**options, min_user=5, min_item=5)
    if dataset.groups is None:
        return dataset
    groups = dataset.groups.compared(under=source.under, over=source.over)
    return dataclasses.replace(dataset, groups=groups)


def require(names: list[str] | tuple[str, ...], root: Path) -> None:
    """Stop before any long work if a file is missing."""
    problems = []
    for name in names:
        if name in _BUILT_IN:
            continue
        if name not in _SOURCES:
            problems.append(f"Unknown data set {name!r}. Valid: {', '.join(_SOURCES)}.")
        elif not all((root / name / file).is_file() for file in _SOURCES[name].files):
            files = " and ".join(_SOURCES[name].files)
            problems.append(f"{root / name} must hold {files}. {_SOURCES[name].origin}")
    if problems:
        typer.echo("\n".join(problems), err=True)
        raise typer.Exit(2)

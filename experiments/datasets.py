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
    folder: str | None = None


_SOURCES = {
    "ml-1m": _Source(
        ("ratings.dat", "movies.dat"),
        "Unpack MovieLens-1M from https://grouplens.org/datasets/movielens/1m/.",
        ("War", "Sci-Fi", "Western"),
        ("Drama", "Comedy"),
    ),
    "ml-1m-sequences": _Source(
        ("ml-1m.txt",), "It is in the data folder of Kang and McAuley's SASRec repository."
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
    "lastfm-2k-countries": _Source(
        ("user_artists.dat", "artist_countries.tsv"),
        "The first is from hetrec2011-lastfm-2k; the second needs artistID and country.",
        ("BR", "NL", "PL"),
        ("US", "GB"),
        "lastfm-2k",
    ),
    "lfm-2b": _Source(
        ("tracks.tsv", "artist_countries.tsv"),
        "Use your own copy of LFM-2b, with its listening counts or events, and add a table of "
        "artist_name and country. The files may be compressed.",
        ("BR", "NL", "PL"),
        ("US", "GB"),
    ),
    "gowalla": _Source(
        ("train.txt", "test.txt"), "They are the fixed split in LightGCN's repository."
    ),
    "online-retail": _Source(
        ("transactions.parquet",),
        "Save the rows of Online Retail (UCI Machine Learning Repository) that name a customer.",
    ),
    "amazon-beauty": _Source(
        ("sequences.txt",), "It is Beauty.txt in the data folder of the S3-Rec repository."
    ),
    "ml-latest-small": _Source(
        ("ratings.csv", "movies.csv"),
        "Unpack it from https://grouplens.org/datasets/movielens/latest/.",
    ),
}
NAMES = ("ml-1m", "lfm-countries")
QUICK = "synthetic"
# As in the ProtoMF paper, equal times keep the order of the rows.
_FILE_ORDER = "ml-1m-file-order"
_BUILT_IN = {QUICK: {"users": 200, "items": 200}, "demo": {}}


def load(name: str, root: Path, **reading: Any) -> Dataset:
    """`root` holds a folder for each name. The synthetic data sets need no file.

    `reading` holds further options of `load_dataset`, such as `weight_column`.
    """
    if name in _BUILT_IN:
        return synthetic_dataset(**_BUILT_IN[name])
    if name == _FILE_ORDER:
        data = load("ml-1m", root, **reading)
        return dataclasses.replace(
            data, interactions=dataclasses.replace(data.interactions, ticks=None)
        )
    require([name], root)
    source, (folder, files) = _SOURCES[name], _found(name, root)
    options: dict[str, Any] = {"path": folder, "min_user": 5, "min_item": 5}
    if name == "lastfm-2k":
        options |= {"path": files[0]}
    if name == "online-retail":
        options = {"path": files[0], "events": "Quantity=positive"}
    if name in ("ml-1m-sequences", "amazon-beauty"):
        options = {"path": files[0], "time_column": "order"}
    if name.endswith("-countries"):
        options |= {"path": files[0], "item_file": files[1], "group_by": "country"}
    if name == "lfm-2b":
        options |= {"artist_file": files[1], "group_by": "country"}
    dataset = load_dataset(**({"path": folder} if name == "gowalla" else options) | reading)
    if dataset.groups is None:
        return dataset
    groups = dataset.groups.compared(under=source.under, over=source.over)
    return dataclasses.replace(dataset, groups=groups)


def _found(name: str, root: Path) -> tuple[Path, list[Path | None]]:
    """A data set's folder, and its files, compressed or not."""
    folder = root / (_SOURCES[name].folder or name)
    return folder, [min(folder.glob(f"{file}*"), default=None) for file in _SOURCES[name].files]


def require(names: list[str] | tuple[str, ...], root: Path) -> None:
    """Stop before any long work if a file is missing."""
    problems = []
    for name in names:
        if name in _BUILT_IN:
            continue
        if name not in _SOURCES:
            problems.append(f"Unknown data set {name!r}. Valid: {', '.join(_SOURCES)}.")
        elif None in (found := _found(name, root))[1]:
            files = " and ".join(_SOURCES[name].files)
            problems.append(f"{found[0]} must hold {files}. {_SOURCES[name].origin}")
    if problems:
        typer.echo("\n".join(problems), err=True)
        raise typer.Exit(2)

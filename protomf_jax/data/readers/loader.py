"""Read a log with its held-out files and descriptions, and filter it."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.tabular.events import read_events
from consistency_jax.common.tabular.files import unzipped
from consistency_jax.common.tabular.layouts import Folder, find_files
from consistency_jax.common.tabular.options import ReadOptions

from ...names import TFDS
from ..dataset import Dataset
from .descriptions import DESCRIBING, GroupOptions, describe
from .features import by_column_number, read_features
from .parts import SplitRule, left_out, merged

# The papers' protocol, which is the default for MovieLens alone.
_MOVIELENS_MIN_RATING, _MOVIELENS_MIN_COUNT = 4.0, 5
# A held-out file may be too short to show these.
_SHOWN = ("columns", "events", "item_separator", "time_format")
# Options that some file must have used, or they get a warning.
_OF_FILES = (
    *("rating_column", "events", "columns", "encoding", "time_format", "item_file_id"),
    *("user_file_id", "artist_column", "group_separator"),
)


def load_dataset(
    path: Any,
    *,
    min_user: int | None = None,
    min_item: int | None = None,
    min_rating: float | None = None,
    split: str | None = None,
    test_file: Any = None,
    validation_file: Any = None,
    item_file: Any = None,
    group_by: str | None = None,
    item_file_id: str | None = None,
    artist_file: Any = None,
    artist_column: str | None = None,
    user_file: Any = None,
    user_group_by: str | None = None,
    user_file_id: str | None = None,
    group_separator: str | None = None,
    user_column: str | None = None,
    item_column: str | None = None,
    time_column: str | None = None,
    rating_column: str | None = None,
    columns: str | Sequence[str] | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
    skip_bad_rows: bool = False,
    weight_column: str | None = None,
    count_repeats: bool = False,
    item_features: Any = None,
    events: str | Sequence[str] | None = None,
    nulls: str | None = None,
    item_separator: str | None = None,
) -> Dataset:
    """Read and filter interactions. The options are the flags in docs/guide/reading.md.

    `path` is a file, a folder, `tfds:NAME`, a data frame, a mapping of columns, a tuple of
    arrays (users, items and perhaps times) or a SciPy matrix of users × items. The other files
    may be data frames too. A matrix's values become weights with `weight_column="values"`.

    `item_features` names columns of the item file, or gives numbers: `(ids, matrix)`, a mapping
    from id to vector, or a data frame whose index is the id. Described items need no interaction.

    MovieLens keeps ratings of 4 or more, then users and items with at least 5. Other data
    keeps everything unless asked, because such filters remove minorities first.

    >>> load_dataset({"User ID": ["ann", "bob"], "track": ["007", "7"]}).interactions.item_ids
    ('7', '007')
    """
    given = {name: value for name, value in locals().items() if value is not None}
    return read_dataset(given.pop("path"), given)


def read_dataset(path: Any, given: Mapping[str, Any], earlier: Mapping | None = None) -> Dataset:
    """`given` holds options of `load_dataset`, and `earlier` those of a run that the log follows.

    Such a log gets no filter by default, and may hold no like at all.
    """
    rest = dict(given)
    for name in (name for name in ("columns", "events") if not isinstance(rest.get(name, ""), str)):
        rest[name] = ",".join(rest[name])
    least: dict[str, int] = {
        name: rest.pop(name) for name in ("min_user", "min_item") if name in rest
    }
    for name in (name for name in least if least[name] < 0):
        raise InputError(f"`{name}` must be 0 or more, not {least[name]}.")
    held_out = {part: rest.pop(f"{part}_file", None) for part in ("validation", "test")}
    rule = SplitRule.parse(rest.pop("split", None))
    if rule.is_asked and any(file is not None for file in held_out.values()):
        raise InputError("`split` and `test_file` each make the split. Give one of them.")
    asked = GroupOptions(**{name: rest.pop(name) for name in DESCRIBING if name in rest})
    with _files(path) as files:
        if files.family == "MovieLens" and earlier is None:
            rest.setdefault("min_rating", _MOVIELENS_MIN_RATING)
            least = dict.fromkeys(("min_user", "min_item"), _MOVIELENS_MIN_COUNT) | least
        asked = asked.checked(files)
        options = ReadOptions(**rest).following(earlier or {})
        logs = {"train": read_events(files.log, options)}
        sources: list[dict[str, Any]] = [first := logs["train"].source]
        shown = {name: value for name, value in first["options"].items() if name in _SHOWN}
        for part, file in held_out.items():
            if (file := getattr(files, part) if file is None else file) is not None:
                logs[part] = read_events(file, replace(options, events=None).following(shown))
                sources.append(logs[part].source)
        described = None
        if asked.item_features is not None:
            catalogue = files.items if asked.item_file is None else asked.item_file
            wanted = by_column_number(path, asked.item_features)
            ids = [name for log in logs.values() for name in log.item_ids]
            of_items = replace(asked, item_file=catalogue, item_features=wanted)
            described = read_features(of_items, options, first["columns"], ids)
        kept = frozenset(described.ids if described else ())

        def split_by(rule: SplitRule) -> Dataset:
            counts = bool(options.count_repeats)
            events, log = merged(logs, rule, count_repeats=counts, described=kept)
            if log.matrix.nnz:
                log = log.filtered(**least, described=kept)
            elif earlier is None:
                reasons = ", ".join(f"{n:,} ({why})" for why, n in log.dropped.items() if n)
                raise InputError(
                    f"No row of {first['file']} counts: left out are {reasons}. See `min_rating`, "
                    "`events` and `weight_column`."
                )
            others, features = left_out(events, log), None
            if described:
                log, features = described.added_to(log)
            known = describe(log, asked, files, options, first["columns"])
            read = *sources, *(described.sources if described else ()), *known.sources
            return replace(known, sources=read, features=features, left_out=others)

        dataset = replace(split_by(rule), test_share=rule.share)
        if dataset.interactions.cuts is not None:
            with warnings.catch_warnings(action="ignore"):  # They have been given.
                dataset = replace(dataset, whole=split_by(SplitRule(is_asked=True)))
    for name in _OF_FILES:
        if name in given and not any(name in source["options"] for source in dataset.sources):
            warn(f"`{name}` has no effect on the files that were read.")
    return dataset


@contextlib.contextmanager
def _files(source: Any) -> Iterator[Folder]:
    if isinstance(source, str | Path) and str(source).startswith(TFDS):
        try:
            from ..tfds.loader import load_tfds

            source = load_tfds(str(source).removeprefix(TFDS))
        except ImportError as error:
            raise InputError(
                f"{source} needs a part of TensorFlow Datasets that is missing ({error}); "
                "array_record exists only for Linux. Download the data, and give its path."
            ) from None
    with unzipped(source) as path:
        if isinstance(path, Path):
            path = find_files(path)
        yield path if isinstance(path, Folder) else Folder(path)

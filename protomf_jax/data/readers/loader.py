"""Read a log with its held-out files and descriptions, and filter it."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from scipy import sparse

from consistency_jax.common.errors import InputError
from consistency_jax.common.tabular.columns import ITEM, USER, wanted
from consistency_jax.common.tabular.events import Events, Log, read_events
from consistency_jax.common.tabular.files import unzipped
from consistency_jax.common.tabular.layouts import Folder, find_files
from consistency_jax.common.tabular.options import Reading
from consistency_jax.common.tabular.sources import open_table
from consistency_jax.common.tabular.user_lines import LAYOUT

from ...names import TFDS
from ..dataset import Dataset
from .descriptions import GroupOptions, describe
from .features import by_column_number, read_features
from .parts import SplitRule, merged

# The papers' protocol, which is the default for MovieLens alone.
_MOVIELENS_MIN_RATING, _MOVIELENS_MIN_COUNT = 4.0, 5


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
    for name, least in (("min_user", min_user), ("min_item", min_item)):
        if least is not None and least < 0:
            raise InputError(f"`{name}` must be 0 or more, not {least}.")
    rule = SplitRule.parse(split)
    names = columns.split(",") if isinstance(columns, str) else columns or ()
    reading = Reading(tuple(n.strip() for n in names) or None, encoding, time_format, skip_bad_rows)
    asked = GroupOptions(
        *(item_file, group_by, item_file_id, artist_file, artist_column),
        *(user_file, user_group_by, user_file_id, group_separator),
        needs_groups=item_features is None,
    )
    with _files(path) as files:
        min_count = 1
        if files.family == "MovieLens":
            min_rating = _MOVIELENS_MIN_RATING if min_rating is None else min_rating
            min_count = _MOVIELENS_MIN_COUNT
        asked = asked.checked(files)
        roles = user_column, item_column, time_column, rating_column
        log = Log(*roles, min_rating, reading, weight_column, count_repeats)
        parts = {
            "train": files.log,
            "validation": files.validation if validation_file is None else validation_file,
            "test": files.test if test_file is None else test_file,
        }
        if split is not None and (test_file is not None or validation_file is not None):
            raise InputError("`split` and `test_file` each make the split. Give one of them.")
        events = _read_parts(parts, log)
        first, *others = (part.source for part in events.values())
        described = features = None
        if item_features is not None:
            catalogue = files.items if item_file is None else item_file
            given = by_column_number(path, item_features)
            described = read_features(
                given, catalogue, item_file_id, first["columns"]["item"], reading
            )
        kept = frozenset(described.ids if described else ())
        interactions = merged(events, rule, count_repeats=count_repeats, described=kept).filtered(
            min_user=min_count if min_user is None else min_user,
            min_item=min_count if min_item is None else min_item,
            described=kept,
        )
        # A later log is read with these again.
        lasting = {
            "min_rating": None if min_rating in (None, -math.inf) else float(min_rating or 0),
            "count_repeats": count_repeats,
            "time_format": time_format,
            "group_separator": group_separator,
            "columns": ",".join(reading.columns) if reading.columns else None,
        }
        lasting = {n: v for n, v in lasting.items() if v is not None and v is not False}
        sources = first | ({"options": lasting} if lasting else {}), *others
        if described:
            described.check_shared(interactions.item_ids)
            interactions, features = described.added_to(interactions)
            sources += described.sources
        known = describe(interactions, asked, files, reading, sources[0]["columns"])
    reading.warn_if_unused(sources + known.sources)
    return Dataset(
        interactions,
        known.groups,
        known.titles,
        known.user_groups,
        sources + known.sources,
        rule.share,
        features,
    )


def header_of(source: Any, options: Mapping[str, Any]) -> Sequence[str]:
    """The names that a log gives its own columns, if the user's and the item's are among them."""
    roles = USER.named(options.get("user_column")), ITEM.named(options.get("item_column"))
    if sparse.issparse(source):
        return "user", "item", "rating", "values"
    with (
        contextlib.suppress(InputError),
        _files(source) as files,
        open_table(
            files.log, wanted(*roles, is_log=True), Reading(encoding=options.get("encoding"))
        ) as table,
    ):
        if table.layout != LAYOUT and all(role.matches(table.columns) for role in roles):
            return table.columns
    return ()


def _read_parts(parts: dict[str, Any], log: Log) -> dict[str, Events]:
    train = read_events(parts["train"], log)
    reading = dataclasses.replace(log.reading, expects_lines=train.source["layout"] == LAYOUT)
    held_out = dataclasses.replace(log, reading=reading)
    events = {"train": (last := train)}
    for name in ("validation", "test"):
        if parts[name] is not None:
            events[name] = last = read_events(parts[name], held_out).after(last)
    return events


@contextlib.contextmanager
def _files(source: Any) -> Iterator[Folder]:
    if not isinstance(source, str | Path):
        yield Folder(source)
    elif str(source).startswith(TFDS):
        try:
            from ..tfds.loader import load_tfds

            files = load_tfds(str(source).removeprefix(TFDS))
        except ImportError as error:
            raise InputError(
                f"{source} needs a part of TensorFlow Datasets that is missing ({error}); "
                "array_record exists only for Linux. Download the data, and give its path."
            ) from None
        yield files
    else:
        with unzipped(Path(source)) as path:
            yield find_files(path)

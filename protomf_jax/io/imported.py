"""A folder in the layout of `export`, whichever library wrote it."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from consistency_jax.common.errors import InputError
from consistency_jax.common.results import Result, acts_as
from consistency_jax.common.tabular.columns import ITEM, USER, Role
from consistency_jax.common.tabular.options import NAME, ReadOptions
from consistency_jax.common.tabular.sources import open_table
from consistency_jax.common.tabular.table import Table
from consistency_jax.io.embeddings.base import positions
from consistency_jax.io.embeddings.loader import load_embeddings, load_table

from ..data.splits import GIVEN, PARTS, WHOLE, Split, pair_matrix
from ..models.fitted import PastValidation
from ..names import EXPORTED, VALIDATION_USERS
from ..run import Run
from ..serving.vectors import FixedVectors, fixed_vectors

_NO_ROWS = 128  # Bytes of a .npy file that has only its header.
_PART = Role("part", "part", (("part",), ("split",)))
_PART_NUMBERS = {name: number for number, name in enumerate(PARTS)} | {"val": 1, "valid": 1}


@acts_as(Result)
class Export(NamedTuple):
    """The first three arguments of `evaluate`."""

    user_vectors: np.ndarray
    item_vectors: np.ndarray
    split: Split


def load_export(folder: str | Path) -> Export:
    """Read `{user,item}_vectors.npy`, `{user,item}_ids.txt` and `split.parquet`.

    The users' vectors are those for the test part. If they have read the validation items,
    `evaluate` refuses that part, which `load_run(folder).evaluate("validation")` scores.
    """
    users, items, split = _read_export(Path(folder), must_test=True)
    has_read = (Path(folder) / VALIDATION_USERS).exists()
    return Export(users.view(PastValidation) if has_read else users, items, split)


def _read_export(folder: Path, *, must_test: bool) -> Export:
    if missing := [name for name in EXPORTED if not (folder / name).exists()]:
        raise InputError(
            f"{folder} is no saved run, and as an export it lacks {', '.join(missing)}."
        )
    users, items = (load_embeddings(folder / f"{side}_vectors.npy") for side in ("user", "item"))
    assert users.ids and items.ids
    with open_table(folder / "split.parquet", ReadOptions(nulls=NAME)) as table:
        user, item, part = (role.require(table) for role in (USER, ITEM, _PART))
        table.load(user, item, part)
        rows, columns = (
            _looked_up(table, column, positions(ids, folder / name), f"in {name}")
            for column, ids, name in (
                (user, users.ids, EXPORTED[2]),
                (item, items.ids, EXPORTED[3]),
            )
        )
        parts = _looked_up(table, part, _PART_NUMBERS, " or ".join(PARTS), fold=True)
        shape = len(users.ids), len(items.ids)
        train, validation, test = (
            pair_matrix(rows[parts == n], columns[parts == n], shape) for n in range(3)
        )
        # The export of a refitted run holds nothing out, and can still be served.
        kind = GIVEN if must_test or validation.nnz or test.nnz else WHOLE
        split = Split(users.ids, items.ids, train, validation, test, kind=kind)
        _check_parts(split, table.name)
    return Export(users.vectors, items.vectors, split)


def exported_run(folder: Path) -> Run:
    users, items, split = _read_export(folder, must_test=False)
    earlier = None
    if (path := folder / VALIDATION_USERS).exists():
        earlier = users[:0] if path.stat().st_size == _NO_ROWS else load_table(path)
    try:
        return Run.from_model(fixed_vectors(users, items, split, earlier), split, name="export")
    except InputError as error:
        raise InputError(f"In {folder}: {error}") from None


def aligned(run: Run, like: Run) -> Run:
    """Imported vectors in the order of another run's ids, and with what it knows of the data.

    The two must have the same pairs in each part.
    """
    split, given = like.split, run.given
    if not (run.is_imported and isinstance(given, FixedVectors)):
        raise InputError("Only vectors from elsewhere can be put on another run's split.")
    orders = []
    for side in ("user", "item"):
        own, wanted = (pd.Index(getattr(s, f"{side}_ids")) for s in (run.split, split))
        if len(odd := own.symmetric_difference(wanted)):
            raise InputError(f"the {side} {odd[0]!r} is in only one of them")
        orders.append(own.get_indexer(wanted))
    users, items = orders
    for part in PARTS:
        if (odd := (getattr(run.split, part)[users][:, items] != getattr(split, part)).tocoo()).nnz:
            raise InputError(
                f"{odd.nnz:,} pairs are in the {part} part of only one of them, such as user "
                f"{split.user_ids[odd.row[0]]!r} with item {split.item_ids[odd.col[0]]!r}"
            )
    earlier = given.validation_users
    earlier = earlier if earlier is None or not len(earlier) else earlier[users]
    tables = np.asarray(given.users.vectors)[users], given.item_vectors()[items]
    known = (
        "split",
        "split_seed",
        "groups",
        "user_groups",
        "titles",
        "artists",
        "left_out",
        "dropped",
        "sources",
    )
    return dataclasses.replace(
        run,
        given=fixed_vectors(*tables, split, earlier),
        inclusion=run.inclusion
        and dataclasses.replace(run.inclusion, offsets=run.inclusion.offsets[items]),
        **{name: getattr(like, name) for name in known},
    )


def _looked_up(
    table: Table, column: int, numbers: dict[str, int], expected: str, *, fold: bool = False
) -> np.ndarray:
    labels, codes = table.ids(column)
    found = np.array([numbers.get(name.lower() if fold else name, -1) for name in labels])[codes]
    if found.min() < 0:
        table.refuse(int(found.argmin()), column, expected)
    return found


def _check_parts(split: Split, name: str) -> None:
    for part in ("train",) if split.kind == WHOLE else ("train", "test"):
        if not getattr(split, part).nnz:
            raise InputError(f"{name} has no row whose part is {part}.")
    counts = (split.train.astype(np.int8) + split.validation + split.test).tocoo()
    if counts.data[most := counts.data.argmax()] > 1:
        user, item = split.user_ids[counts.row[most]], split.item_ids[counts.col[most]]
        raise InputError(f"{name} has user {user!r} with item {item!r} in more than one part.")

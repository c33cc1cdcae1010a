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
from ..inclusion.offsets import Inclusion
from ..names import EXPORTED, VALIDATION_USERS
from ..run import DESCRIBED, Run
from ..serving.vectors import FixedVectors, fixed_vectors

_NO_PART = "split.parquet has no row whose part is {}."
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
    run = exported_run(Path(folder))
    if not run.split.test.nnz:
        raise InputError(_NO_PART.format("test"))
    return Export(*run.vectors(), run.split)


def exported_run(folder: Path) -> Run:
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
    kind = GIVEN if parts.any() else WHOLE
    split = Split(users.ids, items.ids, train, validation, test, kind=kind)
    _check_parts(split)
    earlier = None
    if (path := folder / VALIDATION_USERS).exists():
        earlier = users.vectors[:0] if path.stat().st_size == _NO_ROWS else load_table(path)
    try:
        model = fixed_vectors(users.vectors, items.vectors, split, earlier)
    except InputError as error:
        raise InputError(f"In {folder}: {error}") from None
    return Run.from_model(model, split, name="export")


def aligned(run: Run, like: Run) -> Run:
    """Imported vectors in the order of another run's ids, and with what it knows of the data.

    The two must have the same pairs in each part.
    """
    split, given, orders = like.split, run.given, []
    assert isinstance(given, FixedVectors)
    for side in ("user", "item"):
        ids, wanted = (pd.Index(getattr(s, f"{side}_ids")) for s in (run.split, split))
        if len(odd := ids.symmetric_difference(wanted)):
            raise InputError(f"the {side} {odd[0]!r} is in only one of them")
        orders.append(ids.get_indexer(wanted))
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
    known = {n: getattr(like, n) for n in ("split", "split_seed", "dropped", *DESCRIBED)}
    if own := run.inclusion:
        known["inclusion"] = Inclusion(own.offsets[items], own.rows, own.settings, like.groups)
    return dataclasses.replace(run, given=fixed_vectors(*tables, split, earlier), **known)


def _looked_up(
    table: Table, column: int, numbers: dict[str, int], expected: str, *, fold: bool = False
) -> np.ndarray:
    labels, codes = table.ids(column)
    found = np.array([numbers.get(name.lower() if fold else name, -1) for name in labels])[codes]
    if found.min() < 0:
        table.refuse(int(found.argmin()), column, expected)
    return found


def _check_parts(split: Split) -> None:
    for part in ("train",) if split.kind == WHOLE else ("train", "test"):
        if not getattr(split, part).nnz:
            raise InputError(_NO_PART.format(part))
    counts = (split.train.astype(np.int8) + split.validation + split.test).tocoo()
    if counts.data[most := counts.data.argmax()] > 1:
        user, item = split.user_ids[counts.row[most]], split.item_ids[counts.col[most]]
        raise InputError(
            f"split.parquet has user {user!r} with item {item!r} in more than one part."
        )

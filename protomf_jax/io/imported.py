"""A folder in the layout of `export`, whichever library wrote it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from consistency_jax.common.errors import InputError
from consistency_jax.common.tabular.columns import ITEM, USER, Role, wanted
from consistency_jax.common.tabular.options import Reading
from consistency_jax.common.tabular.sources import open_table
from consistency_jax.common.tabular.table import Table
from consistency_jax.io.embeddings.base import positions
from consistency_jax.io.embeddings.loader import load_embeddings

from ..data.splits import GIVEN, PARTS, Split, pair_matrix
from ..names import EXPORTED

_PART = Role("part", "the name part", (("part",), ("split",)))
_PART_NUMBERS = {name: number for number, name in enumerate(PARTS)} | {"val": 1, "valid": 1}


class Export(NamedTuple):
    """The first three arguments of `evaluate`."""

    user_vectors: np.ndarray
    item_vectors: np.ndarray
    split: Split


def load_export(folder: str | Path) -> Export:
    """Read `{user,item}_vectors.npy`, `{user,item}_ids.txt` and `split.parquet`."""
    folder = Path(folder)
    if missing := [name for name in EXPORTED if not (folder / name).exists()]:
        raise InputError(
            f"{folder} is no saved run, and as an export it lacks {', '.join(missing)}."
        )
    users, items = (load_embeddings(folder / f"{side}_vectors.npy") for side in ("user", "item"))
    assert users.ids and items.ids
    with open_table(folder / "split.parquet", wanted(USER, ITEM), Reading()) as table:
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
        split = Split(users.ids, items.ids, train, validation, test, kind=GIVEN)
        _check_parts(split, table.name)
    return Export(users.vectors, items.vectors, split)


def _looked_up(
    table: Table, column: int, numbers: dict[str, int], expected: str, *, fold: bool = False
) -> np.ndarray:
    labels, codes = table.ids(column)
    found = np.array([numbers.get(name.lower() if fold else name, -1) for name in labels])[codes]
    if found.min() < 0:
        table.refuse(int(found.argmin()), column, expected)
    return found


def _check_parts(split: Split, name: str) -> None:
    for part in ("train", "test"):
        if not getattr(split, part).nnz:
            raise InputError(f"{name} has no row whose part is {part}.")
    counts = (split.train.astype(np.int8) + split.validation + split.test).tocoo()
    if counts.data[most := counts.data.argmax()] > 1:
        user, item = split.user_ids[counts.row[most]], split.item_ids[counts.col[most]]
        raise InputError(f"{name} has user {user!r} with item {item!r} in more than one part.")

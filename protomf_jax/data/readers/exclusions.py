"""A log of pairs that are not to be recommended."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import REMARKS

from ..dataset import Dataset
from ..splits import pair_matrix
from .loader import load_dataset

# As the terminal names the user of a single history.
_NEW = "new"


def read_exclusions(log: Any, **options: Any) -> Dataset:
    """Every pair, whatever its rating."""
    try:
        return load_dataset(
            log, time_column="none", min_user=1, min_item=1, min_rating=-math.inf, **options
        )
    except InputError as error:
        if not re.search("has no (header with|user column|item column)", str(error)):
            raise
        raise InputError(
            f"{error} `exclude` takes users with items; `block` items alone."
        ) from None


def excluded_pairs(log: Any, asked: pd.Index, users: pd.Index, items: pd.Index) -> sparse.csr_array:
    """The log's pairs as `asked` × `items`. `users` are all that the model knows."""
    pairs = (log if isinstance(log, Dataset) else read_exclusions(log)).interactions
    asked = pd.Index(
        [_the_new_user(pairs.user_ids) if name is None else str(name) for name in asked]
    )
    owners = _unguarded(pairs.user_ids, users := users.append(asked).unique())
    columns = items.get_indexer(_unguarded(pairs.item_ids, items))
    if not pairs.matrix[np.flatnonzero(owners.isin(users))][:, np.flatnonzero(columns >= 0)].nnz:
        raise InputError(
            f"None of the {pairs.matrix.nnz:,} pairs in `exclude` has a known user and item. Its "
            f"ids look like {owners[0]!r} and {pairs.item_ids[0]!r}, and the model's like "
            f"{users[0]!r} and {items[0]!r}."
        )
    rows = owners.get_indexer(asked)
    own = pairs.matrix[rows].tocoo()
    is_known = (rows[own.row] >= 0) & (columns[own.col] >= 0)
    REMARKS.info(f"{is_known.sum():,} of the {pairs.matrix.nnz:,} pairs in `exclude` apply here.")
    return pair_matrix(own.row[is_known], columns[own.col[is_known]], (len(asked), len(items)))


def _the_new_user(names: Sequence[str]) -> str:
    """A single history has no name, so the log must leave no doubt whose pairs are its own."""
    if len(names) > 1 and _NEW not in names:
        raise InputError(
            f"`exclude` holds {len(names):,} users, such as {names[0]!r}, and a history has no "
            f"name. Give one user's pairs, or call that user {_NEW!r}. `block` takes a list of "
            "items."
        )
    return _NEW if _NEW in names else names[0]


def _unguarded(ids: Sequence[str], known: pd.Index) -> pd.Index:
    """Without the apostrophe that our CSV files put before what could be a formula."""
    own = set(ids)
    return pd.Index(
        name[1:]
        if re.match("'[-=+@]", name) and name not in known and name[1:] not in own
        else name
        for name in ids
    )

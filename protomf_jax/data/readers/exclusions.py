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


def excluded_pairs(log: Any, asked: pd.Index, users: pd.Index, items: pd.Index) -> sparse.csr_array:
    """The log's pairs as `asked` × `items`. `users` are all that the model knows."""
    if not isinstance(log, Dataset):
        log = load_dataset(log, time_column="none", min_user=1, min_item=1, min_rating=-math.inf)
    pairs, asked = log.interactions, asked.map(str)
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


def _unguarded(ids: Sequence[str], known: pd.Index) -> pd.Index:
    """Without the apostrophe that our CSV files put before what could be a formula."""
    own = set(ids)
    return pd.Index(
        name[1:]
        if re.match("'[-=+@]", name) and name not in known and name[1:] not in own
        else name
        for name in ids
    )

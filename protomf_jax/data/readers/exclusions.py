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
from consistency_jax.common.tabular.columns import MissingColumn
from consistency_jax.common.tabular.options import ALL_EVENTS, NO_TIMES
from consistency_jax.common.tabular.spellings import spelled_as

from ..dataset import Dataset
from ..splits import pair_matrix
from .loader import read_dataset
from .recorded import LOG, Sources, completed, recorded

# As the terminal names the user of a single history.
_NEW = "new"
_NAMING_PAIRS = ("user_column", "item_column", "columns", "encoding", "nulls", "item_separator")


def read_exclusions(log: Any, sources: Sources = (), **given: Any) -> Dataset:
    """Every pair, whatever its rating or kind, read as the logs among a run's `sources` were."""
    options = recorded(completed(sources), LOG)
    earlier = {name: options[name] for name in _NAMING_PAIRS if name in options}
    given |= {"time_column": NO_TIMES, "min_rating": -math.inf, "events": ALL_EVENTS}
    try:
        return read_dataset(log, given | {"is_lenient": True}, earlier)
    except MissingColumn as error:
        raise InputError(
            f"{error} `exclude` takes users with items; `block` items alone."
        ) from None


def excluded_pairs(
    log: Any, asked: pd.Index, users: pd.Index, items: pd.Index, sources: Sources = ()
) -> sparse.csr_array:
    """The log's pairs as `asked` × `items`. `users` are all that the model knows."""
    pairs = (log if isinstance(log, Dataset) else read_exclusions(log, sources)).interactions
    asked = pd.Index([_the_new_user(pairs.user_ids) if n is None else str(n) for n in asked])
    owners = _as_known(pairs.user_ids, users := users.append(asked).unique())
    columns = items.get_indexer(_as_known(pairs.item_ids, items))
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


def _as_known(ids: Sequence[str], known: pd.Index) -> pd.Index:
    """Also without the apostrophe that our CSV files put before what could be a formula."""
    guarded = {name for name in ids if re.match("'[-=+@]", name) and name not in known}
    guarded -= {f"'{name}" for name in ids}
    unguarded = [name[1:] if name in guarded else name for name in ids]
    return pd.Index(spelled_as(known.tolist(), unguarded))

"""Fitted models that are tables of vectors, or a change of another model's basis."""

import dataclasses
import functools
from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import ceil_div
from consistency_jax.common.errors import InputError
from consistency_jax.common.results import Result
from consistency_jax.repair.transforms import whitening

from ..data.splits import Split
from ..evaluation.scoring import check_sound
from ..models.fitted import FittedModel, VectorModel, has_read_validation
from ..models.towers import Encoding

# Enough rows to estimate a covariance of any usual width.
_WHITENING_ROWS = 2**16
# 2 GB of float32: beyond it, a table of all scores is of no use to another tool.
_MOST_ENTRIES = 2**29
# 64 MB of scores at a time.
_SCORES_AT_ONCE = 2**24


class InnerProduct(Result):
    """The scores of a model that gives its vectors."""

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        assert isinstance(self, VectorModel)
        return self.user_vectors(users, histories) @ self.item_vectors().T


@dataclasses.dataclass(frozen=True)
class FixedVectors(InnerProduct):
    """The vectors that a model gave, without the model."""

    users: Encoding
    items: Encoding
    validation_users: np.ndarray | None = None
    """Where users' vectors read their histories: as they were before the validation items. It has
    no rows if that is unknown."""
    training_sizes: np.ndarray | None = None
    """With those, each user's count of training items, which tells the two histories apart."""
    for_lists: "FixedVectors | None" = None
    """The vectors that have read all of each user's items."""

    @property
    def has_read_validation(self) -> bool:
        return self.validation_users is not None and not len(self.validation_users)

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        if users is None:
            raise InputError(
                "This run holds its users' vectors and no code, so it cannot embed a new user. "
                "If it was trained with your own `towers` or `mask`, pass them to load_run."
            )
        vectors = np.asarray(self.users.vectors)[users]
        if self.validation_users is None or self.has_read_validation:
            return vectors
        is_earlier = np.diff(histories.indptr) == np.asarray(self.training_sizes)[users]
        return np.where(is_earlier[:, None], self.validation_users[users], vectors)

    def item_vectors(self) -> np.ndarray:
        return np.asarray(self.items.vectors)

    def encodings(self) -> tuple[Encoding, Encoding]:
        return self.users, self.items


@dataclasses.dataclass(frozen=True)
class Whitened(InnerProduct):
    """Users take the inverse of the items' map, so consistency rises and no score changes."""

    model: VectorModel

    @functools.cached_property
    def _matrix(self) -> np.ndarray:
        items = self.model.item_vectors()
        sample = items[:: ceil_div(len(items), _WHITENING_ROWS)]
        return np.asarray(whitening(sample)(np.eye(items.shape[1])))

    @functools.cached_property
    def _items(self) -> np.ndarray:
        return self.model.item_vectors() @ self._matrix

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        plain = self.model.user_vectors(users, histories)
        return np.linalg.solve(self._matrix.astype(float), plain.T).T.astype(np.float32, "C")

    def item_vectors(self) -> np.ndarray:
        return self._items


def fixed_vectors(
    users: np.ndarray, items: np.ndarray, split: Split, validation_users: np.ndarray | None = None
) -> FixedVectors:
    """Tables from anywhere, checked against the split whose ids their rows follow."""
    is_past, items = has_read_validation(users), _checked(items, "item", split.item_ids)
    users = _checked(users, "user", split.user_ids, items.shape[1])
    if validation_users is not None and len(validation_users):
        validation_users = _checked(validation_users, "user", split.user_ids, items.shape[1])
    elif (is_past or validation_users is not None) and split.validation.nnz:
        validation_users = users[:0]
    sides = Encoding.plain(users), Encoding.plain(items)  # type: ignore[arg-type]
    return FixedVectors(*sides, validation_users, np.diff(split.train.indptr))


def all_vectors(
    model: FittedModel, split: Split, part: str = "test"
) -> tuple[np.ndarray, np.ndarray]:
    """Every user and item. If a model only scores, users are their scores and items one-hot."""
    (count, items), histories = split.train.shape, split.history(part)
    users = np.arange(count)
    if isinstance(model, VectorModel):
        return model.user_vectors(users, histories), model.item_vectors()
    if (entries := (count + items) * items) > _MOST_ENTRIES:
        raise InputError(
            f"This model only scores, so its vectors have an entry for each of the {items:,} "
            f"items. They would take {4 * entries / 1e9:,.1f} GB, and the limit is "
            f"{4 * _MOST_ENTRIES / 1e9:.1f} GB. Write its lists instead."
        )
    pieces = np.array_split(users, min(count, ceil_div(count * items, _SCORES_AT_ONCE)))
    scores = [np.asarray(model.scores(own, histories[own]), np.float32) for own in pieces]
    return np.concatenate(scores), np.eye(items, dtype=np.float32)


def encodings_of(model: FittedModel, *tables: Any) -> tuple[Encoding, Encoding]:
    """The users' and the items' vectors, with the model's prototypes if it has any."""
    sides = model.encodings() if hasattr(model, "encodings") else map(Encoding.plain, tables)
    users, items = (dataclasses.replace(s, vectors=t) for s, t in zip(sides, tables, strict=True))
    return users, items


def snapshot(model: FittedModel, split: Split) -> FixedVectors:
    """All that a model gives the split's users, to be stored in place of its code."""
    tables = all_vectors(model, split)
    fixed = fixed_vectors(*tables, split, validation_vectors(model, split, tables[0]))
    users, items = encodings_of(model, fixed.users.vectors, fixed.items.vectors)
    return dataclasses.replace(fixed, users=users, items=items)


def validation_vectors(model: FittedModel, split: Split, served: np.ndarray) -> np.ndarray | None:
    """The users as validation must see them, or None if that is as they are `served`.

    No rows mean that these items' vectors cannot be scored on that part.
    """
    if not split.validation.nnz:
        return None
    if split.is_validation_trained or has_read_validation(model):
        return served[:0]
    earlier = all_vectors(model, split, "validation")[0]
    return None if np.array_equal(earlier, served) else earlier


def _checked(
    table: np.ndarray, kind: str, ids: tuple[str, ...], width: int | None = None
) -> np.ndarray:
    try:
        vectors = np.asarray(table, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {kind} vectors are no table of numbers ({error}).") from None
    if vectors.ndim != 2 or len(vectors) != len(ids) or not vectors.size:
        raise InputError(
            f"The {kind} vectors have the shape {vectors.shape}, and need one row for each of the "
            f"{len(ids):,} {kind}s."
        )
    if width not in (None, vectors.shape[1]):
        raise InputError(f"The users' vectors are {vectors.shape[1]} wide, the items' {width}.")
    check_sound(vectors, ids, f"The vector of {kind}")
    return vectors

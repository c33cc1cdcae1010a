"""What evaluation, inclusion, serving, exports and reports need of a fitted model.

Users come as `users`, their rows in the split, and `histories`, their rows of `Split.history`.
A model reads whichever it needs. New users have no rows, so `users` is None for them, and a model
that cannot embed a history raises `InputError`.
"""

import dataclasses
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import sparse

from consistency_jax.common.errors import InputError


@runtime_checkable
class FittedModel(Protocol):
    """Anything that scores."""

    def scores(
        self, users: np.ndarray | None, histories: sparse.csr_array
    ) -> Float[ArrayLike, "users items"]:
        """Every item's score for a batch of users."""
        ...


@runtime_checkable
class VectorModel(FittedModel, Protocol):
    """A model whose score is an inner product. It gets the tiled search, exports and audits."""

    def user_vectors(
        self, users: np.ndarray | None, histories: sparse.csr_array
    ) -> Float[np.ndarray, "users width"]: ...

    def item_vectors(self) -> Float[np.ndarray, "items width"]: ...


class PastValidation(np.ndarray):
    """Users' vectors that have read their validation items, and so must not be scored on them."""

    has_read_validation = True


def has_read_validation(model: object) -> bool:
    """Whether it says so, or the `model` that it wraps does."""
    return model is not None and (
        getattr(model, "has_read_validation", False)
        or has_read_validation(getattr(model, "model", None))
    )


def check_may_judge(part: str, model: object) -> None:
    if part == "validation" and has_read_validation(model):
        raise InputError(
            "These scores have read the validation items, so that part cannot judge them. Ask "
            "the run that they came from for evaluate, model or vectors with part='validation'."
        )


@dataclasses.dataclass(frozen=True)
class Tables:
    """A model that is no more than its known users' vectors and its items'."""

    users: np.ndarray
    items: Any

    def user_vectors(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return self.users[users]

    def item_vectors(self) -> Any:
        return self.items

    def scores(self, users: np.ndarray | None, histories: sparse.csr_array) -> np.ndarray:
        return self.users[users] @ self.items.T

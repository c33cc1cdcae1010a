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

    REFUSAL = (
        "These vectors have read the validation items, so that part cannot judge them. Take "
        "evaluate('validation') or vectors('validation') of the run that they came from."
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

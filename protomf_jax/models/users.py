"""A model is a user encoder and towers. The encoder says how a user becomes an embedding row."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ..data.batches import Batch, Cut, Histories
from ..hyperparameters import Hyperparameters
from .towers import Encoding, Parameters, TwoTowers


class Queries(NamedTuple):
    """The user side of a training step."""

    users: Encoding
    """Each of these is scored against every candidate item."""
    user_mask: Bool[Array, " users"]
    pair_user: Int[Array, " pairs"]
    """Each pair's row in `users`."""
    is_taught: Bool[Array, " pairs"] | bool = True
    """False for a pair whose query has nothing to go by."""
    pair_vectors: Float[Array, "pairs width"] | None = None
    """The query for each pair's own item, if that item had to be left out of it."""


@dataclasses.dataclass(frozen=True)
class UserEncoder:
    """`UserTable` and `UserHistory` fill this in."""

    def cut(self, activity: np.ndarray, has_times: bool, is_sampled: bool) -> Cut:
        """How training cuts the histories, given each user's number of items."""
        raise NotImplementedError

    def init(
        self,
        key: PRNGKeyArray,
        towers: TwoTowers,
        hyper: Hyperparameters,
        shape: tuple[int, int],
        has_times: bool,
        std: float,
    ) -> Parameters:
        """The first parameters for `shape` users and items."""
        raise NotImplementedError

    def item_inputs(self, params: Parameters) -> tuple[Any, Array]:
        """The items' rows as the item tower takes them, and as `queries` does."""
        return params.items, params.items

    def tower(
        self, towers: TwoTowers, params: Parameters, side: str, rows: Any, hyper: Hyperparameters
    ) -> Encoding:
        """The `user` or `item` tower."""
        encoding: Any = towers.apply({"params": params.towers}, rows, hyper, method=f"{side}_tower")
        return encoding

    def biases(self, params: Parameters) -> Float[Array, " items"] | None:
        """What every user adds to each item's score."""
        return None

    def earlier_items(self, key: PRNGKeyArray, batch: Batch) -> Int[Array, " n"]:
        """The items outside the batch's pairs that `queries` reads."""
        return batch.pair_item[:0]

    def queries(
        self,
        key: PRNGKeyArray,
        towers: TwoTowers,
        rows: Parameters,
        inputs: tuple[Array, Array],
        batch: Batch,
        hyper: Hyperparameters,
    ) -> Queries:
        """`rows` has the step's active rows. `inputs` are the `item_inputs` of the pairs, and of
        the `earlier_items` for the same key."""
        raise NotImplementedError

    def user_rows(
        self,
        towers: TwoTowers,
        params: Parameters,
        hyper: Hyperparameters,
        users: Int[Array, " n"] | None,
        histories: Histories,
        interactions: ArrayLike,
    ) -> Float[Array, "n d"]:
        """For serving. `users` is None for new ones; `interactions` counts the training pairs."""
        raise NotImplementedError

    @jax.default_matmul_precision("highest")
    def served(
        self, towers: TwoTowers, params: Parameters, side: str, rows: Any, hyper: Hyperparameters
    ) -> Encoding:
        """`tower` at full precision on any device. Biases become a last entry: 1 for a user."""
        encoding = self.tower(towers, params, side, rows, hyper)
        if (biases := self.biases(params)) is None:
            return encoding
        last = biases if side == "item" else jnp.ones_like(encoding.vectors[:, 0])
        # XLA's GPU compiler fails if it fuses the scaling of the rows with this stack.
        vectors = jax.lax.optimization_barrier(encoding.vectors)
        return dataclasses.replace(encoding, vectors=jnp.column_stack([vectors, last]))

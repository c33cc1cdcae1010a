"""Users as free rows of a table, as in the papers."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from consistency_jax.common.arrays import take_rows

from ..data.batches import Batch, Cut, Histories
from ..hyperparameters import Hyperparameters
from .towers import Parameters, TwoTowers, first_tower_parameters
from .users import Queries, UserEncoder

SEGMENT = Cut(64)
"""On a sampled catalogue each pair's item is encoded, so heavy users come in segments."""
_FOLD_IN_RATE = 0.3


@dataclasses.dataclass(frozen=True)
class UserTable(UserEncoder):
    fold_in_steps: int = 60

    def cut(self, activity: np.ndarray, has_times: bool, is_sampled: bool) -> Cut:
        return SEGMENT if is_sampled else Cut(max(1, int(activity.max())))

    def init(
        self,
        key: PRNGKeyArray,
        towers: TwoTowers,
        hyper: Hyperparameters,
        shape: tuple[int, int],
        has_times: bool,
        std: float,
    ) -> Parameters:
        tower_key, *keys = jax.random.split(key, 3)
        shapes = zip(shape, towers.row_widths, strict=True)
        users, items = (std * jax.random.normal(*side) for side in zip(keys, shapes, strict=True))
        return Parameters(users, items, first_tower_parameters(tower_key, towers, hyper))

    def queries(
        self,
        key: PRNGKeyArray,
        towers: TwoTowers,
        rows: Parameters,
        inputs: tuple[Array, Array],
        batch: Batch,
        hyper: Hyperparameters,
    ) -> Queries:
        assert rows.users is not None
        users = self.tower(towers, rows, "user", rows.users, hyper)
        return Queries(users, batch.user_mask, batch.pair_user)

    def user_rows(
        self,
        towers: TwoTowers,
        params: Parameters,
        hyper: Hyperparameters,
        users: Int[Array, " n"] | None,
        histories: Histories,
        interactions: ArrayLike,
    ) -> Float[Array, "n d"]:
        """A new user's row minimises that user's share of the training loss."""
        table: Any = params.users
        if users is not None:
            return take_rows(table, users)
        count = len(histories.starts) - 1
        owners = histories.owners(jnp.arange(len(histories.items)))
        weights = jnp.exp(-jnp.log1p(histories.ages) * hyper.recency)
        if histories.strengths is not None:
            weights *= histories.strengths
        items = self.served(towers, params, "item", params.items, hyper).vectors
        targets = jax.ops.segment_sum(weights[:, None] * items[histories.items], owners, count)
        targets /= jnp.maximum(jax.ops.segment_sum(weights, owners, count), 1e-30)[:, None]
        activity = jnp.maximum(jnp.diff(histories.starts), 1)[:, None]
        l2 = jnp.multiply(hyper.l2, interactions) / activity
        l2 *= (activity / interactions * len(table)) ** hyper.row_l2_power

        def loss(rows: Array) -> Array:
            vectors = self.tower(towers, params, "user", rows, hyper).vectors
            normalizers = jax.nn.logsumexp(vectors @ items.T, -1)
            return normalizers.sum() - jnp.sum(vectors * targets) + jnp.sum(l2 * rows**2) / 2

        rate, steps = _FOLD_IN_RATE * jnp.sqrt(jnp.mean(table**2)), self.fold_in_steps
        adam = optax.adam(optax.cosine_decay_schedule(1.0, steps), b1=0.7, eps_root=1e-20)

        def step(_: int, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            updates, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
            return carry[0] + rate * updates, state

        start = jnp.tile(table.mean(0), (count, 1))
        return lax.fori_loop(0, steps, step, (start, adam.init(start)))[0]

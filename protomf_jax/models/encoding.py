"""From parameters to the vectors that are served, as pure functions and as one Flax module."""

import functools
from typing import Any

import flax.linen as nn
import jax
from jaxtyping import Array, ArrayLike, Float, Int

from consistency_jax.common.errors import InputError

from ..data.batches import Histories
from ..hyperparameters import Hyperparameters
from .history import UserHistory
from .sparse import SparseProtoMF, cluster_items
from .table import UserTable
from .towers import Encoding, Parameters, TwoTowers
from .users import UserEncoder

ENCODERS: dict[str, UserEncoder] = {"table": UserTable(), "history": UserHistory()}


def encoder_of(params: Parameters) -> UserEncoder:
    return ENCODERS["table" if params.history is None else "history"]


def encode_items(towers: TwoTowers, params: Parameters, hyper: Hyperparameters) -> Encoding:
    encoder = encoder_of(params)
    return encoder.served(towers, params, "item", encoder.item_inputs(params)[0], hyper)


def encode_users(
    towers: TwoTowers,
    params: Parameters,
    hyper: Hyperparameters,
    users: Int[Array, " n"] | None,
    histories: Histories,
    interactions: ArrayLike = 1.0,
) -> Encoding:
    """The arguments are those of `UserEncoder.user_rows`."""
    encoder = encoder_of(params)
    rows = encoder.user_rows(towers, params, hyper, users, histories, interactions)
    return encoder.served(towers, params, "user", rows, hyper)


def encode(
    model: TwoTowers, params: Parameters, hyper: Hyperparameters, histories: Histories | None = None
) -> tuple[Encoding, Encoding]:
    """Every user and item as served, at full float32 precision on any device.

    Users who are histories need `histories`, such as `TrainingData.histories`. Their model's
    vectors have one more entry: 1 for a user, and the bias for an item.
    """
    if params.users is not None:
        users = encoder_of(params).served(model, params, "user", params.users, hyper)
    elif histories is not None:
        users = encode_users(model, params, hyper, None, histories)
    else:
        raise InputError("These users are histories. Pass `histories`, such as data.histories.")
    return users, encode_items(model, params, hyper)


@functools.partial(jax.jit, static_argnames=("model", "steps"))
def fold_in(
    model: TwoTowers,
    params: Parameters,
    hyper: Hyperparameters,
    histories: Int[ArrayLike, "users longest"],
    *,
    interactions: ArrayLike,
    steps: int = UserTable.fold_in_steps,
    strengths: Float[ArrayLike, "users longest"] | None = None,
) -> Encoding:
    """New users: pool each history, or for a table, minimise its user's share of the loss.

    A history lists item rows, oldest first, and ends in padding of −1. `interactions` is the
    size of the training part, against which L2 was weighed. `strengths` weigh the items.
    """
    encoder = UserHistory() if params.users is None else UserTable(steps)
    entries = Histories.from_lists(histories, strengths)
    rows = encoder.user_rows(model, params, hyper, None, entries, interactions)
    return encoder.served(model, params, "user", rows, hyper)


class HistoryModel(nn.Module):
    """The whole default model, for a training loop of your own.

    Train it, let `clustered` find the prototypes among the items' rows, and train on.
    """

    items: int
    towers: TwoTowers = SparseProtoMF(128)
    has_times: bool = False
    embedding_std: float = 0.1
    members: Any = None
    """Each item's prototypes. They are no variable, so that no optimiser can move them."""

    @nn.compact
    def __call__(
        self, histories: Int[ArrayLike, "users longest"], hyper: Hyperparameters
    ) -> tuple[Encoding, Encoding]:
        """These users and all items. A history lists items, oldest first, and ends in −1s."""
        towers = self.towers.clone(parent=None, name=None)
        if self.is_initializing():
            sizes = (0, self.items), self.has_times, self.embedding_std
            first = UserHistory().init(self.make_rng("params"), towers, hyper, *sizes)
            # `self.param` refuses the name "towers", which the field holds.
            for name, tree in _trained(first).items():
                self.put_variable("params", name, tree)
        if isinstance(towers, SparseProtoMF):
            towers = towers.clone(is_dense=self.members is None)
        return encode(
            towers, self.parameters(self.variables), hyper, Histories.from_lists(histories)
        )

    @nn.nowrap
    def parameters(self, variables: Any) -> Parameters:
        """As `Run.from_training` takes them."""
        return Parameters(None, members=self.members, **variables["params"])

    @nn.nowrap
    def clustered(
        self, key: Array, variables: Any, counts: Float[ArrayLike, " items"]
    ) -> tuple["HistoryModel", Any]:
        """The model with prototypes, and its variables. `counts` are each item's users."""
        found = jax.jit(cluster_items)(key, self.parameters(variables), counts)
        return self.clone(members=found.members), {"params": _trained(found)}


def _trained(params: Parameters) -> dict[str, Any]:
    trees = {name: getattr(params, name) for name in ("items", "towers", "history", "weights")}
    return {name: tree for name, tree in trees.items() if tree is not None}

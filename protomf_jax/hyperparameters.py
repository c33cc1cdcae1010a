"""The settings that leave shapes alone, as one traced pytree."""

import dataclasses
from collections.abc import Mapping

import jax
from jaxtyping import ArrayLike


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """Values to `vmap` or `grad` over; changing one never recompiles.

    Each means what it does in `TrainConfig`. The defaults here switch every penalty off, and
    `TrainConfig.hyperparameters` gives tuned ones. None leaves K-filtering or a costly term out of
    the program, and any number puts it in.
    """

    learning_rate: ArrayLike = 0.03
    tower_rate_factor: ArrayLike = 1.0
    row_learning_rate: ArrayLike = 0.3
    l2: ArrayLike = 0.0
    tower_l2_factor: ArrayLike = 1.0
    row_l2_power: ArrayLike = 0.0
    recency: ArrayLike = 0.0
    activity_discount: ArrayLike = 0.0
    history_keep: ArrayLike = 1.0
    score_scale: ArrayLike = 1.0
    centering: ArrayLike = 0.0
    k_user: ArrayLike | None = None
    k_item: ArrayLike | None = None
    temperature: ArrayLike = 0.1
    grounding_user: ArrayLike = 0.0
    grounding_item: ArrayLike = 0.0
    coverage_user: ArrayLike = 0.0
    coverage_item: ArrayLike = 0.0
    spread_user: ArrayLike = 0.0
    spread_item: ArrayLike = 0.0
    exclusiveness: ArrayLike = 0.0
    inclusiveness: ArrayLike = 0.0
    zero_sum: ArrayLike | None = None
    consistency: ArrayLike | None = None
    extra: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    """Values for loss terms of your own."""

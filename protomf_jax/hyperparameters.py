"""The settings that leave shapes alone, as one traced pytree."""

import dataclasses
from collections.abc import Mapping

import jax
from jaxtyping import ArrayLike


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """Values to `vmap` or `grad` over; changing one never recompiles.

    The defaults here switch every penalty off. `TrainConfig.hyperparameters` gives tuned ones.
    """

    learning_rate: ArrayLike = 0.03
    tower_rate_factor: ArrayLike = 1.0
    """The learning rate of prototypes and projections, as a multiple of the embeddings'."""
    row_learning_rate: ArrayLike = 0.3
    """Of the embeddings, where only a batch's rows are updated."""
    l2: ArrayLike = 0.0
    """l2 × parameter is added to every gradient before the optimiser."""
    tower_l2_factor: ArrayLike = 1.0
    row_l2_power: ArrayLike = 0.0
    """On a sampled catalogue, a row's L2 goes by this power of its count over the mean count."""
    recency: ArrayLike = 0.0
    """A positive with n later ones weighs (n + 1)^−recency against its user's others."""
    activity_discount: ArrayLike = 0.0
    """Each positive of a user with n weighs n^−discount; at 1 all users weigh the same."""
    history_keep: ArrayLike = 1.0
    """The chance that an item of a history is among the inputs of a training step."""
    score_scale: ArrayLike = 1.0
    """Multiplies every score."""
    centering: ArrayLike = 0.0
    """The share of its mean that is taken from each vector that meets u* or t*."""
    k_user: ArrayLike = -1.0
    """Prototypes that K-filtering keeps; a negative k keeps all."""
    k_item: ArrayLike = -1.0
    temperature: ArrayLike = 0.1
    """Of the soft and straight-through masks."""
    grounding_user: ArrayLike = 0.0
    """ProtoMF's λ₁: draws each prototype to its nearest user."""
    grounding_item: ArrayLike = 0.0
    coverage_user: ArrayLike = 0.0
    """ProtoMF's λ₂: draws each user to its nearest prototype."""
    coverage_item: ArrayLike = 0.0
    spread_user: ArrayLike = 0.0
    """The λ of the Prototype-Distributing Regularizer."""
    spread_item: ArrayLike = 0.0
    exclusiveness: ArrayLike = 0.0
    """ACF's δ_exc."""
    inclusiveness: ArrayLike = 0.0
    """ACF's δ_inc."""
    zero_sum: ArrayLike = 0.0
    """The weight of the ZeroSum term."""
    consistency: ArrayLike = 0.0
    """The weight of the term on the consistency of the item vectors."""
    extra: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    """Values for loss terms of your own."""

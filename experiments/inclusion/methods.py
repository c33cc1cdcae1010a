"""The candidates. Each takes a setting and a seed, and gives user and item vectors.

The paper's extensions and ZeroSum are not here: the study trains them on the same split.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import protomf_jax as pm
from consistency_jax import soft_mask

Vectors = tuple[np.ndarray, np.ndarray]

_TOP, _SHORTLIST, _TEMPERATURE, _RESERVED = 10, 64, 0.2, 8
_init, _epoch, _encode = (
    jax.jit(pure, static_argnums=0) for pure in (pm.Trainer.init, pm.Trainer.epoch, pm.encode)
)


@dataclasses.dataclass
class Bench:
    """One data set and one seed. Lists are those of `part`."""

    dataset: pm.Dataset
    recipe: dict[str, Any]
    part: str
    seed: int

    def __post_init__(self) -> None:
        assert self.dataset.groups is not None
        self.split, self.groups = self.dataset.split(), self.dataset.groups
        columns = [self.groups.names.index(name) for name in self.groups.under]
        self.under = self.groups.membership[:, columns].toarray().astype(np.float32)
        self.counts = self.split.train.sum(0).astype(np.float32)
        self.demand = self.counts @ self.under / self.counts.sum()
        self.config = pm.TrainConfig(users="table", **self.recipe).for_split(self.split)

    @functools.cached_property
    def plain(self) -> pm.Run:
        return pm.train(self.dataset, self.config, seed=self.seed)

    def train_with(
        self, term: Any, extra: dict[str, Any], adjust: Callable[..., Any] | None = None
    ) -> Vectors:
        """With one more term. `adjust` renews `extra` every second epoch."""
        trainer, data = self.config.trainer(), self.config.training_data(self.split)
        kept = trainer.terms[1:] if term is _softmax_with_popularity else trainer.terms
        trainer = dataclasses.replace(trainer, terms=(*kept, term))
        first, key = jax.random.split(jax.random.key(self.seed))
        state = _init(trainer, first, data)
        for epoch in range(trainer.epochs):
            hyper = dataclasses.replace(self.config.hyperparameters(), extra=extra)
            state, _ = _epoch(trainer, key, state, data, hyper)
            if adjust and epoch % 2:
                sides = _encode(trainer.model, state.params, hyper)
                extra = adjust(extra, *(side.vectors for side in sides))
        params = state.params if adjust else state.best_params
        users, items = _encode(trainer.model, params, hyper)
        return np.asarray(users.vectors), np.asarray(items.vectors)


def offsets(bench: Bench, strength: float) -> Vectors:
    return bench.plain.with_inclusion(strength).vectors()


def reranker(bench: Bench, strength: float) -> Vectors:
    """Random users without an item of the pooled groups get the best one in their last place."""
    users, items = bench.plain.vectors()
    seen = bench.split.train + bench.split.validation * (bench.part == "test")
    scores, is_under = users @ items.T, bench.under.any(1)
    scores[seen.nonzero()] = scores.min() - 1
    lists = np.argpartition(-scores, _TOP - 1)[:, :_TOP]
    lacking = int(strength * max(0, bench.demand.sum() * lists.size - is_under[lists].sum()))
    without = np.flatnonzero(~is_under[lists].any(1))
    for user in np.random.default_rng(bench.seed).permutation(without)[:lacking]:
        best, last = np.where(is_under, scores[user], -np.inf).argmax(), lists[user, -1]
        scores[user, [best, last]] = scores[user, [last, best]]
    return scores, np.eye(len(items), dtype=np.float32)


def _soft_exposure(forward: pm.Forward, hyper: pm.Hyperparameters) -> jax.Array:
    unseen = forward.scores.at[forward.pair_user, forward.pair_item].min(
        jnp.where(forward.pair_weight > 0, -jnp.inf, jnp.inf)
    )
    items = lax.optimization_barrier(lax.top_k(lax.stop_gradient(unseen), _SHORTLIST)[1])
    mask = soft_mask(jnp.take_along_axis(forward.scores, items, 1), _TOP, _TEMPERATURE)
    prices = jnp.asarray(hyper.extra["under"]) @ hyper.extra["multipliers"]
    return jnp.mean(mask * prices[items], where=forward.user_mask[:, None]) * _SHORTLIST / _TOP


def soft_exposure(bench: Bench, rate: float) -> Vectors:
    """Exposure through the soft mask, times a multiplier per group that follows its miss."""

    def adjust(extra: dict[str, Any], users: jax.Array, items: jax.Array) -> dict[str, Any]:
        found = pm.evaluate(users, items, bench.split, groups=bench.groups, part="validation")
        exposure = {group.group: group.exposure for group in found.groups}
        ratios = (
            np.array([exposure[name] for name in bench.groups.under], np.float32) / bench.demand
        )
        return extra | {"multipliers": extra["multipliers"] + rate * np.clip(ratios - 1, -1, 1)}

    extra = {"under": bench.under, "multipliers": np.zeros_like(bench.demand)}
    return bench.train_with(_soft_exposure, extra, adjust)


def _softmax_with_popularity(forward: pm.Forward, hyper: pm.Hyperparameters) -> jax.Array:
    shift = jnp.asarray(hyper.extra["shift"])
    positives = forward.positive_scores + shift[forward.pair_item]
    shifted = dataclasses.replace(forward, scores=forward.scores + shift, positive_scores=positives)
    return pm.full_softmax(shifted, hyper)


def popularity_in_logits(bench: Bench, power: float) -> Vectors:
    """Training adds a multiple of log popularity to the scores, and serving leaves it out."""
    return bench.train_with(_softmax_with_popularity, {"shift": power * np.log1p(bench.counts)})


def _reservation(forward: pm.Forward, hyper: pm.Hyperparameters) -> jax.Array:
    # Unlike that of `max`, this gradient stays finite however the compiler rounds.
    return -lax.top_k(forward.items.similarities[:, :_RESERVED], 1)[0][:, 0] @ hyper.extra["pull"]


def reserved_prototypes(bench: Bench, weight: float) -> Vectors:
    """Eight item prototypes draw the groups' items, and repel the others."""
    is_under = bench.under.any(1)
    pull = np.where(is_under, 1 / is_under.sum(), -1 / (~is_under).sum())
    return bench.train_with(_reservation, {"pull": np.float32(weight * pull)})


METHODS: dict[str, tuple[Callable[[Bench, float], Vectors], tuple[float, ...]]] = {
    "offsets": (offsets, (0, 0.5, 1)),
    "re-ranker": (reranker, (0.5, 1)),
    "soft-exposure": (soft_exposure, (0.1,)),
    "popularity-in-logits": (popularity_in_logits, (0.15, 0.4)),
    "reserved-prototypes": (reserved_prototypes, (0.3,)),
}

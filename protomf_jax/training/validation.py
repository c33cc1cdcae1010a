"""The validation candidates' scores during training, a piece of the users at a time."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from consistency_jax.common.arrays import map_chunks, take_rows
from consistency_jax.common.devices.sizes import sizes

from ..evaluation.ranks import candidate_scores
from ..hyperparameters import Hyperparameters
from ..models.history import pool_history
from ..models.towers import Parameters, TwoTowers, encode, some_rows
from .batches import TrainingData

# Adam's bounded steps can keep an exploded run finite, so its size gives it away.
_EXPLODED_SCORE = 1e4


def validated(
    model: TwoTowers,
    params: Parameters,
    data: TrainingData,
    hyper: Hyperparameters,
    summary: Callable[[Array, Array], Array],
) -> tuple[Array, Bool[Array, ""]]:
    """`summary(scores, is_real)` of each user's candidates, and whether the model is sane."""

    def piece(asked: tuple[Array, Array]) -> tuple[Array, Array]:
        users, candidates = asked
        is_kept = len(params.users) >= data.users
        rows = take_rows(params.users, users) if is_kept else _pooled(params, data, users)
        own = dataclasses.replace(params, users=rows)
        scores = _scores(model, own, candidates.astype(jnp.int32), hyper)
        return summary(scores, candidates >= 0), (jnp.abs(scores) < _EXPLODED_SCORE).all(-1)

    asked = data.validation_users, data.validation_candidates
    found, is_sound = map_chunks(piece, asked, data.validation_piece[0])
    return found, is_sound.all() & jnp.isfinite(params.users.sum() + params.items.sum())


def with_pooled_users(params: Parameters, data: TrainingData) -> Parameters:
    """With the rows of users who are histories, unless the state leaves them out."""
    if params.history is None or len(params.users) < data.users:
        return params
    # Devices may have padded the table.
    starts = jnp.pad(data.row_starts, (0, len(params.users) - data.users), "edge")
    return dataclasses.replace(params, users=_pool(params, data, starts, lambda column: column))


def _pooled(params: Parameters, data: TrainingData, users: Int[Array, " n"]) -> Array:
    firsts, size = take_rows(data.row_starts, users), data.validation_piece[1]
    activity = take_rows(data.row_starts, users + 1) - firsts
    starts = jnp.pad(jnp.cumsum(activity), (1, 0))
    entries = jnp.arange(size) + jnp.repeat(
        firsts - starts[:-1], activity, total_repeat_length=size
    )
    return _pool(params, data, starts, lambda column: take_rows(column, entries))


def _pool(params: Parameters, data: TrainingData, starts: Array, pick: Callable) -> Array:
    assert params.history is not None
    ages = jnp.rint(jnp.expm1(pick(data.log_ages)))
    strengths = None if data.strengths is None else pick(data.strengths)
    return pool_history(params.history, params.items, starts, pick(data.positives), ages, strengths)


def _scores(
    model: TwoTowers, params: Parameters, candidates: Array, hyper: Hyperparameters
) -> Float[Array, "users candidates"]:
    """It encodes whichever are fewer: the candidates, or the items."""
    asked = jnp.arange(len(candidates)), candidates
    if len(params.items) <= candidates.size:
        users, items = encode(model, params, hyper)
        return candidate_scores(users.vectors, items.vectors, *asked)

    def score(chunk: tuple[Array, Array]) -> Array:
        users, items = encode(model, some_rows(params, chunk[0], chunk[1].ravel()), hyper)
        return jnp.sum(users.vectors[:, None] * items.vectors.reshape(*chunk[1].shape, -1), -1)

    return map_chunks(score, asked, sizes().gathered_rows // candidates.shape[1])

"""One top-k mask in three forms, with one signature: `mask(scores, k, temperature)`.

Each works along the last axis. k may be traced, fractional, or an array over the other axes;
it is clipped to the number of scores.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

Mask = Callable[[Array, ArrayLike, ArrayLike], Array]

_PAIRWISE_SCORES = 256
_REACH = 25.0  # In temperatures from the k-th score; beyond it a sigmoid is flat in float32.
_FAR = 1e4


def hard_mask(
    scores: Float[ArrayLike, "*batch n"], k: ArrayLike, temperature: ArrayLike = 1.0
) -> Float[Array, "*batch n"]:
    """1 for exactly the k largest scores and 0 elsewhere. Its gradient in the scores is 0.

    Ties go to the earlier entry, and NaN ranks last. A fractional k gives its fraction to the
    next entry, as the soft mask does in the limit. `temperature` is ignored.

    >>> hard_mask(jnp.array([1.0, 3.0, 1.0, 0.0]), 2).tolist()
    [1.0, 1.0, 0.0, 0.0]
    """
    scores, k = _as_floats(lax.stop_gradient(jnp.asarray(scores)), k)
    return jnp.clip(k - _ranks(scores), 0, 1).astype(scores.dtype)


def soft_mask(
    scores: Float[ArrayLike, "*batch n"], k: ArrayLike, temperature: ArrayLike = 1.0
) -> Float[Array, "*batch n"]:
    """sigmoid((scores − t) / temperature), with t such that the mask sums to k.

    It is differentiable, to any order, in the scores, in k and in the temperature, and tends to
    `hard_mask` as the temperature falls, except that tied scores share their places.
    A score of −∞ is padding and gets 0.

    >>> mask = soft_mask(jnp.array([1.0, 3.0, 1.0, 0.0]), 2, 0.01)
    >>> [round(value, 3) for value in mask.tolist()]
    [0.5, 1.0, 0.5, 0.0]
    """
    dtype = _as_floats(scores, k)[0].dtype
    scores, k = _as_floats(jnp.asarray(scores, jnp.promote_types(dtype, jnp.float32)), k)
    temperature = jnp.maximum(jnp.asarray(temperature, scores.dtype)[..., None], 1e-12)
    is_real = scores != -jnp.inf
    count = is_real.sum(-1, keepdims=True)
    inner_k = jnp.where((k > 0) & (k < count), k, 0.5)

    # Measured from the k-th score, t has a fixed bracket and ties stay exact at any temperature.
    ranks = _ranks(lax.stop_gradient(scores))
    pivot = jnp.where(is_real & (ranks == jnp.ceil(inner_k) - 1), scores, 0).sum(-1, keepdims=True)
    gaps = jnp.where(is_real, scores - lax.stop_gradient(pivot), 0)
    gaps = jnp.where(is_real, jnp.clip(gaps / temperature, -_FAR, _FAR), -_FAR)
    signs = jnp.where(ranks + 1 <= inner_k, -1, 1).astype(scores.dtype)
    mask = _sigmoid(gaps - _threshold(gaps, inner_k, signs))
    return jnp.where(k <= 0, 0, jnp.where(k >= count, is_real, mask)).astype(dtype)


def straight_through_mask(
    scores: Float[ArrayLike, "*batch n"], k: ArrayLike, temperature: ArrayLike = 1.0
) -> Float[Array, "*batch n"]:
    """The value of `hard_mask` with the gradient of `soft_mask`."""
    soft = soft_mask(scores, k, temperature)
    return lax.stop_gradient(hard_mask(scores, k)) + (soft - lax.stop_gradient(soft))


def _as_floats(scores: ArrayLike, k: ArrayLike) -> tuple[Array, Array]:
    scores = jnp.asarray(scores, jnp.result_type(jnp.asarray(scores), float))
    return scores, jnp.asarray(k, jnp.promote_types(scores.dtype, jnp.float32))[..., None]


def _ranks(scores: Array) -> Array:
    """Each entry's place from the top, counting from 0."""
    scores = jnp.where(jnp.isnan(scores), -jnp.inf, scores)
    size = scores.shape[-1]
    if size > _PAIRWISE_SCORES:
        return jnp.argsort(jnp.argsort(-scores))
    # For a few prototypes, comparing every pair is many times faster than sorting.
    columns = scores.reshape(-1, size).T
    place = jnp.arange(size)[:, None]

    def count(other: Array, ranks: Array) -> Array:
        rival = columns[other]
        return ranks + jnp.where(other < place, rival >= columns, rival > columns)

    ranks = lax.fori_loop(0, size, count, jnp.zeros(columns.shape, jnp.int32), unroll=8)
    return ranks.T.reshape(scores.shape)


@jax.custom_jvp
def _sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


def _slope(x: Array) -> Array:
    """The sigmoid's derivative. Unlike s·(1 − s), it does not round to 0 for large x."""
    return _sigmoid(x) * _sigmoid(-x)


_sigmoid.defjvps(lambda tangent, _, x: tangent * _slope(x))


@jax.custom_jvp
def _threshold(gaps: Array, k: Array, signs: Array) -> Array:
    """Solve Σ sigmoid(gaps − t) = k by bisection. `signs` is −1 for the ⌊k⌋ largest gaps."""

    def halve(step: Array, t: Array) -> Array:
        # What the top entries lack against what the others hold: no large terms cancel.
        held = (signs * jax.nn.sigmoid(signs * (gaps - t))).sum(-1, keepdims=True)
        move = _REACH * 0.5 ** (step + 1).astype(t.dtype)
        return jnp.where(held > k - jnp.floor(k), t + move, t - move)

    steps = jnp.finfo(gaps.dtype).nmant + 5
    return lax.fori_loop(0, steps, halve, jnp.zeros_like(gaps[..., :1]))


@_threshold.defjvp
def _threshold_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Implicit differentiation. The k-th entry is within reach of t, so the slope is never 0."""
    t = _threshold(*primals)
    slopes = _slope(primals[0] - t)
    pushed = (slopes * tangents[0]).sum(-1, keepdims=True) - tangents[1]
    return t, pushed / slopes.sum(-1, keepdims=True)

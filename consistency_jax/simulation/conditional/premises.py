"""Refuse a law, or a gradient, that the conditional method would get wrong.

A family's functions do not say how its entries behave, so its sampler is tried out.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from ...common.errors import InputError
from ...common.gradients import without_gradient
from ...distributions.builtin import (
    BERNOULLI,
    BETA,
    EXPONENTIAL,
    LAPLACE,
    NORMAL,
    RADEMACHER,
    UNIFORM,
)
from ...distributions.distribution import Distribution, Family
from ...distributions.shapes import is_traced

_DRAWS, _BATCHES, _STANDARD_ERRORS = 2**18, 64, 8
# A pile holds this share of the draws within this many standard deviations.
_PILE_SHARE, _PILE_WIDTH = 0.02, 0.004
# From these widths on, the saddlepoint agrees with brute force.
_SMOOTH_WIDTH, _PILED_WIDTH = 3, 32


def checked_law(law: Distribution, dim: Any) -> Distribution:
    """The same law. If it is traced, a refusal comes when the program runs."""
    name = law.family.name
    if law.family == NORMAL:
        return law
    if law.family in (RADEMACHER, BERNOULLI):
        return without_gradient(law, f"There is no gradient in a {name} law, whose entries jump.")
    if dim < _SMOOTH_WIDTH:
        raise _refusal(f"{name} entries need a width of {_SMOOTH_WIDTH} or more")
    if law.family in (UNIFORM, LAPLACE, EXPONENTIAL):
        return law
    with jax.ensure_compile_time_eval():
        draws = lax.stop_gradient(
            _standard_draws(jax.random.key(0), law, (_DRAWS // int(dim), int(dim)))
        )
    passed = _on_host(functools.partial(_check_draws, name), draws)
    if law.family != BETA:
        # A family may take its parameters from a closure.
        errors, inputs = jax.closure_convert(lambda: _moment_errors(law))
        passed *= _checked_slopes(law.family, errors, *inputs) if inputs else 1
    return dataclasses.replace(law, scale=law.scale * passed)


def _refusal(cause: str) -> InputError:
    return InputError(f"The conditional method would be wrong: {cause}. Use `method='catalog'`.")


def _on_host(check: Callable[[np.ndarray], None], values: Array) -> Any:
    """1, once the check has passed."""

    def run(values: Array) -> np.ndarray:
        check(np.asarray(values, float))
        return np.ones((), np.float32)

    one = jax.ShapeDtypeStruct((), np.float32)
    return (
        jax.pure_callback(run, one, values, vmap_method="sequential")
        if is_traced(values)
        else float(run(values))
    )


@functools.partial(jax.jit, static_argnums=2)
def _standard_draws(key: Array, law: Distribution, shape: tuple[int, ...]) -> Array:
    unit = dataclasses.replace(law, shift=0.0, scale=1.0)
    mean, variance, _, _ = unit.moments()
    return (unit.sample(key, shape) - mean) / jnp.sqrt(variance)


def _check_draws(name: str, draws: np.ndarray) -> None:
    ordered, reach = np.sort(draws, None), int(_PILE_SHARE * draws.size)
    starts = np.flatnonzero(ordered[reach:] - ordered[:-reach] < _PILE_WIDTH)
    spread = 1 - np.minimum(np.diff(starts, append=np.inf), reach + 1).sum() / draws.size
    if len(starts) and draws.shape[1] * spread**2 < _PILED_WIDTH:
        raise _refusal(f"{1 - spread:.0%} of these {name} entries pile up at single values")
    offsets = draws - ordered[draws.size // 2]
    if _are_related(offsets > 0) or _are_related(abs(offsets) > np.median(abs(offsets))):
        raise _refusal(f"the entries of {name} are not independent draws from one law")
    for errors in (draws, draws**2 - 1):
        if abs(errors.mean()) > _STANDARD_ERRORS * errors.std() / draws.size**0.5:
            raise InputError(f"The sampler of {name} and its CGF differ in mean or variance.")


def _are_related(coins: np.ndarray) -> bool:
    """Whether a table of coins shows correlations, in pairs or in the sums of its shorter side."""
    coins = (coins - coins.mean()) / (coins.std() or np.nan)
    coins = coins if len(coins) > coins.shape[1] else coins.T
    rows, columns = coins.shape
    pairs = (coins.T @ coins)[np.triu_indices(columns, 1)] / rows**0.5
    # Each is a standard normal if the coins are independent. The cube root of a χ² is one too.
    spread = (np.mean(pairs**2) ** (1 / 3) - 1) * (4.5 * len(pairs)) ** 0.5
    return max(spread, abs(pairs.sum()) / len(pairs) ** 0.5) > _STANDARD_ERRORS


def _moment_errors(law: Distribution) -> tuple[Array, Array]:
    """The draws' first four moments less the law's, in batches; and what standardised them."""
    mean, variance, skewness, kurtosis = dataclasses.replace(law, shift=0.0, scale=1.0).moments()
    z, sd = (
        _standard_draws(jax.random.key(0), law, (_BATCHES, _DRAWS // _BATCHES)),
        jnp.sqrt(variance),
    )
    errors = jnp.stack([z, z**2 - 1, z**3 - skewness, z**4 - kurtosis], 1).mean(-1)
    return errors, jnp.stack([mean, sd]) / lax.stop_gradient(sd)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _checked_slopes(family: Family, errors: Callable, *inputs: Array) -> Array:
    return jnp.ones((), np.float32)


@functools.partial(_checked_slopes.defjvp, symbolic_zeros=True)
def _(family: Family, errors: Callable, inputs: tuple, tangents: tuple) -> tuple[Array, Array]:
    """A gradient follows each draw as it moves. That misses the draws that jump instead."""

    def check(is_off: np.ndarray) -> None:
        if is_off:
            raise InputError(
                f"There is no gradient in this parameter of {family.name}: its sampler jumps with "
                "it, as at `where(uniform < p, …)`. Sample by a smooth map, such as the quantiles."
            )

    moving = [n for n, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
    is_off = jnp.array(False)
    for slopes, shifts in zip(*jax.jacfwd(errors, moving)(*lax.stop_gradient(inputs)), strict=True):
        doubt = _STANDARD_ERRORS * slopes.std(0) / _BATCHES**0.5 + 0.01 * abs(shifts).sum(0)
        is_off |= (abs(slopes.mean(0)) > doubt).any()
    return jnp.asarray(_on_host(check, is_off), np.float32), jnp.zeros((), np.float32)

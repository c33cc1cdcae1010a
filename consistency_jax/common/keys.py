"""JAX's own random bits, from one kernel.

On a CPU, JAX loops over Threefry's rounds, so each draw takes ten kernels to compile and five
passes over memory. Written out, the rounds fuse. The generator is that of Salmon et al. (2011).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl
from jaxtyping import Array, ArrayLike, PRNGKeyArray

_ROTATIONS = np.array([[13, 15, 26, 6], [17, 29, 16, 24]], np.uint32)
_PARITY = np.uint32(0x1BD11BDA)


@jax.jit
def _threefry(key: Array, counter: Array) -> tuple[Array, Array]:
    """In `lax`, which traces several times as fast as the operators do."""
    words = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    a, b = words[0], counter + words[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[1 - group % 2]:
            left, right = lax.shift_left(b, bits), lax.shift_right_logical(b, 32 - bits)
            a = lax.add(a, b)
            b = lax.bitwise_xor(a, lax.bitwise_or(left, right))
        a = lax.add(a, words[group % 3])
        b = lax.add(b, lax.add(words[(group + 1) % 3], np.uint32(group)))
    return a, b


def _counters(shape: tuple[int, ...]) -> Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _derived(key: Array, counter: Array) -> Array:
    return jnp.stack(_threefry(key, counter.astype(np.uint32)), -1)


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    a, b = (word.astype(f"uint{width}") for word in _threefry(key, _counters(shape)))
    return a << 32 | b if width == 64 else a ^ b


_FUSED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=lambda key, shape: _derived(key, _counters(shape)),
    random_bits=_bits,
    fold_in=_derived,  # type: ignore[arg-type]
    name="fused_threefry2x32",
)


def fused(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key that draws the same values. Keep it from users' code, since `poisson` refuses it."""
    if jax.random.key_impl(key) != "threefry2x32":
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_FUSED)


def fold_in(key: PRNGKeyArray, number: ArrayLike) -> PRNGKeyArray:
    """As `jax.random.fold_in`."""
    words = jax.random.key_data(jax.random.fold_in(fused(key), number))
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))

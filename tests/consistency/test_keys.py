import jax
import numpy as np
import pytest

from consistency_jax.common.keys import fold_in, fused


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_fused_key_draws_what_jax_draws(impl):
    def draws(key):
        bits = [jax.random.bits(key, (3, 5), kind) for kind in ("uint8", "uint32")]
        return *bits, jax.random.randint(key, (7,), 0, 1000)

    key = jax.random.key(2**31 - 5, impl=impl)
    found = jax.jit(lambda key: draws(fused(fold_in(key, 9))))(key)
    jax.tree.map(np.testing.assert_array_equal, found, jax.jit(draws)(jax.random.fold_in(key, 9)))

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.test_util import check_grads
from scipy import optimize, special

from consistency_jax import hard_mask, soft_mask, straight_through_mask

SCORES = np.random.default_rng(0).normal(size=(5, 12)).astype(np.float32)
hard, soft = jax.jit(hard_mask), jax.jit(soft_mask)


@pytest.mark.parametrize("size", [12, 300])
@given(st.integers(0, 2**32), st.integers(0, 310))
def test_the_hard_mask_keeps_exactly_k_also_at_ties(size, seed, k):
    scores = np.random.default_rng(seed).integers(-2, 3, (3, size)).astype(np.float32)
    expected = np.zeros_like(scores)
    np.put_along_axis(expected, np.argsort(-scores, kind="stable")[:, :k], 1, -1)
    np.testing.assert_array_equal(hard(scores, k), expected)


@given(
    arrays(np.float32, 12, elements=st.floats(-100, 100, width=32)),
    st.floats(0, 12),
    st.floats(-8, 3),
)
def test_the_soft_mask_sums_to_k_with_finite_gradients(scores, k, log_temperature):
    assert soft(scores, k, 10**log_temperature).sum() == pytest.approx(k, abs=1e-4)
    assert all(np.isfinite(part).all() for part in _gradients(scores, k, 10**log_temperature))


@jax.jit
def _gradients(*arguments):
    return jax.grad(lambda *a: soft_mask(*a) @ jnp.arange(12.0), (0, 1, 2))(*arguments)


@pytest.mark.parametrize(("k", "temperature"), [(3.0, 0.5), (7.4, 0.05), (0.2, 3.0)])
def test_the_soft_mask_equals_a_root_found_by_scipy(k, temperature):
    for scores, found in zip(SCORES.astype(float), soft(SCORES, k, temperature), strict=True):

        def mask(t, scores=scores):
            return special.expit((scores - t) / temperature)

        root = optimize.brentq(lambda t: mask(t).sum() - k, -50, 50)
        np.testing.assert_allclose(found, mask(root), atol=1e-5)


def test_the_soft_mask_tends_to_the_hard_one():
    gaps = [abs(soft(SCORES, 4.0, t) - hard(SCORES, 4)).max() for t in (1.0, 0.1, 0.01, 1e-5)]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] < 1e-6


@pytest.mark.parametrize("k", [3.0, 6.5])
@pytest.mark.long
def test_the_soft_mask_passes_finite_differences_in_all_arguments(k):
    with jax.enable_x64():
        check_grads(soft, (SCORES.astype(float), k, 0.4), order=2)


@pytest.mark.long
def test_straight_through_has_the_hard_value_and_the_soft_gradient():
    def gradients(mask):
        return jax.grad(lambda *a: (mask(*a) * SCORES**2).sum(), (0, 1, 2))(SCORES, 4.0, 0.3)

    np.testing.assert_array_equal(straight_through_mask(SCORES, 4.0, 0.3), hard(SCORES, 4))
    for found, expected in zip(gradients(straight_through_mask), gradients(soft), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("mask", [hard_mask, soft_mask, straight_through_mask])
def test_k_can_be_vmapped_and_padding_is_never_kept(mask):
    scores = jnp.array([0.3, -jnp.inf, 2.0, 1.0])
    found = jax.jit(jax.vmap(lambda k: mask(scores, k, 0.5)))(jnp.arange(4))
    np.testing.assert_allclose(found.sum(-1), np.arange(4), atol=1e-5)
    assert not found[:, 1].any()

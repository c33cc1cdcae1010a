import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads

import consistency_jax as cj
from tests import oracles

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
TABLE = (RNG.normal(0.3, 1, (300, 12)) * RNG.lognormal(0, 0.4, (300, 1))).astype(np.float32)
SETS = np.array([RNG.choice(300, 6, replace=False) for _ in range(100)])
WHERE = np.arange(6) < RNG.integers(1, 7, (100, 1))


@pytest.mark.long_after_first
@pytest.mark.parametrize(
    ("similarity", "center"),
    [("dot", False), ("dot", True), ("cosine", True), ("euclidean", False)],
)
def test_at_a_low_temperature_it_is_the_exact_precision_at_any_scale(similarity, center):
    table = np.vstack([TABLE[:250], TABLE[:49], np.zeros((1, 12))]).astype(np.float32)
    truth = [
        oracles.precision(table, s[w], similarity, center) for s, w in zip(SETS, WHERE, strict=True)
    ]
    options = {"where": WHERE, "temperature": 1e-4, "similarity": similarity, "center": center}
    for scale in (1, 1e-20):
        found = cj.soft_set_precision(table * scale, SETS, **options)
        assert np.abs(found - np.array(truth)).mean() < 0.003


@pytest.mark.long
def test_it_draws_the_sets_of_the_exact_estimate():
    soft = cj.soft_consistency(KEY, TABLE, [2, 9], trials=200, temperature=1e-3)
    np.testing.assert_allclose(
        soft.value, cj.consistency(KEY, TABLE, [2, 9], trials=200).value, atol=2e-3
    )


@pytest.mark.long
def test_gradients_pass_finite_differences():
    with jax.enable_x64():
        table, temperature = jnp.asarray(TABLE[:60], float), jnp.asarray(0.5)

        def value(table, temperature):
            return cj.soft_consistency(KEY, table, 3, trials=16, temperature=temperature).value

        check_grads(jax.jit(value), (table, temperature), 1, eps=1e-6, rtol=1e-4)
        check_grads(cj.normal_divergence, (table,), 1, eps=1e-6, rtol=1e-4)


def test_no_array_of_its_gradient_has_sets_times_items_entries():
    gradient = jax.grad(lambda t: cj.soft_consistency(KEY, t, 5, trials=20_000).value)
    text = str(jax.make_jaxpr(gradient)(jax.ShapeDtypeStruct((500_000, 8), np.float32)))
    shapes = set(re.findall(r"32\[([\d,]+)\]", text))
    assert (
        max(np.prod(list(map(int, shape.split(",")))) for shape in shapes) < 20_000 * 500_000 / 20
    )


def test_the_divergence_of_a_normal_law_has_its_closed_form():
    scales, mean = np.linspace(0.8, 1.2, 8), np.full(8, 0.3)
    size = np.mean(scales**2 + mean**2)
    truth = np.mean(scales**2 / size + mean**2 / size - 1 - np.log(scales**2 / size)) / 2
    table = RNG.normal(mean, scales, (50_000, 8))
    assert cj.normal_divergence(table) == pytest.approx(truth, abs=0.006)


@pytest.mark.long
@pytest.mark.parametrize("means", ["soft", "divergence", "projection"])
def test_each_means_raises_consistency_in_an_optax_loop(means):
    losses = {
        "soft": lambda table, key: -cj.soft_consistency(key, table, 3, trials=64).value,
        "divergence": lambda table, _: cj.normal_divergence(table),
        "projection": lambda table, _: 0 * table.sum(),
    }
    optimizer = optax.chain(optax.adam(0.03), *[cj.normal_projection()] * (means == "projection"))

    def step(state, key):
        updates, moments = optimizer.update(
            jax.grad(losses[means])(state[0], key), state[1], state[0]
        )
        return (optax.apply_updates(state[0], updates), moments), None

    (table, _), _ = jax.lax.scan(
        step, (jnp.asarray(TABLE), optimizer.init(TABLE)), jax.random.split(KEY, 100)
    )
    before, after = (cj.consistency(KEY, own, 3).value for own in (TABLE, table))
    assert after > 1.4 * before

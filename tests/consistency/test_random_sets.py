import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from consistency_jax import (
    Estimate,
    InputError,
    audit,
    consistency,
    load_table,
    sample_set,
    set_precision,
)
from tests import oracles

KEY = jax.random.key(0)
TABLE = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
SIZES = [1, 2, 5, 12]


def every_precision(k):
    return [oracles.precision(TABLE, list(s)) for s in itertools.combinations(range(12), k)]


def test_sets_are_uniform_and_without_replacement():
    draw = jax.jit(jax.vmap(lambda key: sample_set(key, 6, 3, max_k=5)))
    rows, where = jax.device_get(draw(jax.random.split(KEY, 20_000)))
    counts = collections.Counter(map(frozenset, rows[where].reshape(-1, 3).tolist()))
    assert set(counts) == set(map(frozenset, itertools.combinations(range(6), 3)))
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


def test_value_and_error_match_an_enumeration_of_all_sets():
    estimate = consistency(KEY, TABLE, SIZES, trials=4000)
    truth, spread = (np.array([f(every_precision(k)) for k in SIZES]) for f in (np.mean, np.std))
    assert (abs(estimate.value - truth) <= 4 * estimate.stderr + 1e-6).all()
    np.testing.assert_allclose(estimate.stderr, spread / 4000**0.5, rtol=0.06, atol=1e-7)


@pytest.mark.long
def test_a_traced_k_and_the_audit_draw_the_same_sets():
    traced = jax.jit(jax.vmap(lambda k: consistency(KEY, TABLE, k, trials=300, max_k=12)))
    expected, audited = traced(jnp.array(SIZES)), audit(KEY, TABLE, SIZES, trials=300).estimate
    np.testing.assert_allclose(audited.value, expected.value, atol=1e-6)
    np.testing.assert_allclose(audited.stderr, expected.stderr, atol=1e-6)
    assert audit(jax.random.key(1), TABLE, SIZES, trials=300).estimate.value[2] != audited.value[2]


def test_a_tolerance_gives_each_k_the_trials_that_it_needs():
    estimate = audit(KEY, TABLE, SIZES, tolerance=0.005).estimate
    needed = np.array([np.var(every_precision(k)) for k in SIZES]) / 0.005**2
    assert (estimate.stderr <= 0.005).all()
    assert (estimate.trials < 1.35 * needed + 100).all()


def test_a_tolerance_does_not_stop_before_rare_outcomes_could_show():
    estimate = audit(KEY, np.eye(12, 12), [2], tolerance=0.002).estimate
    assert estimate.value[0] == 1
    assert estimate.trials[0] > 400


@pytest.mark.parametrize("heads", [0, 3, 100, 200])
def test_the_interval_for_coin_flips_is_wilsons(heads):
    share = heads / 200
    estimate = Estimate(*map(jnp.array, (share, (share * (1 - share) / 200) ** 0.5, 200, 1e9)))
    wilson = stats.binomtest(heads, 200).proportion_ci(method="wilson")
    np.testing.assert_allclose(estimate.interval(), wilson, atol=1e-6)


def test_the_audit_names_odd_rows():
    table = TABLE.copy()
    table[2], table[5], table[7], table[9] = 0, table[1], table[7] * 1e-24, -0.0
    result = audit(KEY, table, SIZES, trials=300)
    found = {kind: rows.tolist() for kind, rows in vars(result.odd_rows).items()}
    assert found == {"zero": [2, 9], "tiny": [7], "repeated": [5, 9]}


@pytest.mark.parametrize(("k", "cause"), [(13, "12 items, not 13"), (0, "not 0"), (2.5, "whole")])
@pytest.mark.parametrize("function", [audit, consistency])
def test_a_bad_k_is_named(function, k, cause):
    with pytest.raises(InputError, match=cause):
        function(KEY, TABLE, k)


@pytest.mark.parametrize(
    ("center", "reference"), [(False, [0.045, 0.047, 0.041]), (True, [0.052, 0.058, 0.055])]
)
@pytest.mark.long
def test_gowalla_matches_its_reference(real_data, center, reference):
    table = load_table(real_data / "embeddings/gowalla_als.npy")
    result = audit(KEY, table, [2, 5, 10], tolerance=0.001, center=center)
    np.testing.assert_allclose(result.estimate.value, reference, atol=0.005)


@pytest.mark.long
def test_a_real_table_with_tiny_rows_equals_brute_force_under_cosine(real_data):
    table = load_table(real_data / "embeddings/ml1m_two_tower.npy")
    rng = np.random.default_rng(0)
    sets = np.array([rng.choice(len(table), 5, replace=False) for _ in range(200)])
    truth = [oracles.precision(table, members, "cosine") for members in sets]
    np.testing.assert_allclose(set_precision(table, sets, similarity="cosine"), truth, atol=1e-6)

import jax
import numpy as np
import pytest

import consistency_jax as cj
from consistency_jax.simulation import drawn_tables
from tests import oracles

KEY = jax.random.key(0)
DIE = cj.Family("die", sample=lambda key, shape: jax.random.randint(key, shape, -1, 2))


@pytest.mark.long
def test_a_law_with_only_a_sampler_equals_brute_force_over_uneven_pieces(monkeypatch):
    monkeypatch.setattr(drawn_tables, "_PIECE_ENTRIES", 48)
    sizes = [1, 2, 4]
    truth, stderr = oracles.random_table_consistency(
        lambda r, s: r.integers(-1, 2, s), 37, 3, sizes
    )
    found = cj.simulate(KEY, DIE(), items=37, dim=3, k=sizes, method="catalog", tolerance=0.001)
    found = found.to_frame()
    assert (found.stderr <= 0.001).all()
    assert (abs(found.consistency - truth) < 4 * np.hypot(stderr, found.stderr)).all()
    with pytest.raises(cj.InputError, match="use the catalog method"):
        cj.simulate(KEY, DIE(), items=37, dim=3, k=sizes)


@pytest.mark.long
def test_intervals_cover_the_truth_where_tables_differ_most():
    shape, sizes = {"items": 6, "dim": 2}, [2, 5]
    truth, _ = oracles.random_table_consistency(lambda r, s: r.normal(size=s), 6, 2, sizes, 10**6)

    def estimate(key):
        return cj.catalog_consistency(key, cj.normal(), k=sizes, **shape)

    found = jax.lax.map(estimate, jax.random.split(KEY, 300))
    low, high = found.interval()
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.95, abs=0.03)
    np.testing.assert_allclose(found.stderr.mean(0), found.value.std(0), rtol=0.15)


@pytest.mark.long
def test_memory_does_not_grow_with_the_catalogue():
    def memory(items):
        run = jax.jit(lambda: cj.catalog_consistency(KEY, cj.uniform(), items=items, dim=64, k=5))
        return run.lower().compile().memory_analysis().temp_size_in_bytes

    assert memory(2**30) < 1.01 * memory(2**20) < 1e9


@pytest.mark.exact
def test_unanimous_trials_still_have_a_standard_error():
    """One k and twenty sets in every table is also a shape at which full optimisation can hang."""
    found = cj.catalog_consistency(KEY, cj.normal(), items=20, dim=256, k=2, trials=1000)
    assert (found.value, found.stderr) == pytest.approx((1, 0.001))

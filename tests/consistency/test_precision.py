import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from consistency_jax import set_precision
from tests import oracles

pytestmark = pytest.mark.exact

ITEMS, WIDTH, LARGEST = 9001, 24, 30


def make_table(kind, rng):
    normal = rng.normal(size=(ITEMS, WIDTH))
    return {
        "normal": normal,
        "uneven": normal * rng.lognormal(0, 0.3, (ITEMS, 1)) + 0.1,
        "repeated": normal[rng.integers(ITEMS // 3, size=ITEMS)],
        "few distinct": normal[rng.integers(5, size=ITEMS)],
        "signs": np.sign(normal),
        "mostly zero": normal * (rng.random((ITEMS, 1)) < 0.02),
        "huge": normal * 1e30,
        "minute": normal * 1e-30,
    }[kind].astype(np.float32)


def random_sets(rng, items, sizes):
    sets = np.array([rng.choice(items, max(sizes), replace=False) for _ in sizes])
    return sets, np.arange(max(sizes)) < np.array(sizes)[:, None]


def assert_brute_force(table, sets, where, **options):
    truth = [oracles.precision(table, s[w], **options) for s, w in zip(sets, where, strict=True)]
    found = set_precision(table, sets, where=where, **options)
    np.testing.assert_allclose(found, truth, atol=1e-6)


@pytest.mark.parametrize("similarity", ["dot", "cosine", "euclidean"])
@pytest.mark.long_after_first
def test_equals_brute_force_on_every_kind_of_table(similarity, subtests):
    kinds = "normal,uneven,repeated,few distinct,signs,mostly zero,huge,minute"
    for kind in kinds.split(","):
        rng = np.random.default_rng(0)
        table, sets = make_table(kind, rng), random_sets(rng, ITEMS, [1, 2, 3, 5, 11, LARGEST] * 50)
        with subtests.test(kind):
            assert_brute_force(table, *sets, similarity=similarity)


@pytest.mark.long
@pytest.mark.parametrize("width", [3, 50, 128, 384])
def test_repeated_rows_tie_at_any_width(width):
    rng = np.random.default_rng(width)
    table = rng.normal(size=(700, width)).astype(np.float32)[rng.integers(700, size=5003)]
    assert_brute_force(table, *random_sets(rng, len(table), [1, 2, 5, 11] * 25))


@pytest.mark.parametrize("similarity", ["dot", "cosine"])
@pytest.mark.long
def test_centring_equals_brute_force(similarity):
    rng = np.random.default_rng(1)
    table = rng.normal(3, 1, (301, 16)).astype(np.float32)
    sets = random_sets(rng, 301, [1, 2, 8] * 30)
    assert_brute_force(table, *sets, similarity=similarity, center=True)


@pytest.mark.long
def test_large_sets_up_to_the_whole_table():
    rng = np.random.default_rng(2)
    table = rng.integers(-2, 3, (333, 6)).astype(np.float32)
    assert_brute_force(table, *random_sets(rng, 333, [1, 150, 300, 332, 333]))


@pytest.mark.long
@given(
    arrays(np.int8, (23, 3), elements=st.integers(-2, 2)),
    st.permutations(range(23)),
    st.sampled_from(["dot", "euclidean"]),
)
def test_ties_are_shared_at_every_k(table, order, similarity):
    sets, where = np.tile(order, (23, 1)), np.tri(23, dtype=bool)
    assert_brute_force(table, sets, where, similarity=similarity)


def test_rows_that_nearly_repeat_are_told_apart_by_distance():
    rng = np.random.default_rng(4)
    table = (rng.normal(size=8) + 1e-5 * rng.normal(size=(23, 8))).astype(np.float32)
    table[0] *= -1
    assert (set_precision(table, np.arange(23)[:, None], similarity="euclidean") == 1).all()


def test_a_table_of_equal_rows_scores_chance():
    assert set_precision(np.ones((10, 3)), np.array([1, 4, 7])) == pytest.approx(0.3)


def test_a_set_or_table_that_makes_no_sense_gives_nan():
    table, sets = np.eye(4), np.array([[0, 1], [1, 1], [0, 4], [-1, 0], [0, 1]])
    where = np.array([[True, True]] * 4 + [[False, False]])
    np.testing.assert_array_equal(set_precision(table, sets, where=where), [1] + [np.nan] * 4)
    table[3, 3] = np.nan
    assert np.isnan(set_precision(table, sets, where=where)).all()


def test_composes_with_vmap_and_grad():
    rng = np.random.default_rng(3)
    tables, members = rng.normal(size=(4, 40, 5)).astype(np.float32), np.arange(6)
    values, gradients = jax.vmap(jax.value_and_grad(lambda t: set_precision(t, members)))(tables)
    np.testing.assert_allclose(values, [oracles.precision(t, members) for t in tables], atol=1e-6)
    assert not gradients.any()


def test_pruning_by_norm_changes_no_count():
    rng = np.random.default_rng(3)
    lengths = np.ceil(rng.pareto(1.5, (13_000, 1))).clip(1, 30)
    table = (rng.integers(-4, 5, (13_000, 12)) * lengths).astype(np.float32)
    odds = lengths[:, 0] ** 2 / (lengths**2).sum()
    sets = np.array([rng.choice(13_000, 4, replace=False, p=odds) for _ in range(150)])
    truth = [oracles.precision(table, members) for members in sets]
    assert 0.1 < np.mean(truth) < 0.9
    np.testing.assert_allclose(set_precision(table, sets), truth, atol=1e-6)

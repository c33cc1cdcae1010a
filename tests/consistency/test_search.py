import jax
import numpy as np
import pytest

from consistency_jax import InputError, top_k_search
from tests import oracles

pytestmark = pytest.mark.exact

SIMILARITIES = ["dot", "cosine", "euclidean"]


@pytest.mark.parametrize("similarity", SIMILARITIES)
@pytest.mark.parametrize(("items", "k", "center"), [(9001, 7, False), (37, 37, True)])
def test_equals_brute_force(similarity, items, k, center):
    rng = np.random.default_rng(0)
    table, queries = (rng.normal(0.5, 1, (n, 9)).astype(np.float32) for n in (items, 20))
    found = top_k_search(table, queries, k, similarity=similarity, center=center)
    truth = np.array([oracles.scores(table, query, similarity, center) for query in queries])
    np.testing.assert_array_equal(found.indices, np.argsort(-truth)[:, :k])
    np.testing.assert_allclose(found.scores, -np.sort(-truth)[:, :k], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("similarity", ["dot", "euclidean"])
@pytest.mark.parametrize("k", [1, 40])
def test_tied_rows_come_in_order(similarity, k):
    rng = np.random.default_rng(1)
    table, queries = (rng.integers(-1, 2, (n, 4)).astype(np.float32) for n in (5003, 600))
    truth = np.array([oracles.scores(table, query, similarity) for query in queries])
    found = top_k_search(table, queries, k, similarity=similarity)
    np.testing.assert_array_equal(found.indices, np.argsort(-truth, kind="stable")[:, :k])


def test_cosine_sees_tiny_rows_and_survives_zero_rows():
    table = np.array([[0, 0], [1, 1], [1e-24, 0], [-5, 0]], np.float32)
    found = top_k_search(table, np.array([1.0, 0.0]), 4, similarity="cosine")
    assert found.indices.tolist() == [2, 1, 0, 3]
    np.testing.assert_allclose(found.scores, [1, 0.5**0.5, 0, -1], atol=1e-6)


def test_composes_with_vmap_and_grad():
    rng = np.random.default_rng(2)
    tables, query = rng.normal(size=(3, 50, 4)).astype(np.float32), np.ones(4, np.float32)
    gradient = jax.grad(lambda query, table: top_k_search(table, query, 2).scores.sum())
    found = jax.jit(jax.vmap(gradient, (None, 0)))(query, tables)
    best = [table[np.argsort(-table.sum(1))[:2]].sum(0) for table in tables]
    np.testing.assert_allclose(found, best, rtol=1e-5)


def test_memory_stays_far_below_queries_by_items():
    table, queries = (jax.ShapeDtypeStruct((n, 32), np.float32) for n in (500_000, 20_000))
    compiled = top_k_search.lower(table, queries, 10).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 500_000 * 20_000 / 200


@pytest.mark.parametrize(
    ("width", "k", "similarity", "cause"),
    [(3, 6, "dot", "5 rows, not 6"), (2, 1, "dot", "width 3"), (3, 1, "cosin", "mean 'cosine'")],
)
def test_bad_arguments_are_named(width, k, similarity, cause):
    with pytest.raises(InputError, match=cause):
        top_k_search(np.ones((5, 3)), np.ones(width), k, similarity=similarity)


@pytest.mark.parametrize("similarity", SIMILARITIES)
def test_repeated_rows_come_in_order(similarity):
    rng = np.random.default_rng(3)
    table = rng.normal(size=(300, 21)).astype(np.float32)[rng.integers(300, size=4999)]
    queries = rng.normal(size=(101, 21)).astype(np.float32)
    truth = np.array([oracles.scores(table, query, similarity) for query in queries])
    found = top_k_search(table, queries, 7, similarity=similarity)
    np.testing.assert_array_equal(found.indices, np.argsort(-truth, kind="stable")[:, :7])

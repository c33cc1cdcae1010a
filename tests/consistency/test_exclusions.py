import numpy as np
import pytest

from consistency_jax import top_k_except


@pytest.mark.parametrize(("items", "k"), [(7, 7), (300, 1), (9001, 12), (70001, 3)])
def test_the_search_equals_brute_force_with_ties_and_exclusions(items, k):
    rng = np.random.default_rng(items)
    table, queries = rng.integers(-3, 4, (items, 4)), rng.integers(-3, 4, (5, 4))
    is_excluded = rng.random((5, items)) < [[0], [0.3], [0.9], [1], [0.999]]
    found = top_k_except(table, queries, k, np.vstack([np.argwhere(is_excluded), [[-1, -1]]]))
    scores = np.where(is_excluded, -np.inf, queries @ table.T)
    order = np.argsort(-scores, kind="stable")[:, :k]
    best = np.take_along_axis(scores, order, 1)
    np.testing.assert_array_equal(found.scores, best)
    np.testing.assert_array_equal(found.indices, np.where(best > -np.inf, order, -1))

"""The search as an accelerator runs it: a coarse screen, and selection in stages.

Its shapes are this file's own, so no other test meets what it compiled.
"""

import jax
import numpy as np
import pytest

from consistency_jax import set_precision, top_k_except, top_k_search
from consistency_jax.common.devices import sizes
from consistency_jax.search import selection, tiles
from tests import oracles

pytestmark = [pytest.mark.exact, pytest.mark.long]

ITEMS, WIDTH = 6007, 19


@pytest.fixture(autouse=True)
def as_on_an_accelerator(monkeypatch):
    small = sizes._ACCELERATOR._replace(
        tile_rows=2048, screen_rows=2048, screen_sets=32, longest_selection=100
    )
    monkeypatch.setattr(sizes, "is_cpu", lambda: False)
    monkeypatch.setattr(sizes, "_ACCELERATOR", small)


def tables():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(ITEMS, WIDTH))
    kinds = {
        "normal": normal,
        "uneven": normal * rng.lognormal(0, 1, (ITEMS, 1)),
        "repeated": np.round(99 * normal)[rng.integers(5, size=ITEMS)],
        "signs": np.sign(normal),
        "minute": normal * 2.0**-90,
        "closer than bfloat16 sees": 256 + rng.integers(3, size=normal.shape),
    }
    return {kind: table.astype(np.float32) for kind, table in kinds.items()}


def test_the_bound_on_rounding_holds_and_is_nearly_reached():
    """Rows of equal entries round all their factors one way, some nearly as far as any can."""
    rng, shares = np.random.default_rng(0), []
    for width in (15, 63):
        rows = np.ones((4000, width + 1), np.float32)
        rows[:, 0] = rng.uniform(0, 1.5, 4000)
        queries = rows[:300] * rng.lognormal(0, 9, (300, 1)).astype(np.float32)
        found = tiles.block_maxima(queries, rows[:, None], np.ones(4000, bool), True)
        lengths = np.outer(*(np.linalg.norm(x.astype(float), axis=1) for x in (queries, rows)))
        errors = np.abs(found - queries.astype(float) @ rows.T) / lengths
        shares.append(errors.max() / tiles.rounding(width + 1, True))
    assert 0.8 < max(shares) < 1


@pytest.mark.parametrize("similarity", ["dot", "euclidean"])
def test_precision_equals_brute_force(similarity, subtests):
    rng = np.random.default_rng(1)
    sets = np.array([rng.choice(ITEMS, 6, replace=False) for _ in range(72)])
    where = np.arange(6) <= np.arange(72)[:, None] % 6
    for kind, table in tables().items():
        truth = [
            oracles.precision(table, own[real], similarity)
            for own, real in zip(sets, where, strict=True)
        ]
        with subtests.test(kind):
            found = set_precision(table, sets, where=where, similarity=similarity)
            np.testing.assert_allclose(found, truth, atol=1e-6)


def test_the_search_equals_brute_force_with_and_without_exclusions(subtests):
    rng = np.random.default_rng(2)
    queries = rng.integers(-3, 4, (9, WIDTH)) * (np.arange(9) > 0)[:, None]
    is_excluded = rng.random((9, ITEMS)) < np.linspace(0, 0.9995, 9)[:, None]
    for kind, table in tables().items():
        scores = np.array([oracles.scores(table, query) for query in queries])
        left = np.where(is_excluded, -np.inf, scores)
        order = np.argsort(-left, kind="stable")[:, :7]
        order = np.where(np.take_along_axis(left, order, 1) > -np.inf, order, -1)
        with subtests.test(kind):
            found = top_k_search(table, queries, 7).indices
            np.testing.assert_array_equal(found, np.argsort(-scores, kind="stable")[:, :7])
            found = top_k_except(table, queries, 7, np.argwhere(is_excluded)).indices
            np.testing.assert_array_equal(found, order)


@pytest.mark.parametrize(("length", "k"), [(101, 1), (30_011, 20)])
def test_selection_in_stages_keeps_the_order_of_ties(length, k):
    rng = np.random.default_rng(length)
    scores = rng.integers(-np.array([[1], [9], [9999], [1]]), 1, (4, length)).astype(np.float32)
    scores *= np.where(scores == 0, rng.choice([-1, 1], scores.shape), 1)
    scores[3, :-3] = -np.inf
    values, places = jax.jit(selection.largest, static_argnums=1)(scores, k)
    np.testing.assert_array_equal(places, np.argsort(-scores, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, -np.sort(-scores)[:, :k])

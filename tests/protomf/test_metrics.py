"""Rankings and their metrics, against sorting every user's scores in float64."""

import dataclasses
import functools
import json

import numpy as np
import pytest
from scipy import sparse

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.evaluation import scoring
from protomf_jax.evaluation.lists import Request

USERS, ITEMS = 70, 37
RNG = np.random.default_rng(0)
# 0 for training, 1 for validation, 2 for the test and 3 for none. The first user has 4 items left.
PART = RNG.choice(4, (USERS, ITEMS), p=[0.2, 0.05, 0.08, 0.67])
PART[0], PART[0, :4] = 0, [2, 3, 3, 2]
IDS = [tuple(f"{side}{n}" for n in range(count)) for side, count in (("u", USERS), ("i", ITEMS))]
SPLIT = pm.Split(*IDS, *(sparse.csr_array(part == PART) for part in range(3)))
VECTORS = [RNG.integers(-2, 3, (count, 3)).astype(float) for count in (USERS, ITEMS)]
SCORES = VECTORS[0] @ VECTORS[1].T
TESTED = np.flatnonzero((PART == 2).any(1))


@dataclasses.dataclass
class Table:
    table: np.ndarray

    def scores(self, users, histories):
        return self.table[users]


class Product(Table):
    def user_vectors(self, users, histories):
        return VECTORS[0][users]

    def item_vectors(self):
        return self.table


MODELS = {"scores": Table(SCORES), "vectors": Product(VECTORS[1])}


def listed(user, cutoff):
    return sorted(np.flatnonzero(PART[user] > 1), key=lambda item: -SCORES[user, item])[:cutoff]


def accuracy(user, cutoff):
    order = sorted(listed(user, ITEMS), key=lambda i: (-SCORES[user, i], PART[user, i] == 2))
    relevant = (PART[user] == 2).sum()
    places = [place for place, i in enumerate(order[:cutoff], 1) if PART[user, i] == 2]
    ideal = sum(1 / np.log2(place + 2) for place in range(min(relevant, cutoff)))
    return {
        "hr": bool(places),
        "recall": len(places) / relevant,
        "precision": len(places) / cutoff,
        "mrr": 1 / places[0] if places else 0,
        "map": sum(hits / place for hits, place in enumerate(places, 1)) / relevant,
        "ndcg": sum(1 / np.log2(place + 1) for place in places) / ideal,
    }


def of_lists(users, cutoff):
    items = np.concatenate([listed(user, cutoff) for user in users])
    shown, counts = np.bincount(items, minlength=ITEMS), (PART == 0).sum(0)
    return {
        "coverage": len(set(items)) / ITEMS,
        "gini": abs(shown[:, None] - shown).mean() / (2 * shown.mean()),
        "novelty": -np.log2(counts[items] / USERS).mean(),
        "mean_popularity": counts[items].mean(),
    }


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("cutoff", [2, 50])
def test_every_metric_equals_its_definition_with_ties_and_several_items(kind, cutoff, monkeypatch):
    monkeypatch.setattr(scoring, "_ENTRIES_AT_ONCE", 4600 if kind == "vectors" else 1000)
    monkeypatch.setattr(scoring, "_FEW_ITEMS", 0)
    by_user, lists = [accuracy(user, cutoff) for user in TESTED], of_lists(TESTED, cutoff)
    names = [f"{name}@{cutoff}" for name in (*by_user[0], *lists)]
    found = pm.evaluate_model(MODELS[kind], SPLIT, metrics=names, cutoffs=())
    for name in by_user[0]:
        expected = [row[name] for row in by_user]
        np.testing.assert_allclose(found.by_user[f"full_{name}@{cutoff}"], expected, atol=1e-6)
    assert {name: found.figures()[f"{name}@{cutoff}"] for name in lists} == pytest.approx(lists)


def test_the_json_has_the_further_metrics_at_10():
    found = json.loads(json.dumps(pm.evaluate(*VECTORS, SPLIT).to_dict(), allow_nan=False))
    for name in ("mrr", "map", "precision"):
        expected = np.mean([accuracy(user, 10)[name] for user in TESTED])
        assert found["full"][f"{name}@10"] == pytest.approx(expected)
    expected = of_lists(TESTED, 10)
    assert {name: found["lists"][name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("kind", MODELS)
def test_rankings_and_served_lists_are_the_sorted_unseen_items(kind):
    rankings = pm.rank_items(MODELS[kind], SPLIT, depth=6)
    expected = [[*listed(user, 6), -1, -1][:6] for user in TESTED]
    assert (rankings.users.tolist(), rankings.top_items.tolist()) == (TESTED.tolist(), expected)
    seen = SPLIT.history()[TESTED]
    scores, items = Request(MODELS[kind], TESTED, seen, seen, 6).lists()
    assert items.tolist() == expected
    expected_scores = np.where(items >= 0, SCORES[TESTED[:, None], items], -np.inf)
    np.testing.assert_array_equal(scores, expected_scores)
    with pytest.raises(InputError, match="depth of 6 have no cut-off 10"):
        pm.ndcg(rankings)


@pytest.mark.parametrize(("metric", "most"), [(pm.coverage, 1.6), (pm.gini, 1.3)])
def test_the_error_of_a_figure_of_all_lists_is_about_its_spread_over_draws_of_users(metric, most):
    rng, like = np.random.default_rng(1), pm.rank_items(MODELS["scores"], SPLIT)
    appeal = -1.2 * np.log(np.arange(1, 401))

    def drawn():
        lists = np.argsort(-appeal - rng.gumbel(size=(150, 400)))[:, :10]
        return metric(dataclasses.replace(like, top_items=lists, popularity=np.ones(400)))

    values = np.array([drawn() for _ in range(200)])
    assert 0.9 < values.std(1, ddof=1).mean() / 150**0.5 / values.mean(1).std() < most


def odd_first(rankings):
    return rankings.top_items[:, 0] % 2


def test_a_users_own_metric_gets_the_paired_interval():
    from scipy import stats

    metrics = {"odd": odd_first, "deep": functools.partial(pm.recall, cutoff=30)}
    first, second = (pm.evaluate_model(Table(s), SPLIT, metrics=metrics) for s in (SCORES, -SCORES))
    assert first.by_user["odd"].tolist() == [listed(user, 1)[0] % 2 for user in TESTED]
    deep = np.mean([accuracy(user, 30)["recall"] for user in TESTED])
    assert first.to_dict()["metrics"]["deep"] == pytest.approx(deep)
    row = pm.compare({"a": {0: first}, "b": {0: second}}, figures=["odd"]).iloc[0]
    expected = stats.ttest_rel(second.by_user["odd"], first.by_user["odd"]).confidence_interval()
    assert (row.low, row.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        (["mrrr@10"], "Unknown metric 'mrrr@10'. Did you mean 'mrr@10'"),
        (["map@0"], "Unknown metric 'map@0'"),
        ([lambda rankings: 0], "has no name"),
        ([odd_first, odd_first], "Two metrics are called odd_first"),
        ({"gini": odd_first}, "gini is kept for a built-in"),
        ({"total": lambda rankings: 0.5}, r"total gave the shape \(\)"),
        ({"hole": lambda rankings: np.nan * rankings.users}, "hole gave nan for user number 0"),
    ],
)
def test_a_bad_metric_is_named_before_the_users_are_ranked(metrics, cause):
    reports = []
    with pytest.raises(InputError, match=cause):
        pm.evaluate_model(
            MODELS["scores"], SPLIT, metrics=metrics, progress=lambda *done: reports.append(done)
        )
    assert not reports


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Table(SCORES[:, 1:]), r"Table gave scores of shape \(\d+, 36\)"),
        (Table(np.where(PART == 1, np.nan, SCORES)), "Table gave NaN for user 'u"),
        (Product(VECTORS[1][1:]), r"Product gave item vectors of shape \(36, 3\)"),
        (Product(VECTORS[1][:, 1:]), "Product gave user vectors of shape"),
        (Product(VECTORS[1] * np.nan), "Product's vector of item 'i0' is not finite"),
        (SCORES, "ndarray has no method scores"),
    ],
)
def test_a_broken_model_is_named(model, cause):
    with pytest.raises(InputError, match=cause):
        pm.evaluate_model(model, SPLIT)


def test_infinite_scores_tie_like_any_others():
    blocked, low = (Table(np.where(SCORES < 0, value, SCORES)) for value in (-np.inf, -99))
    found, expected = (pm.evaluate_model(model, SPLIT, cutoffs=[50]) for model in (blocked, low))
    assert found.to_dict() == expected.to_dict()

import dataclasses

import numpy as np
import pytest
from scipy import sparse

from consistency_jax import InputError
from protomf_jax import (
    Recommender,
    Split,
    TrainConfig,
    evaluate,
    evaluate_model,
    export_run,
    synthetic_dataset,
    train,
)
from protomf_jax.models.baselines import als, baseline_arrays, baseline_model, ease
from protomf_jax.training.baselines import TUNED, Choices, climb, fit_baseline

DATASET = synthetic_dataset(users=200, items=120)
SPLIT = DATASET.split()
SPLIT = dataclasses.replace(SPLIT, train_age=np.arange(SPLIT.train.nnz) % 5)


def drawn_histories(users, items, seed=0):
    """Places from 1 for the latest. The first user and the first item have no pair."""
    rng = np.random.default_rng(seed)
    has = rng.random((users, items)) < rng.random(items) * rng.random((users, 1))
    has[0], has[:, 0] = False, False
    return has * (1 + np.where(has, rng.random(has.shape), 2).argsort(1).argsort(1))


def weights(places, recency):
    own = np.where(places > 0, np.maximum(places, 1.0) ** -recency, 0)
    return own * (places > 0).sum(1, keepdims=True) / np.maximum(own.sum(1, keepdims=True), 1e-9)


def fitted(places, **settings):
    config = TrainConfig(**settings)
    pairs, nothing = sparse.csr_array(places), sparse.csr_array(places.shape, dtype=bool)
    split = Split((), (), pairs.astype(bool), nothing, nothing, pairs.data - 1)
    return baseline_model(config, baseline_arrays(config, split, 0))


def scores_of(model, places):
    return model.scores(None, sparse.csr_array(places))


def test_popularity_counts_users():
    places = drawn_histories(30, 12)
    found = scores_of(fitted(places, model="popularity", recency=0), places[:2])
    np.testing.assert_array_equal(found, [(places > 0).sum(0)] * 2)


@pytest.mark.parametrize("users", [90, 12])
def test_ease_is_each_items_ridge_regression_on_the_others(users):
    places, new = drawn_histories(users, 31), drawn_histories(9, 31, seed=1)
    marks, expected = (places > 0).astype(float), np.zeros((31, 31))
    for item in range(31):
        others = marks * (np.arange(31) != item)
        expected[:, item] = np.linalg.solve(
            others.T @ others + 3 * np.eye(31), others.T @ marks[:, item]
        )
    found = scores_of(fitted(places, model="ease", ridge=3, recency=0.5), new)
    np.testing.assert_allclose(found, weights(new, 0.5) @ expected, atol=1e-5)


@pytest.mark.parametrize(("neighbors", "shrinkage"), [(4, 2.5), (1000, 0)])
def test_knn_equals_brute_force(neighbors, shrinkage):
    places, new = drawn_histories(60, 31), drawn_histories(9, 31, seed=1)
    shared = (places > 0).T.astype(float) @ (places > 0)
    counts = np.maximum(np.diag(shared), 1)
    similar = shared / (np.sqrt(np.outer(counts, counts)) + shrinkage) * (1 - np.eye(31))
    similar *= np.argsort(-similar, kind="stable").argsort() < neighbors
    model = fitted(places, model="knn", neighbors=neighbors, shrinkage=shrinkage, recency=1)
    np.testing.assert_allclose(scores_of(model, new), weights(new, 1) @ similar, atol=1e-5)


def least_squares(others, confidences, ridge):
    """Each row's exact solution, given the other side."""
    others, rows = others.astype(float), []
    for own in confidences:
        weighted = others.T * np.where(own > 0, own, 1)
        system = weighted @ others + ridge * np.eye(others.shape[1])
        rows.append(np.linalg.solve(system, weighted @ (own > 0)))
    return np.array(rows)


def test_als_ends_where_exact_solves_change_nothing_and_folds_in_exactly():
    places = drawn_histories(700, 40)
    model = fitted(places, model="als", dim=3, ridge=20, confidence=4, recency=0.5, epochs=150)
    confidences, items = 4 * weights(places, 0.5), model.item_vectors()
    users = least_squares(items, confidences, 20)
    assert abs(items).max() > 0.5
    np.testing.assert_allclose(model.user_vectors(None, sparse.csr_array(places)), users, atol=1e-4)
    np.testing.assert_allclose(least_squares(users, confidences.T, 20), items, atol=5e-3)


@pytest.mark.parametrize("seed", range(5))
def test_packing_keeps_every_pair_with_its_row(seed):
    rng = np.random.default_rng(seed)
    shape = [(1, 5), (3000, 30), (4, 20_000), (600, 600), (2, 1)][seed]
    dense = rng.integers(1, 9, shape) * (rng.random(shape) < rng.random((shape[0], 1)) ** 2)
    chunks, found = als._Chunks.from_matrix(sparse.csr_array(dense)), np.zeros(shape)
    rows = np.take_along_axis(chunks.rows, chunks.owners, 1)[..., None] + 0 * chunks.columns
    is_real = chunks.confidences >= 0
    np.add.at(found, (rows[is_real], chunks.columns[is_real]), chunks.confidences[is_real])
    np.testing.assert_array_equal(found, dense)
    assert sorted(chunks.rows[chunks.rows < shape[0]]) == list(range(shape[0]))


@pytest.mark.long
def test_als_is_as_accurate_as_implicits():
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    split = synthetic_dataset(users=3000, items=400).split()
    config = TrainConfig(model="als", dim=8, ridge=10, confidence=5, recency=0, epochs=30)
    with threadpool_limits(1, "blas"):
        theirs = AlternatingLeastSquares(8, 10, 5, iterations=30, random_state=0, num_threads=1)
        theirs.fit(sparse.csr_matrix(split.train, dtype=np.float32), show_progress=False)
    expected = evaluate(theirs.user_factors, theirs.item_factors, split, part="validation")
    found = fit_baseline(split, config)[2][0]["validation_ndcg"]
    assert found == pytest.approx(expected.full.ndcg, rel=0.01)


@pytest.mark.parametrize("model", ["ease", "knn"])
def test_tuning_ends_where_no_neighbour_is_better_on_validation(model):
    def validation(config):
        own = baseline_model(config, baseline_arrays(config, SPLIT, 0))
        return evaluate_model(own, SPLIT, part="validation").full.ndcg

    config, params, history = fit_baseline(SPLIT, TrainConfig(model=model))
    best = evaluate_model(baseline_model(config, params), SPLIT, part="validation").full.ndcg
    assert best == pytest.approx(max(row["validation_ndcg"] for row in history))
    name, choices = list(TUNED[model].items())[1]
    place = choices.values.index(getattr(config, name))
    for value in choices.values[max(place - 1, 0) : place + 2]:
        assert validation(dataclasses.replace(config, **{name: value})) <= best + 1e-7


def test_given_settings_stay_and_the_test_part_is_not_read():
    config = TrainConfig(model="ease", ridge=7)
    blind = dataclasses.replace(SPLIT, test=sparse.csr_array(SPLIT.test.shape, dtype=bool))
    filled, _, history = fit_baseline(SPLIT, config)
    assert {row["ridge"] for row in history} == {filled.ridge} == {7}
    assert len(history) > 1
    assert fit_baseline(blind, config)[2] == history
    assert len(fit_baseline(dataclasses.replace(SPLIT, train_age=None), config)[2]) == 1


def test_the_climb_follows_a_ridge_and_asks_a_costly_value_to_earn_its_place():
    def height(at, _):
        return 100 - (at["a"] - at["b"]) ** 2 - 2 * (at["b"] - 4) ** 2 + 0.1 * at["c"]

    tuned = dict.fromkeys("ab", Choices(range(9), 0)) | {"c": Choices(range(9), 2, least_gain=0.01)}
    assert climb(height, tuned) == {"a": 4, "b": 4, "c": 2}


def test_all_seeds_of_als_share_their_tuned_settings():
    config = TrainConfig(model="als", dim=3, recency=0, confidence=5, epochs=3)
    first, second = (fit_baseline(SPLIT, config, seed) for seed in (0, 1))
    assert (first[0], first[2]) == (second[0], second[2])
    np.testing.assert_array_equal(
        second[1]["factors"], fit_baseline(SPLIT, first[0], 1)[1]["factors"]
    )
    assert not np.allclose(first[1]["factors"], second[1]["factors"])


def test_the_export_of_a_refitted_run_serves_the_same_lists(tmp_path):
    run = train(DATASET, TrainConfig(model="popularity"), refit=True)
    export_run(run, tmp_path)
    assert Recommender.load(tmp_path).recommend().equals(Recommender(run).recommend())


def test_a_refit_keeps_the_tuned_settings_and_trains_on_everything():
    run = train(DATASET, TrainConfig(model="ease", recency=0), refit=True)
    assert run.history[run.best_epoch - 1]["ridge"] == run.config.ridge
    expected = ease.ease_weights(SPLIT.known(), run.config.ridge)
    np.testing.assert_allclose(run.params["weights"], expected, atol=1e-6)


def test_ease_refuses_a_catalogue_that_will_not_fit(monkeypatch):
    monkeypatch.setattr(ease, "device_bytes", lambda: 10**5)
    with pytest.raises(InputError, match=f"{len(SPLIT.item_ids)} × {len(SPLIT.item_ids)} items"):
        train(DATASET, TrainConfig(model="ease"))

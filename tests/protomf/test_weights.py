"""Weights of pairs, in the pooling, the loss and the baselines."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import sparse

from consistency_jax.common.errors import InputError
from protomf_jax import (
    MF,
    Hyperparameters,
    Interactions,
    Recommender,
    TrainConfig,
    Trainer,
    TrainingData,
    leave_one_out,
    load_dataset,
    load_run,
    save_run,
    train,
)
from protomf_jax.models.baselines.als import ALS
from tests.steps import KEY, first_batch, forward_pass

USERS, ITEMS = 40, 30


def plays(has_times=True):
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((USERS, ITEMS)) < 0.4)
    log = {"user": users, "item": items, "plays": rng.choice([1, 3, 50, 9000], len(users))}
    return log | ({"time": rng.permutation(len(users))} if has_times else {})


def dataset(has_times=True):
    return load_dataset(plays(has_times), weight_column="plays")


def dense_strengths(pairs, has_times=True):
    log, counts = plays(has_times), np.zeros((USERS, ITEMS))
    counts[log["user"], log["item"]] = log["plays"]
    logs = np.log2(1 + counts) * (pairs.toarray() > 0)
    return logs * (logs > 0).sum(1, keepdims=True) / logs.sum(1, keepdims=True)


@pytest.mark.parametrize("rows", [slice(None), slice(3, 9), np.array([7, 2, 2, 30]), [5]])
@pytest.mark.parametrize("part", ["validation", "test"])
def test_rows_of_a_history_keep_their_strengths(part, rows):
    histories = dataset().split().history(part)
    taken = histories[rows]
    found = sparse.csr_array((taken.strengths, taken.indices, taken.indptr), taken.shape)
    np.testing.assert_allclose(found.toarray(), dense_strengths(histories)[rows], rtol=1e-6)


def test_weights_of_held_out_pairs_do_not_reach_training():
    split = dataset().split()
    louder = split.weights + 1e6 * (split.validation + split.test)
    other = dataclasses.replace(split, weights=louder.astype(np.float32))
    first, second = (TrainingData.from_split(own).histories.strengths for own in (split, other))
    np.testing.assert_array_equal(first, second)
    assert first.std() > 0


def test_als_solves_the_normal_equations_of_its_confidences():
    histories = dataset().split().history()
    factors = np.random.default_rng(1).normal(size=(ITEMS, 4)).astype(np.float32)
    found = ALS(factors, 2.0, 5.0, 0.0).user_vectors(None, histories)
    for vector, own in zip(found, 5 * dense_strengths(histories), strict=True):
        gram = factors.T * np.where(own > 0, own, 1) @ factors + 2 * np.eye(4)
        np.testing.assert_allclose(vector, np.linalg.solve(gram, own @ factors), atol=1e-4)


def test_a_pair_has_its_strength_as_its_share_of_the_loss():
    split = dataset(has_times=False).split()
    data = TrainingData.from_split(split, batch_size=USERS)
    trainer, batch = Trainer(model=MF(2)), first_batch(data)
    seen = forward_pass(trainer, jax.jit(trainer.init)(KEY, data).params, batch, Hyperparameters())
    users, slots, items = map(np.asarray, (batch.users, seen.pair_user, seen.pair_item))
    of_users, of_pairs = seen.user_weight, seen.pair_weight
    found, expected = np.zeros((USERS, ITEMS)), dense_strengths(split.train, has_times=False)
    np.add.at(found, (users[slots], items), of_pairs)
    np.testing.assert_allclose(found, expected / expected.sum(), atol=1e-7)
    np.testing.assert_allclose(of_users, found.sum(1)[users], atol=1e-7)


@pytest.mark.long
@pytest.mark.parametrize("has_times", [False, True])
def test_training_scores_a_pair_from_the_weighted_pool_of_its_inputs(has_times):
    split = dataset(has_times).split()
    config = TrainConfig(model="mf", users="history", dim=4, history_keep=1, batch_size=500)
    config = config.for_split(split)
    data, trainer, hyper = config.training_data(split), config.trainer(), config.hyperparameters()
    params, batch = jax.jit(trainer.init)(KEY, data).params, first_batch(data)
    seen = forward_pass(trainer, params, batch, hyper)
    pairs = batch.users[batch.pair_user], batch.pair_item, seen.positive_scores

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    params, is_used, pairs = jax.device_get((params, seen.pair_weight > 0, pairs))
    rows, places = unit(params.items), split.history("validation").toarray()
    strengths = dense_strengths(split.train, has_times)
    assert is_used.sum() > 300
    for user, item, score in zip(*(own[is_used] for own in pairs), strict=True):
        ages = places[user] - places[user, item] - 1
        if has_times:
            decays = np.array([0.55, 0.85, 0.98])[:, None] ** ages * (ages >= 0)
        else:
            decays = np.arange(ITEMS)[None] != item
        query = unit(unit(decays * strengths[user] @ rows).sum(0))
        assert score == pytest.approx(config.score_scale * query @ rows[item], abs=2e-3)


@pytest.fixture(scope="module")
def weighted_run():
    return train(
        dataset(has_times=False), TrainConfig(model="mf", users="history", dim=8, epochs=2)
    )


@pytest.mark.long
def test_a_user_is_the_weighted_average_of_their_items(weighted_run):
    params, histories = weighted_run.params, weighted_run.split.history()
    rows = np.asarray(params.items, float)
    rows *= (np.exp(params.history["gain"]) / np.linalg.norm(rows, axis=1))[:, None]
    sums = dense_strengths(histories, has_times=False) @ rows
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    served = weighted_run.vectors()[0][:, :-1] / weighted_run.config.score_scale
    np.testing.assert_allclose(served, expected, atol=1e-5)
    found = Recommender(weighted_run).explain("3", "4")
    assert found.because["contribution"].sum() + found.bias == pytest.approx(found.score, abs=1e-4)


@pytest.mark.parametrize("settings", [{"model": "ease", "ridge": 3}, {"model": "popularity"}])
def test_a_saved_run_keeps_its_weights(tmp_path, settings):
    run = train(dataset(), TrainConfig(recency=0, **settings))
    save_run(run, tmp_path)
    loaded = load_run(tmp_path)
    assert loaded.split.fingerprint() == run.split.fingerprint()
    assert (loaded.split.weights != run.split.weights).nnz == 0
    histories = loaded.split.history()
    if settings["model"] == "ease":
        expected = dense_strengths(histories) @ np.asarray(run.params["weights"])
    else:
        expected = np.tile(dense_strengths(run.split.train).sum(0), (USERS, 1))
    np.testing.assert_allclose(loaded.model().scores(None, histories), expected, atol=1e-4)


def test_equal_weights_change_nothing():
    log = plays()
    events = log["user"], log["item"], log["time"]
    split = leave_one_out(Interactions.from_events(*events, weights=np.full(len(log["user"]), 7)))
    np.testing.assert_allclose(split.history().strengths, 1, rtol=1e-6)


def test_a_mapping_of_counts_is_one_history():
    model = Recommender.fit(dataset(has_times=False), model="ease", ridge=3)
    rows = np.asarray(model.run.params["weights"])
    expected = 0.5 * rows[4] + 1.5 * rows[9]
    for history in ({"4": 1, "9": 7}, {9: 7.0, 4: 1}, {"ann": {4: 1, "x": 2, 9: 7}, "bo": [1]}):
        found = model.recommend(history=history, top=28, skip_unknown=True)[:28]
        np.testing.assert_allclose(found["score"], expected[found["item"].astype(int)], atol=1e-6)
    why = model.explain(item=2, history={4: 1, 9: 7}).because.set_index("item")["contribution"]
    assert why["9"] == pytest.approx(1.5 * rows[9, 2])
    with pytest.raises(InputError, match="Unknown item 'ann'"):
        model.recommend(history={"ann": 7})
    for count in (-1, 0, np.nan, np.inf):
        with pytest.raises(InputError, match=f"item '9' the count {count}"):
            model.recommend(history={4: 1, 9: count})

"""What every model must do, at its own defaults."""

import dataclasses

import jax
import numpy as np
import pytest

from protomf_jax import TrainConfig, encode, evaluate, load_run, save_run, synthetic_dataset, train
from protomf_jax.config.defaults import MODELS

DATASET = synthetic_dataset(users=500, items=300)
USERS, ITEMS = DATASET.interactions.matrix.shape


@pytest.fixture(scope="module", params=MODELS)
def run(request):
    return train(DATASET, TrainConfig(model=request.param))


def test_towers_have_one_width_and_a_similarity_for_each_prototype(run):
    sides = encode(run.config.trainer().model, run.params, run.config.hyperparameters())
    for side, rows in zip(sides, (USERS, ITEMS), strict=True):
        assert side.vectors.shape == (rows, 128)
        assert side.similarities.shape == (rows, len(side.prototypes))


def test_scores_compose_under_jit_vmap_and_grad(run):
    model, hyper = run.config.trainer().model, run.config.hyperparameters()

    def score(params, scale):
        users, items = encode(model, params, dataclasses.replace(hyper, score_scale=scale))
        return users.vectors[3] @ items.vectors[5]

    scales = np.float32([1, 2]) * hyper.score_scale
    both = jax.vmap(jax.value_and_grad(score, argnums=1), (None, 0))
    scores, slopes = jax.jit(both)(run.params, scales)
    users, items = run.vectors()
    np.testing.assert_allclose(scores, np.array([1, 2]) * (users[3] @ items[5]), rtol=1e-3)
    np.testing.assert_allclose(slopes * scales, scores, rtol=1e-3)


def test_a_saved_run_serves_the_same_vectors(run, tmp_path):
    save_run(run, tmp_path)
    loaded = load_run(tmp_path)
    assert (loaded.config, loaded.history) == (run.config, run.history)
    for found, expected in zip(loaded.vectors(), run.vectors(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_it_beats_popularity(run):
    floor = evaluate(np.ones((USERS, 1)), run.split.train.sum(0)[:, None], run.split).sampled
    assert run.evaluate().sampled.ndcg > floor.ndcg + 3 * floor.ndcg_stderr


@pytest.mark.long
def test_it_takes_the_zero_sum_term(run):
    config = dataclasses.replace(run.config, zero_sum=0.5)
    trainer, data, key = config.trainer(), config.training_data(run.split), jax.random.key(0)

    @jax.jit
    @jax.value_and_grad
    def penalty(params):
        batch = data.batch(data.shuffle(key)[0])
        return trainer.loss(key, params, batch, config.hyperparameters())[1]["zero_sum"]

    value, slope = penalty(run.params)
    assert penalty(jax.tree.map(lambda p, g: p - 1e-3 * g, run.params, slope))[0] < value

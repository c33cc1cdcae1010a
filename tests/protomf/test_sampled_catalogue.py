"""The path for large catalogues, against the dense one and NumPy."""

import dataclasses
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from protomf_jax.training.catalogues import Sampled, _decay
from protomf_jax.training.rows import update_rows
from protomf_jax.training.shared_negatives import SharedNegatives

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.io.settings import SINCE_VERSION_3
from protomf_jax.sweeps import folder
from protomf_jax.training import memory

KEY = jax.random.key(0)
DATA = pm.synthetic_dataset(users=61, items=401, interactions=2500)
SPLIT = DATA.split()
TRAINER, HYPER = pm.Trainer(model=pm.MF(4), terms=(pm.full_softmax,)), pm.Hyperparameters()
RNG = np.random.default_rng(0)
PARAMS = pm.Parameters(
    *(RNG.normal(0, 0.7, (n, 4)).astype(np.float32) for n in SPLIT.train.shape), {}
)


def test_the_synthetic_log_has_its_size_and_a_long_tail():
    matrix = pm.synthetic_dataset(users=500, items=20_000, interactions=60_000).interactions.matrix
    counts = np.sort(matrix.astype(bool).sum(0))
    assert matrix.shape == (500, 20_000)
    assert matrix.nnz == pytest.approx(60_000, rel=0.01)
    assert (np.median(counts), counts[-200:].sum() > 0.2 * matrix.nnz) == (1, True)


def test_a_sample_holds_each_item_as_often_as_it_says():
    sampler = SharedNegatives.from_counts(np.array([900, 1, 4, 0, 400, 16, 9, 1]), 4)
    items, logs = jax.jit(jax.vmap(sampler.draw))(jax.random.split(KEY, 20_000))
    assert (np.diff(items) > 0).all()
    expected = np.array([1, 1 / 6, 2 / 6, 1 / 6, 1, 4 / 6, 3 / 6, 1 / 6])
    np.testing.assert_allclose(np.exp(logs), expected[items], rtol=1e-5)
    np.testing.assert_allclose(np.bincount(items.ravel()) / 20_000, expected, atol=0.012)


def test_an_epoch_of_segments_holds_every_pair_once():
    data = pm.TrainingData.from_split(SPLIT, batch_size=16, shared_negatives=8)
    batches = jax.jit(lambda: jax.vmap(data.batch)(data.shuffle(KEY)))()
    users = np.take_along_axis(np.asarray(batches.users), np.asarray(batches.pair_user), 1)
    found = np.zeros(SPLIT.train.shape, int)
    np.add.at(found, (users, batches.pair_item), batches.pair_mask)
    assert SPLIT.train.sum(1).max() > 2 * 64
    np.testing.assert_array_equal(found, SPLIT.train.toarray())


@pytest.mark.parametrize(("negatives", "tolerance"), [(401, 1e-5), (100, 0.03)])
def test_the_loss_estimates_the_full_softmax(negatives, tolerance):
    data = pm.TrainingData.from_split(SPLIT, batch_size=999, shared_negatives=negatives)

    def loss(key):
        return TRAINER.loss(key, PARAMS, data.batch(data.shuffle(KEY)[0]), HYPER)[0]

    scores = PARAMS.users.astype(float) @ PARAMS.items.T
    truth = (np.log(np.exp(scores).sum(1))[:, None] - scores)[SPLIT.train.toarray()].mean()
    found = jax.jit(jax.vmap(loss))(jax.random.split(KEY, 64))
    assert found.mean() == pytest.approx(truth, abs=tolerance)


def test_updating_touched_rows_equals_dense_row_wise_adagrad():
    table, squares = RNG.normal(size=(9, 3)), np.zeros(9)
    found = jnp.float32(table), jnp.float32(squares)
    for _ in range(4):
        rows, gradients, dense = RNG.integers(7, size=6), RNG.normal(size=(6, 3)), 0 * table
        np.add.at(dense, rows, gradients)
        squares += (dense**2).mean(1)
        table -= 0.1 * dense / np.sqrt(squares + 1e-30)[:, None]
        found = jax.jit(update_rows)(*found, rows, gradients, 0.1)
    np.testing.assert_allclose(found[0], table, atol=1e-5)


@pytest.mark.long
def test_a_step_moves_only_its_own_rows():
    data = pm.TrainingData.from_split(SPLIT, batch_size=8, shared_negatives=20)
    state, row = TRAINER.init(KEY, data), data.shuffle(KEY)[0]
    after, _ = jax.jit(TRAINER.step)(KEY, state, data, row, pm.Hyperparameters(l2=0.1))
    moved = np.flatnonzero((after.params.items != state.params.items).any(1))
    batch = data.batch(row)
    sample = Sampled().view(KEY, batch, len(SPLIT.item_ids), 0).items[:20]
    assert set(moved) == {*sample.tolist(), *batch.pair_item[batch.pair_mask].tolist()}


@pytest.mark.parametrize("power", [0, 0.5])
def test_an_epoch_decays_each_row_by_the_power_of_its_count(power):
    data = pm.TrainingData.from_split(SPLIT, batch_size=16, shared_negatives=8)

    def of_step(row):
        batch = data.batch(row)
        rows = pm.Parameters(jnp.ones((len(row), 1)), jnp.ones((len(batch.pair_item), 1)), {})
        decay = _decay(rows, batch, data, power)
        return (batch.users, decay.users[:, 0]), (batch.pair_item, decay.items[:, 0])

    for axis, (rows, decay) in zip(
        (1, 0), jax.jit(jax.vmap(of_step))(data.shuffle(KEY)), strict=True
    ):
        counts = SPLIT.train.sum(axis)
        found = np.bincount(rows.ravel(), decay.ravel(), len(counts)) / data.steps
        np.testing.assert_allclose(found, (counts > 0) * (counts / counts.mean()) ** power, 1e-5)


def test_no_array_of_an_epoch_has_users_times_items_entries():
    split = pm.synthetic_dataset(users=1009, items=30_011, interactions=40_000).split()
    config = pm.TrainConfig(dim=4).for_split(split)
    trainer, data = config.trainer(), config.training_data(split)
    state = jax.eval_shape(trainer.init, KEY, data)
    text = str(jax.jit(trainer.epoch).trace(KEY, state, data, config.hyperparameters()).jaxpr)
    sizes = [
        np.prod(list(map(int, shape.split(","))))
        for shape in set(re.findall(r"32\[([\d,]+)\]", text))
    ]
    assert config.catalogue == "sampled"
    assert 30_011 * 4 <= max(sizes) < 1009 * 30_011 / 50


@pytest.mark.long_after_first
@pytest.mark.parametrize("model", ["mf", "protomf", "u-protomf", "i-protomf", "acf"])
def test_it_beats_popularity(model):
    data = pm.synthetic_dataset(users=300, items=400, interactions=9000)
    quick = {} if model == "acf" else {"dim": 16, "epochs": 10}  # ACF needs its many anchors.
    run = pm.train(data, pm.TrainConfig(model=model, catalogue="sampled", **quick))
    floor = pm.evaluate(
        np.ones((len(run.split.user_ids), 1)), run.split.train.sum(0)[:, None], run.split
    ).sampled
    assert run.evaluate().sampled.ndcg > floor.ndcg + 2 * floor.ndcg_stderr


@pytest.mark.long
def test_a_divergence_names_the_rate_of_the_rows():
    with pytest.raises(pm.DivergedError, match="Lower row_learning_rate from 1000,"):
        pm.train(DATA, pm.TrainConfig(model="mf", catalogue="sampled", row_learning_rate=1e3))


@pytest.mark.long
def test_validation_scores_are_the_same_from_the_candidates_alone():
    split = pm.synthetic_dataset(users=20, items=3000, interactions=4000).split()
    whole, sampled = (pm.TrainingData.from_split(split, shared_negatives=n) for n in (None, 8))
    params = TRAINER.init(KEY, whole).params
    losses = [TRAINER.validation_loss(params, data, HYPER).item() for data in (whole, sampled)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)


def test_a_job_that_cannot_fit_is_refused_with_its_size_and_a_remedy(monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 10**8)
    monkeypatch.setattr(memory, "device_bytes", lambda: 10**8)
    with pytest.raises(InputError, match=r"needs about 0.1 GB.*Lower `dim`"):
        pm.train(DATA, pm.TrainConfig(model="mf", dim=4096))
    with pytest.raises(InputError, match='needs loss = "softmax"'):
        dataclasses.replace(pm.TrainConfig(loss="bpr"), catalogue="sampled")


def test_only_settings_that_need_the_whole_catalogue_keep_it(monkeypatch, tmp_path):
    monkeypatch.setattr("protomf_jax.config.resolution._SAMPLED_FROM", 100)
    usual = pm.TrainConfig().for_split(SPLIT)
    assert usual.catalogue == "sampled"
    for own in ({"learning_rate": 0.039}, {"optimizer": "adagrad"}):
        assert pm.TrainConfig(**own).for_split(SPLIT) == dataclasses.replace(usual, **own)
    assert pm.TrainConfig(loss="bpr").for_split(SPLIT).catalogue == "whole"
    assert pm.TrainConfig(dim=8, k_item=4).for_split(SPLIT).item_prototypes == 4
    assert pm.TrainConfig(dim=8, k_item=5).for_split(SPLIT).item_prototypes == 64
    losses = pm.Grid.from_cases({"loss": ["softmax", "bpr"]}).configs
    assert {config.catalogue for config in folder._on_one_path(losses, SPLIT)} == {"whole"}

    whole = vars(pm.TrainConfig(catalogue="whole").for_split(SPLIT))
    stored = {name: value for name, value in whole.items() if name not in SINCE_VERSION_3}
    (manifest := tmp_path / "sweep.json").write_text(
        json.dumps({"settings": {"setting-1": stored}})
    )
    assert folder._as_begun(manifest, losses[:1], SPLIT)[0].catalogue == "whole"

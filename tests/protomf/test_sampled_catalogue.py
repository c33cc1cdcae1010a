"""The path for large catalogues, against the dense one and NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.training import memory
from protomf_jax.training.optimizers import constant, update_rows
from protomf_jax.training.samplers import SharedNegatives
from tests.steps import KEY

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
    items = np.asarray(jax.jit(jax.vmap(sampler.sample))(np.arange(20_000)))
    assert (np.diff(items) > 0).all()
    expected = np.array([1, 1 / 6, 2 / 6, 1 / 6, 1, 4 / 6, 3 / 6, 1 / 6])
    np.testing.assert_allclose(np.exp(sampler.log_chances(np.arange(8))), expected, rtol=1e-5)
    for item, chance in enumerate(expected):
        steps = np.nonzero(items == item)[0]
        assert len(steps) == pytest.approx(20_000 * chance, abs=5)
        # Independent draws would leave gaps of about 8 / chance.
        assert np.diff(steps).max() < 2 / chance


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
    sample = data.sampler.sample(0)
    assert set(moved) == {*sample.tolist(), *batch.pair_item[batch.pair_mask].tolist()}


@pytest.mark.long_after_first
@pytest.mark.parametrize("batch_size", [3, 16], ids=["gathered rows", "the whole table"])
def test_an_epoch_decays_each_row_by_the_power_of_its_count(batch_size):
    data = pm.TrainingData.from_split(SPLIT, batch_size=batch_size, shared_negatives=8)
    trainer = dataclasses.replace(TRAINER, terms=(pm.prototype_spread,), schedule=constant)
    state = jax.jit(trainer.init)(KEY, data, params=jax.tree.map(np.ones_like, PARAMS))
    # After such large gradients, Adagrad is plain descent at a rate of 1.
    sums = jax.tree.map(lambda own: own + 1e12, state.optimizer_state[:2])
    moments = state.optimizer_state._replace(users=sums[0], items=sums[1])
    state = dataclasses.replace(state, optimizer_state=moments)

    @jax.jit
    def decays(power):
        hyper = pm.Hyperparameters(l2=1.0, row_learning_rate=1e6, row_l2_power=power)
        moved = jax.vmap(lambda row: trainer.step(KEY, state, data, row, hyper)[0].params)
        return jax.tree.map(lambda rows: (1 - rows[..., 0]).mean(0), moved(data.shuffle(KEY)))

    for power in (0.0, 0.5):
        found = decays(power)
        for counts, rows in ((SPLIT.train.sum(1), found.users), (SPLIT.train.sum(0), found.items)):
            np.testing.assert_allclose(rows, (counts > 0) * (counts / counts.mean()) ** power, 1e-5)


def array_sizes(jaxpr):
    for equation in jaxpr.eqns:
        yield from (result.aval.size for result in equation.outvars)
        for inner in jaxprs_in_params(equation.params):
            yield from array_sizes(inner)


def test_no_array_of_a_step_has_users_times_items_entries():
    split = pm.synthetic_dataset(users=1009, items=30_011, interactions=40_000).split()
    config = pm.TrainConfig(users="table", dim=4).for_split(split)
    trainer, data = config.trainer(), config.training_data(split)
    state, rows = jax.eval_shape(lambda: (trainer.init(KEY, data), data.shuffle(KEY)[0]))
    step = jax.make_jaxpr(trainer.step)(KEY, state, data, rows, config.hyperparameters())
    assert config.catalogue == "sampled"
    assert 30_011 * 4 <= max(array_sizes(step.jaxpr)) < 1009 * 30_011 / 50


@pytest.mark.long_after_first
@pytest.mark.parametrize("model", ["mf", "protomf", "u-protomf", "i-protomf", "acf"])
def test_it_beats_popularity(model):
    data = pm.synthetic_dataset(users=500, items=300)
    quick = {} if model == "acf" else {"dim": 16, "epochs": 10}  # ACF needs its many anchors.
    run = pm.train(data, pm.TrainConfig(model=model, users="table", catalogue="sampled", **quick))
    floor = pm.evaluate(
        np.ones((len(run.split.user_ids), 1)), run.split.train.sum(0)[:, None], run.split
    ).sampled
    assert run.evaluate().sampled.ndcg > floor.ndcg + 2 * floor.ndcg_stderr


@pytest.mark.long
def test_a_divergence_names_the_rate_of_the_rows():
    with pytest.raises(pm.DivergedError, match="Lower row_learning_rate from 1000,"):
        pm.Recommender.fit(
            DATA, model="mf", users="table", catalogue="sampled", row_learning_rate=1e3
        )


def test_a_job_that_cannot_fit_is_refused_with_its_size_and_a_remedy(monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 10**8)
    monkeypatch.setattr(memory, "device_bytes", lambda: 10**8)
    with pytest.raises(InputError, match=r"needs about 0.1 GB.*Lower `dim`"):
        pm.train(DATA, pm.TrainConfig(model="mf", users="table", dim=4096))
    with pytest.raises(InputError, match='needs loss = "softmax"'):
        dataclasses.replace(pm.TrainConfig(loss="bpr"), catalogue="sampled")


def test_only_settings_that_need_the_whole_catalogue_keep_it(monkeypatch):
    def filled(**settings):
        return pm.TrainConfig(users="table", **settings).for_split(SPLIT)

    monkeypatch.setattr("protomf_jax.config.resolution._SAMPLED_FROM", 100)
    assert filled().catalogue == "sampled"
    for own in ({"learning_rate": 0.039}, {"optimizer": "adagrad"}):
        assert filled(**own) == dataclasses.replace(filled(), **own)
    assert filled(loss="bpr").catalogue == "whole"
    assert filled(dim=8, k_item=4).item_prototypes == 4
    assert filled(dim=8, k_item=5).item_prototypes == 64

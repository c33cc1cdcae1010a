import dataclasses
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse

from consistency_jax import InputError
from protomf_jax import (
    Dataset,
    Hyperparameters,
    Interactions,
    TrainConfig,
    TrainingData,
    binary_cross_entropy,
    bpr,
    evaluate,
    fit,
    leave_one_out,
    load_dataset,
    sampled_softmax,
    synthetic_dataset,
    train,
)
from protomf_jax.training import optimizers
from tests.steps import KEY, first_batch

DATASET = synthetic_dataset(users=400, items=300)
SPLIT = leave_one_out(DATASET.interactions)
SIZES = {"dim": 16, "user_prototypes": 12, "item_prototypes": 8}
CONFIG = TrainConfig(preset="plain", **SIZES).for_split(SPLIT)
DATA = TrainingData.from_split(SPLIT, batch_size=CONFIG.batch_size)
TRAINER, HYPER = CONFIG.trainer(), CONFIG.hyperparameters()


def leaves(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "sampled-softmax", "mask": "straight-through", "k_user": 8},
        {"loss": "bpr", "mask": "soft", "k_item": 5.5},
        {"loss": "bce", "negative_power": 0.25},
    ],
)
def test_every_loss_and_mask_beats_popularity(settings):
    run = train(DATASET, TrainConfig(users="table", **SIZES, **settings))
    popularity = np.ones((DATA.users, 1)), SPLIT.train.sum(0)[:, None]
    floor = evaluate(*popularity, SPLIT, part="validation").sampled
    assert run.evaluate("validation").sampled.ndcg > floor.ndcg + 2 * floor.ndcg_stderr


@pytest.mark.long
def test_the_default_model_keeps_its_accuracy_on_real_data(real_data):
    # It reached 0.086, with a standard error of 0.009 over users. A table of users gives 0.038.
    assert train(load_dataset(real_data / "ml-latest-small")).evaluate().full.ndcg > 0.07


@pytest.mark.parametrize(
    ("given", "rate"),
    [(TRAINER.optimizer, 0.01), (optax.adam(0.01), 7.0)],
    ids=["with the traced rate", "with its own rate"],
)
def test_a_step_is_adam_on_the_gradient_plus_l2(given, rate):
    trainer = dataclasses.replace(TRAINER, optimizer=given, schedule=lambda step, steps: 1.0)
    hyper = Hyperparameters(learning_rate=rate, l2=0.1)
    state, users = jax.jit(trainer.init)(KEY, DATA), DATA.shuffle(KEY)[0]
    optimizer = optax.chain(optax.add_decayed_weights(0.1), optax.adam(0.01))

    @jax.jit
    def plain_step(params, moments):
        gradients = jax.grad(lambda p: trainer.loss(KEY, p, DATA.batch(users), hyper)[0])(params)
        updates, moments = optimizer.update(gradients, moments, params)
        return optax.apply_updates(params, updates), moments

    plain, step = (state.params, optimizer.init(state.params)), jax.jit(trainer.step)
    for _ in range(3):
        plain, (state, _) = plain_step(*plain), step(KEY, state, DATA, users, hyper)
    np.testing.assert_allclose(leaves(state.params), leaves(plain[0]), atol=1e-4)


@pytest.mark.parametrize("has_rate", [False, True])
def test_an_optimizer_that_begins_with_steps_of_zero_is_not_taken_to_have_a_rate(has_rate):
    def signed(rate):
        inner = optax.adam(rate) if has_rate else optax.scale_by_adam()
        accumulating = optax.MultiSteps(inner, 3).gradient_transformation()
        return jnp.where(optimizers._has_own_rate(accumulating, jnp.ones(2)), rate, -rate)

    assert jax.jit(jax.grad(signed))(0.1) == (1 if has_rate else -1)


@pytest.mark.long
@pytest.mark.parametrize(
    "optimizer",
    [optax.adamw(optax.warmup_constant_schedule(0, 0.01, 3)), optax.scale_by_rms()],
    ids=["a rate that starts at 0", "no rate"],
)
def test_any_optax_optimizer_descends_beside_the_rows_of_a_sampled_catalogue(optimizer):
    config = TrainConfig(model="mf", users="history", dim=4).for_split(SPLIT)
    trainer = dataclasses.replace(config.trainer(), optimizer=optimizer, epochs=3)
    # Only the optimiser moves anything.
    hyper = dataclasses.replace(config.hyperparameters(), row_learning_rate=0.0)
    losses = jax.jit(trainer.run)(KEY, config.training_data(SPLIT), hyper)[1]["loss"]
    assert losses[2] < losses[0] - 0.05


@pytest.mark.long_after_first
@pytest.mark.parametrize("name", ["zero_sum", "consistency"])
def test_a_weight_that_the_settings_left_at_0_has_its_true_gradient_or_none(name):
    params, batch = jax.jit(TRAINER.init)(KEY, DATA).params, first_batch(DATA)

    @jax.jit
    @jax.value_and_grad
    def loss(hyper):
        return TRAINER.loss(KEY, params, batch, hyper)[0]

    (at_0, slopes), (at_1, _) = (loss(dataclasses.replace(HYPER, **{name: w})) for w in (0.0, 1.0))
    # The loss is linear in a weight.
    assert at_1 - at_0 > 0.01
    assert getattr(slopes, name) == pytest.approx(float(at_1 - at_0), rel=1e-3)
    assert getattr(jax.eval_shape(loss, HYPER)[1], name) is None


@pytest.mark.long
def test_a_table_trains_when_the_compiler_optimises_little():
    """The gradient of `max` was NaN there, since the compiler computed its operand twice."""
    program = """
import protomf_jax as pm
pm.train(pm.synthetic_dataset(users=60, items=130), pm.TrainConfig(users="table", epochs=1))"""
    settings = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "XLA_FLAGS": ""}
    ended = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True)
    assert ended.returncode == 0, ended.stderr[-500:]


@pytest.mark.long
def test_the_published_recipe_starts_and_steps_as_its_authors_describe():
    config = TrainConfig(preset="published-lastfm").for_split(SPLIT)
    trainer, data, hyper = config.trainer(), config.training_data(SPLIT), config.hyperparameters()
    state, rows = jax.jit(trainer.init)(KEY, data), data.shuffle(KEY)
    towers = state.params.towers["item"]
    assert rows.shape[0] == -(-SPLIT.train.nnz // 313)
    assert (state.params.users.std(), towers["prototypes"].std()) == pytest.approx((1, 1), abs=0.03)
    assert np.abs(towers["projection"]).max() == pytest.approx(np.sqrt(6 / 93), rel=0.01)

    gradient = jax.jit(jax.grad(lambda p, row: trainer.loss(KEY, p, data.batch(row), hyper)[0]))
    squares, step = 0.0, jax.jit(trainer.step)
    for row in rows[:3]:
        before = leaves(state.params).astype(float)
        slope = leaves(gradient(state.params, row)) + 8e-4 * before
        squares += slope**2
        state = step(KEY, state, data, row, hyper)[0]
        np.testing.assert_allclose(
            leaves(state.params), before - 0.04 * slope / squares**0.5, atol=1e-3
        )


def test_a_given_l2_total_overrides_a_presets_l2():
    config = TrainConfig(preset="published-ml-1m", l2_total=7, l2_growth=0).for_split(SPLIT)
    assert config.l2 == 7 / SPLIT.train.nnz
    assert TrainConfig(preset="published-ml-1m", model="mf").for_split(SPLIT).l2 == 1.6743e-4


def test_the_width_doubles_with_thousands_of_both_users_and_items():
    def sizes(shape, **settings):
        split = dataclasses.replace(SPLIT, train=sparse.eye_array(*shape, format="csr"))
        config = TrainConfig(users="table", **settings).for_split(split)
        return config.dim, config.user_prototypes, config.item_prototypes

    assert sizes((9000, 4999)) == sizes((4999, 9000)) == (128, 64, 64)
    assert sizes((5000, 5000), item_prototypes=7) == (256, 128, 7)


@pytest.mark.long
def test_lanes_of_a_vmapped_run_equal_single_runs_beside_one_that_diverges():
    def run(rate, spread, grounding):
        changes = {"learning_rate": rate, "spread_item": spread, "grounding_item": grounding}
        return TRAINER.run(KEY, DATA, dataclasses.replace(HYPER, **changes))

    rate, grounding = HYPER.learning_rate, HYPER.grounding_item
    lanes = [(rate, 0, grounding), (1e6, 0, grounding), (8, 0, grounding)]
    # A huge loss, one that starts near 0 and a negative one are all healthy.
    lanes += [(rate, 1e4, grounding), (rate, 0, 3.7), (rate, 0, 100)]
    states, reports = jax.jit(jax.vmap(run))(*jnp.array(lanes).T)
    single, history = fit(KEY, TRAINER, DATA, HYPER)
    assert states.diverged.tolist() == [False, True, True, False, False, False]
    assert np.nanmax(reports["loss"][2]) > states.loss_ceiling[2]
    assert states.best_score[1] == -np.inf
    assert states.best_score[0] == pytest.approx(float(single.best_score), abs=0.01)
    np.testing.assert_allclose(reports["loss"][0, :5], [h["loss"] for h in history[:5]], rtol=1e-3)


@pytest.mark.long
def test_a_whole_run_is_differentiable_in_its_hyperparameters():
    trainer = dataclasses.replace(TRAINER, epochs=2)

    @jax.jit
    @jax.value_and_grad
    def last_loss(rate):
        hyper = Hyperparameters(learning_rate=rate, l2=1e-3)
        return trainer.run(KEY, DATA, hyper)[1]["loss"][-1]

    slope = (last_loss(0.00505)[0] - last_loss(0.00495)[0]) / 0.0001
    assert last_loss(0.005)[1] == pytest.approx(float(slope), rel=0.02)


@pytest.mark.long
def test_an_own_term_is_traced_once_and_early_stopping_keeps_the_best_epoch():
    traces = []

    def push_apart(forward, hyper):
        traces.append(None)
        return hyper.extra["push"] * forward.positive_scores.mean()

    trainer = dataclasses.replace(TRAINER, terms=(*TRAINER.terms, push_apart), patience=2)
    for push in (0.0, 2.0):
        hyper = dataclasses.replace(HYPER, extra={"push": push})
        state, history = fit(KEY, trainer, DATA, hyper)
    scores = [epoch["validation_ndcg"] for epoch in history]
    assert len(traces) == 1
    assert history[-1]["push_apart"] < 0
    assert state.best_epoch == np.argmax(scores) + 1 == len(history) - 2
    assert not np.array_equal(state.best_params.items, state.params.items)


@pytest.mark.long
def test_the_seed_decides_the_result_and_the_test_items_do_not():
    users, items = SPLIT.train.nonzero()
    held_users, validation = SPLIT.validation.nonzero()
    free = ~(SPLIT.train + SPLIT.validation).toarray()[held_users]

    def trained(test_items, seed):
        columns = np.r_[users, held_users, held_users], np.r_[items, validation, test_items]
        events = Interactions.from_codes(
            SPLIT.user_ids, columns[0], SPLIT.item_ids, columns[1], np.arange(len(columns[0]))
        )
        return leaves(train(Dataset(events), CONFIG, seed=seed).params)

    # Both choices leave the same catalogue: every item that only tests stays with its user.
    own = SPLIT.test.indices
    is_known = (SPLIT.train + SPLIT.validation).sum(0) > 0
    other = np.where(is_known[own], (free & is_known).argmax(1), own)
    np.testing.assert_array_equal(trained(own, 0), trained(other, 0))
    assert not np.array_equal(trained(own, 0), trained(own, 1))


@pytest.mark.long
def test_a_user_who_has_every_item_trains_without_negatives():
    everything = sparse.csr_array(np.arange(DATA.users * DATA.items) < DATA.items)
    train_part = SPLIT.train + everything.reshape(SPLIT.train.shape).tocsr()
    data = TrainingData.from_split(
        dataclasses.replace(SPLIT, train=train_part), batch_size=DATA.users
    )
    trainer = dataclasses.replace(TRAINER, terms=(sampled_softmax, bpr, binary_cross_entropy))
    state = jax.jit(trainer.init)(KEY, data)
    state, report = jax.jit(trainer.step)(KEY, state, data, data.shuffle(KEY)[0], HYPER)
    assert np.isfinite(leaves((state.params, report))).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"k_item": 65}, "64 item prototypes"),
        ({"model": "acf", "preset": "plain"}, "tuned for protomf"),
        ({"k_user": 0}, "not 0"),
        ({"k_user": 2.5}, "not whole"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"dim": True}, "not True"),
        ({"spread_user": float("nan")}, "not nan"),
        ({"learning_rate": "fast"}, "not 'fast'"),
        ({"loss": "softmx"}, "Did you mean 'softmax'"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        TrainConfig(users="table", **settings).for_split(SPLIT)

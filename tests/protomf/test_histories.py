"""Users as averages of their items, against plain float64 loops."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import sparse, special

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.models.history import _Past, history_contributions
from tests.steps import KEY, first_batch, forward_pass

EVENTS = np.random.default_rng(0).integers(0, [[30], [100], [10**6]], (3, 500))
TIMED = pm.leave_one_out(pm.Interactions.from_events(*EVENTS))
SPLITS = {"timed": TIMED, "untimed": dataclasses.replace(TIMED, train_age=None)}


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)


def plain_row(params, oldest_first):
    """One user's row, by the recursion."""
    table, own = jax.tree.map(lambda x: np.asarray(x, float), (params.items, params.history))
    decays = special.expit(own["decay"]) if "decay" in own else np.ones(1)
    sums = np.zeros((len(decays), table.shape[1]))
    for item in oldest_first:
        sums = decays[:, None] * sums + np.exp(own["gain"][item]) * unit(table[item])
    return unit(np.einsum("ad,ade->e", unit(sums), own["mixing"]) if "mixing" in own else sums[0])


def pooled_rows(params, histories):
    return pm.pool_history(params.history, params.items, *pm.Histories.from_matrix(histories))


def in_order(split, user):
    row = split.history("validation")[[user]]
    return row.indices[np.argsort(-row.data, kind="stable")].tolist()


def scrambled(split, **settings):
    """A model whose gains, biases and maps are far from their start."""
    config = pm.TrainConfig(users="history", dim=6, history_keep=1, **settings).for_split(split)
    trainer, data, rng = config.trainer(), config.training_data(split), np.random.default_rng(0)
    params = jax.jit(trainer.init)(KEY, data).params
    members = params.members
    params = jax.tree.map(lambda x: x + 0.4 * rng.normal(size=x.shape).astype("f4"), params)
    params = dataclasses.replace(params, members=members)
    return trainer, data, config.hyperparameters(), params


@pytest.mark.parametrize("kind", SPLITS)
def test_pooling_equals_the_recursion(kind):
    split = SPLITS[kind]
    params = scrambled(split, model="mf")[3]
    expected = [plain_row(params, in_order(split, user)) for user in range(len(split.user_ids))]
    found = pooled_rows(params, split.history("validation"))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert not pooled_rows(params, sparse.csr_array((1, len(params.items)))).any()


@pytest.mark.parametrize("kind", SPLITS)
@pytest.mark.parametrize("catalogue", ["whole", pytest.param("sampled", marks=pytest.mark.long)])
def test_the_loss_equals_a_loop_that_scores_each_target_by_a_query_without_it(kind, catalogue):
    # Unused items make a sampled step gather its rows, in place of reading the whole table.
    split, extra = SPLITS[kind], 2000 * (catalogue == "sampled")
    parts = {name: getattr(split, name).copy() for name in ("train", "validation", "test")}
    for part in parts.values():
        part.resize(len(split.user_ids), len(split.item_ids) + extra)
    ids = (*split.item_ids, *map(str, range(extra)))
    split = dataclasses.replace(split, item_ids=ids, **parts)
    trainer, data, hyper, params = scrambled(split, model="mf", catalogue=catalogue)
    batch, losses = first_batch(data), []
    items, bias = unit(np.asarray(params.items, float)), np.asarray(params.history["bias"])
    encoded = np.asarray(forward_pass(trainer, params, batch, hyper).items.vectors)
    sample = np.argmax(encoded @ items.T, 1)
    assert (len(set(sample)) == len(items)) == (catalogue == "whole")
    log_chances = data.sampler.log_chances(np.arange(len(items))) if extra else 0 * bias
    for user, item in np.array([batch.users[batch.pair_user], batch.pair_item]).T[batch.pair_mask]:
        own = in_order(split, user)
        assert len(own) <= 48  # Of a longer history, a step reads a sample.
        known = own[: own.index(item)] if kind == "timed" else [i for i in own if i != item]
        # Without times, the query that scores the negatives still holds the target.
        whole = known if kind == "timed" else own
        if known:
            positive = hyper.score_scale * items[item] @ plain_row(params, known) + bias[item]
            positive -= float(log_chances[item])
            others = hyper.score_scale * items[sample] @ plain_row(params, whole) + bias[sample]
            others = (others - log_chances[sample])[~np.isin(sample, [*whole, item])]
            losses.append(special.logsumexp([positive, *others]) - positive)
    found = jax.jit(trainer.loss)(KEY, params, batch, hyper)[0]
    assert found == pytest.approx(np.mean(losses), rel=1e-5)


def one_heavy_user(items, has_times):
    """Beside a user of one item, and 200 of six."""
    rng = np.random.default_rng(0)
    users = np.concatenate([np.zeros(items, int), [1], np.repeat(np.arange(2, 202), 6)])
    chosen = np.concatenate([rng.permutation(items), [0], rng.integers(0, 50, 1200)])
    ids = [list(map(str, range(count))) for count in (202, items)]
    times = np.arange(len(users)) if has_times else None
    return pm.Interactions.from_codes(ids[0], users, ids[1], chosen, times)


def test_the_past_of_a_window_stands_for_every_earlier_item():
    split = pm.leave_one_out(one_heavy_user(500, True))
    data = pm.TrainingData.from_split(split, users="history", batch_size=1)
    batch = data.batch(np.array([0]))
    past = jax.vmap(lambda key: _Past.draw(key, batch))(jax.random.split(KEY, 4000))
    earlier = in_order(split, 0)[: -len(batch.pair_item)]
    weights = np.bincount(past.items.ravel(), past.multiples.ravel(), 500) / 4000
    np.testing.assert_allclose(weights[earlier], 1, atol=0.3)
    assert weights.sum() == pytest.approx(len(earlier), rel=1e-5)
    assert (np.array(earlier[::-1])[past.ages.astype(int)] == past.items).all()


@pytest.mark.parametrize("has_times", [True, False])
def test_a_batch_does_not_grow_with_the_longest_history(has_times):
    split = pm.leave_one_out(one_heavy_user(100_000, has_times))
    data = pm.TrainingData.from_split(split, users="history", batch_size=8, shared_negatives=32)
    names = "users", "pair_user", "pair_item", "pair_mask"
    batches = jax.jit(jax.vmap(lambda row: [getattr(data.batch(row), name) for name in names]))
    users, slots, items, is_real = map(np.asarray, batches(data.shuffle(KEY)))
    assert items.shape[1] <= 8 * 512
    pairs = np.take_along_axis(users, slots, 1)[is_real], items[is_real]
    counted = sparse.csr_array((np.ones(is_real.sum()), pairs), split.train.shape)
    assert (counted != split.train).nnz == 0


@pytest.mark.long
@pytest.mark.parametrize("has_times", [True, False])
def test_histories_of_one_item_and_of_100_000_train(has_times):
    dataset = pm.Dataset(one_heavy_user(100_000, has_times))
    run = pm.train(
        dataset, pm.TrainConfig(dim=4, epochs=1, shared_negatives=32, item_prototypes=16)
    )
    assert np.isfinite(run.history[0]["loss"])
    lengths = np.linalg.norm(run.vectors()[0][:, :-1], axis=1)
    np.testing.assert_allclose(lengths / run.config.score_scale, 1, atol=1e-4)


@pytest.mark.long_after_first
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("timed", {"k_user": 2, "mask": "soft", "prototypes": "dense"}),
        ("untimed", {"k_user": 2, "k_item": 2, "mask": "straight-through", "prototypes": "dense"}),
        ("timed", {"model": "protomf", "k_user": 2}),
        ("timed", {"model": "u-protomf", "user_prototypes": 4}),
        ("untimed", {"model": "i-protomf", "item_prototypes": 4}),
    ],
)
def test_contributions_are_each_items_own_term_with_the_mask_fixed(kind, settings):
    split = SPLITS[kind]
    trainer, _, hyper, params = scrambled(split, **settings)
    history = split.history("validation")[[3]]
    entries = pm.Histories.from_matrix(history)
    users, items = pm.encode(trainer.model, params, hyper, entries)
    found = history_contributions(trainer.model, params, hyper, entries, items.vectors[5, :-1])
    score = float(users.vectors[0] @ items.vectors[5])
    assert found.sum() + params.history["bias"][5] == pytest.approx(score, abs=1e-4)
    if "model" in settings:
        return
    tower, own = params.towers["user"], jax.tree.map(np.asarray, params.history)
    cosines = unit(tower["prototypes"]) @ plain_row(params, in_order(split, 3))
    kept = users.similarities[0] / (1 + cosines)
    linear = np.vstack([kept[:, None] * unit(tower["prototypes"]), tower["projection"]])
    rows = np.exp(own["gain"][history.indices, None]) * unit(params.items[history.indices])
    if kind == "timed":
        parts = special.expit(own["decay"])[:, None, None] ** (history.data[:, None] - 1) * rows
        parts /= np.linalg.norm(parts.sum(1), axis=-1)[:, None, None]
        rows = np.einsum("and,ade->ne", parts, own["mixing"])
    terms = rows @ linear.T * hyper.score_scale / np.linalg.norm(linear @ rows.sum(0))
    np.testing.assert_allclose(found, terms @ items.vectors[5, :-1], atol=1e-4)


def test_a_new_user_gets_the_vector_of_a_known_one_with_that_history():
    trainer, data, hyper, params = scrambled(TIMED)
    lists = [in_order(TIMED, user) for user in range(4)]
    padded = np.array([own + [-1] * (60 - len(own)) for own in lists])
    found = pm.fold_in(trainer.model, params, hyper, padded, interactions=1.0).vectors
    known = pm.encode(trainer.model, params, hyper, data.histories)[0].vectors
    np.testing.assert_allclose(found, known[:4], 0, 1e-4)
    with pytest.raises(InputError, match="Pass `histories`"):
        pm.encode(trainer.model, params, hyper)


@pytest.mark.long_after_first
@pytest.mark.parametrize(
    ("kind", "settings"), [("timed", {"k_item": 2}), ("untimed", {"model": "mf"})]
)
def test_the_flax_module_scores_as_a_run_with_its_parameters(kind, settings):
    split = SPLITS[kind]
    config = pm.TrainConfig(users="history", dim=6, **settings).for_split(split)
    towers, hyper = config.trainer().model, config.hyperparameters()
    model = pm.HistoryModel(len(split.item_ids), towers, has_times=kind == "timed")
    lists = [in_order(split, user) for user in range(4)]
    padded = np.array([own + [-1] * (60 - len(own)) for own in lists])
    variables, rng = jax.jit(model.init)(KEY, padded, hyper), np.random.default_rng(0)
    variables = jax.tree.map(lambda x: x + 0.4 * rng.normal(size=x.shape).astype("f4"), variables)
    if config.prototypes == "sparse":
        model, variables = model.clustered(KEY, variables, split.train.sum(0))
    users, items = jax.jit(lambda variables: model.apply(variables, padded, hyper))(variables)

    params = model.parameters(variables)
    dataset = pm.Dataset(pm.Interactions.from_events(*EVENTS))
    run = pm.Run.from_training(dataset, split, config, 0, 0, params, 0, [])
    served = run.model().scores(np.arange(4), split.history("validation")[:4])
    np.testing.assert_allclose(users.vectors @ items.vectors.T, served, atol=1e-4)


def chains(users=300, items=60, length=8):
    """Each user walks along the items from a random start, so only order tells the next one."""
    starts = np.random.default_rng(0).integers(0, items, users)
    walked = (starts[:, None] + np.arange(length)) % items
    events = np.repeat(np.arange(users), length), walked.ravel(), np.arange(walked.size)
    return pm.Dataset(pm.Interactions.from_events(*events))


@pytest.mark.long
@pytest.mark.parametrize("model", ["protomf", "u-protomf", "i-protomf", "mf", "acf"])
def test_a_history_learns_what_comes_next_and_its_towers_move(model):
    config = pm.TrainConfig(model=model, users="history", dim=16, epochs=30, patience=30)
    run = pm.train(chains(), config)
    # A model that ignores order cannot tell the next item from the one before the start.
    assert run.evaluate(cutoffs=[1]).figures()["full_hr@1"] > 0.8
    first = run.config.trainer().init(jax.random.split(KEY)[0], config.training_data(run.split))
    moves = jax.tree.map(lambda a, b: abs(a - b).max(), first.params.towers, run.params.towers)
    assert all(move > 0.01 for move in jax.tree.leaves(moves))


@pytest.mark.long
@pytest.mark.parametrize(("kind", "catalogue"), [("timed", "sampled"), ("untimed", "whole")])
def test_a_vmapped_sweep_equals_the_loop(kind, catalogue):
    trainer, data, hyper, _ = scrambled(SPLITS[kind], catalogue=catalogue, epochs=2)
    keys = jax.random.split(KEY, 2)
    states, _ = pm.sweep(trainer, keys, data, hyper, {"history_keep": [1, 0.6]})
    alone, _ = pm.fit(keys[1], trainer, data, dataclasses.replace(hyper, history_keep=0.6))
    np.testing.assert_allclose(states.params.items[1], alone.params.items, atol=1e-3)


@pytest.mark.long
def test_a_resumed_history_ends_as_an_unbroken_one(tmp_path):
    def stop(row):
        if row["epoch"] == 2:
            raise KeyboardInterrupt

    config, store = (
        pm.TrainConfig(users="history", dim=8, epochs=4),
        pm.Checkpoints(tmp_path, every=0),
    )
    with pytest.raises(KeyboardInterrupt):
        pm.train(chains(), config, checkpoints=store, on_epoch=stop)
    rows = []
    resumed = pm.train(chains(), config, checkpoints=store, on_epoch=rows.append)
    assert [row["epoch"] for row in rows] == [3, 4]
    np.testing.assert_array_equal(resumed.vectors()[0], pm.train(chains(), config).vectors()[0])

"""Each fast path of training and evaluation against the plain computation."""

import dataclasses
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from protomf_jax.training.rows import pair_scores

import protomf_jax as pm
from protomf_jax.data import candidates
from protomf_jax.evaluation import fairness, scoring
from protomf_jax.models.fitted import Tables
from protomf_jax.models.history import pooled_rows
from protomf_jax.training import batches, programs


@pytest.mark.long
@pytest.mark.parametrize("k_item", [-1.0, 2.0])
def test_scores_of_pairs_and_their_gradients_are_those_of_the_whole_product(k_item):
    rng, hyper = np.random.default_rng(0), pm.Hyperparameters(k_item=k_item, centering=0.4)
    model = pm.ProtoMF(dim=6, user_prototypes=5, item_prototypes=4).for_values(hyper)
    users, items = (rng.normal(size=(rows, 6)).astype(np.float32) for rows in (45, 30))
    own = rng.integers(30, size=(45, 25))
    towers = jax.jit(model.init)(jax.random.key(0), users, items, hyper)

    def plain(*arguments):
        left, right = model.apply(*arguments, hyper)
        return jnp.take_along_axis(left.vectors @ right.vectors.T, own, 1)

    def fast(*arguments):
        return pair_scores(*model.apply(*arguments, hyper, method="for_pairs")[2:], own)

    def both(scores):
        loss = jax.value_and_grad(lambda *own: jnp.sin(scores(*own)).sum(), (0, 1, 2))
        return jax.tree.leaves(jax.jit(loss)(towers, users, items))

    for found, expected in zip(both(fast), both(plain), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.long
@pytest.mark.parametrize("settings", [{"k_item": 2}, {"model": "mf", "loss": "bpr"}])
def test_encoding_only_the_drawn_items_gives_the_loss_and_gradients_of_encoding_all(settings):
    split, key = pm.synthetic_dataset(users=60, items=150).split(), jax.random.key(0)
    sizes = {"dim": 6, "batch_size": 23, "negatives": 4}
    config = pm.TrainConfig(preset="published-lastfm", **sizes, **settings).for_split(split)
    data, hyper = config.training_data(split), config.hyperparameters()
    fast, encoded = config.trainer().for_values(hyper), []

    def own_term(forward, hyper):
        encoded.append(len(forward.items.vectors))
        return jnp.zeros(())

    plain = dataclasses.replace(fast, terms=(*fast.terms, own_term))
    params, batch = jax.jit(fast.init)(key, data).params, data.batch(data.shuffle(key)[-1])
    assert not batch.pair_mask.all()
    losses = [
        jax.jit(jax.value_and_grad(lambda p, own=own: own.loss(key, p, batch, hyper)[0]))
        for own in (fast, plain)
    ]
    for found, expected in zip(*(jax.tree.leaves(loss(params)) for loss in losses), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    assert encoded == [data.items]
    assert ["115x6xf32" in loss.lower(params).as_text() for loss in losses] == [True, False]


def test_every_way_to_evaluate_gives_the_same_figures_and_one_search_serves_both_parts(monkeypatch):
    rng, data = np.random.default_rng(0), pm.synthetic_dataset(users=150, items=140)
    model = Tables(*(rng.integers(-2, 3, (rows, 3)).astype(np.float32) for rows in (150, 140)))

    def figures(**shared):
        return [
            pm.evaluate_model(
                model, data.split(), groups=data.groups, part=part, **shared
            ).to_dict()
            for part in ("validation", "test")
        ]

    expected, search, calls = figures(), scoring.best_unseen, []
    monkeypatch.setattr(scoring, "best_unseen", lambda *own: calls.append(0) or search(*own))
    monkeypatch.setattr(scoring, "_FEW_ITEMS", 0)
    monkeypatch.setattr(fairness, "_FEW_LABELS", 0)
    monkeypatch.setattr(candidates, "_LISTED_ITEMS", 0)
    for module in (fairness, candidates):
        monkeypatch.setattr(module, "_USERS_AT_ONCE", 64)
    assert figures(searches={}) == expected
    assert len(calls) == 1


@pytest.mark.long
def test_an_epoch_in_pieces_and_without_users_rows_equals_the_pure_one(monkeypatch):
    monkeypatch.setattr(programs, "_PAIRS_AT_ONCE", 100)
    monkeypatch.setattr(batches, "_VALIDATED_AT_ONCE", 16)
    events = np.random.default_rng(0).integers(0, [[61], [120], [10**6]], (3, 900))
    split = pm.Dataset(pm.Interactions.from_events(*events)).split()
    config = pm.TrainConfig(model="mf", users="history", dim=4, epochs=2).for_split(split)
    key, data, hyper = jax.random.key(0), config.training_data(split), config.hyperparameters()
    expected, reports = jax.jit(config.trainer().run)(key, data, hyper)
    told = []
    state, history = pm.fit(
        key, config.trainer(), data, hyper, keep_users=False, progress=lambda *own: told.append(own)
    )
    assert len(state.best_params.users) == 1 < len(set(told))
    np.testing.assert_allclose(state.best_params.items, expected.best_params.items, atol=1e-4)
    for name in ("loss", "validation_ndcg"):
        np.testing.assert_allclose([epoch[name] for epoch in history], reports[name], rtol=1e-4)

    rows = pooled_rows(state.params, split.history("validation"))
    monkeypatch.setattr("protomf_jax.models.history._USERS_AT_ONCE", 16)
    np.testing.assert_allclose(
        pooled_rows(state.params, split.history("validation")), rows, atol=1e-6
    )


def test_a_checkpoint_is_written_while_training_goes_on_and_its_fault_is_not_lost(tmp_path):
    may_end = threading.Event()

    class Slow(pm.Checkpoints):
        def _write(self, path, tree):
            raise OSError("full" if may_end.wait(20) else "training waited")

    checkpoints = Slow(tmp_path, every=0)
    checkpoints.offer("selection", ([np.ones(3)], [{}]))
    may_end.set()
    with pytest.raises(OSError, match="full"):
        checkpoints.wait()

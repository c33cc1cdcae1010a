"""Each fast path of training and evaluation against the plain computation."""

import dataclasses
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import protomf_jax as pm
from consistency_jax.common.devices import sizes
from protomf_jax.data import candidates
from protomf_jax.evaluation import fairness, scoring
from protomf_jax.models.fitted import Tables
from protomf_jax.training import loop


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "is_few"), [({"k_item": 2}, True), ({"model": "mf", "negatives": 40}, False)]
)
def test_scoring_only_the_drawn_items_gives_the_loss_and_gradients_of_scoring_all(settings, is_few):
    split, key = pm.synthetic_dataset(users=60, items=150).split(), jax.random.key(0)
    settings = {"dim": 6, "batch_size": 23, "negatives": 4} | settings
    config = pm.TrainConfig(preset="published-lastfm", **settings).for_split(split)
    data, hyper, encoded = config.training_data(split), config.hyperparameters(), []
    towers = config.trainer().model

    class Watched(pm.TwoTowers):
        def setup(self):
            self.inner = towers.clone()

        def user_tower(self, rows, hyper):
            return self.inner.user_tower(rows, hyper)

        def item_tower(self, rows, hyper):
            encoded.append(len(rows))
            return self.inner.item_tower(rows, hyper)

    def from_the_whole_product(forward, hyper):
        # The drawn scores only say which entries to take.
        rows = forward.scores[forward.pair_user]
        negatives = jnp.abs(rows[:, None] - forward.negative_scores[..., None]).argmin(-1)
        scores = jnp.take_along_axis(rows, jnp.column_stack([forward.pair_item, negatives]), 1)
        return -forward.pair_weight @ jax.nn.log_softmax(scores)[:, 0]

    fast = dataclasses.replace(config.trainer(), model=Watched(6))
    plain = dataclasses.replace(fast, terms=(from_the_whole_product, *fast.terms[1:]))
    params, batch = (
        jax.jit(fast.init)(key, data).params,
        data.batch(min(data.shuffle(key), key=np.min)),
    )
    assert not batch.pair_mask.all()
    encoded.clear()
    losses = [
        jax.jit(jax.value_and_grad(lambda p, own=own: own.loss(key, p, batch, hyper)[0]))(params)
        for own in (fast, plain)
    ]
    for found, expected in zip(*map(jax.tree.leaves, losses), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    assert list(filter(None, encoded)) == [23 * 5 if is_few else data.items, data.items]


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
def test_an_epoch_in_pieces_equals_the_pure_one(monkeypatch):
    events = np.random.default_rng(0).integers(0, [[61], [120], [10**6]], (3, 900))
    split = pm.Dataset(pm.Interactions.from_events(*events)).split()
    config = pm.TrainConfig(model="mf", users="history", dim=4, epochs=2).for_split(split)
    key, data, hyper = jax.random.key(0), config.training_data(split), config.hyperparameters()
    expected, reports = jax.jit(config.trainer().run)(key, data, hyper)
    # Histories are then pooled 4 entries at a time, and items encoded 64 at a time.
    monkeypatch.setattr(sizes, "_CPU", sizes._CPU._replace(gathered_rows=8))
    monkeypatch.setattr(loop, "_GATHERS_AT_ONCE", 20)
    told = []
    state, history = pm.fit(key, config.trainer(), data, hyper, progress=lambda *n: told.append(n))
    assert len(set(told)) > 1
    np.testing.assert_allclose(state.best_params.items, expected.best_params.items, atol=1e-4)
    for name in reports:
        np.testing.assert_allclose([epoch[name] for epoch in history], reports[name], rtol=1e-4)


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

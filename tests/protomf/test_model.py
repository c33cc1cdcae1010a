"""The model and every loss term against their formulas in float64."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import special, stats

from consistency_jax import soft_mask
from protomf_jax import (
    Hyperparameters,
    Interactions,
    ProtoMF,
    Trainer,
    TrainingData,
    binary_cross_entropy,
    bpr,
    encode,
    full_softmax,
    leave_one_out,
    prototype_coverage,
    prototype_grounding,
    prototype_spread,
    sampled_softmax,
)
from protomf_jax.training.batches import draw_negatives

KEY = jax.random.key(0)
MODEL = ProtoMF(dim=6, user_prototypes=5, item_prototypes=4)
TERMS = (full_softmax, prototype_grounding, prototype_coverage, prototype_spread)
WEIGHTS = {
    "grounding_user": 0.3,
    "grounding_item": 0.5,
    "coverage_user": 0.7,
    "coverage_item": 1.1,
    "spread_user": 1.3,
    "spread_item": 1.7,
}


def split_of(histories):
    events = [(user, item) for user, items in enumerate(histories) for item in items]
    return leave_one_out(Interactions.from_events(*zip(*events, strict=True), range(len(events))))


HISTORIES = [[4, 0, 7, 2, 1, 3], [5], [8, 6, 2, 0], [1, 7, 3], [2, 8, 5, 4, 6]]
DATA = TrainingData.of(split_of(HISTORIES), batch_size=3)
PARAMS = jax.jit(Trainer(model=MODEL).init)(KEY, DATA).params


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def formulas(params, k_user=-1, k_item=-1):
    """Scores, both sides' similarities and both sides' prototypes."""
    params = jax.tree.map(lambda leaf: np.asarray(leaf, float), params)
    user, item = params.towers["user"], params.towers["item"]

    def star(rows, side, k):
        found = 1 + unit(rows) @ unit(side["prototypes"]).T
        return found if k < 0 else found * (found >= np.sort(found)[:, [-k]])

    u, t = star(params.users, user, k_user), star(params.items, item, k_item)
    scores = u @ item["projection"] @ params.items.T + params.users @ user["projection"].T @ t.T
    return scores, u, t, user["prototypes"], item["prototypes"]


@pytest.mark.parametrize(("k_user", "k_item"), [(-1, -1), (2, -1), (1, 3)])
def test_scores_follow_the_formula(k_user, k_item):
    users, items = encode(MODEL, PARAMS, Hyperparameters(k_user=k_user, k_item=k_item))
    expected = formulas(PARAMS, k_user, k_item)[0]
    np.testing.assert_allclose(users.vectors @ items.vectors.T, expected, atol=1e-5)


@pytest.mark.parametrize("recency", [0.0, 0.5])
def test_terms_follow_their_formulas_in_full_and_padded_batches(recency):
    hyper = Hyperparameters(k_user=3, k_item=2, recency=recency, **WEIGHTS)
    scores, u, t, *prototypes = formulas(PARAMS, 3, 2)
    crowding = [
        np.sqrt(len(p) + ((unit(p) @ unit(p).T - np.eye(len(p))) ** 2).sum()) for p in prototypes
    ]
    loss = jax.jit(Trainer(model=MODEL, terms=TERMS).loss)
    for row in DATA.shuffle(KEY):
        users, losses, weights = np.asarray(row[row >= 0]), [], []
        for user in users:
            positives = HISTORIES[user][:-2] or HISTORIES[user]
            own = np.arange(len(positives), 0, -1.0) ** -recency
            losses += list(-special.log_softmax(scores[user])[positives])
            weights += list(own / own.mean())
        expected = {
            "full_softmax": np.average(losses, weights=weights),
            "prototype_grounding": -0.3 * u[users].max(0).mean() - 0.5 * t.max(0).mean(),
            "prototype_coverage": -0.7 * u[users].max(1).mean() - 1.1 * t.max(1).mean(),
            "prototype_spread": 1.3 * crowding[0] + 1.7 * crowding[1],
        }
        total, terms = loss(KEY, PARAMS, DATA.batch(row), hyper)
        assert jax.tree.map(float, terms) == pytest.approx(expected, rel=1e-5)
        assert total == pytest.approx(sum(expected.values()), rel=1e-5)


def test_sampled_losses_follow_their_formulas():
    trainer = Trainer(model=MODEL, terms=(sampled_softmax, bpr, binary_cross_entropy), negatives=3)
    batch, scores = DATA.batch(DATA.shuffle(KEY)[0]), formulas(PARAMS)[0]
    real = np.asarray(batch.pair_mask)
    users = np.asarray(batch.users[batch.pair_user])[real, None]
    positive = scores[users, np.asarray(batch.pair_item)[real, None]]
    negative = scores[users, np.asarray(draw_negatives(KEY, batch, 3, 0.0))[real]]
    both = np.hstack([positive, negative])
    expected = {
        "sampled_softmax": -special.log_softmax(both, 1)[:, 0].mean(),
        "bpr": -special.log_expit(positive - negative).mean(),
        "binary_cross_entropy": -([3, 1, 1, 1] * special.log_expit([1, -1, -1, -1] * both)).mean(),
    }
    terms = jax.jit(trainer.loss)(KEY, PARAMS, batch, Hyperparameters())[1]
    assert jax.tree.map(float, terms) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("power", [0.0, 0.75])
def test_negatives_avoid_the_positives_and_follow_popularity(power):
    batch = DATA.batch(DATA.shuffle(KEY)[0])
    drawn = np.asarray(draw_negatives(KEY, batch, 20_000, power))[0]
    free = np.setdiff1d(np.arange(DATA.items), HISTORIES[batch.users[0]][:-2])
    counts, weights = (
        np.bincount(drawn)[free],
        np.maximum(np.array(DATA.item_counts, float), 1)[free] ** power,
    )
    assert counts.sum() == len(drawn)
    assert stats.chisquare(counts, weights / weights.sum() * len(drawn)).pvalue > 0.01


def test_gradients_in_parameters_k_and_temperature_pass_finite_differences():
    trainer = Trainer(model=MODEL.clone(mask=soft_mask), terms=TERMS)
    batch = DATA.batch(DATA.shuffle(KEY)[0])

    @jax.jit
    def loss(params, k, temperature):
        hyper = Hyperparameters(k_user=k, k_item=k, temperature=temperature, **WEIGHTS)
        return trainer.loss(KEY, params, batch, hyper)[0]

    with jax.enable_x64():
        params = jax.tree.map(lambda leaf: np.asarray(leaf, float), PARAMS)
        check_grads(loss, (params, 2.5, 0.3), order=1, modes=["rev"], eps=1e-6)


def test_a_zero_embedding_has_a_finite_gradient():
    def total(params):
        users, items = encode(MODEL, params, Hyperparameters())
        return (users.vectors @ items.vectors.T).sum()

    gradients = jax.jit(jax.grad(total))(jax.tree.map(np.zeros_like, PARAMS))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_an_epoch_visits_every_training_pair_once():
    seen = []
    for batch in map(DATA.batch, DATA.shuffle(KEY)):
        pairs = np.column_stack([batch.users[batch.pair_user], batch.pair_item])
        seen += pairs[np.asarray(batch.pair_mask)].tolist()
    expected = [[user, item] for user, own in enumerate(HISTORIES) for item in own[:-2] or own]
    assert sorted(seen) == sorted(expected)

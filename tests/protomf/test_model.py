"""The model and every loss term against their formulas in float64."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import special, stats

from consistency_jax import soft_mask
from protomf_jax import (
    ACF,
    MF,
    Hyperparameters,
    Interactions,
    IProtoMF,
    Parameters,
    ProtoMF,
    Trainer,
    TrainingData,
    UProtoMF,
    anchor_exclusiveness,
    anchor_inclusiveness,
    binary_cross_entropy,
    bpr,
    distributing_regularizer,
    encode,
    full_softmax,
    k_filter,
    leave_one_out,
    prototype_coverage,
    prototype_grounding,
    prototype_spread,
    sampled_softmax,
    zero_sum,
)
from tests.steps import KEY, first_batch, forward_pass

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


@pytest.fixture(autouse=True)
def in_float32():
    """Towers and losses multiply as their caller asks, which in training is TF32 on a GPU."""
    with jax.default_matmul_precision("highest"):
        yield


def split_of(histories):
    events = [(user, item) for user, items in enumerate(histories) for item in items]
    return leave_one_out(Interactions.from_events(*zip(*events, strict=True), range(len(events))))


HISTORIES = [[4, 0, 7, 2, 1, 3], [5], [8, 6, 2, 0], [1, 7, 3], [2, 8, 5, 4, 6]]
SPLIT = split_of(HISTORIES)
DATA = TrainingData.from_split(SPLIT, batch_size=3)
BY_LAYOUT = {
    "users": DATA,
    "interactions": TrainingData.from_split(SPLIT, batch_size=4, batch="interactions"),
}
PARAMS = jax.jit(Trainer(model=MODEL).init)(KEY, DATA).params


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def in_float64(params):
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), params)


def star(rows, side, k):
    found = 1 + unit(rows) @ unit(side["prototypes"]).T
    return found if k < 0 else found * (found >= np.sort(found)[:, [-k]])


def anchor_shares(rows, params):
    return special.softmax(rows @ params.towers["anchors"].T, 1)


def real_pairs(batch, negatives):
    """Each pair's user as a column, and its item before its negatives."""
    # Under these parameters, an item's score is its row.
    numbered = Parameters(np.ones((DATA.users, 1)), np.arange(DATA.items, dtype=float)[:, None], {})
    seen = forward_pass(
        Trainer(model=MF(1), negatives=negatives), numbered, batch, Hyperparameters()
    )
    users = batch.users[batch.pair_user]
    items = np.column_stack([seen.positive_scores, seen.negative_scores]).astype(int)
    real = np.asarray(batch.pair_mask)
    return np.asarray(users)[real, None], items[real]


def formulas(params, k_user=-1, k_item=-1):
    """Scores, both sides' similarities and both sides' prototypes."""
    params = in_float64(params)
    user, item = params.towers["user"], params.towers["item"]
    u, t = star(params.users, user, k_user), star(params.items, item, k_item)
    scores = u @ item["projection"] @ params.items.T + params.users @ user["projection"].T @ t.T
    return scores, u, t, user["prototypes"], item["prototypes"]


@pytest.mark.parametrize(("k_user", "k_item"), [(-1, -1), (2, -1), (1, 3)])
def test_scores_follow_the_formula(k_user, k_item):
    users, items = encode(MODEL, PARAMS, Hyperparameters(k_user=k_user, k_item=k_item))
    expected = formulas(PARAMS, k_user, k_item)[0]
    np.testing.assert_allclose(users.vectors @ items.vectors.T, expected, atol=1e-5)


@pytest.mark.parametrize("model", [MODEL, UProtoMF(6, 5), IProtoMF(6, 4)])
def test_scale_and_centering_are_a_change_of_variables_in_the_papers_formula(model):
    params = in_float64(jax.jit(Trainer(model=model).init)(KEY, DATA).params)
    changed = jax.tree.map(np.copy, params)
    if model is MODEL:
        weights = [side["projection"].T for side in changed.towers.values()]
    else:
        weights = [changed.items if isinstance(model, UProtoMF) else changed.users]
    for matrix in weights:
        matrix[:] = 3 * (matrix - 0.9 * matrix.mean(1, keepdims=True))
    found = encode(model, params, Hyperparameters(k_item=2, score_scale=3.0, centering=0.9))
    expected = encode(model, changed, Hyperparameters(k_item=2))
    for own, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(own.vectors, plain.vectors, atol=1e-5)


def test_the_orthogonal_start_is_orthonormal_and_tied():
    model = ProtoMF(dim=9, user_prototypes=5, item_prototypes=4, orthogonal=True)
    towers = jax.jit(Trainer(model=model).init)(KEY, DATA).params.towers
    frame = np.vstack([towers[side]["prototypes"] for side in ("user", "item")])
    np.testing.assert_allclose(frame @ frame.T, np.eye(9), atol=1e-5)
    np.testing.assert_array_equal(
        np.vstack([towers[s]["projection"] for s in ("item", "user")]), frame
    )


def test_k_filtering_and_the_regularizer_follow_their_formulas_on_plain_arrays():
    rng = np.random.default_rng(0)
    similarities = rng.uniform(0, 2, (3, 4, 7))
    is_kept = similarities >= np.sort(similarities)[..., [-3]]
    np.testing.assert_allclose(k_filter(similarities, 3), similarities * is_kept, rtol=1e-6)
    np.testing.assert_allclose(k_filter(similarities, -1), similarities, rtol=1e-6)
    for prototypes in (rng.normal(size=(3, 5)), rng.normal(size=(8, 5))):
        overlaps = unit(prototypes) @ unit(prototypes).T - np.eye(len(prototypes))
        expected = np.sqrt(len(prototypes) + (overlaps**2).sum())
        assert distributing_regularizer(prototypes) == pytest.approx(expected, rel=1e-5)


def acf_scores(params):
    users, items = (
        anchor_shares(rows, params) @ params.towers["anchors"]
        for rows in (params.users, params.items)
    )
    return users @ items.T


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (MF(6), lambda p: p.users @ p.items.T),
        (ACF(6, 4, 1.0), acf_scores),
        (UProtoMF(6, 5), lambda p: star(p.users, p.towers["user"], 3) @ p.items.T),
        (IProtoMF(6, 4), lambda p: p.users @ star(p.items, p.towers["item"], 2).T),
    ],
)
def test_the_baselines_follow_their_formulas(model, formula):
    params = jax.jit(Trainer(model=model, embedding_std=1.0).init)(KEY, DATA).params
    users, items = encode(model, params, Hyperparameters(k_user=3, k_item=2))
    np.testing.assert_allclose(
        users.vectors @ items.vectors.T, formula(in_float64(params)), atol=1e-5
    )


@pytest.mark.parametrize("layout", BY_LAYOUT)
def test_the_anchor_terms_follow_their_formulas(layout):
    terms, data = (anchor_exclusiveness, anchor_inclusiveness), BY_LAYOUT[layout]
    trainer = Trainer(model=ACF(6, 4, 1.0), terms=terms, negatives=2, embedding_std=1.0)
    params, batch = jax.jit(trainer.init)(KEY, data).params, data.batch(data.shuffle(KEY)[-1])
    shares = anchor_shares(in_float64(params).items, in_float64(params))
    if layout == "interactions":
        shares = shares[real_pairs(batch, 2)[1].ravel()]
    expected = {
        "anchor_exclusiveness": 0.3 * stats.entropy(shares, axis=1).mean(),
        "anchor_inclusiveness": -0.7 * stats.entropy(shares.mean(0)),
    }
    hyper = Hyperparameters(exclusiveness=0.3, inclusiveness=0.7)
    found = jax.jit(trainer.loss)(KEY, params, batch, hyper)[1]
    assert jax.tree.map(float, found) == pytest.approx(expected, rel=1e-5)


def test_a_batch_of_interactions_regularizes_its_own_users_items_and_negatives():
    data, (scores, u, t, *_) = BY_LAYOUT["interactions"], formulas(PARAMS)
    loss = jax.jit(Trainer(model=MODEL, terms=TERMS[:3], negatives=1).loss)
    for batch in map(data.batch, data.shuffle(KEY)):
        users, items = real_pairs(batch, 1)
        own, theirs = u[users[:, 0]], t[items.ravel()]
        expected = {
            "full_softmax": -special.log_softmax(scores, 1)[users, items[:, :1]].mean(),
            "prototype_grounding": -0.3 * own.max(0).mean() - 0.5 * theirs.max(0).mean(),
            "prototype_coverage": -0.7 * own.max(1).mean() - 1.1 * theirs.max(1).mean(),
        }
        terms = loss(KEY, PARAMS, batch, Hyperparameters(**WEIGHTS))[1]
        assert jax.tree.map(float, terms) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("recency", "discount"), [(0.0, 0.0), (0.5, 0.3)])
def test_terms_follow_their_formulas_in_full_and_padded_batches(recency, discount):
    hyper = Hyperparameters(
        k_user=3, k_item=2, recency=recency, activity_discount=discount, **WEIGHTS
    )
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
            weights += list(own / own.mean() * len(own) ** -discount)
        expected = {
            "full_softmax": np.average(losses, weights=weights),
            "prototype_grounding": -0.3 * u[users].max(0).mean() - 0.5 * t.max(0).mean(),
            "prototype_coverage": -0.7 * u[users].max(1).mean() - 1.1 * t.max(1).mean(),
            "prototype_spread": 1.3 * crowding[0] + 1.7 * crowding[1],
        }
        total, terms = loss(KEY, PARAMS, DATA.batch(row), hyper)
        assert jax.tree.map(float, terms) == pytest.approx(expected, rel=1e-5)
        assert total == pytest.approx(sum(expected.values()), rel=1e-5)


@pytest.mark.parametrize("layout", BY_LAYOUT)
def test_sampled_losses_follow_their_formulas(layout):
    terms, data = (sampled_softmax, bpr, binary_cross_entropy, zero_sum), BY_LAYOUT[layout]
    trainer = Trainer(model=MODEL, terms=terms, negatives=3)
    batch = data.batch(data.shuffle(KEY)[-1])
    both = formulas(PARAMS)[0][real_pairs(batch, 3)]
    positive, negative = both[:, :1], both[:, 1:]
    expected = {
        "zero_sum": -0.4 * np.log(1 - np.tanh(np.abs(positive + negative))).mean(),
        "sampled_softmax": -special.log_softmax(both, 1)[:, 0].mean(),
        "bpr": -special.log_expit(positive - negative).mean(),
        "binary_cross_entropy": -([3, 1, 1, 1] * special.log_expit([1, -1, -1, -1] * both)).mean(),
    }
    terms = jax.jit(trainer.loss)(KEY, PARAMS, batch, Hyperparameters(zero_sum=0.4))[1]
    assert jax.tree.map(float, terms) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("power", [0.0, 0.75])
def test_negatives_avoid_the_positives_and_follow_popularity(power):
    users, items = real_pairs(
        first_batch(TrainingData.from_split(SPLIT, negative_power=power)), 9000
    )
    weights = np.maximum(SPLIT.train.sum(0), 1) ** power
    for user, is_free in enumerate(~SPLIT.train.toarray()):
        own = items[users[:, 0] == user, 1:].ravel()
        counts = np.bincount(own, minlength=DATA.items)[is_free]
        assert counts.sum() == len(own) > 0
        expected = weights[is_free] / weights[is_free].sum() * len(own)
        assert stats.chisquare(counts, expected).pvalue > 0.002


def test_gradients_in_parameters_k_and_temperature_pass_finite_differences():
    trainer = Trainer(model=MODEL.clone(mask=soft_mask), terms=TERMS)
    batch = DATA.batch(DATA.shuffle(KEY)[0])

    @jax.jit
    def loss(params, k, temperature):
        hyper = Hyperparameters(k_user=k, k_item=k, temperature=temperature, **WEIGHTS)
        return trainer.loss(KEY, params, batch, hyper)[0]

    with jax.enable_x64():
        check_grads(loss, (in_float64(PARAMS), 2.5, 0.3), order=1, modes=["rev"], eps=1e-6)


def test_a_zero_embedding_has_a_finite_gradient():
    def total(params):
        users, items = encode(MODEL, params, Hyperparameters())
        return (users.vectors @ items.vectors.T).sum()

    gradients = jax.jit(jax.grad(total))(jax.tree.map(np.zeros_like, PARAMS))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("layout", BY_LAYOUT)
def test_an_epoch_visits_every_training_pair_once(layout):
    seen, data = [], BY_LAYOUT[layout]
    for batch in map(data.batch, data.shuffle(KEY)):
        pairs = np.column_stack([batch.users[batch.pair_user], batch.pair_item])
        seen += pairs[np.asarray(batch.pair_mask)].tolist()
    expected = [[user, item] for user, own in enumerate(HISTORIES) for item in own[:-2] or own]
    assert sorted(seen) == sorted(expected)

"""What every model must do: the nine at their defaults, a user's own tower, and an export."""

import dataclasses
import functools
import tempfile

import jax
import numpy as np
import pytest

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.cli import app
from tests.commands import run_json
from tests.towers import OWN, with_times

DATASET = with_times(pm.synthetic_dataset(users=500, items=300))
SPLIT, MEMBERS = DATASET.split(), DATASET.groups.membership.toarray()
USERS, ITEMS = SPLIT.user_ids, SPLIT.item_ids
pytestmark = pytest.mark.filterwarnings("ignore:Inclusion misses")
TABLES = ("protomf", "u-protomf", "i-protomf", "mf", "acf")
READERS = ("popularity", "knn", "ease", "als", "history")
"""These know a user by their history alone."""
CODELESS = ("own tower", "own tower on histories", "export")
ADDITIVE = ("knn", "ease", "history", "own tower on histories")
LONG = ("als", "history", "u-protomf", "i-protomf", "acf", *CODELESS)


@functools.cache
def fitted(name):
    if name == "export":
        with tempfile.TemporaryDirectory() as folder:
            pm.export_run(fitted("als"), folder)
            return dataclasses.replace(pm.load_run(folder), groups=DATASET.groups)
    users = "history" if "histor" in name else "table"
    if name.startswith("own tower"):
        return pm.train(DATASET, pm.TrainConfig(model="mf", users=users), **OWN)
    settings = {"model": name} | ({"users": users} if name in TABLES else {})
    settings = {"users": users} if name == "history" else settings
    return pm.train(DATASET, pm.TrainConfig(**settings))


def cases(*names):
    return [pytest.param(name, marks=[pytest.mark.long] * (name in LONG)) for name in names]


@pytest.fixture(params=cases(*TABLES, *READERS, *CODELESS))
def name(request):
    return request.param


@pytest.fixture
def run(name):
    return fitted(name)


def scores_of(run, part="test"):
    return np.asarray(run.model().scores(np.arange(len(USERS)), SPLIT.history(part)), float)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def test_vectors_encodings_and_lists_follow_the_scores(run):
    scores, (users, items) = scores_of(run), run.vectors()
    assert_close(users.astype(float) @ items.T, scores)
    for side, own in zip(run.encodings(), (users, items), strict=True):
        np.testing.assert_array_equal(side.vectors, own)
    served = run.model().scores(np.arange(len(USERS)), SPLIT.whole_history())
    lists, unseen = (
        pm.Recommender(run).recommend(),
        np.where(SPLIT.known().toarray(), -np.inf, served),
    )
    assert_close(lists.score, -np.sort(-unseen)[:, :10].ravel())
    assert_close(unseen[lists.user.map(USERS.index), lists.item.map(ITEMS.index)], lists.score)


@pytest.mark.parametrize("part", ["validation", "test"])
def test_its_figures_are_those_of_its_scores_for_that_parts_history(run, part):
    scores = np.where(SPLIT.history(part).toarray(), -np.inf, scores_of(run, part))
    users, items = getattr(SPLIT, part).nonzero()
    ranks = (scores[users] >= scores[users, items][:, None]).sum(1) - 1
    expected = np.mean((ranks < 10) / np.log2(ranks + 2))
    assert run.evaluate(part).full.ndcg == pytest.approx(expected, abs=1e-3)
    assert pm.ndcg(run.rankings(part)).mean() == pytest.approx(expected, abs=1e-3)


def test_it_beats_popularity(name, run):
    floor = pm.evaluate(np.ones((len(USERS), 1)), SPLIT.train.sum(0)[:, None], SPLIT).sampled
    lead = (run.evaluate().sampled.ndcg - floor.ndcg) / floor.ndcg_stderr
    assert abs(lead) < 1 if name == "popularity" else lead > 3


@pytest.mark.parametrize("write", [pm.save_run, pm.export_run])
def test_saved_or_exported_it_scores_the_same_on_both_parts(run, write, tmp_path):
    write(run, tmp_path)
    loaded = pm.load_run(tmp_path)
    for part in ("validation", "test"):
        assert_close(scores_of(loaded, part), scores_of(run, part))
    if write is pm.save_run:
        assert (loaded.recipe, loaded.history) == (run.recipe, run.history)
        assert loaded.split.fingerprint() == run.split.fingerprint()


def test_inclusion_moves_exposure_to_its_target(name, run):
    def exposure(run):
        return MEMBERS[run.rankings().top_items, 2].mean()

    target = round(exposure(run) + 0.1, 3)
    turned = run.with_inclusion(1, target={DATASET.groups.names[2]: target})
    # Where all users have one list, an offset moves whole places of it.
    assert exposure(turned) == pytest.approx(target, abs=0.05 if name == "popularity" else 0.005)
    assert_close(scores_of(turned), scores_of(run) + turned.inclusion.offsets)


def test_explanations_sum_to_the_served_score(name, run):
    model = pm.Recommender(run.with_inclusion(0.5))
    best = model.recommend(USERS[7], top=1).iloc[0]
    score, rows = found = model.explain(USERS[7], best["item"])
    assert [score, rows.contribution.sum()] == pytest.approx([best.score] * 2, rel=1e-4, abs=1e-4)
    assert (found.because is not None) == (name in ADDITIVE)
    if name in ADDITIVE:
        assert set(found.because.item) == {ITEMS[i] for i in SPLIT.known()[[7]].indices}
        assert found.because.contribution.sum() + found.bias == pytest.approx(score, abs=1e-4)
        assert found.because.contribution.is_monotonic_decreasing


def history_of(user):
    own = SPLIT.history()[[user]]
    return [ITEMS[item] for item in own.indices[np.argsort(-own.data, kind="stable")]]


@pytest.mark.parametrize("name", cases(*READERS))
def test_a_new_user_gets_what_a_known_one_with_that_history_gets(run):
    lists = pm.Recommender(run).recommend(history={user: history_of(user) for user in (3, 11)})
    scores = np.where(SPLIT.history().toarray(), -np.inf, scores_of(run))[[3, 11]]
    assert_close(lists.score, -np.sort(-scores)[:, :10].ravel())


@pytest.mark.long_after_first
@pytest.mark.parametrize("name", ["mf", *READERS, "own tower"])
def test_odd_histories_give_finite_lists(run):
    model, odd = pm.Recommender(run), {"one": ITEMS[:1], "twice": ITEMS[:1] * 2, "none": ["gone"]}
    with pytest.raises(InputError, match=r"Unknown item 'gone'.*`skip_unknown=True`"):
        model.recommend(history=odd)
    with pytest.warns(UserWarning, match="1 of the histories had no known item"):
        lists = model.recommend(history=odd, skip_unknown=True)
    assert len(lists) == 30 and np.isfinite(lists.score).all()
    assert_close(lists.score[10:20], lists.score[:10].to_numpy())
    shares = SPLIT.known().mean(0)
    assert_close(lists.score[20:], np.sort(shares)[::-1][:10])
    assert_close(shares[lists.item[20:].map(ITEMS.index)], lists.score[20:].to_numpy())


def test_unknown_ids_are_named_and_similar_items_leave_out_the_query(run):
    model = pm.Recommender(run)
    with pytest.raises(InputError, match="Unknown user 'nobody'"):
        model.recommend("nobody")
    with pytest.raises(InputError, match="Unknown item 'nothing'"):
        model.explain(USERS[0], "nothing")
    similar = model.similar_items(ITEMS[4], top=5)
    assert len(set(similar.item) - {ITEMS[4]}) == 5 and np.isfinite(similar.score).all()


def test_the_test_part_changes_no_score(run):
    other = dataclasses.replace(run.split, test=run.split.test[::-1])
    np.testing.assert_array_equal(
        dataclasses.replace(run, split=other).vectors()[0], run.vectors()[0]
    )


@pytest.mark.long
@pytest.mark.parametrize("name", ["popularity", "ease", "history", "own tower on histories"])
def test_every_command_takes_it(name, run, tmp_path):
    pm.save_run(run, folder := tmp_path / "run")
    pm.export_run(fitted("mf"), tmp_path / "other")
    ndcg = run.evaluate().full.ndcg
    assert run_json(app, "evaluate", folder)["test"]["full"]["ndcg@10"] == pytest.approx(ndcg)
    rows = run_json(app, "compare", tmp_path / "other", folder, "--figures", "full_ndcg@10")["rows"]
    assert rows[0]["value"] == pytest.approx(ndcg)
    assert run_json(app, "frontier", folder, "--inclusion", "1")["rows"][0][
        "ndcg"
    ] == pytest.approx(ndcg)
    (best,) = run_json(app, "recommend", folder, "--user", USERS[0], "--top", 1)["rows"]
    found = run_json(app, "explain", folder, "--user", USERS[0], "--item", best["item"])
    assert found["score"] == pytest.approx(best["score"], rel=1e-4, abs=1e-4)
    if name in ADDITIVE and name not in CODELESS:
        total = sum(row["contribution"] for row in found["because"]) + found["bias"]
        assert total == pytest.approx(found["score"], abs=1e-4)
    run_json(app, "report", folder, "--user", USERS[0])
    page = (folder / "report.html").read_text("utf-8")
    assert f"Recommender report: {run.name}" in page
    assert ("Because of" in page) == ("because" in found)


@pytest.mark.parametrize("name", cases(*TABLES))
def test_towers_have_one_width_and_a_similarity_for_each_prototype(run):
    sides = pm.encode(run.config.trainer().model, run.params, run.config.hyperparameters())
    for side, rows in zip(sides, SPLIT.train.shape, strict=True):
        assert side.vectors.shape == (rows, 128)
        assert side.similarities.shape == (rows, len(side.prototypes))


@pytest.mark.parametrize("name", cases(*TABLES))
def test_scores_compose_under_jit_vmap_and_grad(run):
    model, hyper = run.config.trainer().model, run.config.hyperparameters()

    def score(params, scale):
        users, items = pm.encode(model, params, dataclasses.replace(hyper, score_scale=scale))
        return users.vectors[3] @ items.vectors[5]

    scales = np.float32([1, 2]) * hyper.score_scale
    both = jax.vmap(jax.value_and_grad(score, argnums=1), (None, 0))
    scores, slopes = jax.jit(both)(run.params, scales)
    users, items = run.vectors()
    np.testing.assert_allclose(scores, np.array([1, 2]) * (users[3] @ items[5]), rtol=1e-3)
    np.testing.assert_allclose(slopes * scales, scores, rtol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("name", cases(*TABLES))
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

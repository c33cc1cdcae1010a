"""Sparse prototypes: their scores, themes, names and steering."""

import dataclasses
import gc
import pickle
import re
import weakref

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.cli import app
from protomf_jax.serving.names import prototype_names
from protomf_jax.serving.steering import Wish, steer
from tests.commands import refusal, run, run_json

LANDS = ("BR", "NL", "PL", "US", "GB", "<i>JP")


def listening(users=600, items=240):
    """A listener takes ten tracks from their own land and two from anywhere."""
    rng = np.random.default_rng(0)
    rows = [
        (user, item)
        for user in range(users)
        for item in (*6 * rng.choice(items // 6, 10, False) + user % 6, *rng.choice(items, 2))
    ]
    tracks = pd.DataFrame({"item": range(items), "group": LANDS * (items // 6)})
    tracks = tracks.assign(
        title=[f"Song {n}" for n in range(items)], artist=tracks["group"] + " band"
    )
    listeners = pd.DataFrame({"user": range(users), "group": LANDS * (users // 6)})
    log = pd.DataFrame(rows, columns=["user", "item"])
    return pm.load_dataset(log, item_file=tracks, user_file=listeners)


@pytest.fixture(scope="module")
def model():
    return pm.Recommender.fit(listening(), dim=16, item_prototypes=24, item_slots=3, epochs=9)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(folder := tmp_path_factory.mktemp("prototypes") / "run")
    pm.export_run(model.run, folder.with_name("export"))
    return folder


def weights_in(saved):
    return sparse.load_npz(saved.with_name("export") / "item_prototypes.npz").toarray()


def test_a_score_is_a_bias_and_a_term_for_each_of_a_few_prototypes(model, saved):
    weights, (users, items) = weights_in(saved), model.run.vectors()
    vectors = np.load(saved.with_name("export") / "item_prototypes.npz")["vectors"]
    assert weights.min() == 0 and (weights > 0).sum(1).max() == 3
    likings = users[:, :-1].astype(float) @ vectors.T
    np.testing.assert_allclose(likings @ weights.T + items[:, -1], users @ items.T, atol=1e-4)


def test_prototypes_find_the_lands_that_no_label_taught_and_are_named_for_them(model):
    found = model.prototypes().query("size >= 10")
    lands = [[LANDS[int(item) % 6] for item in items[:5]] for items in found["items"]]
    assert np.mean([own.count(own[0]) / len(own) for own in lands]) > 0.9
    assert found["name"].str.contains("BR: BR band").any()
    assert {own[0] for own in lands} == set(LANDS) and found["name"].is_unique
    for row in model.prototypes().itertuples():
        counts = pd.Series([LANDS[int(item) % 6] for item in row.items]).value_counts(
            normalize=True
        )
        if counts.iloc[0] > 0.5:
            assert row.name.startswith(f"{counts.index[0]}: ")
            assert row.groups[0] == row.listeners[0] == counts.index[0]
        elif counts.iloc[0] < 0.5:
            assert not row.name.startswith(tuple(f"{land}: " for land in LANDS))


def test_a_name_falls_back_on_words_and_then_on_titles():
    titles = [*(f"Christmas carol, no. {n}" for n in "abc"), *(f"x{n}" for n in range(60))]
    names = prototype_names([np.arange(3), np.arange(3, 6), np.arange(3, 6)], titles, None, None)
    assert names == ["Christmas carol", "like x0", "like x0 and x1"]


def test_a_used_model_pickles_and_is_freed_without_a_collection(model):
    used = pm.Recommender(dataclasses.replace(model.run))
    assert used.recommend("0").equals(pickle.loads(pickle.dumps(used)).recommend("0"))
    tables = weakref.ref(used.run.plain_model())
    gc.disable()
    try:
        del used
        assert tables() is None
    finally:
        gc.enable()


def test_steering_by_what_is_no_prototype_or_strength_is_refused(model):
    for asked, cause in ((3.5, "Unknown prototype '3.5'"), ({3: None}, "from 0 to 1, not None")):
        with pytest.raises(InputError, match=cause):
            model.recommend("0", more_of=asked)


def test_the_commands_lead_with_names(model, saved):
    best = model.recommend("0", top=1).iloc[0]
    said = " ".join(run(app, "explain", saved, "--user", 0, "--item", best["item"]).stdout.split())
    assert re.match(r"Song \d+, for 0: Because you like BR: .*?, through Song \d+, Song", said)
    listed = run_json(app, "prototypes", saved, "--out", saved)["rows"]
    assert [row["size"] for row in listed] == (weights_in(saved) > 0).sum(0).tolist()
    page = (saved / "prototypes.html").read_text("utf-8")
    assert page.count("<circle") == 24 and "<i>JP" not in page and "&lt;i&gt;JP" in page
    similar = run_json(app, "similar", saved, "--item", 7)["rows"]
    assert {int(row["item"]) % 6 for row in similar} == {1}
    assert "protomf prototypes" in refusal(
        app, "recommend", saved, "--user", 0, "--more-of", "Fado"
    )


@pytest.mark.parametrize("who", [{"users": "0"}, {"history": ["0", "6", "12"]}])
def test_steering_moves_a_list_and_the_explanation_still_sums(model, saved, who):
    weights, found = weights_in(saved), model.prototypes()
    dutch = found[found["name"].str.startswith("NL")].nlargest(1, "size").iloc[0]
    plain, more = (model.recommend(**who, **wish) for wish in ({}, {"more_of": dutch["name"]}))
    rows = [model.run.split.item_ids.index(item) for item in more["item"]]
    assert (weights[rows, dutch["prototype"]] > 0).sum() == 5
    assert set(more["item"]) >= set(plain["item"][:5])
    best, user = more[weights[rows, dutch["prototype"]] > 0].iloc[0], who.get("users")
    score, terms = model.explain(
        user, best["item"], history=who.get("history"), more_of=dutch["name"]
    )
    assert [score, terms["contribution"].sum()] == pytest.approx([best["score"]] * 2, abs=1e-4)

    own = int(weights[model.run.split.item_ids.index(plain["item"][0])].argmax())
    less = model.recommend(**who, less_of=own)["item"].map(model.run.split.item_ids.index)
    assert not weights[less, own].any()
    assert model.recommend(**who, more_of={own: 0}).equals(plain)
    with pytest.raises(InputError, match="from 0 to 1, not 2"):
        model.recommend(**who, more_of={own: 2})


@given(st.integers(0, 999), st.sampled_from([-1, -0.5, 0.3, 0.5, 1]))
def test_a_strength_is_a_share_of_the_places(seed, strength):
    rng = np.random.default_rng(seed)
    scores, weights = rng.normal(size=(4, 60)), rng.uniform(0.5, 1, 60) * (np.arange(60) < 20)

    def places():
        return (np.argsort(-scores)[:, :10] < 20).sum(1)

    held = places()
    steer(scores, [Wish(weights, strength)], 10)
    assert (
        places().tolist()
        == np.rint(held + strength * (10 - held if strength > 0 else held)).tolist()
    )


@pytest.mark.long
def test_k_filtering_keeps_the_heaviest_and_gradients_flow_through_the_extensions(model):
    config = dataclasses.replace(model.run.config, mask="soft", k_item=1.5, k_user=2, spread_item=1)
    trainer, data = config.trainer().after(config.epochs), config.training_data(model.run.split)
    key, hyper = jax.random.key(0), config.hyperparameters()

    @jax.jit
    @jax.value_and_grad
    def loss(at):
        values = dataclasses.replace(hyper, k_item=at[0], k_user=at[1], spread_item=at[2])
        return trainer.loss(key, model.run.params, data.batch(data.shuffle(key)[0]), values)[0]

    at = np.float32([1.5, 2.3, 0.5])
    rises = np.array([loss(at + h)[0] - loss(at - h)[0] for h in np.eye(3, dtype="f4") / 20])
    np.testing.assert_allclose(loss(at)[1], rises * 10, rtol=0.05)

    hard = dataclasses.replace(model.run, config=dataclasses.replace(model.run.config, k_item=1))
    kept, whole = (own.plain_model().memberships() for own in (hard, model.run))
    assert kept.nnz == kept.shape[0] and (kept.argmax(1) == whole.argmax(1)).all()


@pytest.mark.long
def test_a_new_item_joins_the_prototypes_of_its_listeners(model):
    log = pd.DataFrame({"user": range(0, 240, 6), "item": "new"})
    with pytest.warns(UserWarning):
        after = model.update(log)
    names = after.explain("240", "new").rows.dropna(subset="prototype")["name"]
    assert names.iloc[0].startswith("BR") and len(names) == 3

"""Runs from a user's own code or vectors: stored without the code, and never scored amiss."""

import dataclasses
import functools
import json

import numpy as np
import pandas as pd
import pytest

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.cli import app
from tests.commands import refusal, run, run_json
from tests.towers import OWN, Gated, above_average

DATA = pm.synthetic_dataset(users=200, items=150)
SPLIT, RNG = DATA.split(), np.random.default_rng(0)
VECTORS = tuple(RNG.normal(size=(count, 8)).astype(np.float32) for count in SPLIT.train.shape)
HISTORY = SPLIT.item_ids[:3]
SIZES = {"dim": 8, "user_prototypes": 6, "item_prototypes": 5, "epochs": 3}


@functools.cache
def gated():
    return pm.Recommender.fit(DATA, model="mf", users="table", epochs=3, **OWN)


def test_only_new_users_need_the_code_again(tmp_path):
    gated().save(tmp_path)
    bare = pm.Recommender.load(tmp_path)
    assert bare.recommend().equals(gated().recommend())
    assert (bare.run.name, bare.run.custom["extra"]) == ("Gated", {"short_items": 0.1, "scale": 2})
    with pytest.raises(InputError, match="cannot embed a new user"):
        bare.recommend(history=HISTORY)
    whole = pm.Recommender.load(tmp_path, towers=Gated(dim=32))
    assert whole.recommend(history=HISTORY).equals(gated().recommend(history=HISTORY))

    class Other(Gated):
        def item_tower(self, rows, hyper):
            return pm.Encoding.plain(self.gate(rows))

    with pytest.raises(InputError, match="does not give the vectors"):
        pm.load_run(tmp_path, towers=Other(dim=32))
    changed = dataclasses.replace(bare.run.params, users=-bare.run.params.users)
    np.testing.assert_allclose(
        dataclasses.replace(whole.run, params=changed).vectors()[0], -bare.run.vectors()[0]
    )


@pytest.mark.long
def test_an_own_mask_is_stored_with_its_prototypes(tmp_path):
    model = pm.Recommender.fit(DATA, users="table", mask=above_average, k_item=2, **SIZES)
    model.save(tmp_path)
    loaded, pair = pm.Recommender.load(tmp_path), (SPLIT.user_ids[0], SPLIT.item_ids[0])
    pd.testing.assert_frame_equal(loaded.explain(*pair).rows, model.explain(*pair).rows)
    assert set(loaded.diagnose_prototypes().kind) == {"user prototype", "item prototype"}
    assert (np.asarray(loaded.run.encodings()[1].similarities) != 0).sum(1).min() > 2


def test_parameters_of_another_model_are_neither_scored_nor_saved(tmp_path):
    own, config = gated().run, pm.TrainConfig(model="mf", users="table", dim=32).for_split(SPLIT)
    with pytest.raises(InputError, match=r"do not fit MF.*gain is \(\) and should be absent"):
        pm.Run.from_training(DATA, SPLIT, config, 0, 0, own.params, own.best_epoch, own.history)
    plain = pm.Run.from_training(
        DATA, SPLIT, config, 0, 0, dataclasses.replace(own.params, towers={}), 1, []
    )
    short = dataclasses.replace(plain.params, users=plain.params.users[1:])
    for params in (own.params, short):
        for use in (pm.Run.evaluate, pm.Recommender, lambda run: pm.save_run(run, tmp_path)):
            with pytest.raises(InputError, match="The parameters do not fit"):
                use(dataclasses.replace(plain, params=params))
    assert not any(tmp_path.iterdir())


def test_vectors_become_a_run_with_the_datas_groups():
    found = pm.Run.from_vectors(*VECTORS, DATA).evaluate()
    assert found.figures() == pm.evaluate(*VECTORS, SPLIT, groups=DATA.groups).figures()


def test_vectors_need_no_settings_and_keep_those_of_inclusion(tmp_path):
    aimed = pm.Run.from_vectors(*VECTORS, DATA).with_inclusion(0.5, target="catalogue")
    pm.save_run(aimed, tmp_path)
    loaded = pm.load_run(tmp_path)
    assert (loaded.config, loaded.params, loaded.recipe) == (None, None, aimed.recipe)
    assert loaded.with_inclusion(1).aims.inclusion_target == "catalogue"


@pytest.mark.parametrize(
    ("users", "items", "cause"),
    [
        (VECTORS[0][1:], VECTORS[1], r"user vectors have the shape \(199, 8\)"),
        (VECTORS[0], VECTORS[1][:, 0], r"item vectors have the shape \(150,\)"),
        (VECTORS[0], VECTORS[1][:, 1:], "8 wide, the items' 7"),
        (VECTORS[0], np.where(np.eye(150, 8, -4), np.nan, 1), "item 'item-4' is not finite"),
        ("users.npy", VECTORS[1], "no table of numbers"),
    ],
)
def test_bad_vectors_are_named(users, items, cause):
    with pytest.raises(InputError, match=cause):
        pm.Run.from_vectors(users, items, DATA)


@dataclasses.dataclass
class Scorer:
    table: np.ndarray

    def scores(self, users, histories):
        return self.table[users]


def test_a_model_that_only_scores_is_checked_saved_and_limited_in_size(tmp_path, monkeypatch):
    table = VECTORS[0] @ VECTORS[1].T
    for bad, cause in (
        (table[:, 1:], r"Scorer gave scores of shape \(2, 149\)"),
        (table * np.nan, "NaN"),
    ):
        with pytest.raises(InputError, match=cause):
            pm.Run.from_model(Scorer(bad), DATA)
    own = pm.Run.from_model(Scorer(table), DATA)
    pm.save_run(own, tmp_path)
    assert pm.Recommender.load(tmp_path).recommend().equals(pm.Recommender(own).recommend())
    monkeypatch.setattr("protomf_jax.serving.vectors._MOST_ENTRIES", 350 * 150 - 1)
    with pytest.raises(InputError, match="an entry for each of the 150 items"):
        pm.export_run(own, tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_vectors_and_encodings_share_the_whitened_basis():
    config = pm.TrainConfig(model="mf", users="table", dim=8, consistency=1).for_split(SPLIT)
    own = pm.Run.from_training(DATA, SPLIT, config, 0, 0, pm.Parameters(*VECTORS, {}), 1, [])
    for side, vectors, rows in zip(own.encodings(), own.vectors(), VECTORS, strict=True):
        np.testing.assert_array_equal(side.vectors, vectors)
        assert not np.allclose(vectors, rows, atol=0.01)


@pytest.fixture
def pair(tmp_path):
    """A run, and its export with both sides' rows shuffled."""
    pm.save_run(own := pm.Run.from_vectors(*VECTORS, DATA), tmp_path / "run")
    pm.export_run(own, export := tmp_path / "export")
    for side, vectors in zip(("user", "item"), VECTORS, strict=True):
        order, ids = RNG.permutation(len(vectors)), getattr(SPLIT, f"{side}_ids")
        np.save(export / f"{side}_vectors.npy", vectors[order])
        (export / f"{side}_ids.txt").write_text("\n".join(np.array(ids)[order]))
    return tmp_path / "run", export


def test_an_export_is_aligned_by_id_and_takes_every_command(pair, save):
    saved, export = pair
    for order in (pair, pair[::-1]):
        rows = run_json(app, "compare", *order)["rows"]
        assert {row["difference"] for row in rows} == {0}
        assert "under_exposure" in {row["figure"] for row in rows}
    lists = [run_json(app, "recommend", own, "--user", "user-3")["rows"] for own in pair]
    assert len({tuple(row["item"] for row in own) for own in lists}) == 1
    assert "cannot embed a new user" in refusal(app, "recommend", export, "--history", "item-1")

    names = np.array(DATA.groups.names)[DATA.groups.membership.indices]
    items = save(pd.DataFrame({"item": SPLIT.item_ids, "kind": names}).to_csv(index=False))
    groups = "--item-file", items, "--group-by", "kind", "--under", ",".join(DATA.groups.under)
    ours, theirs = (run_json(app, "frontier", own, "--inclusion", 1, *groups) for own in pair)
    assert theirs["rows"][0]["exposure"] == pytest.approx(ours["rows"][0]["exposure"])
    assert theirs["rows"][1]["exposure"] == pytest.approx(theirs["target"], rel=0.03)
    assert "already exists" in refusal(app, "export", saved, "--out", export)
    assert "replace an input" in refusal(app, "export", export, "--out", export, "--overwrite")


@pytest.mark.long
def test_an_export_gets_a_report(pair):
    run(app, "report", pair[1])
    assert "Recommender report: export" in (pair[1] / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda f: f.replace({"test": "validation", "validation": "test"}),
            "400 pairs are in the validation part of only one of them, such as user 'user-0'",
        ),
        (lambda f: f[1:], "1 pairs are in the train part"),
    ],
)
def test_an_export_on_another_split_is_named(pair, change, cause):
    change(pd.read_parquet(path := pair[1] / "split.parquet")).to_parquet(path)
    message = refusal(app, "compare", *pair)
    assert f"{pair[1]} is on another split than {pair[0]}" in message and cause in message


def test_an_export_leaves_no_validation_vectors_of_the_one_that_it_replaces(tmp_path):
    np.save(stale := tmp_path / "validation_user_vectors.npy", VECTORS[0])
    with pytest.raises(InputError, match="already exists"):
        pm.export_run(pm.Run.from_vectors(*VECTORS, DATA), tmp_path)
    pm.export_run(pm.Run.from_vectors(*VECTORS, DATA), tmp_path, overwrite=True)
    assert not stale.exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored["aims"].update(inclusion=1.0),
        lambda stored: stored.update(split_seed=1),
        lambda stored: stored.update(version=3),
        lambda stored: stored.pop("custom"),
        lambda stored: stored.pop("manifest_sha256"),
    ],
)
def test_an_edited_manifest_is_refused_and_a_reformatted_one_is_not(pair, change):
    stored = json.loads((path := pair[0] / "run.json").read_text())
    path.write_text(json.dumps(stored, sort_keys=True))
    assert pm.load_run(pair[0]).name == "vectors"
    change(stored)
    path.write_text(json.dumps(stored))
    assert "run.json is damaged or was edited" in refusal(app, "evaluate", pair[0])

"""Items with no history, served from their features."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from consistency_jax.common.errors import InputError
from protomf_jax import Recommender, TrainConfig, load_dataset, load_run, train
from protomf_jax.cli import app
from protomf_jax.data.features import ItemFeatures, terms_of
from protomf_jax.models import ridge
from tests.commands import refusal, run_json
from tests.protomf.test_updates import FIRST, tastes

# The log has the first 40.
ITEMS = pd.DataFrame(
    {
        "item": range(46),
        "style": ["fado|folk", "techno"] * 23,
        "title": [f"Song {n}" for n in range(46)],
    }
)
ALS = {"model": "als", "dim": 2, "ridge": 1, "confidence": 5, "recency": 0}


def liked_share(model, items):
    lists = model.recommend(top=1, only=items).astype({"user": int, "item": int})
    return (lists["user"] % 2 == lists["item"] % 2).mean()


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_the_solver_gives_the_closed_form_of_ridge_regression(kind):
    rng = np.random.default_rng(0)
    features, targets = (rng.random((60, 9)) < 0.4).astype(np.float32), rng.normal(size=(50, 3))
    known, centre = features[:50] - features[:50].mean(0), features[:50].mean(0)
    penalty = 0.5 * np.square(features[:50]).sum(1).mean()
    weights = np.linalg.solve(known.T @ known + penalty * np.eye(9), known.T @ targets)
    found = ridge._solver(kind(features[:50]), targets.astype(np.float32))(0.5, kind(features[50:]))
    np.testing.assert_allclose(
        found, (features[50:] - centre) @ weights + targets.mean(0), atol=5e-3
    )


def test_the_penalty_follows_how_much_the_features_tell():
    rng = np.random.default_rng(0)
    features, taught, asked = rng.normal(size=(330, 20)), np.arange(300), np.arange(300, 330)
    signal, noise = features @ rng.normal(size=(20, 8)), rng.normal(size=(300, 8))
    found = ridge.predicted(
        features * 10.0 ** np.arange(-10, 10) + 1e-9, taught, signal[taught], asked
    )
    assert np.abs(found - signal[asked]).mean() < 0.01 * np.abs(signal).mean()
    # Plain least squares would give √(20 / 280).
    assert ridge.predicted(features, taught, noise, asked).std(0).mean() < 0.12


def test_terms_are_found_in_any_script_and_case():
    assert {"straße".casefold(), "北", "京", "हिन्दी"} <= set(terms_of(["STRASSE, 北京 हिन्दी"]))
    assert terms_of(["b", "a"])[0] == terms_of(["A", "B"])[0] == "a|b"


def test_later_items_share_the_terms_of_earlier_ones():
    lists = [["x"], ["y", "z"], ["z"], ["new"], []]
    whole, first, second = (
        ItemFeatures.from_fields({"a": own}) for own in (lists, lists[:2], lists[2:])
    )
    assert first.followed_by(second).fingerprint() == whole.fingerprint()
    with pytest.raises(InputError, match="the columns a, and the new ones 3 numbers"):
        first.followed_by(ItemFeatures(np.ones((1, 3))))


def test_numbers_follow_their_ids_in_every_form():
    ids, table = np.arange(46)[::-1], np.arange(1.0, 93).reshape(46, 2)
    for given in ((ids, table), dict(zip(ids, table, strict=True)), pd.DataFrame(table, ids)):
        data = load_dataset(FIRST, item_features=given)
        rows = 45 - np.array(data.interactions.item_ids, int)
        np.testing.assert_array_equal(data.features.values, table[rows])
        assert len(rows) == 46
    matrix = sparse.csr_array((np.ones(len(FIRST)), (FIRST["user"], FIRST["item"])), (80, 46))
    np.testing.assert_array_equal(load_dataset(matrix, item_features=table).features.values, table)


@pytest.mark.parametrize(
    ("features", "words"),
    [
        (np.ones((46, 2)), r"\(ids, matrix\)"),
        ((range(46), np.ones((45, 2))), r"shape \(45, 2\).* 46 ids"),
        (([1, 2], [[1, 2], [3, np.nan]]), "holds nan for the item '2', in column 1"),
        (([1, 1], np.eye(2)), "2 rows for the item '1'"),
        (([1.0, 2.0], np.eye(2)), "None of the 2 items.*'1.0'"),
        (([1, 2], np.zeros((2, 2))), "All 2 rows"),
        ("style", "needs an `item_file`"),
    ],
)
def test_bad_features_are_refused(features, words):
    with pytest.raises(InputError, match=words):
        load_dataset(FIRST, item_features=features)


@pytest.fixture
def files(tmp_path):
    FIRST.to_csv(tmp_path / "log.csv", index=False)
    ITEMS.assign(mood="").to_csv(tmp_path / "items.csv", index=False)
    return (
        "train",
        tmp_path / "log.csv",
        "--item-file",
        tmp_path / "items.csv",
        "--out",
        tmp_path / "run",
    )


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["style,colour"], ["items.csv", "'colour'"]),
        (["style,mood"], ["items.csv", "'mood' is empty in all 46 rows"]),
        (["style", "--model", "knn"], ["knn", "--item-features"]),
    ],
)
def test_a_missing_or_empty_column_is_named(files, more, words):
    message = refusal(app, *files, "--item-features", *more)
    assert [word for word in words if word not in message] == []


@pytest.mark.long
def test_held_out_items_are_listed_explained_and_included(files, tmp_path):
    tastes(range(80), range(40, 46), 1).to_csv(tmp_path / "test.csv", index=False)
    options = "--test-file", tmp_path / "test.csv", "--dim", 8, "--group-by", "style"
    found = run_json(app, *files, "--item-features", "style,title", *options)
    assert found["new_items"] == {"items": 6, "users": 80, "recall@20": 1, "recall@20_stderr": 0}
    model = Recommender.load(tmp_path / "run")
    assert liked_share(model, range(40, 46)) > 0.95
    assert set(model.run.new_item_rankings(depth=6).top_items.ravel()) == set(range(40, 46))
    assert (model.recommend()["item"].astype(int) >= 40).mean() <= 0.02
    why = model.explain("2", "44")
    assert why.because["contribution"].sum() + why.bias == pytest.approx(why.score, abs=1e-4)

    more = pd.DataFrame({"item": [50, 51], "style": ["folk|NEW", "techno|NEW"], "title": "Demo"})
    later = model.update(item_file=more)
    np.testing.assert_array_equal(later.run.params.items[:40], model.run.params.items[:40])
    assert liked_share(later, [50, 51]) > 0.95
    shown = Recommender(later.run.with_inclusion(1, target={"NEW": 0.05})).recommend()["item"]
    assert shown.isin(["50", "51"]).mean() == pytest.approx(0.05, abs=0.01)
    assert load_run(tmp_path / "run").features.fingerprint() == model.run.features.fingerprint()


@pytest.mark.long
@pytest.mark.parametrize(
    "settings", [ALS, {"model": "mf", "users": "table", "dim": 4}], ids=["als", "mf"]
)
def test_features_leave_the_trained_rows_as_they_are(settings, tmp_path):
    noise = np.random.default_rng(0).normal(size=(46, 3))
    numbers = range(46), np.column_stack([np.arange(46) % 2, noise])
    plain = train(load_dataset(FIRST), TrainConfig(**settings))
    described = Recommender(
        train(load_dataset(FIRST, item_features=numbers), TrainConfig(**settings))
    )
    np.testing.assert_allclose(described.run.vectors()[1][:40], plain.vectors()[1], atol=1e-5)
    assert liked_share(described, range(40, 46)) > 0.95
    added = Recommender(plain).update(item_features=numbers)
    np.testing.assert_allclose(added.run.vectors()[1], described.run.vectors()[1], atol=1e-3)
    added.save(tmp_path)
    np.testing.assert_allclose(load_run(tmp_path).features.values, numbers[1], rtol=1e-6)


def test_features_of_a_respelled_id_add_no_item():
    ids = ["0.0", *map(str, range(1, 40))]
    with pytest.raises(InputError, match=r"1 of its 40 ids.*'0.0' for '0'"):
        load_dataset(FIRST, item_features=(ids, np.eye(40)))
    both = load_dataset(FIRST, item_features=([*ids, "0"], np.eye(41)))
    assert len(both.interactions.item_ids) == 41


def test_a_few_new_items_need_not_fill_every_column():
    options = {"item_features": "style,title", "group_by": "land"}
    model = Recommender.fit(
        load_dataset(FIRST, item_file=ITEMS.assign(land="PT"), **options), **ALS
    )
    new = pd.DataFrame({"item": [50], "title": "", "style": "techno", "land": ""})
    for columns in (None, "title,style"):
        with pytest.warns(UserWarning, match="1 of the 1 new items have no group"):
            features = model.update(item_file=new, item_features=columns).run.features
        assert [features.terms[n] for n in features.values[[46]].indices] == ["0:techno"]
    with pytest.warns(UserWarning, match="gives none of its 1 items a feature"):
        assert len(model.update(item_file=new.assign(style="")).run.split.item_ids) == 46

import dataclasses
import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from consistency_jax import InputError
from protomf_jax import Recommender, export_run, fold_in, load_export, synthetic_dataset
from protomf_jax.cli import app
from protomf_jax.data.readers.exclusions import excluded_pairs
from protomf_jax.io.lists import save_lists
from tests.commands import refusal, run, run_json
from tests.towers import with_times

DATA = synthetic_dataset(users=200, items=150)
USERS, ITEMS = DATA.interactions.user_ids, DATA.interactions.item_ids
KNOWN = DATA.interactions.matrix.toarray() > 0
SIZES = {"dim": 8, "user_prototypes": 6, "item_prototypes": 5, "anchors": 7, "epochs": 8}
MODELS = {
    "protomf": ({"k_user": 3, "k_item": 2}, 11),
    "u-protomf": ({"k_user": 2.5, "mask": "soft"}, 6),
    "i-protomf": ({}, 5),
    "acf": ({}, 7),
    "mf": ({}, 8),
}


@functools.cache
def fitted(name, users="table"):
    return Recommender.fit(DATA, model=name, users=users, **SIZES, **MODELS[name][0])


@pytest.mark.parametrize(
    ("name", "kind"),
    [*((name, "table") for name in MODELS), ("protomf", "history"), ("acf", "history")],
)
@pytest.mark.long_after_first
def test_served_explained_and_exported_scores_are_the_same(name, kind, tmp_path):
    model = fitted(name, kind)
    export_run(model.run, tmp_path)
    users, items, _ = load_export(tmp_path)
    queries, served_items = model.query_vectors()
    np.testing.assert_array_equal(served_items, items)
    # A served history also holds the test item, which an exported one must not.
    assert np.allclose(queries, users, atol=1e-5) == (kind == "table")
    scores, lists = (
        np.where(KNOWN, -np.inf, queries.astype(float) @ items.T),
        model.recommend(top=4),
    )
    np.testing.assert_allclose(lists.score, -np.sort(-scores)[:, :4].ravel(), atol=1e-4)
    for row in lists[::97].itertuples():
        score, terms = found = model.explain(row.user, row.item)
        product = scores[USERS.index(row.user), ITEMS.index(row.item)]
        assert [score, terms.contribution.sum(), product] == pytest.approx(
            [row.score] * 3, abs=1e-4
        )
        if kind == "history":
            assert found.because.contribution.sum() + found.bias == pytest.approx(score, abs=1e-4)
    assert len(terms) == MODELS[name][1] + (kind == "history")
    leans = (
        queries[USERS.index(row.user)] - users.mean(0),
        items[ITEMS.index(row.item)] - items.mean(0),
    )
    assert terms.query("kind != 'bias'").specific.sum() == pytest.approx(np.dot(*leans), abs=1e-3)


def test_filtered_prototypes_contribute_nothing_and_are_described_by_their_nearest_items():
    model = fitted("protomf")
    terms = model.explain(USERS[0], ITEMS[0]).rows
    assert terms[terms.contribution != 0].kind.value_counts().tolist() == [3, 2]
    rows, prototype = model.run.params.items, model.run.params.towers["item"]["prototypes"][1]
    nearest = np.argsort(-rows @ prototype / np.linalg.norm(rows, axis=1))
    (found,) = terms.query("kind == 'item prototype' and prototype == 1").to_dict("records")
    assert found["items"] == [ITEMS[item] for item in nearest[:5]]
    counts = DATA.groups.membership[nearest[:20]].sum(0)
    assert counts[DATA.groups.names.index(found["groups"][0])] == counts.max()


@pytest.mark.long
@pytest.mark.parametrize("power", [0.0, 0.5])
def test_folding_in_finds_the_optimum_whatever_else_is_in_the_batch(power):
    trained, history = fitted("mf").run, [3, 9, 40]
    items, total = np.asarray(trained.params.items, float), trained.split.train.nnz
    weights = np.array([3, 2, 1]) ** -0.75

    def loss(row):
        penalty = trained.config.l2 * total / 3 * row @ row / 2
        penalty *= (3 / trained.split.train.sum(1).mean()) ** power
        return (
            special.logsumexp(items @ row)
            - np.average(items[history] @ row, weights=weights)
            + penalty
        )

    def folded(hyper):
        histories = np.array([[*history, -1], [1, 2, 3, 4]])
        model = trained.config.trainer().model
        return fold_in(model, trained.params, hyper, histories, interactions=total).vectors[0]

    hyper = dataclasses.replace(trained.config.hyperparameters(), row_l2_power=power)
    assert loss(np.asarray(folded(hyper))) == pytest.approx(
        optimize.minimize(loss, np.zeros(8)).fun, abs=1e-3
    )
    assert jax.grad(lambda l2: (folded(dataclasses.replace(hyper, l2=l2)) ** 2).sum())(hyper.l2) < 0


@pytest.mark.long
def test_a_short_list_holds_no_seen_or_padding_item():
    model = fitted("mf")
    lists = model.recommend(history={"full": ITEMS[1:], "new": ITEMS[:2]}, top=10)
    assert lists[lists.user == "full"].item.tolist() == [ITEMS[0]]
    alone = model.recommend(history=ITEMS[:2])
    assert lists[lists.user == "new"].item.tolist() == alone.item.tolist()
    assert model.explain(item=alone.item[0], history=ITEMS[:2]).score == pytest.approx(
        alone.score[0], 1e-4
    )
    assert len(model.recommend(USERS[0], top=10**6)) == (~KNOWN[0]).sum()


def test_a_log_of_further_pairs_must_match_and_may_be_our_own_csv(tmp_path, caplog):
    users, items = pd.Index(["@u", "v"]), pd.Index(["7", "=a", "'b"])
    lists = pd.DataFrame({"user": ["@u", "@u", "v"], "item": ["=a", "'b", "7"], "score": -1.0})
    save_lists(lists, tmp_path / "lists.csv", overwrite=False)
    with caplog.at_level("INFO", "consistency_jax"):
        found = excluded_pairs(tmp_path / "lists.csv", users[:1], users, items)
    assert found.toarray().tolist() == [[False, True, True]]
    assert "2 of the 3 pairs" in caplog.text
    with pytest.raises(InputError, match=r"None of the 1 pairs .* 'v' and '07'"):
        fitted("mf").recommend(USERS[0], exclude={"user": ["v"], "item": ["07"]})


def test_a_log_of_further_pairs_is_left_out():
    first, second = (fitted("mf").recommend(user, top=3).item.tolist() for user in USERS[:2])
    log = {"user": [USERS[0], USERS[0], "new"], "item": [first[0], "gone", second[0]]}
    assert (
        fitted("mf").recommend(USERS[:2], top=2, exclude=log).item.tolist()
        == first[1:] + second[:2]
    )


def test_a_leading_reason_is_one_that_both_sides_lean_towards():
    users, items = (side - side.mean(0) for side in fitted("mf").run.vectors())
    for user in range(10):
        terms = fitted("mf").explain(USERS[user], ITEMS[user]).rows
        shared = np.flatnonzero((users[user] > 0) & (items[user] > 0))
        assert (
            set(terms.prototype[: len(shared)]) == set(terms.prototype[terms.shared]) == set(shared)
        )


def test_similar_items():
    vectors = fitted("mf").run.vectors()[1]
    cosines = pd.DataFrame(vectors - vectors.mean(0), ITEMS).apply(
        lambda v: v / np.linalg.norm(v), axis=1
    )
    counts = fitted("mf").run.split.known().sum(0)
    trusted = cosines @ cosines.loc[ITEMS[5]] * np.sqrt(counts / (counts + 5))
    expected = trusted.drop(ITEMS[5]).nlargest(3)
    assert fitted("mf").similar_items(ITEMS[5], top=3).item.tolist() == list(expected.index)


@pytest.mark.long
def test_a_history_item_contributes_its_own_rows_product_with_the_item():
    """Without times or prototypes, the split has a closed form."""
    model = fitted("mf", "history")
    params, history, item = model.run.params, [40, 3, 9], 17
    rows = np.asarray(params.items, float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    added = rows[history] * np.exp(params.history["gain"])[history, None]
    expected = model.run.config.score_scale * added @ rows[item] / np.linalg.norm(added.sum(0))
    found = model.explain(item=ITEMS[item], history=[ITEMS[n] for n in history])
    assert dict(zip(found.because.item, found.because.contribution, strict=True)) == pytest.approx(
        {ITEMS[n]: value for n, value in zip(history, expected, strict=True)}, abs=1e-4
    )
    assert found.bias == pytest.approx(params.history["bias"][item])


def test_an_item_of_eases_history_contributes_its_weight_times_the_matrix_entry(tmp_path):
    model = Recommender.fit(with_times(DATA), model="ease", ridge=20, recency=1)
    model.save(tmp_path)
    asked = "explain", tmp_path, "--history", f"{ITEMS[9]},gone,{ITEMS[3]}", "--item", ITEMS[17]
    assert "--skip-unknown drops" in refusal(app, *asked)
    found, matrix = run_json(app, *asked, "--skip-unknown"), model.run.params["weights"]
    assert {row["item"]: row["contribution"] for row in found["because"]} == pytest.approx(
        {ITEMS[9]: matrix[9, 17] * 2 / 3, ITEMS[3]: matrix[3, 17] * 4 / 3}, rel=1e-4
    )
    assert "Because of" in run(app, *asked, "--skip-unknown").stdout


def test_a_misspelt_setting_is_named():
    with pytest.raises(InputError, match="Did you mean 'epochs'"):
        Recommender.fit(DATA, epoch=3)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    trained = fitted("mf").run
    odd = ("007", "7", "NA", "4294967301", "a,b")
    split = dataclasses.replace(trained.split, user_ids=odd + USERS[5:], item_ids=odd + ITEMS[5:])
    titles = ("=1+1", "[bold]x", "-5") * 50
    Recommender(dataclasses.replace(trained, split=split, titles=titles)).save(
        folder := tmp_path_factory.mktemp("run")
    )
    return folder


def test_the_commands_keep_ids_and_titles_as_text(saved, tmp_path):
    rows = run_json(app, "recommend", saved, "--user", "007", "--user", "7")["rows"]
    assert [row["user"] for row in rows] == ["007"] * 10 + ["7"] * 10
    assert [row["score"] for row in rows] == fitted("mf").recommend(USERS[:2]).score.tolist()
    explained = run_json(app, "explain", saved, "--user", "007", "--item", rows[0]["item"])
    assert sum(r["contribution"] for r in explained["rows"]) == pytest.approx(
        rows[0]["score"], 1e-4
    )
    assert "[bold]x" in run(app, "recommend", saved, "--history", 'NA, "a,b"', "--top", 99).stdout
    assert "[bold]x" in run(app, "explain", saved, "--user", "NA", "--item", "7", "--top", 2).stdout
    for name in ("all.csv", "all.parquet"):
        run(app, "recommend", saved, "--out", tmp_path / name)
    written = pd.read_csv(tmp_path / "all.csv", dtype=str, keep_default_na=False)
    assert (set(written.title), len(written), written.user[20]) == (
        {"'=1+1", "[bold]x", "-5"},
        2000,
        "NA",
    )
    assert "=1+1" in set(pd.read_parquet(tmp_path / "all.parquet").title)
    assert "already exists" in refusal(app, "recommend", saved, "--out", tmp_path / "all.csv")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("recommend", "--user", "07"), "Unknown user '07'"),
        (("recommend", "--history", "7,gone"), "Unknown item 'gone'"),
        (("explain", "--history", "", "--item", "7"), "no known item"),
        (("recommend", "--user", "7", "--top", 0), "from 1, not 0"),
        (("recommend",), "Give one of"),
        (("explain", "--user", "7", "--item", "-1"), "Unknown item '-1'"),
        (("explain", "--item", "7"), "one user or a history"),
    ],
)
def test_bad_requests_are_named(saved, arguments, cause):
    assert cause in refusal(app, arguments[0], saved, *arguments[1:])

"""Lists under constraints, against a sort of all scores."""

import collections
import dataclasses
import functools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.cli import app
from protomf_jax.evaluation.lists import Request
from tests.commands import refusal, run, run_json
from tests.towers import with_times

DATA = pm.synthetic_dataset(users=200, items=150)
USERS, ITEMS = (np.array(ids) for ids in (DATA.interactions.user_ids, DATA.interactions.item_ids))
KNOWN = DATA.interactions.matrix.toarray() > 0


@functools.cache
def served(kind):
    if kind != "vectors":
        settings = {"ease": {"ridge": 20, "recency": 1}, "als": {"ridge": 4, "confidence": 5}}
        sizes = {"dim": 8, "epochs": 2} if kind != "ease" else {}
        return pm.Recommender.fit(with_times(DATA), model=kind, **sizes, **settings.get(kind, {}))
    rng = np.random.default_rng(0)
    users, items = (rng.integers(-4, 5, (len(ids), 8)) for ids in (USERS, ITEMS))
    # Whole numbers tie exactly, and one long row puts the mean score above most others.
    items[0] *= 100
    return pm.Recommender(pm.Run.from_vectors(users, items, DATA))


def scores_of(model):
    """From all that is known of each user."""
    everyone = np.arange(len(USERS)), model.run.split.whole_history()
    return np.asarray(model.run.served_model().scores(*everyone), float)


def expected(scores, is_hidden, top=10):
    order = np.argsort(np.where(is_hidden, np.inf, -scores), kind="stable")[:, :top]
    owners, places = np.nonzero(~np.take_along_axis(is_hidden, order, 1))
    return owners, order[owners, places]


@pytest.mark.parametrize("kind", ["vectors", "ease", "protomf", "als", "popularity"])
@pytest.mark.long_after_first
@pytest.mark.filterwarnings("ignore:No effect")
def test_restricted_lists_equal_a_sort_of_all_scores(kind):
    model, rng = served(kind), np.random.default_rng(1)
    scores = scores_of(model)
    for count, allow_seen in ((2, False), (18, False), (18, True), (148, False)):
        is_allowed = np.isin(np.arange(len(ITEMS)), [0, *rng.permutation(len(ITEMS))[: count - 1]])
        owners, items = expected(scores, ~is_allowed | (KNOWN & (not allow_seen)))
        for rule in ({"only": ITEMS[is_allowed][::-1]}, {"block": set(ITEMS[~is_allowed])}):
            found = model.recommend(allow_seen=allow_seen, **rule)
            assert found.user.tolist() == USERS[owners].tolist()
            listed = pd.Index(ITEMS).get_indexer(found.item)
            assert is_allowed[listed].all()
            assert allow_seen or not KNOWN[owners, listed].any()
            for own in (found.score, scores[owners, listed]):
                np.testing.assert_allclose(own, scores[owners, items], atol=1e-4)
            assert kind != "vectors" or listed.tolist() == items.tolist()


def test_a_few_blocked_items_leave_one_users_list():
    model = served("vectors")
    first, second, *rest = model.recommend(USERS[5]).item
    assert model.recommend(USERS[5], block=[second, first]).item[:8].tolist() == rest


def test_an_allowed_item_that_scores_minus_infinity_still_leads_a_blocked_one():
    class Hopeless:
        def scores(self, users, histories):
            return np.full(histories.shape, -np.inf)

    seen = DATA.split().train[[0]] * False
    seen.eliminate_zeros()
    items = Request(Hopeless(), None, seen, seen, 10, np.isin(np.arange(150), [70, 90])).lists()[1]
    assert items.tolist() == [[70, 90, *[-1] * 8]]


def test_a_list_that_changes_in_place_is_looked_up_again():
    model, only = served("ease"), [ITEMS[3], ITEMS[4]]
    assert set(model.recommend(USERS[0], only=only, allow_seen=True).item) == set(ITEMS[3:5])
    only[0] = ITEMS[5]
    found = model.recommend(USERS[0], only=only, block=ITEMS[4], allow_seen=True)
    assert found.item.tolist() == [ITEMS[5]]
    assert set(model.similar_items(ITEMS[5], only=ITEMS[4:7]).item) == {ITEMS[4], ITEMS[6]}


def test_an_empty_history_gets_a_labelled_popular_list_under_the_same_rules():
    model = served("ease")
    shares = KNOWN.mean(0)
    first, *rest = np.argsort(-shares, kind="stable")[:11]
    histories = {"none": [], "gone": ["x", "y"], "some": [ITEMS[1], "x"]}
    with pytest.warns(UserWarning, match="2 of the histories"):
        found = model.recommend(history=histories, skip_unknown=True, block=[ITEMS[first]])
    assert found.attrs == {"skipped": 3, "popular": 2}
    assert found.source.tolist() == ["popular"] * 20 + ["model"] * 10
    assert found.item[:20].tolist() == ITEMS[rest].tolist() * 2
    np.testing.assert_allclose(found.score[:10], shares[rest])
    assert "source" not in model.recommend(history=ITEMS[:2])


@pytest.fixture(scope="module")
def ease(tmp_path_factory):
    served("ease").save(folder := tmp_path_factory.mktemp("ease"))
    return folder


@pytest.mark.long
def test_a_log_of_histories_gives_each_the_list_that_it_gets_alone(ease, tmp_path):
    histories = {"b": ITEMS[[9, 3, 40]].tolist(), "a": ITEMS[[40, 9]].tolist()}
    pairs = [(user, item) for user, own in histories.items() for item in (*own, "gone")]
    log, path = pd.DataFrame(pairs, columns=["who", "item"]), tmp_path / "new.csv"
    log.to_csv(path, index=False)
    asked = "recommend", ease, "--histories", path, "--user-column", "who"
    assert "2 of the 7 items in" in (message := refusal(app, *asked))
    assert "new.csv; the first is 'gone', of 'a'" in message
    found = run_json(app, *asked, "--skip-unknown")
    assert (found["skipped"], found["popular"]) == (2, 0)
    timed = log.rename(columns={"who": "user"}).assign(timestamp=range(7))[::-1]
    frames = pd.DataFrame(found["rows"]), served("ease").recommend(history=timed, skip_unknown=True)
    for user, own in histories.items():
        alone = served("ease").recommend(history=own)
        for frame in frames:
            assert frame[frame.user == user].score.tolist() == pytest.approx(alone.score.tolist())
    backwards = served("ease").recommend(history=own[::-1])
    assert backwards.score.tolist() != pytest.approx(alone.score.tolist())


def test_further_pairs_apply_to_a_single_history(ease, tmp_path):
    asked = "recommend", ease, "--history", f"{ITEMS[9]},{ITEMS[3]}"
    first, *rest = (row["item"] for row in run_json(app, *asked)["rows"])
    for others in ("", f"other,{rest[0]}\n"):
        (log := tmp_path / "log.csv").write_text(
            f"user,item\n{'new' if others else 'ann'},{first}\n{others}"
        )
        assert [row["item"] for row in run_json(app, *asked, "--exclude", log)["rows"]][:9] == rest
    log.write_text(f"who,item\nann,{first}\nbob,{first}\n")
    assert "--block items alone" in refusal(app, *asked, "--exclude", log)
    assert "holds 2 users" in refusal(app, *asked, "--exclude", log, "--user-column", "who")


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("--only", "\n7.0\n8.0\n", "None of the 2 ids in --only {} is an item"),
        ("--block", "\n7.0\n", "The first is '7.0' on line 2"),
        ("--only", "", "{} is empty"),
        ("--block", " \n", "--block {} holds no item"),
        ("--block", "\n".join(ITEMS), "holds all of the 150 items"),
        ("--only", None, "There is no file {}"),
    ],
)
def test_a_list_that_cannot_be_meant_is_refused(ease, tmp_path, flag, text, cause):
    path = tmp_path / "ids.txt"
    if text is not None:
        path.write_text(text)
    assert cause.format(path) in refusal(app, "recommend", ease, "--user", USERS[0], flag, path)


def test_only_an_empty_block_means_nothing():
    assert len(served("ease").recommend(USERS[0], block=[])) == 10
    with pytest.raises(InputError, match="`only` holds no item"):
        served("ease").recommend(USERS[0], only=[])


@pytest.mark.parametrize("kind", ["vectors", "protomf"])
@pytest.mark.long_after_first
def test_stored_vectors_give_the_models_lists(kind, tmp_path):
    trained = served(kind).run
    trained = trained if kind == "vectors" else trained.with_inclusion(1)
    model = pm.Recommender(
        dataclasses.replace(trained, titles=tuple(np.char.upper(ITEMS).tolist()))
    )
    model.save(folder := tmp_path / "run")
    (only := tmp_path / "ids.txt").write_bytes(
        "\r\n".join(["id", *ITEMS[:32], ""]).encode("utf-8-sig")
    )
    asked = "recommend", folder, "--user", USERS[7], "--user", USERS[2], "--only", only
    assert "1 of the 33 ids" in run(app, *asked).stderr
    for flags in ((), ("--allow-seen",)):
        found = pd.DataFrame(run_json(app, *asked, *flags)["rows"])
        lists = model.recommend(USERS[[7, 2]], only=only, allow_seen=bool(flags))
        pd.testing.assert_frame_equal(found, lists, check_dtype=False, atol=1e-5)
    (arrays,) = folder.glob("*.safetensors")
    arrays.write_bytes(arrays.read_bytes()[:-1] + b"?")
    assert "cut or damaged" in refusal(app, *asked)


@pytest.mark.long
def test_a_known_users_list_needs_nothing_of_training(tmp_path):
    served("protomf").save(tmp_path)
    program = (
        "import sys; from protomf_jax.cli import app; app(sys.argv[1:], standalone_mode=False);"
        "print(*sys.modules, file=sys.stderr)"
    )
    line = [sys.executable, "-c", program, "recommend", tmp_path, "--user", USERS[0], "--json"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert len(json.loads(done.stdout)["rows"]) == 10
    heavy = {"flax", "optax", "orbax", "pandas", "pyarrow", "duckdb", "matplotlib", "jinja2"}
    heavy |= {"scipy.linalg", "scipy.special", "scipy.stats", "protomf_jax.training"}
    assert not heavy & set(done.stderr.split())


def test_lists_longer_than_the_allowed_items_end_with_them():
    only, histories = ITEMS[10:20], {"a": ITEMS[:2], "b": [], "c": ITEMS[[10]]}
    with pytest.warns(UserWarning, match="1 of the histories"):
        found = served("als").recommend(history=histories, top=50, only=only)
    lists = found.groupby("user")["item"].agg(sorted).to_dict()
    assert lists == {"a": sorted(only), "b": sorted(only), "c": sorted(only[1:])}


@pytest.fixture(scope="module")
def counted():
    """Numbers as ids, weights, and a limit on ratings."""
    users, items = np.nonzero(KNOWN)
    log = pd.DataFrame({"who": users, "item": items, "plays": 1 + items % 5, "stars": 5})
    options = {"user_column": "who", "weight_column": "plays", "rating_column": "stars"}
    return pm.Recommender.fit(pm.load_dataset(log, min_rating=4, **options), model="ease", ridge=20)


def assert_counts_one_and_seven(found, model):
    """log 2 and log 8, scaled to a mean of 1, for the items 4 and 9."""
    rows = np.asarray(model.run.params["weights"])
    listed = found["item"].astype(int)
    np.testing.assert_allclose(found["score"], (0.5 * rows[4] + 1.5 * rows[9])[listed], atol=1e-6)


@pytest.mark.filterwarnings("error::UserWarning")
def test_counts_are_read_as_counts_and_doubt_is_refused(counted):
    plays = [4, *[9] * 7]
    for history in (collections.Counter(plays), pd.Series(plays).value_counts(), {4: 1, 9: 7}):
        for own in (history, {"ann": history}):
            assert_counts_one_and_seven(counted.recommend(history=own), counted)
    column = pd.Series([4, 9], [20, 31], name="item")
    assert counted.recommend(history=column).equals(counted.recommend(history=[4, 9]))
    for history in (collections.Counter(), collections.Counter({"9001": 3})):
        with pytest.warns(UserWarning, match="most popular"):
            assert set(counted.recommend(history=history, skip_unknown=True).source) == {"popular"}
    for history, words in (
        ({"9001": 3, "9002": 12}, "Unknown item '9001'"),
        (pd.Series({4: 1, 9: 7}), "could list items, or count"),
    ):
        with pytest.raises(InputError, match=words):
            counted.recommend(history=history)


def test_histories_are_read_as_the_runs_log_was(counted, tmp_path):
    log = pd.DataFrame(
        {"who": list("aaab"), "item": [4, 9, 2, 2], "plays": [1, 7, 9, 9], "stars": [5, 4, 1, 1]}
    )
    with pytest.warns(UserWarning, match="1 of the histories"):
        found = counted.recommend(history=log)
    assert_counts_one_and_seven(found[:10], counted)
    assert (found.attrs["dropped"], set(found.source[10:])) == ({"low rating": 2}, {"popular"})
    for column, words in (("plays", "histories have none"), ("stars", "every row counts")):
        with pytest.warns(UserWarning, match=words):
            counted.recommend(history=log[:2].drop(columns=column))

    counted.save(folder := tmp_path / "run")
    (path := tmp_path / "new.csv").write_bytes(
        "é,4,1,5\né,9,7,4\né,2,9,1\né,3,x,5\n".encode("cp1252")
    )
    flags = "--columns", "who,item,plays,mark", "--rating-column", "mark", "--encoding", "cp1252"
    asked = "recommend", folder, "--histories", path, *flags, "--skip-bad-rows"
    assert_counts_one_and_seven(pd.DataFrame(run_json(app, *asked)["rows"]), counted)
    shown = " ".join(run(app, *asked).stdout.split())
    assert "weight from 'plays'" in shown
    assert "1 (bad row), 1 (low rating)" in shown


def test_flags_and_remedies_that_do_not_apply_are_told_apart(ease, tmp_path):
    asked = "recommend", ease, "--user", USERS[0]
    assert "--skip-unknown has no effect" in run(app, *asked, "--skip-unknown").stderr
    assert "--block" not in refusal(app, *asked, "--exclude", tmp_path / "absent.csv")
    (path := tmp_path / "ids.txt").write_text("\n".join(ITEMS[:3]))
    assert "--block items alone" in refusal(app, *asked, "--exclude", path)

"""A later log's pairs, users and items, brought into a run."""

import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from consistency_jax.common.errors import InputError
from protomf_jax import (
    Interactions,
    Recommender,
    Run,
    TrainConfig,
    leave_one_out,
    load_dataset,
    load_run,
    save_run,
    synthetic_dataset,
    train,
    update_run,
)
from protomf_jax.cli import app
from protomf_jax.data.growth import grown
from protomf_jax.names import EXPORTED
from tests.commands import refusal, run_json

EASE = {"model": "ease", "ridge": 5, "recency": 0}


def tastes(users, items, each, seed=0):
    """Even users like even items, and odd users odd ones."""
    rng, rows = np.random.default_rng(seed), []
    for user in users:
        own = rng.choice([item for item in items if item % 2 == user % 2], each, replace=False)
        rows += [(user, item) for item in own]
    return pd.DataFrame(rows, columns=["user", "item"]).assign(time=np.arange(len(rows)))


FIRST = tastes(range(80), range(40), 9)
# Item 40 is new, and so are the users 80 to 85.
LATER = pd.concat(
    [tastes(range(70, 86), range(40), 6, 1), tastes(range(0, 40, 2), [40], 1)], ignore_index=True
).assign(time=lambda log: 1000 + log.index)


def lists_of(split, part):
    """Each user's items by id, oldest first where the order is known."""
    ages = {"train": split.train_age, "validation": split.validation_age}.get(part)
    users, items = getattr(split, part).nonzero()
    found = {}
    for at in np.argsort(np.zeros(len(users)) if ages is None else -ages, kind="stable"):
        found.setdefault(split.user_ids[users[at]], []).append(split.item_ids[items[at]])
    return found


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9), st.integers(1, 3)), min_size=1))
def test_a_split_grows_as_a_list_of_each_users_items_would(events):
    old = [(user, item, 2) for user in range(4) for item in range(user, 2 * user + 2)]
    logs = [
        Interactions.from_events(u, i, start + np.arange(len(u)), weights=w, count_repeats=True)
        for start, (u, i, w) in ((0, zip(*old, strict=True)), (99, zip(*events, strict=True)))
    ]
    before = leave_one_out(logs[0])
    after = grown(before, logs[1], None, refit=False, count_repeats=True).split
    assert after.user_ids[:4] == before.user_ids
    assert after.item_ids[: len(before.item_ids)] == before.item_ids
    weights = {}
    for user, item, weight in [*old, *events]:
        own = weights.setdefault(str(user), {})
        own[str(item)] = own.pop(str(item), 0) + weight
    parts = [lists_of(after, part) for part in ("train", "validation", "test")]
    active = {str(user) for user, _, _ in events}
    for user, own in weights.items():
        held = 2 * (user not in active and len(own) > 2)
        expected = list(own)[: len(own) - held], *([item] for item in list(own)[len(own) - held :])
        assert tuple(part[user] for part in parts if user in part) == expected
        row = after.weights[[after.user_ids.index(user)]]
        assert {after.item_ids[i]: w for i, w in zip(row.indices, row.data, strict=True)} == own


def test_a_test_file_stays_out_of_training_until_its_pairs_come_in_the_log():
    first = load_dataset(FIRST[FIRST.index % 9 < 7], test_file=FIRST[FIRST.index % 9 >= 7])
    run = train(first, TrainConfig(**EASE))
    new = update_run(run, FIRST[FIRST.index % 9 == 7])
    last = FIRST[FIRST.index % 9 == 8].astype(str)
    assert lists_of(new.split, "test") == {u: [i] for u, i in last[["user", "item"]].values}
    assert new.split.train.nnz == 8 * 80
    other = update_run(run, LATER[:-5], test_file=LATER[-5:]).split
    assert lists_of(other, "test") == {str(user): ["40"] for user in range(30, 40, 2)}
    assert not (other.train.multiply(other.test)).nnz
    assert update_run(run, LATER, refit=True).split.train.nnz == len(
        pd.concat([FIRST, LATER]).drop_duplicates(["user", "item"])
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("update")
    items = pd.DataFrame({"item": range(41), "land": ["even", "odd"] * 20 + ["far"]})
    items.assign(title=[f"Song {n}" for n in range(41)]).to_csv(folder / "items.csv", index=False)
    dislikes = LATER[:3].assign(item=99, rating=1)
    pd.concat([LATER.assign(rating=5), dislikes]).to_csv(folder / "later.csv", index=False)
    options = {"min_rating": 4, "item_file": folder / "items.csv", "group_by": "land"}
    # Tastes that never meet would give half of the scores a tie at 0, which no offset can part.
    strays = tastes(range(1, 81), range(40), 2, 2).assign(user=lambda log: log["user"] - 1)
    data = load_dataset(pd.concat([strays, FIRST]).assign(rating=4), **options)
    save_run(
        train(data, TrainConfig(**EASE, inclusion=1, inclusion_target="odd=0.4")), folder / "run"
    )
    return folder


@pytest.mark.long
def test_the_command_refits_a_baseline_and_solves_inclusion_again(saved):
    files = {path: path.read_bytes() for path in (saved / "run").iterdir()}
    arguments = "update", saved / "run", saved / "later.csv", "--item-file", saved / "items.csv"
    found = run_json(app, *arguments, "--out", saved / "next")
    assert (found["added"]["users"], found["added"]["items"]) == (6, 1)
    assert found["data"]["dropped"]["low rating"] == 3
    assert "replace an input" in refusal(app, *arguments, "--out", saved / "run", "--overwrite")
    assert {path: path.read_bytes() for path in (saved / "run").iterdir()} == files

    new = load_run(saved / "next")
    marks = new.split.train.toarray().astype(float)
    inverse = np.linalg.inv(marks.T @ marks + 5 * np.eye(41))
    np.testing.assert_allclose(
        new.params["weights"], np.eye(41) - inverse / np.diag(inverse), atol=1e-4
    )
    assert (new.titles[40], new.groups.names) == ("Song 40", ("even", "odd", "far"))
    assert new.groups.membership.toarray()[39:].tolist() == [[0, 1, 0], [0, 0, 1]]
    seen = new.split.history().toarray() > 0
    scores = np.where(seen, -np.inf, seen @ np.asarray(new.params["weights"]) + new.offsets)
    assert (np.argsort(-scores)[:, :10] % 2).mean() == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            "user,item,time,rating\n3,7.0,5,5\n4,8,6,5\n",
            ["new.csv", "1 of its 2 item", "'7.0' for '7'"],
        ),
        (
            "user,item,time,rating\n003,7,5,5\n",
            ["1 of its 1 user", "'003' for '3'", "--distinct-ids"],
        ),
        ("user,track,time,rating\n3,7,5,5\n", ["new.csv", "item from 'item'", "--item-column"]),
        ("user,item,rating\n3,7,5\n", ["new.csv", "'time'"]),
        ("user,item,time\n3,7,5\n", ["new.csv", "'rating'"]),
        ("user,item,time,rating\nu3,i7,5,5\n", ["new.csv shares none", "'u3' and 'i7'"]),
    ],
)
def test_a_log_that_does_not_continue_the_runs_is_refused(saved, save, tmp_path, content, words):
    message = refusal(
        app, "update", saved / "run", save(content, "new.csv"), "--out", tmp_path / "o"
    )
    assert [word for word in words if word not in message] == []
    assert not (tmp_path / "o").exists()


def test_what_cannot_be_updated_says_why(saved):
    run = load_run(saved / "run")
    vectors = Run.from_vectors(np.ones((80, 1)), np.ones((40, 1)), run.split)
    older = json.loads(json.dumps(run.sources))
    del older[0]["options"]
    for own, log, options, words in (
        (vectors, LATER, {}, "fitted elsewhere"),
        (dataclasses.replace(run, custom={"terms": ["mine"]}), LATER, {}, "own terms .mine."),
        (
            dataclasses.replace(run, sources=tuple(older)),
            LATER.assign(rating=5),
            {},
            "`min_rating` again",
        ),
        (run, None, {}, "Give a new log"),
        (run, LATER.assign(rating=5), {"weight_column": "rating"}, "has weights"),
        (run, load_dataset(LATER[["user", "item"]]), {}, "no times"),
    ):
        with pytest.raises(InputError, match=words):
            update_run(own, log, **options)


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {"users": "history", "model": "protomf", "dim": 8, "epochs": 8},
        {"users": "table", "model": "mf", "dim": 4, "epochs": 20},
        {"model": "als", "dim": 2, "ridge": 1, "confidence": 5, "recency": 0},
    ],
    ids=lambda settings: settings["model"],
)
def test_new_users_and_items_find_their_place_in_the_same_space(settings):
    before = Recommender.fit(FIRST, **settings)
    stored = jax.tree.map(np.array, before.run.params)
    after = before.update(LATER)
    jax.tree.map(np.testing.assert_array_equal, stored, before.run.params)
    if not before.run.config.is_baseline:
        jax.tree.map(np.testing.assert_array_equal, stored.towers, after.run.params.towers)
    (old_users, old_items), (users, items) = before.run.vectors(), after.run.vectors()
    assert not np.array_equal(items[:40], old_items)
    assert np.corrcoef(items[:40].ravel(), old_items.ravel())[0, 1] > 0.95
    scores = old_users[40:] @ items[40]
    assert np.mean(scores[::2, None] > scores[1::2]) > 0.95
    lists = after.recommend(range(80, 86), top=5).astype({"user": int, "item": int})
    assert (lists["user"] % 2 == lists["item"] % 2).mean() > 0.9
    assert users.shape == (86, items.shape[1])


def pairs_of(split, part="train"):
    """Each pair by its ids, with its weight."""
    own = split.weights_of(getattr(split, part)).tocoo()
    ids = zip(np.array(split.user_ids)[own.row], np.array(split.item_ids)[own.col], strict=True)
    return dict(zip(ids, own.data, strict=True))


def pairs_in(*logs):
    return set(map(tuple, pd.concat(logs)[["user", "item"]].astype(str).values))


def groups_of(run):
    names = np.array(run.groups.names)
    rows = zip(run.split.item_ids, run.groups.membership.toarray(), strict=True)
    return {item: "|".join(names[row]) for item, row in rows}


@pytest.fixture(scope="module")
def plain():
    return train(load_dataset(FIRST), TrainConfig(**EASE))


def test_a_new_test_file_lets_the_old_one_train_except_for_its_own_pairs():
    early, old = FIRST[FIRST.index % 9 < 7], FIRST[FIRST.index % 9 >= 7]
    run = train(load_dataset(early, test_file=old), TrainConfig(**EASE))
    for log in (LATER[-5:], None):
        split = update_run(run, log, test_file=old[:3]).split
        assert set(pairs_of(split, "test")) == pairs_in(old[:3])
        assert set(pairs_of(split)) >= pairs_in(old[3:])
        assert split.interactions == len(pairs_in(FIRST, log))


@pytest.mark.parametrize(("adds", "words"), [(False, "keep their first"), (True, "added again")])
def test_repeats_weigh_as_in_the_joined_logs(adds, words):
    first, again = FIRST.assign(plays=2), pd.concat([FIRST[:90], LATER[-5:]]).assign(plays=5)
    data = load_dataset(first, weight_column="plays", count_repeats=adds)
    with pytest.warns(UserWarning, match=f"already has 90 of the new log's 95 pairs.*{words}"):
        new = update_run(train(data, TrainConfig(**EASE)), again, refit=True)
    both = pd.concat([first, again]).astype({"user": str, "item": str}).groupby(["user", "item"])
    assert pairs_of(new.split) == both["plays"].agg("sum" if adds else "first").to_dict()


def test_a_log_that_was_read_before_changes_nothing(plain):
    with pytest.warns(UserWarning, match="720 of the new log's 720 pairs, which add nothing"):
        assert update_run(plain, FIRST).split.fingerprint() == plain.split.fingerprint()


def test_an_update_says_what_it_leaves_of_the_test_part(plain):
    with pytest.warns(UserWarning, match="only 75 of the 80 users.*`test_file`"):
        update_run(plain, LATER[-5:])
    with pytest.warns(UserWarning, match="No test part is left.*`test_file`"):
        new = update_run(plain, pd.DataFrame({"user": range(80), "item": 40, "time": 1000}))
    with pytest.raises(InputError, match=r"^Since its update.*`test_file`"):
        new.evaluate()


def test_a_prefix_on_one_side_is_another_spelling(plain):
    for side, prefix in (("item", "spotify:track:"), ("user", "u")):
        log = LATER.assign(**{side: prefix + LATER[side].astype(str)})
        with pytest.raises(InputError, match=rf"{side} ids spell.*'{prefix}(\d+)' for '\1'"):
            update_run(plain, log)
    with pytest.warns(UserWarning, match="All 40 items of .* are new"):
        update_run(plain, FIRST.assign(item=FIRST["item"].astype(str) + ".mp3"))


def test_the_way_to_read_carries_over_from_update_to_update(tmp_path):
    logs = FIRST, LATER[-8:-6], LATER[-6:-4], LATER[-4:-2], LATER[-2:]
    for number, log in enumerate(logs):
        rated = log.assign(rating=[5, 1] * (len(log) // 2))
        rated.to_csv(tmp_path / f"{number}.csv", index=False, header=False)
    data = load_dataset(tmp_path / "0.csv", columns="user,item,time,rating")
    run = update_run(train(data, TrainConfig(**EASE)), tmp_path / "1.csv", min_rating=4)
    save_run(update_run(run, tmp_path / "2.csv"), tmp_path / "run")
    run = update_run(load_run(tmp_path / "run"), tmp_path / "3.csv")
    # Names of its own come before the positions that earlier files had.
    run = update_run(run, rated[["item", "rating", "user", "time"]], refit=True)
    assert set(pairs_of(run.split)) == pairs_in(FIRST, LATER[-8::2])


def test_groups_are_added_filled_in_and_corrected(plain):
    lands = pd.DataFrame({"item": [1, 2, 3, 4], "land": ["BR", "NL", "", "PL"]})
    run = update_run(plain, LATER[-5:], item_file=lands, group_by="land")
    expected = dict.fromkeys(map(str, range(41)), "") | {"1": "BR", "2": "NL", "4": "PL"}
    assert groups_of(run) == expected
    run = update_run(run, item_file=lands.assign(land=["", "BR", "GB", "PL"]))
    assert groups_of(run) == (expected := expected | {"2": "BR", "3": "GB"})
    assert sorted(run.groups.names) == ["BR", "GB", "PL"]
    genres = pd.DataFrame({"item": [1], "genre": "fado"})
    assert groups_of(update_run(run, LATER[-7:-5], item_file=genres)) == expected
    strays = pd.DataFrame({"item": [77], "land": "BR"})
    with pytest.warns(UserWarning, match="describes nothing in the run"):
        assert groups_of(update_run(run, LATER[-7:-5], item_file=strays)) == expected


def test_a_run_is_not_saved_over_an_export(saved, tmp_path):
    for name in EXPORTED:
        (tmp_path / name).touch()
    for command in (("train", tmp_path / "split.parquet"), ("update", saved / "run")):
        assert "holds an export" in refusal(app, *command, "--out", tmp_path)
    assert "holds an export" in refusal(app, "train", "synthetic", "--out", tmp_path, "--resume")


@pytest.mark.long
def test_one_play_does_not_lift_an_item_above_the_rare_ones_and_many_do():
    data = synthetic_dataset(users=300, items=400)
    before = Recommender.fit(data, dim=8, epochs=2)
    users = data.interactions.user_ids
    once = [f"once {n}" for n in range(10)]
    log = pd.DataFrame({"user": users[:110], "item": once + ["hit"] * 100, "time": range(110)})
    after = before.update(log)
    places = after.recommend()["item"].value_counts().reindex(after.run.split.item_ids).fillna(0)
    counts = before.run.split.train.sum(0)
    rare = places[: len(counts)][counts <= np.median(counts)]
    assert places[once].max() <= rare.max() < places["hit"]

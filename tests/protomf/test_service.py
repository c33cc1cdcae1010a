"""A run as a service uses it, day after day."""

import contextlib
import dataclasses
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.cli import app
from tests.commands import refusal, run_json
from tests.towers import with_times

DATA = pm.synthetic_dataset(users=400, items=200)
ITEMS, EASE = np.array(DATA.interactions.item_ids), {"model": "ease", "ridge": 20, "recency": 0}
PAIRS = DATA.interactions.to_frame()
RATED = PAIRS.assign(rating=np.random.default_rng(0).choice([1, 5, 5], len(PAIRS)))


@contextlib.contextmanager
def compilations():
    names = []

    def count(name, *_, **__):
        names.extend([name] * name.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(count)


@pytest.fixture(scope="module")
def model():
    return pm.Recommender.fit(with_times(DATA), dim=8, epochs=3, refit=True)


@pytest.mark.long
def test_no_request_compiles_after_the_warm_up(model):
    rng = np.random.default_rng(0)
    with compilations() as compiled:
        model.warm_up()
    assert compiled
    with compilations() as compiled:
        for number in range(60):
            some = [rng.choice(ITEMS, rng.integers(1, 150), replace=False) for _ in range(2)]
            who = {"history": some[0]} if number % 2 else {"users": f"user-{number}"}
            model.recommend(
                **who, top=rng.integers(1, 60), **{("only", "block")[number % 3 > 0]: some[1]}
            )
    assert not compiled


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_daily_updates_reuse_their_programs(model):
    rng, counts = np.random.default_rng(0), []
    for day in range(8):
        users = [*rng.choice(DATA.interactions.user_ids, 20 + day), f"user-{900 + day}"]
        items = [*rng.choice(ITEMS, len(users) - 1), f"item-{900 + day}"]
        with compilations() as compiled:
            model = model.update(pd.DataFrame({"user": users, "item": items, "time": 10**5 + day}))
        counts.append(len(compiled))
    assert counts[0] > 0 and sum(counts[1:]) <= 2, counts


@pytest.mark.long
@pytest.mark.parametrize("settings", [{"inclusion": 1}, {"prototypes": "dense"}])
def test_the_manuals_numpy_recipe_gives_the_served_lists(model, settings, tmp_path, monkeypatch):
    if "inclusion" in settings:
        model = pm.Recommender(model.run.with_inclusion(1))
    else:
        model = pm.Recommender.fit(DATA, dim=8, epochs=1, **settings)
    page = (Path(__file__).parents[2] / "docs/guide/service.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    pm.export_run(model.run, "vectors")
    exec(re.search(r"```python\n(import numpy.*?)```", page, re.DOTALL)[1], names := {})
    for history in (ITEMS[:1], ITEMS[[9, 3, 40, 3, 77]], ITEMS[50:150]):
        served = model.recommend(history=history)
        assert names["best_items"](history.tolist()) == served["item"].tolist()
        (query,), items = model.query_vectors(history=history)
        rows = list(map(model.run.split.item_ids.index, served["item"]))
        np.testing.assert_allclose(items[rows] @ query, served["score"], atol=1e-4)


def listed_pairs(model, **request):
    return set(model.recommend(top=200, **request)[["user", "item"]].itertuples(index=False))


def pairs_in(log):
    return set(log[["user", "item"]].itertuples(index=False))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_pair_that_was_read_is_listed_also_after_saving_and_updates(tmp_path):
    first, later = RATED[::2], RATED[1::2]
    model = pm.Recommender.fit(pm.load_dataset(first, min_rating=4, min_user=6, min_item=8), **EASE)
    assert listed_pairs(model, allow_seen=True) & pairs_in(first.query("rating == 1"))
    assert not listed_pairs(model) & pairs_in(first)
    model.save(tmp_path)
    rows = run_json(
        app, "recommend", tmp_path, "--user", user := model.run.split.user_ids[0], "--top", 200
    )
    assert {(user, row["item"]) for row in rows["rows"]} == listed_pairs(model, users=user)
    # Users and items that the filters dropped come back, and their earlier pairs with them.
    after = pm.Recommender.load(tmp_path).update(later)
    assert len(after.run.split.item_ids) > len(model.run.split.item_ids)
    assert not listed_pairs(after) & pairs_in(RATED)
    visitor = first.query("user == @user")
    assert not listed_pairs(model, history=visitor, skip_unknown=True) & pairs_in(visitor)


def test_a_later_low_rating_takes_a_like_back():
    model = pm.Recommender.fit(pm.load_dataset(RATED, min_rating=4), **EASE, refit=True)
    changed = RATED.query("rating == 5")[:3].assign(rating=1)
    after = model.update(changed)
    assert pairs_in(model.run.split.to_frame()) - pairs_in(after.run.split.to_frame()) == pairs_in(
        changed
    )
    assert not listed_pairs(after) & pairs_in(changed)


def test_a_floor_holds_for_visitors_and_under_a_requests_own_rules():
    model = pm.Recommender.fit(DATA, **EASE, inclusion=1, inclusion_floors="minor-1=25%")
    is_minor = dict(zip(ITEMS, DATA.groups.membership.toarray()[:, 2], strict=True))
    rng = np.random.default_rng(0)
    visitors = {user: rng.choice(own, 2) for user, own in PAIRS.groupby("user")["item"]}
    rules = {}, {"history": visitors}, {"allow_seen": True}, {"only": ITEMS[::2]}, {"top": 20}
    for request in rules:
        assert model.recommend(**request)["item"].map(is_minor).mean() >= 0.25, request
    alone = pd.concat(model.recommend(history=own) for own in visitors.values())
    assert alone["item"].map(is_minor).mean() >= 0.25
    with pytest.warns(UserWarning, match="got the most popular"):
        assert model.recommend(history=[])["item"].map(is_minor).sum() == 3
    with pytest.warns(UserWarning, match="solved for lists without this `top`"):
        model.recommend("user-1", top=50)


def test_inclusion_keeps_its_groups_when_figures_are_taken_by_others(tmp_path):
    model = pm.Recommender.fit(DATA, **EASE, inclusion=1, inclusion_floors="minor-1=25%")
    model.save(folder := tmp_path / "run")
    pd.DataFrame({"item": ITEMS, "half": np.resize(["a", "b"], 200)}).to_csv(tmp_path / "items.csv")
    found = run_json(
        app, "evaluate", folder, "--item-file", tmp_path / "items.csv", "--group-by", "half"
    )
    assert [row["group"] for row in found["groups"]] == ["a", "b"]
    assert [row["group"] for row in found["inclusion_effects"]] == [*DATA.groups.names]
    assert found["validation"]["full"]["ndcg@10"] == model.run.evaluate("validation").full.ndcg


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_day_may_forget_nobody_or_a_user_who_only_came_that_day(tmp_path):
    model = pm.Recommender.fit(DATA, **EASE)
    day = pd.DataFrame({"user": ["user-1", "brief"], "item": ITEMS[:2]})
    assert "brief" in model.update(day, forget_users=[]).run.split.user_ids
    assert model.update(day, forget_users="brief").run.split.user_ids == model.run.split.user_ids
    (ids := tmp_path / "ids.txt").write_text("é", "cp1252")
    with pytest.raises(InputError, match=r"Save it as UTF-8\.$"):
        model.update(forget_users=ids)


def test_saving_removes_the_arrays_of_a_killed_save(tmp_path):
    (left := tmp_path / f"arrays-{'0' * 16}.safetensors").touch()
    (own := tmp_path / "arrays-mine.safetensors").touch()
    pm.Recommender.fit(DATA, model="popularity").save(tmp_path)
    assert own.exists() and not left.exists()


def test_a_log_of_one_visitor_is_explained_and_never_read_past_the_moment():
    log = PAIRS.assign(time=pd.Timestamp("2024") + pd.to_timedelta(PAIRS.index % 99, "D"))
    model, visit = pm.Recommender.fit(pm.load_dataset(log), **EASE), log.query("user == 'user-1'")
    best = model.recommend(history=visit).iloc[0]
    assert model.explain(item=best["item"], history=visit).score == pytest.approx(best["score"])
    with pytest.raises(InputError, match="one user, not 400"):
        model.explain(item=best["item"], history=log)
    with pytest.raises(InputError, match="has events after `at`"):
        model.recommend(history=log, at="2024-02-01")


@pytest.mark.long_after_first
@pytest.mark.parametrize(
    "settings", [EASE, {"model": "mf", "users": "table", "dim": 4, "epochs": 1}]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_forgotten_user_is_in_no_file(settings, tmp_path):
    log = RATED.replace({"user-7": "secret-name", "user-8": "secret-too"})
    users = pd.DataFrame({"user": log["user"].unique(), "group": "all"})
    model = pm.Recommender.fit(pm.load_dataset(log, min_rating=4, user_file=users), **settings)
    model.save(tmp_path / "run")
    (ids := tmp_path / "ids.txt").write_text("secret-name\nsecret-too\n")
    log.query("user == 'secret-too'").assign(item="fresh").to_csv(tmp_path / "day.csv", index=False)
    asked = "update", tmp_path / "run", tmp_path / "day.csv", "--forget-users", ids, "--out"
    run_json(app, *asked, new := tmp_path / "new")
    assert not any(b"secret" in file.read_bytes() for file in new.iterdir())
    kept = model.run.split.to_frame().query("not user.str.startswith('secret')")
    assert pairs_in(pm.load_run(new).split.to_frame()) == pairs_in(kept)
    if not model.run.config.is_baseline:
        row = np.asarray(model.run.params.users)[model.run.split.user_ids.index("secret-name")]
        assert not any(row.tobytes() in file.read_bytes() for file in new.iterdir())
    ids.write_text("nobody\n")
    assert "None of the 1 ids in --forget-users" in refusal(app, *asked, tmp_path / "other")


def test_one_hot_vectors_have_no_similar_items(tmp_path):
    run = pm.train(DATA, pm.TrainConfig(**EASE))
    pm.export_run(run, tmp_path)
    with pytest.raises(InputError, match="one-hot"):
        pm.Recommender.load(tmp_path).similar_items(run.split.item_ids[0])


def test_validation_is_judged_by_nothing_that_has_read_it(tmp_path):
    run = pm.train(DATA, pm.TrainConfig(**EASE))
    pm.export_run(run, tmp_path)
    for vectors in (run.vectors(), pm.load_export(tmp_path)[:2]):
        with pytest.raises(InputError, match="have read the validation items"):
            pm.evaluate(*vectors, run.split, part="validation")
        with pytest.raises(InputError, match="have read the validation items"):
            pm.Run.from_vectors(*vectors, run.split).evaluate("validation")
    fair = pm.evaluate(*run.vectors("validation"), run.split, part="validation")
    assert fair.full.ndcg == pytest.approx(run.evaluate("validation").full.ndcg, abs=1e-3)

    other = dataclasses.replace(run.split, validation=run.split.test, test=run.split.validation)
    own, swapped = (dataclasses.replace(run, split=s).with_inclusion(1) for s in (run.split, other))
    np.testing.assert_array_equal(own.offsets_for("validation"), swapped.offsets_for("validation"))
    assert not np.array_equal(own.offsets, swapped.offsets)
    for judge in (pm.evaluate_model, pm.rank_items):
        with pytest.raises(InputError, match="have read the validation items"):
            judge(own.model(), own.split, part="validation")

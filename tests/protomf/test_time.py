"""Lists for a moment, and splits by date."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import protomf_jax as pm
from consistency_jax import InputError
from experiments.future import served_ndcg
from protomf_jax.cli import app
from tests.commands import refusal, run, run_json

START, DAY = pd.Timestamp("2024-01-01").timestamp(), 86_400
EASE = {"model": "ease", "ridge": 5, "recency": 0}


def shop(users=240, days=100):
    """In a visit, a user walks along the 30 items of their own aisle. One seasonal item sells in
    each ten days, and every eighth user first comes after day 80."""
    rng, rows = np.random.default_rng(0), []
    for user in range(users):
        for day in rng.integers(80 * (user % 8 == 0), days, 5):
            walk = [f"{'ab'[user % 2]}{n % 30}" for n in rng.integers(30) + np.arange(3)]
            time = START + day * DAY + rng.integers(80_000)
            items = [f"season{day // 10}"] * (rng.random() < 0.7) + walk
            rows += [(f"u{user}", item, int(time + 20 * n)) for n, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


LOG = shop()


def before(day):
    return LOG[LOG["time"] < START + day * DAY]


def date(day):
    return str(pd.Timestamp(START + day * DAY, unit="s").date())


def pairs(split, part):
    return set(split.to_frame().query("part == @part")[["user", "item"]].itertuples(index=False))


def pairs_in(log):
    return set(log[["user", "item"]].itertuples(index=False))


@pytest.fixture(scope="module")
def model():
    return pm.Recommender.fit(before(85), dim=16, epochs=9, refit=True)


@pytest.mark.long
def test_after_a_pause_a_list_follows_taste_and_trend_and_in_a_visit_the_last_item(model):
    lists = model.recommend(at=date(86), top=5)
    first, second = lists["item"].value_counts()[:2].items()
    assert first[0] == "season8" and first[1] > 2 * second[1]
    aisles = lists[~lists["item"].str.startswith("season")]
    assert (aisles["item"].str[0] == ["ab"[int(u[1:]) % 2] for u in aisles["user"]]).mean() > 0.9
    walks = {n: [f"a{n}", f"a{n + 1}"] for n in range(28)}
    next_items = model.recommend(history=walks, top=1)
    assert (next_items["item"] == [f"a{n + 2}" for n in range(28)]).mean() > 0.8

    later, run = LOG.drop(before(85).index), model.run
    undated = dataclasses.replace(run, split=dataclasses.replace(run.split, log=None))
    gain = pm.interval(served_ndcg(run, later) - served_ndcg(undated, later))
    assert gain.value > gain.margin


@pytest.mark.long
def test_at_an_earlier_moment_a_list_reads_only_what_came_before(model):
    last = before(45).sort_values("time").iloc[-1]
    history = before(45).query("user == @last.user").sort_values("time")["item"].tolist()
    known = model.recommend(last["user"], at=last["time"], allow_seen=True)
    new = model.recommend(history=history, allow_seen=True)
    np.testing.assert_allclose(known["score"], new["score"], atol=1e-4)
    listed = model.recommend(at=date(48), allow_seen=True, top=5)["item"].value_counts()
    assert listed.index[0] == "season4"
    with pytest.raises(InputError, match="only starts at 2024-01-01"):
        model.recommend(at="2020-01-01")


@pytest.mark.long
@pytest.mark.parametrize("at", [None, date(50), date(300)])
def test_a_score_at_any_moment_is_one_inner_product_and_splits_exactly(model, at):
    best = model.recommend("u1", at=at, top=1).iloc[0]
    (query,), items = model.query_vectors("u1", at=at)
    found = model.explain("u1", best["item"], at=at)
    sums = found.rows["contribution"].sum(), found.because["contribution"].sum() + found.bias
    product = query @ items[model.run.split.item_ids.index(best["item"])]
    assert [*sums, product] == pytest.approx([best["score"]] * 3, abs=1e-4)


@pytest.mark.long
def test_a_saved_run_keeps_its_times(model, tmp_path):
    model.save(tmp_path)
    for at, flags in ((None, ()), (date(50), ("--at", date(50)))):
        rows = run_json(app, "recommend", tmp_path, "--user", "u1", *flags)["rows"]
        lists = model.recommend("u1", at=at)
        pd.testing.assert_frame_equal(pd.DataFrame(rows), lists, check_dtype=False, atol=1e-4)


def test_two_dates_make_the_three_parts():
    split = pm.load_dataset(LOG, split=f"time:{date(60)},{date(80)}").split()
    known = before(80)
    scored = LOG[LOG["user"].isin(known["user"]) & LOG["item"].isin(known["item"])]
    assert pairs(split, "train") == pairs_in(before(60))
    assert pairs(split, "validation") == pairs_in(known) - pairs_in(before(60))
    assert pairs(split, "test") == pairs_in(scored) - pairs_in(known)
    with pytest.raises(InputError, match="no events for the validation part"):
        pm.load_dataset(LOG, split=f"time:{date(80)},{date(60)}")


def test_one_date_validates_on_a_window_as_long_as_the_test():
    split = pm.load_dataset(LOG, split=f"time:{date(95)}").split()
    days = (split.log.first[split.parts() == 1] - START) / DAY
    assert (days.min(), days.max()) == pytest.approx((90, 95), abs=0.3)


def test_the_window_chooses_then_trains_and_the_report_leads_with_the_share_scored(tmp_path):
    LOG.to_csv(path := tmp_path / "log.csv", index=False)
    flags = "--model", "trending", "--split", f"time:{date(73)},{date(78)}"
    found = run_json(app, "train", path, *flags, "--out", folder := tmp_path / "run")
    saved, known = pm.load_run(folder), before(78)
    assert saved.config.half_life <= 7
    firsts = known.groupby(["user", "item"])["time"].min()
    fading = np.exp2((firsts - firsts.max()) / DAY / saved.config.half_life).groupby("item").sum()
    np.testing.assert_allclose(
        saved.params["counts"][:, 0], fading[[*saved.split.item_ids]], 1e-4, 1e-30
    )

    later = pairs_in(LOG) - pairs_in(known)
    assert found["scored_share"] == pytest.approx(saved.split.test.nnz / len(later))
    assert run(app, "evaluate", folder).stdout.startswith("The test scores ")
    assert found["validation"]["full"]["ndcg@10"] == pytest.approx(
        saved.history[saved.best_epoch - 1]["validation_ndcg"]
    )
    with pytest.raises(InputError, match="learnt from the validation part"):
        saved.evaluate("validation")
    pm.export_run(saved, tmp_path / "export")
    assert "have read the validation" in refusal(
        app, "frontier", tmp_path / "export", "--part", "validation"
    )

    ranked, gains = list(fading.sort_values(ascending=False).index), []
    newcomers = LOG[~LOG["user"].isin(known["user"]) & LOG["item"].isin(ranked)]
    for _, own in newcomers.sort_values("time").drop_duplicates(["user", "item"]).groupby("user"):
        first, rest = set(own["item"][:5]), set(own["item"][5:])
        hits = np.isin([item for item in ranked if item not in first][:10], list(rest))
        discounts = 1 / np.log2(np.arange(2, 12))
        gains += [hits @ discounts / discounts[: len(rest)].sum()] if rest else []
    assert found["new_users"]["users"] == len(gains)
    assert found["new_users"]["ndcg@10"] == pytest.approx(np.mean(gains), abs=0.02)


def test_nothing_after_the_date_changes_the_model():
    other = pd.concat([before(80), shop(days=90).query("time >= @START + 80 * @DAY")])
    split, config = f"time:{date(70)},{date(80)}", pm.TrainConfig(model="knn")
    first, second = (pm.train(pm.load_dataset(log, split=split), config) for log in (LOG, other))
    assert first.split.test.nnz != second.split.test.nnz and first.history == second.history
    np.testing.assert_array_equal(first.vectors()[0], second.vectors()[0])


def test_a_refit_after_a_split_by_date_trains_on_all_the_data():
    data = pm.load_dataset(LOG, split=f"time:{date(70)}")
    refitted = pm.train(data, pm.TrainConfig(model="popularity"), refit=True)
    assert pairs(refitted.split, "train") == pairs_in(LOG)


def test_a_refit_after_a_split_by_date_keeps_the_groups_and_roles_that_it_was_given():
    items = pd.DataFrame({"item": LOG["item"].unique()}).assign(aisle=lambda t: t["item"].str[0])
    data = pm.load_dataset(LOG, split=f"time:{date(70)}", item_file=items, group_by="aisle")

    def refitted(groups):
        given = dataclasses.replace(data, groups=groups)
        run = pm.train(given, pm.TrainConfig(model="popularity"), refit=True)
        return run.groups.names, run.groups.under, run.groups.membership.sum(0).tolist()

    assert refitted(data.groups.compared(under=["s"])) == (("a", "b", "s"), ("s",), [30, 30, 10])
    own = pm.Groups.from_labels(data.interactions.item_ids, {"a1": "mine"})
    assert refitted(own.compared(under=["mine"])) == (("mine",), ("mine",), [1])


@pytest.mark.filterwarnings("ignore:Inclusion misses")
def test_demand_before_a_test_by_date_counts_the_window():
    data = pm.load_dataset(LOG, split=f"time:{date(60)},{date(80)}")
    run = pm.train(data, pm.TrainConfig(model="popularity"))
    users = before(80).groupby("item")["user"].nunique()[[*run.split.item_ids]]
    assert run.rankings().popularity.tolist() == users.tolist()
    groups = pm.Groups.from_labels(run.split.item_ids, {"season7": "new"})
    (new,) = pm.evaluate_model(run.model(), run.split, groups=groups).groups
    assert new.demand == pytest.approx(users["season7"] / users.sum())

    groups = pm.Groups.from_labels(run.split.item_ids, {"a1": "one"})
    (aimed,) = dataclasses.replace(run, groups=groups).with_inclusion(1).inclusion.rows[:1]
    assert aimed["target"] == pytest.approx(users["a1"] / users.sum())


def test_a_known_user_is_served_from_their_newest_item():
    model = pm.Recommender.fit(LOG, **EASE | {"recency": 1})
    history = LOG.query("user == 'u3'").sort_values("time")["item"].tolist()
    np.testing.assert_allclose(
        model.recommend("u3")["score"], model.recommend(history=history)["score"], atol=1e-6
    )


@pytest.mark.filterwarnings("ignore:The run already has")
def test_an_update_puts_older_events_and_repeats_in_their_true_places():
    first, later = LOG[::2], LOG[1::2]
    updated = pm.update_run(
        pm.train(pm.load_dataset(first), pm.TrainConfig(**EASE)), later, count_repeats=True
    ).split
    history, plays = updated.whole_history(), updated.weights.toarray()
    for user, own in LOG.sort_values("time", ascending=False).groupby("user"):
        row, items = updated.user_ids.index(user), list(dict.fromkeys(own["item"]))
        columns = list(map(updated.item_ids.index, items))
        assert history[row, columns].toarray().tolist() == list(range(1, len(items) + 1))
        earlier, added = (log["item"][log["user"] == user].tolist() for log in (first, later))
        assert plays[row, columns].tolist() == [(i in earlier) + added.count(i) for i in items]


def test_without_real_times_there_is_no_moment():
    ordered = pm.Recommender.fit(
        pm.load_dataset(LOG[["user", "item"]], time_column="order"), **EASE
    )
    with pytest.raises(InputError, match="`at` needs a run that has kept its log's dates"):
        ordered.recommend("u1", at=date(5))
    with pytest.raises(InputError, match="trending needs real times"):
        pm.Recommender.fit(LOG[["user", "item"]], model="trending")


@pytest.mark.long
def test_a_sweep_chooses_on_the_window_and_keeps_the_run_that_train_gives(tmp_path):
    data = pm.load_dataset(LOG, split=f"time:{date(70)},{date(80)}")
    settings = {"model": "mf", "dim": 8, "epochs": 2}
    swept = pm.run_sweep(data, pm.Grid.from_cases(settings), tmp_path)
    alone, kept = (
        pm.train(data, pm.TrainConfig(**settings)),
        pm.load_run(tmp_path / "runs/setting-1/seed-0"),
    )
    np.testing.assert_allclose(kept.vectors()[1], alone.vectors()[1], atol=1e-5)
    figure = alone.history[alone.best_epoch - 1]["validation_ndcg"]
    assert swept.table["full_ndcg@10"].item() == pytest.approx(figure, abs=1e-4)

"""Inclusion on made-up factors, against brute force and a linear program."""

import dataclasses
import re

import numpy as np
import pytest
from scipy import optimize, sparse, stats

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.cli import app
from protomf_jax.data.groups import popularity_bands
from tests.commands import refusal, run_json
from tests.commands import run as run_command

DATA = pm.synthetic_dataset(users=200, items=150)
SPLIT, MEMBERS = DATA.split(), DATA.groups.membership.toarray()
COUNTS, SEEN = SPLIT.train.sum(0), (SPLIT.train + SPLIT.validation).toarray()


def made_up(seed=0, groups=DATA.groups):
    """Factors that favour popular items and the majority."""
    rng = np.random.default_rng(seed)
    users, items = (rng.normal(size=(n, 8)).astype(np.float32) for n in SEEN.shape)
    users[:, 0], items[:, 0] = 1, np.log1p(COUNTS) + 2 * MEMBERS[:, :2].sum(1)
    config = pm.TrainConfig(model="mf", users="table", dim=8).for_split(SPLIT)
    history = [{"epoch": 1, "loss": 1.0, "validation_ndcg": 0.1}]
    dataset = dataclasses.replace(DATA, groups=groups)
    return pm.Run.from_training(
        dataset, SPLIT, config, seed, 0, pm.Parameters(users, items, {}), 1, history
    )


def lists_of(run):
    users, items = run.vectors()
    return np.argsort(np.where(SEEN, np.inf, -users.astype(float) @ items.T))[:, :10]


@pytest.mark.parametrize("strength", [0.5, 1])
@pytest.mark.parametrize(
    ("options", "members", "shares"),
    [
        ({}, MEMBERS, COUNTS @ MEMBERS / COUNTS.sum()),
        ({"target": "catalogue"}, MEMBERS, MEMBERS.mean(0)),
        ({"target": {"MINOR-1": 0.3}}, MEMBERS[:, [2]], 0.3),
        (
            {"by": "popularity"},
            bands := popularity_bands(COUNTS).membership.toarray(),
            COUNTS @ bands / COUNTS.sum(),
        ),
    ],
)
def test_exposure_moves_that_share_of_the_way(options, members, shares, strength):
    run = made_up()
    before = members[lists_of(run)].mean((0, 1))
    after = members[lists_of(run.with_inclusion(strength, **options))].mean((0, 1))
    assert np.abs(before - shares).max() > 0.03
    np.testing.assert_allclose(
        after, before + strength * (shares - before), rtol=0.011, atol=0.0011
    )


def test_overlapping_groups_get_the_best_lists_that_have_their_exposure():
    members = np.random.default_rng(1).random((len(COUNTS), 3)) < 0.3
    run = made_up(groups=pm.Groups(("a", "b", "c"), sparse.csr_array(members)))
    lists = lists_of(run.with_inclusion(1, target="a=0.1,b=0.5,c=25%"))
    np.testing.assert_allclose(members[lists].mean((0, 1)), [0.1, 0.5, 0.25], rtol=0.011)
    users, items = run.vectors()
    scores, (who, what) = users.astype(float) @ items.T, np.nonzero(~SEEN)
    sums = sparse.vstack([sparse.eye_array(len(users)).tocsr()[who].T, members[what].T * 1.0])
    totals = np.append(np.full(len(users), 10), members[lists].sum((0, 1)))
    best = optimize.linprog(-scores[who, what], A_eq=sums, b_eq=totals, bounds=(0, 1))
    assert np.take_along_axis(scores, lists, 1).sum() == pytest.approx(-best.fun, rel=1e-6)


def uneven(seed):
    """Two large groups, many small ones, and a fifth of the items in none."""
    sizes = np.array([30, 25, 4, 4, 3, 3, 2, 2, 2, 2, 1, 1, 1, 20])
    labels = np.random.default_rng(seed).choice(len(sizes), len(COUNTS), p=sizes / sizes.sum())
    members = np.eye(len(sizes), dtype=bool)[labels][:, :-1]
    members = members[:, members.any(0)]
    names = tuple(f"g{n}" for n in range(members.shape[1]))
    return made_up(seed, pm.Groups(names, sparse.csr_array(members))), members


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.long_after_first
def test_floors_are_met_at_the_least_cost_and_lower_no_small_group(seed):
    run, members = uneven(seed)
    before, demand = members[lists_of(run)].sum((0, 1)), COUNTS @ members / COUNTS.sum()
    floors = {"g2": (before[2] + 150) / 2000, "g4": None, "g0": 0.01}
    turned = run.with_inclusion(1, floors=floors)
    lists, least = lists_of(turned), np.where(demand < 0.05, before, 0.0)
    least[[2, 4, 0]] = np.maximum(least[[2, 4, 0]], [before[2] + 150, 2000 * demand[4], 20])
    after, offsets = members[lists].sum((0, 1)), [row["offset"] for row in turned.inclusion.rows]
    assert (after >= least - 1e-6).all()
    assert min(offsets) == offsets[0] == offsets[1] == 0
    # With prices of at least 0, the lists are the best if every priced floor is tight.
    assert (after - least)[np.array(offsets) > 0].max() <= 4.5
    exact = members[lists_of(run.with_inclusion(1, target={"g2": floors["g2"]}))].sum((0, 1))
    assert (exact < before)[demand < 0.05].any()


def test_ungrouped_items_can_keep_their_places():
    run, members = uneven(0)
    lack, demand = ~members.any(1), COUNTS @ members
    before, is_aimed = lack[lists_of(run)].mean(), demand / COUNTS.sum() >= 0.01
    assert abs(lack[lists_of(run.with_inclusion(1))].mean() - before) > 0.02
    lists = lists_of(run.with_inclusion(1, ungrouped="keep"))
    assert lack[lists].mean() == pytest.approx(before, rel=0.011)
    wanted = (1 - before) * demand / demand.sum()
    assert members[lists].mean((0, 1))[is_aimed] == pytest.approx(wanted[is_aimed], 0.011, 0.0011)
    lists = lists_of(run.with_inclusion(1, ungrouped="keep", floors="g2=20%"))
    assert [lack[lists].mean(), members[lists, 2].mean()] == pytest.approx([before, 0.2], 0.016)


def test_where_no_group_is_large_the_largest_pay_for_a_floor():
    members = np.eye(50, dtype=bool)[np.arange(len(COUNTS)) % 50]
    run = made_up(groups=pm.Groups(tuple(map(str, range(50))), sparse.csr_array(members)))
    with pytest.warns(UserWarning, match="of the small ones pay too"):
        turned = run.with_inclusion(1, floors="7=15%")
    assert members[lists_of(turned), 7].mean() == pytest.approx(0.15, rel=0.016)


def test_the_effects_on_each_group_equal_brute_force():
    run, members = uneven(1)
    turned, members = run.with_inclusion(1), np.column_stack([members, ~members.any(1)])
    found, held = turned.inclusion_effects(), SPLIT.test.toarray()
    listed = [np.eye(len(COUNTS), dtype=int)[lists_of(own)].sum(1) for own in (run, turned)]
    new, listens, judged = np.maximum(listed[1] - listed[0], 0), SEEN @ members, held * 1 @ members
    with np.errstate(invalid="ignore", divide="ignore"):
        wanted = {
            "new_places": new.sum(0) @ members,
            "new_places_items": new.any(0) * 1 @ members,
            "new_places_listeners": (new @ members * listens).sum(0) / (new.sum(0) @ members),
            "listeners": listens.mean(0),
        }
        for when, own in zip(("before", "after"), listed, strict=True):
            places = own.sum(0)[:, None] * members
            wanted[f"exposure_{when}"] = places.sum(0) / 2000
            wanted[f"shown_{when}"] = (places > 0).sum(0)
            wanted[f"top_item_{when}"] = places.max(0) / places.sum(0)
            wanted[f"hit_rate_{when}"] = (own * held).sum(0) @ members / judged.sum(0)
    for name, values in wanted.items():
        np.testing.assert_allclose(found[name], values, err_msg=name)
    # With one held-out item a user, the change is a mean over the group's users.
    changes = ((listed[1] - listed[0]) * held).sum(1)[judged[:, 0] > 0]
    assert found["hit_rate_change_stderr"][0] == pytest.approx(stats.sem(changes), rel=0.02)
    assert found["hit_rate_change_stderr"][0] > 0
    assert found["group"].isna().tolist() == [False] * (len(found) - 1) + [True]


@pytest.mark.long
def test_floors_are_stored_and_the_output_says_who_gained_and_who_paid(tmp_path):
    run = uneven(0)[0].with_inclusion(1, floors=["g2=15%", "G3"])
    pm.save_run(run, tmp_path)
    again = pm.load_run(tmp_path)
    assert again.config.inclusion_floors == "g2=0.15,G3"
    np.testing.assert_array_equal(again.with_inclusion(1).offsets, run.offsets)
    assert again.with_inclusion(0, floors=()).config.inclusion_floors is None
    rows = run_json(app, "evaluate", tmp_path)["inclusion_effects"]
    assert (rows[2]["exposure_after"], rows[-1]["group"]) == (pytest.approx(0.15, 0.02), None)
    shown = run_command(app, "evaluate", tmp_path).stdout
    assert re.search(r"Reached: .*g2 has 15\..*\nCost: .*come from .*No group", shown)
    pm.save_report(run.with_inclusion(1, ungrouped="keep"), tmp_path / "report.html")
    assert "g2, g3 together" in (tmp_path / "report.html").read_text("utf-8")


def test_the_offsets_ignore_the_test_part_and_zero_removes_them():
    run = made_up()
    other = dataclasses.replace(run, split=dataclasses.replace(SPLIT, test=SPLIT.validation))
    turned = run.with_inclusion(1)
    np.testing.assert_array_equal(
        other.with_inclusion(1).inclusion.offsets, turned.inclusion.offsets
    )
    np.testing.assert_array_equal(turned.with_inclusion(0).vectors()[1], run.params.items)


def test_saved_exported_served_and_explained_scores_agree(tmp_path):
    pm.save_run(made_up().with_inclusion(1), tmp_path / "run")
    model = pm.Recommender.load(tmp_path / "run")
    pm.export_run(model.run, tmp_path / "out")
    users, items = (np.load(tmp_path / f"out/{side}_vectors.npy") for side in ("user", "item"))
    for who in ({"user": "user-3"}, {"history": ["item-1", "item-7"]}):
        best = model.recommend(who.get("user"), history=who.get("history"), top=1).iloc[0]
        score, rows = model.explain(item=best["item"], **who)
        item = SPLIT.item_ids.index(best["item"])
        assert (score, rows["contribution"].sum()) == pytest.approx([best["score"]] * 2, abs=1e-4)
        offset = model.run.offsets_for("visitors" if "history" in who else "known")[item]
        assert rows.query("kind == 'inclusion'")["contribution"].item() == offset != 0
        assert "history" in who or users[3, :-1] @ items[item, :-1] + offset == pytest.approx(
            score, abs=1e-4
        )
    np.testing.assert_array_equal(items[:, -1], model.run.offsets)


def test_the_listeners_side_and_the_items_shown_equal_brute_force():
    names = ("GB", "b", "c", "d", "e")
    homes = {user: ["UK", "c", "nowhere"][n % 3] for n, user in enumerate(SPLIT.user_ids)}
    run = made_up(groups=pm.Groups(names, DATA.groups.membership))
    found = dataclasses.replace(
        run, user_groups=pm.Groups.from_labels(SPLIT.user_ids, homes)
    ).evaluate()
    lists = lists_of(run)
    listed, heard = MEMBERS[lists].mean(1), SEEN @ (MEMBERS * 1.0) / SEEN.sum(1)[:, None]
    gaps = np.abs(listed - heard).sum(1) / 2
    assert (found.mix.gap, found.mix.gap_stderr) == pytest.approx(
        (gaps.mean(), gaps.std(ddof=1) / 200**0.5)
    )
    british, _, nowhere = (group.mix for group in found.user_groups)
    assert (british.local, british.local_history) == pytest.approx(
        (listed[::3, 0].mean(), heard[::3, 0].mean())
    )
    assert np.isnan(nowhere.local)
    assert [g.shown for g in found.groups] == MEMBERS[np.unique(lists)].sum(0).tolist()
    assert [g.too_small for g in found.groups] == (SPLIT.test.sum(0) @ MEMBERS < 30).tolist()


def test_bands_hold_equal_demand_and_keep_ties_together():
    bands = popularity_bands(np.array([1, 20, 10, 10, 0, *[5] * 4, *[2] * 10, *[1] * 19]))
    assert bands.membership.indices[:6].tolist() == [4, 0, 1, 1, 4, 2]
    assert bands.membership.sum(0).tolist() == [1, 2, 4, 10, 21]


def test_planted_collisions_and_unused_prototypes_are_found():
    prototypes = np.float32([[1, 0, 0], [1, 0.1, 0], [0, 1, 0], [0, 0, -1]])
    items = prototypes[np.where(MEMBERS[:, 2], 2, 0)]
    params = pm.Parameters(
        np.ones((200, 4), np.float32), items, {"item": {"prototypes": prototypes}}
    )
    config = pm.TrainConfig(model="i-protomf", users="table", dim=3, item_prototypes=4)
    run = dataclasses.replace(made_up(), config=config, params=params)
    found = pm.Recommender(run).diagnose_prototypes()
    assert found["collides"].tolist() == [True, True, False, False]
    assert found["unused"].tolist() == [False, True, False, True]
    assert found["serves"][2] == [
        {
            "group": "minor-1",
            "share": pytest.approx(1),
            "lift": pytest.approx(1 / MEMBERS[:, 2].mean()),
        }
    ]


def test_the_frontier_is_the_mean_of_its_seeds(tmp_path):
    for seed in (0, 1):
        pm.save_run(made_up(seed), tmp_path / f"runs/{seed}")
    found = run_json(app, "frontier", tmp_path / "runs", "--inclusion", "0.5,1", "--out", tmp_path)
    last = [made_up(seed).with_inclusion(1).evaluate() for seed in (0, 1)]
    assert found["rows"][2]["ndcg"] == pytest.approx(np.mean([e.full.ndcg for e in last]))
    assert found["rows"][2]["hit_rate"] == pytest.approx(
        np.mean([e.pooled["under"].hit_rate for e in last])
    )
    exposures = [row["exposure"] for row in found["rows"]]
    assert exposures[0] < exposures[1] < exposures[2] == pytest.approx(found["target"], rel=0.03)
    assert (tmp_path / "frontier.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--inclusion-target", "minor-1=0.7,minor-2=60%"], "add up to 1.3 (0.7 + 0.6)"),
        (["--inclusion-target", "minor-1=many"], "not 'many'"),
        (["--inclusion-target", "minor-9=0.1"], "Unknown group 'minor-9'"),
        (["--inclusion-target", "demnd"], "Did you mean 'demand'"),
        (["--inclusion-floors", "minor-1,minor-9"], "Unknown group 'minor-9'"),
        (["--inclusion-floors", "minor-1,minor-1=1%"], "name minor-1 twice"),
        (["--inclusion-floors", "minor-1=-1"], "not '-1'"),
        (["--inclusion-floors", " "], "name no group"),
        (["--inclusion-floors", "minor-1", "--inclusion-target", "minor-2=1%"], "both name"),
        (["--inclusion-ungrouped", "drop"], "Valid: rest, keep"),
        (["--inclusion", 2], "from 0 to 1, not 2"),
    ],
)
def test_a_bad_target_is_refused_before_training(tmp_path, flags, cause):
    assert cause in refusal(app, "train", "synthetic", "--out", tmp_path, "--inclusion", 1, *flags)


def test_targets_that_the_catalogue_cannot_meet_come_with_the_numbers():
    members = np.column_stack([np.arange(len(COUNTS)) < n for n in (2, 0, len(COUNTS))])
    run = made_up(groups=pm.Groups(("two", "none", "all"), sparse.csr_array(members)))
    most = (~SEEN[:, :2]).sum() / 2000
    for target, cause in {
        "two=0.5": f"cannot get 50.00% .* with 2 of the .* from 0.00% to {most:.2%}",
        "none=0.1": "'none' is empty",
        "all=0.5": "must fill at least 100.00%",
    }.items():
        with pytest.raises(InputError, match=cause):
            run.with_inclusion(1, target=target)


def test_a_group_too_small_to_aim_is_left_alone():
    members = np.column_stack([np.arange(len(COUNTS)) == COUNTS.argmin(), MEMBERS[:, 2]])
    rows = (
        made_up(groups=pm.Groups(("tiny", "other"), sparse.csr_array(members)))
        .with_inclusion(1)
        .inclusion.rows
    )
    assert (rows[0]["target"], rows[0]["offset"]) == (None, 0)
    assert rows[1]["offset"] > 0
    assert (
        not made_up()
        .with_inclusion(1, target="minor-1=0.3")
        .inclusion.offsets[~MEMBERS[:, 2]]
        .any()
    )


@pytest.mark.long
@pytest.mark.parametrize("model", ["protomf", "u-protomf", "i-protomf", "acf"])
def test_every_model_takes_it(model):
    run = pm.train(DATA, pm.TrainConfig(model=model, users="table", epochs=5, inclusion=1))
    np.testing.assert_allclose(
        MEMBERS[lists_of(run)].mean((0, 1)), COUNTS @ MEMBERS / COUNTS.sum(), rtol=0.03
    )
    score, rows = pm.Recommender(run).explain("user-0", "item-3")
    assert rows["contribution"].sum() == pytest.approx(score, rel=1e-4, abs=1e-3)


def test_the_basis_of_the_consistency_term_whitens_the_items_and_keeps_the_scores():
    run = made_up()
    users, items = dataclasses.replace(
        run, config=dataclasses.replace(run.config, consistency=1)
    ).vectors()
    np.testing.assert_allclose(users @ items.T, run.params.users @ run.params.items.T, atol=1e-4)
    np.testing.assert_allclose(items.T @ items / np.sum(items**2), np.eye(8) / 8, atol=1e-5)

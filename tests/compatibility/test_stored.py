"""What users stored with a release opens whole."""

import dataclasses
import json
import re
import shutil
import warnings
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import consistency_jax as cj
import protomf_jax as pm
from protomf_jax.config.effects import warn_of_idle_settings
from protomf_jax.data.left_out import LeftOut
from tests.commands import run_json
from tests.towers import Gated

from . import scenario
from .pin import HERE, command

EXPECTED = {
    path.parent.name: json.loads(path.read_text("utf-8")) for path in HERE.glob("*/expected.json")
}
RUNS = sorted(HERE.glob("*/runs/*"))
OF_EACH_FORMAT = sorted(p.parent for p in HERE.parent.glob("protomf/saved_runs/v*/**/run.json"))


def named(path):
    return "/".join(path.parts[-3:])


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    scenario.write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)


def scores(run, part="test"):
    return run.model().scores(np.arange(len(run.split.user_ids)), run.split.history(part))


def without_test_part(run):
    """Those releases made lists without a user's test items, and with the test's offsets."""
    split, inclusion = run.split, run.inclusion
    if inclusion:
        others = dict.fromkeys(("known", "visitors"), inclusion.offsets)
        inclusion = dataclasses.replace(inclusion, others=others)
    return dataclasses.replace(
        run,
        split=dataclasses.replace(split, test=split.test > split.test),
        left_out=LeftOut(split.user_ids, split.item_ids, split.test),
        inclusion=inclusion,
    )


def mean_rank_within_rounding(run, name):
    """Candidates whose scores all but tie in float32 swap on another processor. These are the
    figure's bounds, from float64 scores that move for and against its items by one rounding."""
    users, items = (np.asarray(side, float) for side in run.vectors())
    exact, members = users @ items.T, run.groups.membership.toarray()
    under, over = (
        members[:, np.isin(run.groups.names, pool)].any(1).astype(int)
        for pool in (run.groups.under, run.groups.over)
    )
    rank_by_demand = np.argsort(np.argsort(run.split.demand(), kind="stable"))
    favoured = {
        "under_mean_rank": under,
        "over_mean_rank": over,
        "mean_rank_gap": under - over,
        "long_tail_mean_rank": rank_by_demand < len(items) / 10,
    }[name]
    step = np.finfo(np.float32).eps * np.abs(exact) * favoured
    # Centred scores lose nothing to float32.
    centred = exact - np.median(exact, 1, keepdims=True)
    options = {"groups": run.groups, "seed": run.split_seed}
    return [
        pm.evaluate(moved, np.eye(len(items)), run.split, **options).figures()[name]
        for moved in (centred + step, centred - step)
    ]


@pytest.mark.long_after_first
@pytest.mark.parametrize("folder", RUNS, ids=named)
def test_a_run_serves_the_same_also_once_it_is_saved_again(folder, tmp_path):
    stored = json.loads((folder / "run.json").read_text("utf-8"))
    pm.save_run(opened := pm.load_run(folder), tmp_path)
    again = pm.load_run(tmp_path)
    assert (again.recipe, again.history) == (opened.recipe, opened.history)
    assert [list(row.values()) for row in again.history] == [
        list(row.values()) for row in stored["history"]
    ]
    assert stored["data_fingerprint"] == again.split.fingerprint()
    if again.config and not again.config.is_baseline:
        assert stored["config"].items() <= vars(again.config).items()

    served = scenario.served(again, without_test_part(again))
    for key, expected in EXPECTED[folder.parents[1].name][folder.name].items():
        if key == "figures":
            for name, value in expected.items():
                found = served[key][name]
                if "mean_rank" in name and found != pytest.approx(value, 1e-5, nan_ok=True):
                    least, most = mean_rank_within_rounding(again, name)
                    assert least <= min(found, value) <= max(found, value) <= most, name
                else:
                    assert found == pytest.approx(value, 1e-5, nan_ok=True), name
        else:
            np.testing.assert_allclose(served[key], expected, 1e-3, 1e-3, err_msg=key)


@pytest.mark.long
@pytest.mark.parametrize(
    "folder", [*sorted(HERE.glob("5bb8a98/runs/*")), *OF_EACH_FORMAT], ids=named
)
def test_a_run_takes_an_update_and_is_saved_again(folder, tmp_path):
    run = pm.load_run(folder, **({"towers": Gated(dim=4)} if folder.name == "own" else {}))
    (user, *_), (*_, third, second, first) = run.split.user_ids, run.split.item_ids
    log = {"user": [user, "new", "new", "new"], "item": ["fresh", first, second, third]}
    log |= {} if run.split.train_age is None else {"time": [9e9, 9e9, 9e9 + 1, 9e9 + 2]}
    weighted = {} if run.split.weights is None else {"weight_column": "plays"}
    later = pm.load_dataset(log | {"plays": [1, 2, 3, 4]}, **weighted)
    if run.is_imported or run.custom.get("terms"):
        with pytest.raises(cj.InputError, match=r"fitted elsewhere|your own terms"):
            pm.update_run(run, later)
        return
    updated = pm.update_run(run, later)
    pm.save_run(updated, tmp_path)
    before, after = scores(run), scores(again := pm.load_run(tmp_path))
    np.testing.assert_allclose(after, scores(updated), atol=1e-5)
    assert (again.split.user_ids[-1], again.split.item_ids[-1]) == ("new", "fresh")
    assert again.split.interactions == run.split.interactions + 4
    assert np.corrcoef(before.ravel(), after[:-1, :-1].ravel())[0, 1] > 0.8


@pytest.mark.parametrize("name", ["popularity", "knn", "ease", "als"])
def test_a_runs_settings_train_again_without_a_warning(name):
    run = pm.load_run(HERE / "5bb8a98/runs" / name)
    with warnings.catch_warnings(action="error"):
        warn_of_idle_settings(run.config, run.split)


def test_vectors_from_elsewhere_keep_their_aims():
    run = pm.load_run(HERE / "5bb8a98/runs/foreign")
    assert (run.name, run.config, run.params, run.aims.inclusion) == ("foreign", None, None, 1)
    np.testing.assert_allclose(run.with_inclusion(1).offsets, run.offsets, atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("name", ["ease", "history"])
def test_the_command_that_made_a_run_finds_it_finished(inputs, name):
    shutil.copytree(HERE / "5bb8a98/runs" / name, "run")
    said = command(f"protomf train {scenario.RUNS[name]} --out run --resume").stderr
    assert "already finished" in said


def by_meaning(fingerprints):
    """Whichever containers hold them. Histories once had rows for users, which nothing read."""
    containers = {"dense", "towers", "history", "0", "1"}
    return {
        " ".join(word for word in re.findall(r"\w+", path) if word not in containers): value
        for path, value in fingerprints.items()
        if not path.endswith(".users")
    }


@pytest.mark.long
@pytest.mark.parametrize("place", scenario.UNFINISHED)
def test_a_checkpoint_holds_the_stored_arrays_and_trains_on(inputs, monkeypatch, place):
    (folder,) = shutil.copytree(HERE / place, Path("run").absolute()).glob("*/selection-*")
    with ocp.StandardCheckpointer() as checkpointer:
        stored = checkpointer.restore(folder)
    restore, states = pm.Checkpoints.restore, []

    def watched(self, stage, like):
        snapshot = restore(self, stage, like)
        states.append(jax.device_get(snapshot[0]))
        return snapshot

    monkeypatch.setattr(pm.Checkpoints, "restore", watched)
    command(f"protomf train {scenario.UNFINISHED[place]} --out run --resume")
    (state,), run = states, pm.load_run("run")
    if expected := EXPECTED[place.partition("/")[0]].get(place):
        assert by_meaning(scenario.fingerprints(state)) == pytest.approx(by_meaning(expected))
    else:
        jax.tree.map(np.testing.assert_array_equal, jax.tree.leaves(state), stored["state"])
    # The schedule counts steps, so an epoch must have as many as it had.
    assert state.steps == 2 * run.config.training_data(run.split).steps
    *earlier, last = (row["loss"] for row in run.history)
    assert earlier == [row["loss"] for row in json.loads(stored["history"].tobytes())]
    assert last < earlier[0]
    assert max(row["validation_sampled_ndcg"] for row in run.history) == pytest.approx(
        run.history[run.best_epoch - 1]["validation_sampled_ndcg"]
    )


@pytest.mark.long_after_first
@pytest.mark.parametrize("release", sorted(scenario.GRIDS))
def test_a_sweep_resumes_from_its_grid_file_and_trains_only_what_it_lacks(inputs, release):
    shutil.copytree(HERE / release / "sweep", "sweep")
    finished = {path: path.read_bytes() for path in Path("sweep").glob("runs/*/*/*")}
    result = command(f"protomf sweep {scenario.GRIDS[release]} --out sweep", run_json)
    assert {path: path.read_bytes() for path in finished} == finished
    count, expected = len({path.parent for path in finished}), EXPECTED[release]["sweep"]
    assert result["resumed"] == count
    assert [row["status"] for row in result["rows"]] == ["finished"] * len(expected)
    for row, stored in zip(result["rows"][:count], expected, strict=False):
        assert {name: row[name] for name in stored} == stored


@pytest.mark.long
@pytest.mark.parametrize("release", sorted(scenario.GRIDS))
def test_a_sweeps_winner_trains_with_its_settings(inputs, release):
    shutil.copy(HERE / release / "sweep/best.toml", ".")
    best = max(EXPECTED[release]["sweep"], key=lambda row: row["sampled_ndcg@10"])["setting"]
    stored = json.loads((HERE / release / "sweep/sweep.json").read_text())["settings"][best]
    trained = command("protomf train log.csv --config best.toml --out best", run_json)["config"]
    assert ({"users": "table"} | stored).items() <= trained.items()


def test_a_repair_and_an_export_open(inputs):
    release = HERE / "d4777bd"
    repair = cj.load_repair(release / "repair/repaired.repair.safetensors")
    assert repair.steps
    np.testing.assert_allclose(
        repair(np.load("table.npy")), np.load(release / "repair/repaired.npy"), atol=1e-4
    )
    users, items, split = pm.load_export(release / "export")
    expected = EXPECTED["d4777bd"]["protomf"]["scores"]
    np.testing.assert_allclose(users[:3] @ items[:5].T, expected, 1e-4)
    assert split.interactions == pm.load_run(release / "runs/protomf").split.interactions

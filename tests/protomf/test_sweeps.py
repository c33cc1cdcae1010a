import dataclasses
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from consistency_jax import InputError
from protomf_jax import (
    Grid,
    TrainConfig,
    fit,
    leave_one_out,
    load_dataset,
    load_run,
    run_sweep,
    sweep,
    synthetic_dataset,
    train,
)
from protomf_jax.cli import app
from protomf_jax.io.settings import load_config
from protomf_jax.sweeps import chunks
from tests.commands import refusal, run, run_json

DATASET = synthetic_dataset(users=200, items=150)
SMALL = {"users": "table", "dim": 8, "user_prototypes": 4, "item_prototypes": 4, "epochs": 3}
GRID = Grid.from_cases(SMALL | {"learning_rate": [0.01, 0.05, 1e6]}, seeds=[0, 1])


@pytest.mark.long
def test_sixteen_lanes_are_traced_once_and_each_equals_its_run_alone():
    split, traces = leave_one_out(DATASET.interactions), []
    config = TrainConfig(**SMALL, mask="soft").for_split(split)
    data, hyper = config.training_data(split), config.hyperparameters()

    def counted(forward, hyper):
        traces.append(None)
        return hyper.extra["shrink"] * (forward.positive_scores**2).mean()

    trainer = config.trainer()
    trainer = dataclasses.replace(trainer, terms=(*trainer.terms, counted))
    rng = np.random.default_rng(0)
    most = {"learning_rate": 0.03, "l2": 0.01, "spread_item": 1, "k_item": 3, "temperature": 0.3}
    varied = {name: high * rng.uniform(0.5, 1, 16) for name, high in (most | {"shrink": 1}).items()}
    keys, hyper = (
        jax.random.split(jax.random.key(0), 16),
        dataclasses.replace(hyper, extra={"shrink": 0.0}),
    )
    compiled = jax.jit(sweep, static_argnums=0)
    compiled(trainer, keys[::-1], data, hyper, {name: 2 * v for name, v in varied.items()})
    traced = len(traces)
    states, reports = compiled(trainer, keys, data, hyper, varied)
    assert len(traces) == traced <= 2

    for lane, key in enumerate(keys):
        own = {name: float(values[lane]) for name, values in varied.items()}
        extra = {"shrink": own.pop("shrink")}
        state, history = fit(key, trainer, data, dataclasses.replace(hyper, **own, extra=extra))
        np.testing.assert_allclose(reports["loss"][lane], [h["loss"] for h in history], rtol=1e-4)
        np.testing.assert_allclose(states.params.items[lane], state.params.items, atol=2e-3)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return folder, run_sweep(DATASET, GRID, folder)


@pytest.fixture
def folder(swept, tmp_path):
    return shutil.copytree(swept[0], tmp_path / "sweep")


@pytest.mark.long
def test_a_diverged_lane_is_marked_and_the_best_mean_on_validation_wins(swept):
    folder, found = swept
    assert found.table.status.tolist() == ["finished"] * 4 + ["diverged"] * 2
    assert not list(folder.glob("runs/setting-3/*/run.json"))
    means = found.table.groupby("learning_rate")["full_ndcg@10"].mean()
    assert found.best.learning_rate == means.idxmax()
    assert load_config(folder / "best.toml") == found.best
    alone = train(DATASET, GRID.configs[1], seed=1).evaluate("validation").figures()
    saved = load_run(folder / "runs/setting-2/seed-1").evaluate("validation").figures()
    row = pd.read_csv(folder / "results.csv").iloc[3]
    assert row[list(saved)].to_dict() == pytest.approx(saved)
    assert saved == alone


@pytest.mark.long
@pytest.mark.parametrize("users", [{}, {"users": "table"}], ids=["default", "table"])
def test_a_sweep_on_items_with_features_gives_the_run_of_train(tmp_path, users):
    pairs = np.random.default_rng(0).integers(0, [[30], [40]], (2, 400))
    # The last 20 items have no history.
    features = range(60), np.random.default_rng(0).normal(size=(60, 3))
    data = load_dataset({"user": pairs[0], "item": pairs[1]}, item_features=features)
    settings = {"model": "mf", "dim": 4, "epochs": 2} | users
    run_sweep(data, Grid.from_cases(settings), tmp_path)
    swept, alone = (
        load_run(tmp_path / "runs/setting-1/seed-0"),
        train(data, TrainConfig(**settings)),
    )
    assert (swept.config, swept.history) == (alone.config, alone.history)
    assert (len(swept.split.item_ids), swept.config.users) == (60, users.get("users", "history"))
    jax.tree.map(np.testing.assert_array_equal, swept.vectors(), alone.vectors())


@pytest.mark.long
def test_vmapped_chunks_give_the_same_table(tmp_path):
    # Grounding takes maxima that all but tie, so rounding would pick their winners.
    smooth = [dataclasses.replace(c, grounding_user=0, grounding_item=0) for c in GRID.configs]
    grid = dataclasses.replace(GRID, configs=tuple(smooth))
    alone, chunked = (
        run_sweep(DATASET, grid, tmp_path / str(n), at_once=n, keep_runs=False) for n in (1, 4)
    )
    pd.testing.assert_frame_equal(chunked.table, alone.table, atol=0.02)
    assert not list(tmp_path.rglob("run.json"))


@pytest.mark.long
def test_settings_that_differ_in_inclusion_train_once(tmp_path, monkeypatch):
    outcomes, outcome = [], chunks.fit
    monkeypatch.setattr(chunks, "fit", lambda *a, **k: outcomes.append(0) or outcome(*a, **k))
    grid = Grid.from_cases(SMALL | {"inclusion": [0, 0.5, 1], "inclusion_by": "popularity"})
    assert len(run_sweep(DATASET, grid, tmp_path).table) == 3
    plain, full = (load_run(tmp_path / f"runs/setting-{n}/seed-0") for n in (1, 3))
    expected = plain.with_inclusion(1).inclusion.offsets
    np.testing.assert_array_equal(full.inclusion.offsets, expected)
    assert (len(outcomes), plain.inclusion, expected.any()) == (1, None, True)


def test_chunks_shrink_to_fit_in_memory(monkeypatch):
    monkeypatch.setattr(chunks, "device_bytes", lambda: 1000)
    sizes = [chunks._chunk_size(16, 64, each) for each in (1, 100, 10**6)]
    assert sizes == [16, 4, 1]


def test_a_changed_grid_or_data_set_is_named_and_extend_keeps_finished_runs(swept, folder):
    wider = Grid.from_cases(SMALL | {"learning_rate": [0.02, 0.05]}, seeds=[0, 1])
    with pytest.raises(InputError, match=r"grid has changed.*other values of learning_rate"):
        run_sweep(DATASET, wider, folder)
    with pytest.raises(InputError, match="data has changed"):
        run_sweep(synthetic_dataset(users=200, items=150, seed=1), GRID, folder, extend=True)
    assert (folder / "results.csv").read_bytes() == (swept[0] / "results.csv").read_bytes()
    found = run_sweep(DATASET, wider, folder, extend=True)
    assert (found.resumed, found.table.setting.unique().tolist()) == (2, ["setting-4", "setting-2"])


def test_overwrite_mends_a_damaged_sweep_and_spares_the_users_own_runs(swept, folder):
    shutil.copytree(folder / "runs/setting-1/seed-0", folder / "runs/best")
    (folder / "sweep.json").write_text("")
    with pytest.raises(InputError, match="Choose one"):
        run_sweep(DATASET, GRID, folder, extend=True, overwrite=True)
    assert run_sweep(DATASET, GRID, folder, overwrite=True, keep_runs=False).resumed == 0
    assert [path.parent.name for path in folder.rglob("run.json")] == ["best"]
    # Only the diverged runs have all that they ever will.
    assert run_sweep(DATASET, GRID, folder).resumed == 2
    with pytest.raises(InputError, match="Drop --model"):
        load_config(folder / "best.toml", model="acf")
    with pytest.raises(InputError, match="Drop --users"):
        load_config(folder / "best.toml", users="history")


def test_a_sweep_of_format_version_1_resumes(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "saved_runs/sweep-version-1", tmp_path / "s")
    settings = json.loads((folder / "sweep.json").read_text())["settings"]["setting-1"]
    dataset = synthetic_dataset(users=12, items=20)
    found = run_sweep(dataset, Grid.from_cases(settings, select="full_ndcg@10"), folder)
    saved = load_run(folder / "runs/setting-1/seed-0")
    assert found.resumed == 1
    assert saved.evaluate("validation").full.ndcg == pytest.approx(found.ranking["mean"][0])


def written_grid(folder, *lines):
    users, items = DATASET.interactions.matrix.nonzero()
    pd.DataFrame({"user": users, "item": items}).to_csv(folder / "log.csv", index=False)
    settings = [f"{name} = {json.dumps(value)}" for name, value in SMALL.items()]
    (folder / "grid.toml").write_text("\n".join(['data = "log.csv"', *settings, *lines]))
    return folder / "grid.toml"


@pytest.mark.long
def test_a_killed_sweep_resumes_to_the_same_table_and_repeats_nothing(tmp_path):
    grid = written_grid(tmp_path, f"seeds = {list(range(12))}", "l2 = [0.001, 0.01]")
    arguments, out = ("sweep", grid, "--out"), tmp_path / "killed"
    with subprocess.Popen([Path(sys.executable).with_name("protomf"), *arguments, out]) as process:
        while process.poll() is None and len(list(out.glob("runs/*/*/result.json"))) < 6:
            time.sleep(0.002)
        process.send_signal(signal.SIGKILL)
    finished = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*/result.json")}
    assert 6 <= len(finished) < 24
    assert run_json(app, *arguments, out)["resumed"] == len(finished)
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert "setting-2" in run(app, *arguments, tmp_path / "whole").stdout
    assert (out / "results.csv").read_text() == (tmp_path / "whole/results.csv").read_text()


def test_a_random_search_stays_in_range_and_more_draws_extend_it():
    case = {"l2": {"low": 1e-5, "high": 1e-1, "log": True}, "k_item": {"low": 2, "high": 4}}
    few, many = (Grid.from_cases(case, draws=draws).configs for draws in (5, 400))
    assert many[:5] == few
    assert {config.k_item for config in many} == {2, 3, 4}
    exponents = np.log10([config.l2 for config in many])
    np.testing.assert_allclose(np.quantile(exponents, [0, 0.5, 1]), [-5, -3, -1], atol=0.3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("lerning_rate = [0.1]", "Did you mean 'learning_rate'"),
        ('model = ["mf", "protmf"]', "Did you mean 'protomf'"),
        ("[[case]]\nk_itme = 2", "Did you mean 'k_item'"),
        ("k_item = [2, 5]", "4 item prototypes"),
        ("[grid]\nl2 = [1]", "remove the line [grid]"),
        ("[[case]]\nseeds = [1]", "Move it above"),
        ('model = ["mf", "protomf"]\nk_item = 2', "a [[case]] each"),
        ("l2 = []", "list for l2 is empty"),
        ("l2 = {low = 0, high = 1}", "needs a number of draws"),
        ("seeds = 3", "seeds takes a list"),
        ('select = "test_ndcg@10"', "Unknown figure"),
    ],
)
def test_a_bad_grid_is_named_before_anything_is_written(tmp_path, line, cause):
    assert cause in refusal(app, "sweep", written_grid(tmp_path, line), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()

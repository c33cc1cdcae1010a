import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest

from consistency_jax import InputError
from protomf_jax import Groups, TrainConfig, load_dataset, load_run, save_run, train
from protomf_jax.cli import app
from tests.commands import refusal, run, run_json

ODD_IDS = ["007", "7", "NA", "4294967301", "Amélie"]
GROUPS = ["NA", "[bold]x", "=1+1", "<script>alert(1)</script>"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    ids = [*ODD_IDS, *(f"x{n}" for n in range(145))]
    log = [f"{u},{i}\n" for n, u in enumerate(ids) for i in rng.choice(ids, 1 + n % 15, False)]
    items = [f"{item},{GROUPS[n % 4]}\n" for n, item in enumerate(ids)]
    (folder / "log.csv").write_text("user,item\n" + "".join(log), "utf-8")
    (folder / "items.csv").write_text("item,country\n" + "".join(items), "utf-8")
    (folder / "small.toml").write_text(
        "dim = 8\nuser_prototypes = 6\nitem-prototypes = 5\nepochs = 9"
    )
    return folder


def training(folder, out, config="small.toml"):
    files = folder / "log.csv", "--config", folder / config, "--item-file", folder / "items.csv"
    options = "--group-by", "country", "--epochs", "3", "--k-item", "2", "--under", "NA,=1+1"
    return "train", *files, *options, "--out", out


@pytest.fixture(scope="module")
def trained(folder):
    return run_json(app, *training(folder, folder / "run"))


@pytest.fixture
def copy(folder, trained, tmp_path):
    return shutil.copytree(folder / "run", tmp_path / "run")


def timeless(result):
    return {name: value for name, value in result.items() if name != "seconds"}


def test_evaluate_repeats_what_train_printed(trained, copy):
    assert timeless(run_json(app, "evaluate", copy)) == timeless(trained)
    assert (trained["epochs"], trained["data"]["users"], trained["data"]["interactions"]) == (
        3,
        150,
        1200,
    )
    shown = run(app, "evaluate", copy).stdout
    assert all(name in shown for name in GROUPS)
    assert "without a test item: 20" in shown
    assert (trained["data"]["split"], trained["data"]["items_without_group"]) == ("random", 0)
    assert "Split: random" in shown
    assert "Hit rate" in shown


def test_the_report_names_a_split_by_time_and_counts_items_without_a_group(copy):
    saved = load_run(copy)
    split = dataclasses.replace(saved.split, train_age=np.zeros(saved.split.train.nnz, np.int32))
    groups = Groups.from_labels(split.item_ids, {"007": "spy"})
    save_run(dataclasses.replace(saved, split=split, groups=groups), copy, overwrite=True)
    shown = run(app, "evaluate", copy).stdout
    assert "Split: by time" in shown
    assert "Items without a group: 149 of 150" in shown


def test_the_export_reproduces_the_input_and_the_figures(folder, trained, tmp_path):
    run(app, "export", folder / "run", "--out", tmp_path)
    rows = duckdb.read_parquet(str(tmp_path / "split.parquet")).fetchall()
    logged = (folder / "log.csv").read_text("utf-8").splitlines()[1:]
    assert sorted(f"{user},{item}" for user, item, _ in rows) == sorted(logged)

    users, items = (
        (tmp_path / f"{s}_ids.txt").read_text("utf-8").split() for s in ("user", "item")
    )
    item_vectors = np.load(tmp_path / "item_vectors.npy")
    assert ((item_vectors[:, 6:11] != 0).sum(1) == 2).all()
    scores = np.load(tmp_path / "user_vectors.npy").astype(float) @ item_vectors.T
    places = [(users.index(user), items.index(item), part) for user, item, part in rows]
    for user, item, part in places:
        if part != "test":
            scores[user, item] = -np.inf
    ranks = np.array([(scores[u] > scores[u, i]).sum() for u, i, part in places if part == "test"])
    assert trained["test"]["full"]["ndcg@10"] == pytest.approx(
        np.mean((ranks < 10) / np.log2(ranks + 2))
    )
    assert "--overwrite" in refusal(app, "export", folder / "run", "--out", tmp_path)


@pytest.mark.long
def test_another_process_and_hash_seed_save_the_same_bytes(folder, trained, tmp_path):
    command = [Path(sys.executable).with_name("protomf"), *training(folder, tmp_path), "--json"]
    settings = {"PYTHONHASHSEED": "123", "LANG": "C", "LC_ALL": "C"}
    finished = subprocess.run(command, capture_output=True, check=True, env=os.environ | settings)
    assert timeless(json.loads(finished.stdout)) == timeless(trained)
    assert (tmp_path / "run.json").read_bytes() == (folder / "run/run.json").read_bytes()


def test_a_run_is_replaced_only_when_asked_and_never_by_a_diverged_one(folder, copy):
    (copy / "notes.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in copy.iterdir()}
    (folder / "wild.toml").write_text((folder / "small.toml").read_text() + "\nlearning_rate = 1e6")
    assert "--overwrite" in refusal(app, *training(folder, copy))
    assert "diverged" in refusal(app, *training(folder, copy, "wild.toml"), "--overwrite")
    assert {path.name: path.read_bytes() for path in copy.iterdir()} == before

    run(app, *training(folder, copy), "--overwrite", "--seed", "1")
    assert load_run(copy).seed == 1
    assert sorted(path.suffix for path in copy.iterdir()) == [".json", ".safetensors", ".txt"]


def test_a_run_of_format_version_1_opens_whole():
    saved = load_run(Path(__file__).parent / "saved_runs/version-1")
    users, items = saved.vectors()
    np.testing.assert_allclose(items[:3] @ users[0], [-0.154726, -0.174481, -0.327954], atol=1e-5)
    assert float((users @ items.T).sum()) == pytest.approx(-41.9064, abs=1e-3)
    assert (saved.split.interactions, saved.split.train_age.sum()) == (170, 861)
    assert (saved.titles[0], saved.groups.under[-1]) == ("Título item-0", "minor-3")


def test_an_interrupted_save_leaves_the_earlier_run(copy, monkeypatch):
    earlier, move = load_run(copy), Path.replace
    changed = dataclasses.replace(earlier, titles=("t",) * 150, seed=5)

    def fail_at_the_manifest(source, target):
        if source.name == "run.json":
            raise OSError("No space left")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", fail_at_the_manifest)
    with pytest.raises(OSError, match="No space"):
        save_run(changed, copy, overwrite=True)
    assert (load_run(copy).seed, load_run(copy).titles) == (0, None)


@pytest.mark.parametrize(
    ("pattern", "change", "cause"),
    [
        ("*.safetensors", lambda content: content[:-9], "cut or damaged"),
        ("run.json", lambda content: content[:-9], "run.json is damaged"),
        ("run.json", lambda content: b"[]", "does not describe a run"),
        ("run.json", lambda content: content.replace(b'"version": ', b'"version": 9'), "Upgrade"),
    ],
)
def test_a_damaged_run_is_named(copy, pattern, change, cause):
    (path,) = copy.glob(pattern)
    path.write_bytes(change(path.read_bytes()))
    assert cause in refusal(app, "evaluate", copy)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--under Narnia", "Unknown group 'Narnia'"),
        ("--over NA", "both under- and over"),
        ("--group-by contry", "Did you mean 'country'"),
        ("--min-user 99", "Lower --min-user"),
        ("--min-rating 4", "no rating column"),
        ("--k-user 7", "6 user prototypes"),
        ("--model svd", "Valid: protomf, u-protomf"),
        ("--config nowhere.toml", "no file nowhere.toml"),
    ],
)
def test_bad_input_is_named_and_nothing_is_saved(folder, tmp_path, options, cause):
    assert cause in refusal(app, *training(folder, tmp_path / "run"), *options.split())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("epocs = 3", "mean 'epochs'"),
        ("\ndim = ", "bad.toml is not TOML"),
        ("min_user = 5", "as --min-user"),
        ("seed = 1", "as --seed"),
    ],
)
def test_a_bad_config_is_named(folder, tmp_path, content, cause):
    (folder / "bad.toml").write_text(content)
    assert cause in refusal(app, *training(folder, tmp_path, "bad.toml"))


def test_users_are_histories_unless_a_flag_or_a_file_says_otherwise(folder, trained, monkeypatch):
    assert trained["config"]["users"] == "history"
    earlier = Path(__file__).parent / "saved_runs/sweep-version-1/best.toml"
    (folder / "table.toml").write_text('Users = "table"')

    def stop(out, dataset, config, **_):
        raise InputError(config.users)

    monkeypatch.setattr(sys.modules["protomf_jax.cli.train"], "train_into", stop)
    for options, expected in [
        ((), "auto"),
        (("--users", "table"), "table"),
        (("--config", folder / "table.toml"), "table"),
        (("--config", folder / "table.toml", "--users", "history"), "history"),
        (("--config", earlier), "table"),
    ]:
        arguments = "train", folder / "log.csv", "--out", folder / "unused", *options
        assert refusal(app, *arguments) == f"Error: {expected}"


def test_python_and_the_preset_tuned_train_the_commands_default_model(folder, trained, tmp_path):
    sizes = {"dim": 8, "user_prototypes": 6, "item_prototypes": 5, "epochs": 3, "k_item": 2}
    expected = load_run(folder / "run")
    run(app, *training(folder, tmp_path), "--preset", "tuned")
    for found in (
        load_run(tmp_path),
        train(load_dataset(folder / "log.csv"), TrainConfig(**sizes)),
    ):
        assert (found.config, found.history) == (expected.config, expected.history)


def test_a_baseline_trains_names_its_settings_and_is_not_trained_again(folder, tmp_path):
    arguments = "train", folder / "log.csv", "--model", "ease", "--out", tmp_path
    assert "Kept recency 0, ridge " in run(app, *arguments).stdout
    assert "already finished" in run(app, *arguments, "--resume").stderr
    found = run_json(app, "evaluate", tmp_path)
    lists = load_run(tmp_path).rankings().top_items
    assert found["lists"]["coverage"] == pytest.approx(len(np.unique(lists)) / 150)
    assert {"mrr@10", "map@10", "precision@10"} <= set(found["test"]["full"])
    assert "already exists" in refusal(app, *arguments, "--resume", "--seed", 1)

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest

from consistency_jax import InputError
from protomf_jax import Checkpoints, Recommender, TrainConfig, load_run, synthetic_dataset, train
from protomf_jax.cli import app
from tests.commands import refusal, run, run_json

DATA = synthetic_dataset(users=60, items=130)
CONFIG = TrainConfig(model="mf", users="table", dim=4, epochs=4)
SAVED = Path(__file__).parent / "saved_runs/version-2"


def stopped_at(call, error):
    epochs = []

    def progress(epoch, *_):
        epochs.append(epoch)
        if len(epochs) == call:
            raise error

    return progress, epochs


@pytest.mark.parametrize(
    ("call", "error", "every", "next_epoch"),
    [
        (2, KeyboardInterrupt, 1e9, 3),
        (3, SystemError, 0, 4),
        (3, SystemError, 1e9, 1),
        (5, SystemError, 0, 2),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, call, error, every, next_epoch):
    options = {"refit": call > CONFIG.epochs, "checkpoints": Checkpoints(tmp_path, every=every)}
    with pytest.raises(error):
        train(DATA, CONFIG, **options, progress=stopped_at(call, error)[0])
    progress, epochs = stopped_at(None, None)
    resumed = train(DATA, CONFIG, **options, progress=progress)
    unbroken = train(DATA, CONFIG, refit=options["refit"])
    chex.assert_trees_all_equal(resumed.params, unbroken.params)
    assert (resumed.history, epochs[0]) == (unbroken.history, next_epoch)


def test_another_training_or_a_damaged_checkpoint_is_named(tmp_path):
    train(DATA, CONFIG, checkpoints=Checkpoints(tmp_path, every=0))
    with pytest.raises(InputError, match="its learning_rate is 0.04, not 0.1"):  # noqa: RUF043
        train(
            DATA, dataclasses.replace(CONFIG, learning_rate=0.1), checkpoints=Checkpoints(tmp_path)
        )
    # Orbax leaves some files that it never reads again, so all are changed.
    for path in tmp_path.glob("selection-*/**/d/*"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    with pytest.raises(InputError, match="selection-0000004 is damaged"):
        train(DATA, CONFIG, checkpoints=Checkpoints(tmp_path))


def test_a_folder_with_other_files_is_never_claimed(save):
    with pytest.raises(InputError, match=r"holds mine\.pt"):
        train(DATA, CONFIG, checkpoints=Checkpoints(save("x", "mine.pt").parent))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"user_prototypes": 3', '"user_prototypes": 5'),
        ('"model": "protomf"', '"model": "acf"'),
        ('"softmax"', '"new"'),
        ('"split_seed": 0', '"split_seed": null'),
        ('"history": [', '"history": [], "x": ['),
    ],
)
def test_a_manifest_that_does_not_fit_is_named(tmp_path, old, new):
    path = shutil.copytree(SAVED, tmp_path / "run") / "run.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        load_run(path.parent)


@pytest.mark.long
def test_the_command_loses_nothing_and_a_refit_has_no_test_figure(tmp_path, save, monkeypatch):
    rows = "".join(f"{u},{(u * i) % 17}\n" for u in range(1, 12) for i in range(6))
    out = tmp_path / "run"
    command = (
        "train",
        save("user,item\n" + rows),
        "--model",
        "mf",
        "--epochs",
        2,
        "--refit",
        "--out",
        out,
    )
    with monkeypatch.context() as patch:
        patch.setattr("protomf_jax.io.storage.save_run", lambda *_, **__: open(tmp_path))  # noqa: PTH123, SIM115
        refusal(app, *command)
    assert "--resume" in refusal(app, *command)
    assert "--resume" in refusal(app, "evaluate", out)
    result = run_json(app, *command, "--resume")
    assert (result["test"], result["validation"], result["data"]["parts"]["train"]) == (
        None,
        None,
        66,
    )
    assert len(list(out.iterdir())) == 2
    assert "already finished" in run(app, *command, "--resume").stderr
    assert "already exists" in refusal(app, *command, "--resume", "--seed", 1)
    assert "refitted" in refusal(app, "evaluate", out)
    run(app, "report", out)
    assert "gives no accuracy" in (out / "report.html").read_text("utf-8")


@pytest.mark.long
def test_a_model_saved_on_two_devices_serves_the_same_on_one(tmp_path):
    script = """
import dataclasses, sys, jax, numpy as np, protomf_jax as pm
run, mesh = pm.load_run(sys.argv[1]), jax.sharding.Mesh(np.array(jax.devices()), "rows")
users = jax.device_put(run.params.users, jax.NamedSharding(mesh, jax.P("rows")))
assert len(users.devices()) == 2
params = dataclasses.replace(run.params, users=users)
pm.save_run(dataclasses.replace(run, params=params), sys.argv[2])
"""
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script, SAVED, tmp_path], env=settings, check=True)
    assert Recommender.load(tmp_path).recommend().equals(Recommender.load(SAVED).recommend())


def test_a_run_of_format_version_2_opens_whole():
    saved = load_run(SAVED)
    users, items = saved.vectors()
    np.testing.assert_allclose(items[:3] @ users[0], [-0.02661, -0.57537, 0.13991], atol=1e-4)
    assert saved.split.fingerprint().startswith("3f18a327f788")
    assert (saved.split.kind, saved.user_groups.names) == ("point in time", ("F", "M"))
    assert (saved.titles[0], saved.groups.under, saved.config.k_item) == ("Título 0", ("g0",), 2)
    assert (saved.sources[0]["rows"], saved.versions["jax"], len(saved.history)) == (
        200,
        "0.10.2",
        2,
    )


def test_a_checkpoint_from_before_the_newer_settings_resumes(tmp_path):
    shutil.copytree(SAVED.with_name("checkpoint-version-1"), tmp_path / "state")
    progress, epochs = stopped_at(None, None)
    # A table was the default then.
    config, store = dataclasses.replace(CONFIG, users="auto"), Checkpoints(tmp_path / "state")
    resumed = train(DATA, config, checkpoints=store, progress=progress)
    assert (epochs, resumed.config.users, resumed.config.stop_on) == ([3, 4], "table", "ndcg")
    assert (np.diff([row["loss"] for row in resumed.history]) < 0).all()


def test_a_run_of_format_version_3_opens_with_its_offsets():
    saved = load_run(SAVED.with_name("version-3"))
    users, items = saved.vectors()
    np.testing.assert_array_equal(items[:, -1], saved.inclusion.offsets)
    assert (saved.config.inclusion_target, saved.config.catalogue) == ("minor-1=0.3", "sampled")
    known = (saved.split.train + saved.split.validation).toarray()
    lists = np.argsort(np.where(known, np.inf, -users @ items.T))[:, :10]
    assert saved.groups.membership.toarray()[lists, 2].mean() == pytest.approx(0.3, abs=0.005)

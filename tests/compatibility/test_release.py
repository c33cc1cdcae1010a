"""What was written against a release, or stored with it, keeps working.

`pin.py` wrote each folder here from the commit that names it. Never edit one.
"""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import consistency_jax as cj
import protomf_jax as pm
from tests.commands import parse, run_json

from . import scenario, surface
from .pin import STORED, command

RELEASE = Path(__file__).parent / "d4777bd"
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@functools.cache
def pinned(name):
    return json.loads((RELEASE / f"{name}.json").read_text("utf-8"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    scenario.write_inputs(tmp_path)
    for name in STORED:
        shutil.copytree(RELEASE / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def breaks(before, now):
    """Why a call that fitted the arguments `before` might not fit those of `now`."""
    kinds = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(before):
        new_place, new_kind, new_default = kinds.pop(name, (None, None, None))
        if new_kind is None:
            yield f"{name} is gone"
        elif kind in POSITIONAL and (new_place != place or new_kind not in POSITIONAL):
            yield f"{name} has moved"
        elif default not in ("required", new_default):
            yield f"{name} defaults to {new_default}, not {default}"
    for name, (_, kind, default) in kinds.items():
        if default == "required" and not kind.startswith("VAR"):
            yield f"{name} is new and required"


def test_the_check_of_arguments_notices_each_kind_of_break():
    before = surface.arguments(lambda a, b, c=1, *, d=2: None)
    assert not list(breaks(before, surface.arguments(lambda a, b=0, c=1, d=2, e=3: None)))
    assert list(breaks(before, surface.arguments(lambda b, a, c=2, *, e: None))) == [
        *("a has moved", "b has moved", "c defaults to 2, not 1"),
        *("d is gone", "e is new and required"),
    ]


def test_every_name_takes_its_arguments():
    now = surface.names()
    assert set(pinned("names")) - set(now) == set()
    found = {name: list(breaks(own, now[name])) for name, own in pinned("names").items() if own}
    assert {name: own for name, own in found.items() if own} == {}


def test_every_flag_stays_and_none_is_newly_required():
    now = surface.flags()
    for name, before in pinned("flags").items():
        changed = {flag for flag, kind in before.items() if now[name].get(flag) != kind}
        assert {
            f for f in changed if (before[f], now[name].get(f)) != ("required", "optional")
        } == set()
        assert {flag for flag, kind in now[name].items() if kind == "required"} <= set(before)


def test_the_manuals_commands_parse():
    assert len([parse(line) for line in pinned("lines")]) > 30


def assert_serves(folder, name, tolerance):
    found = scenario.served(folder)
    for key, expected in pinned("expected")[name].items():
        if key == "figures":
            own = {figure: found[key][figure] for figure in expected}
            assert own == pytest.approx(expected, abs=30 * tolerance, nan_ok=True)
        else:
            np.testing.assert_allclose(found[key], expected, tolerance, tolerance, err_msg=key)


@pytest.mark.long_after_first
@pytest.mark.parametrize("name", scenario.RUNS)
def test_a_stored_run_serves_the_same_and_saves_again(name, tmp_path):
    stored = json.loads((RELEASE / "runs" / name / "run.json").read_text("utf-8"))
    pm.save_run(run := pm.load_run(RELEASE / "runs" / name), tmp_path)
    assert stored["config"].items() <= vars(run.config).items()
    assert stored["data_fingerprint"] == run.split.fingerprint()
    assert_serves(tmp_path, name, 1e-3)


@pytest.mark.long
@pytest.mark.parametrize("name", scenario.UNFINISHED)
def test_a_stored_checkpoint_ends_as_the_releases_unbroken_run(folder, name):
    flags = f"{scenario.UNFINISHED[name]} --out unfinished/{name} --resume"
    assert command(f"protomf train {scenario.DATA} {flags}", run_json)["epochs"] == 3
    assert_serves(f"unfinished/{name}", name, 1e-3)


@pytest.mark.long
def test_a_stored_sweep_resumes_and_its_winner_trains(folder):
    command("protomf train log.csv --config sweep/best.toml --out best")
    best = min(pinned("expected")["sweep"], key=lambda row: -row["sampled_ndcg@10"])
    assert pm.load_run("best").evaluate("validation").full.ndcg == pytest.approx(
        best["full_ndcg@10"], abs=0.01
    )
    found = command("protomf sweep grid.toml --out sweep", run_json)
    assert found["resumed"] == 1
    for row, expected in zip(found["rows"], pinned("expected")["sweep"], strict=True):
        for name, value in expected.items():
            assert row[name] == (pytest.approx(value, 0.02) if isinstance(value, float) else value)


def test_a_stored_repair_and_export_open(folder):
    repair = cj.load_repair("repair/repaired.repair.safetensors")
    assert repair.steps
    np.testing.assert_allclose(
        repair(np.load("table.npy")), np.load("repair/repaired.npy"), atol=1e-4
    )
    users, items, split = pm.load_export("export")
    np.testing.assert_allclose(
        users[:3] @ items[:5].T, pinned("expected")["protomf"]["scores"], 1e-4
    )
    assert split.interactions == pm.load_run("runs/protomf").split.interactions


@pytest.mark.long
@pytest.mark.parametrize("line", scenario.COMMANDS)
def test_a_command_prints_every_key_that_it_did(folder, line):
    assert set(pinned("keys")[line]) - surface.json_keys(command(line, run_json)) == set()

"""One seed on 1, 3 and 4 CPU devices, and on two processes that meet on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from consistency_jax import audit
from protomf_jax import load_run
from tests.devices import collectives

WORK, PROTOMF = (
    [sys.executable, "-m", "tests.devices.work"],
    [sys.executable, "-c", "from protomf_jax.cli import app; app()"],
)


def start(arguments, devices=1):
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        map(str, arguments), env=settings, cwd=Path(__file__).parents[2], **pipes
    )


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=600) for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, (_, errors) in zip(processes, outputs, strict=True):
        assert process.returncode == 0, errors[-3000:]
    return [output for output, _ in outputs]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    finish(start([*WORK, out := tmp_path_factory.mktemp("alone")]))
    return json.loads((out / "figures.json").read_text())


@pytest.mark.long
def test_an_audit_on_three_devices_equals_one_on_one(tmp_path):
    np.save(
        table := tmp_path / "table.npy", rows := np.random.default_rng(0).integers(-3, 4, (101, 4))
    )
    program = f"""
import jax, numpy, consistency_jax.measure.audit as a
a.MOST_COPIED_BYTES = 0
print(a.audit(jax.random.key(0), numpy.load({str(table)!r}), 3, trials=50).estimate.value[0])"""
    process = start([sys.executable, "-c", program], devices=3)
    expected = audit(jax.random.key(0), rows, 3, trials=50).estimate.value[0]
    assert float(finish(process)[0]) == expected


@pytest.mark.long
@pytest.mark.parametrize(("processes", "devices"), [(1, 3), (1, 4), (2, 1)])
def test_results_do_not_depend_on_the_devices(alone, tmp_path, processes, devices):
    peers = [[address := free_address(), 0], [address, 1]] if processes == 2 else [[]]
    finish(*[start([*WORK, tmp_path, *own], devices) for own in peers])
    found = json.loads((tmp_path / "figures.json").read_text())
    for name in ("trials", "rows", "conditional", "catalog"):
        assert found[name] == alone[name]
    for name in ("train-whole", "train-sampled", "history-untimed", "history-timed", "sweep"):
        np.testing.assert_allclose(found[name], alone[name], atol=1e-3)
    assert (alone["share"], found["share"]) == (401, -(-401 // (processes * devices)))
    np.testing.assert_allclose(
        load_run(tmp_path / "sampled").vectors()[1], found["train-sampled"], atol=1e-5
    )


@pytest.mark.long
def test_a_sampled_step_has_a_handful_of_collectives_and_none_as_long_as_the_catalogue():
    (output,) = finish(start([sys.executable, "-m", "tests.devices.collectives"], devices=4))
    for sizes in json.loads(output).values():
        assert 1 <= len(sizes) <= 7
        assert sum(sizes) < collectives.ITEMS / 4


@pytest.mark.long
def test_a_process_that_loses_its_peer_says_so_and_the_run_resumes_alone(tmp_path):
    (config := tmp_path / "config.toml").write_text("patience = 1000")
    flags = [
        "--model",
        "mf",
        "--dim",
        4,
        "--catalogue",
        "sampled",
        "--epochs",
        40,
        "--config",
        config,
    ]
    train = ["train", "synthetic", *flags, "--checkpoint-every", 0, "--json", "--out"]
    cluster = ["--coordinator", free_address(), "--processes", 2, "--process-id"]
    leader, peer = (start([*PROTOMF, *cluster, n, *train, tmp_path / "run"]) for n in (0, 1))
    try:
        while not list(tmp_path.glob("run/training-state/selection-???????")):
            assert leader.poll() is None, leader.stderr.read()
            time.sleep(0.05)
        peer.kill()
        output, errors = leader.communicate(timeout=300)
    finally:
        leader.kill()
        peer.kill()
    assert (leader.returncode != 0, output) == (True, "")
    assert "lost its peers" in errors or "another task died" in errors
    finish(
        *[start([*PROTOMF, *train, tmp_path / name, "--resume"]) for name in ("run", "unbroken")]
    )
    resumed, unbroken = (load_run(tmp_path / name).params.items for name in ("run", "unbroken"))
    np.testing.assert_allclose(resumed, unbroken, atol=5e-3)


@pytest.mark.long
def test_sigterm_to_one_process_stops_both_with_a_checkpoint(tmp_path):
    (config := tmp_path / "config.toml").write_text("patience = 100000")
    (log := tmp_path / "log.csv").write_text(
        "user,item\n" + "".join(f"{n % 41},{n * n % 307}\n" for n in range(600))
    )
    train = ["train", log, "--model", "mf", "--dim", 4, "--epochs", 10**5, "--config", config]
    train += ["--checkpoint-every", 10**6, "--out", tmp_path / "run"]
    cluster = ["--coordinator", free_address(), "--processes", 2, "--process-id"]
    leader, peer = (start([*PROTOMF, *cluster, n, *train]) for n in (0, 1))
    try:
        assert any(" epochs " in line for line in peer.stderr)
        peer.terminate()
        assert (leader.wait(120), peer.wait(120)) == (130, 143)
    finally:
        leader.kill()
        peer.kill()
    assert len(list(tmp_path.glob("run/training-state/selection-???????"))) == 1
    assert not list(tmp_path.glob("run/**/.*"))

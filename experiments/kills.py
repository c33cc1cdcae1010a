"""Kill and terminate commands at random moments, and check that nothing is lost."""

import collections
import glob
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer

from protomf_jax import load_run

# Forking saves each command its imports. JAX has started no thread by then.
_PROCESSES = multiprocessing.get_context("forkserver")
_PRELOADED = [
    *("protomf_jax.cli", "protomf_jax.recommender", "consistency_jax.cli"),
    *("orbax.checkpoint", "duckdb", "pyarrow.csv", "pyarrow.dataset", "scipy.stats"),
]
_STOPS_PER_RESULT = 5


class Job(NamedTuple):
    """`{0}` is the number of one of two results, and `{1}` the folder."""

    line: str
    again: str
    """The flag that goes on after a stop."""
    result: Callable[[Path], object]
    sign: str
    """A new file of this pattern starts the wait for the signal."""
    longest_wait: float
    keeps_earlier: bool = True


def _vectors(folder: Path) -> bytes:
    return b"".join(vectors.tobytes() for vectors in load_run(folder).vectors())


def _files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def _swept(folder: Path) -> object:
    runs = [_vectors(path.parent) for path in sorted(folder.glob("runs/*/seed-*/run.json"))]
    return runs, _files(folder).get("results.csv")


_TRAIN = "protomf train log.csv --model mf --dim 8 --epochs 12 --seed {0} --out {1}"
JOBS = {
    "training": Job(
        f"{_TRAIN} --checkpoint-every 0", "--resume", _vectors, "training-state/*-*", 0.1
    ),
    "saving a run": Job(_TRAIN, "--resume", _vectors, ".writing-*", 0.004),
    # Its --overwrite deletes the earlier runs, as documented.
    "sweep": Job(
        "protomf sweep grid.toml --seed {0} --out {1}", "", _swept, "runs/*/*", 0.05, False
    ),
    "repair": Job(
        "consistency repair table-{0}.npy --k 3 --using center --out {1}/table.npy",
        *("--overwrite", _files, ".writing-*", 0.02),
    ),
    "export": Job(
        "protomf export training-{0} --out {1}", "--overwrite", _files, ".writing-*", 0.03
    ),
}


def main(kills: int = 100, terminations: int = 20, seed: int = 0) -> dict[str, int]:
    """Each command replaces an earlier result, and is started again until it ends."""
    _PROCESSES.set_forkserver_preload(_PRELOADED)
    rng, counts = np.random.default_rng(seed), collections.Counter[str]()
    signals = [signal.SIGKILL] * kills + [signal.SIGTERM] * terminations
    with tempfile.TemporaryDirectory() as name:
        _write_inputs(root := Path(name), rng)
        for number, (kind, job) in enumerate(JOBS.items()):
            own = rng.permutation(signals[number :: len(JOBS)]).tolist()
            counts.update(f"{kind}, {sent}" for sent in _stopped(root, kind, job, own, rng))
            typer.echo(f"So far: {dict(counts)}", err=True)
    print(f"After each of {counts.total()} stops the result was whole, and ended as if unbroken.")
    return dict(counts)


def _stopped(root: Path, kind: str, job: Job, signals: list[int], rng: Any) -> list[str]:
    """Send each signal to a command that is still running, and return their names."""
    stem, sent = kind.split()[0], list[str]()
    for number in range(2):
        _finish(root, job.line.format(number, f"{stem}-{number}"))
    expected = [job.result(root / f"{stem}-{number}") for number in range(2)]
    _finish(root, job.line.format(current := 0, stem))
    while signals:
        line, flag = job.line.format(current := 1 - current, stem), "--overwrite"
        for _ in range(min(_STOPS_PER_RESULT, len(signals))):
            litter, before = _litter(root), _signs(root / stem, job)
            (process := _PROCESSES.Process(target=_run, args=(root, f"{line} {flag}"))).start()
            while process.is_alive() and _signs(root / stem, job) <= before:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, job.longest_wait))
            if process.is_alive() and process.pid:
                os.kill(process.pid, signals[-1])
            process.join()
            if process.exitcode == 0:
                break
            if process.exitcode not in (-signals[-1], 128 + signals[-1]):
                raise SystemExit(f"{line} {flag} ended with status {process.exitcode}.")
            sent.append(signal.Signals(signals.pop()).name)
            if sent[-1] == "SIGTERM" and (left := _litter(root) - litter):
                raise SystemExit(f"SIGTERM left {left} behind.")
            if job.result(root / stem) not in expected and job.keeps_earlier:
                raise SystemExit(f"{sent[-1]} changed the result of {line}.")
            flag = job.again
        else:
            _finish(root, f"{line} {flag}")
        if job.result(root / stem) != expected[current]:
            raise SystemExit(f"After its stops, {line} differs from an unbroken one.")
    return sent


def _signs(folder: Path, job: Job) -> set[str]:
    """`Path.glob` would fail on a folder that the command deletes meanwhile."""
    return set(glob.glob(job.sign, root_dir=folder))  # noqa: PTH207


def _litter(root: Path) -> set[Path]:
    return {*root.rglob(".*"), *root.rglob("*-tmp*"), *(root / "scratch").iterdir()}


def _finish(root: Path, line: str) -> None:
    (process := _PROCESSES.Process(target=_run, args=(root, line))).start()
    process.join()
    if process.exitcode:
        raise SystemExit(f"{line} failed:\n{(root / 'output.txt').read_text()}")


def _run(root: Path, line: str) -> None:
    from consistency_jax.cli import app as consistency
    from protomf_jax.cli import app as protomf

    os.chdir(root)
    tempfile.tempdir = str(root / "scratch")
    with Path("output.txt").open("w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    program, *arguments = line.split()
    (protomf if program == "protomf" else consistency)(arguments)


def _write_inputs(root: Path, rng: np.random.Generator) -> None:
    (root / "scratch").mkdir()
    pairs = rng.integers([60, 150], size=(900, 2))
    np.savetxt(root / "log.csv", pairs, "%d", ",", header="user,item", comments="")
    rates = [0.01 * n for n in range(1, 13)]
    grid = f'data = "log.csv"\nmodel = "mf"\ndim = 8\nepochs = 2\nlearning_rate = {rates}\n'
    (root / "grid.toml").write_text(grid)
    for number in range(2):
        np.save(root / f"table-{number}.npy", np.float32(rng.normal(1, size=(300, 8))))


if __name__ == "__main__":
    typer.run(main)

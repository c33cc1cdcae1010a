"""Kill `protomf train` at random moments, and check that nothing is lost."""

import collections
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from protomf_jax import load_run


def main(kills: int = 20, seed: int = 0) -> dict[str, int]:
    """Every training replaces an earlier run, and is resumed until it ends.

    Two kills in three fall into training, most of which is checkpointing here. The third follows
    the first sign of the final save.
    """
    rng, moments = np.random.default_rng(seed), collections.Counter[str]()
    with tempfile.TemporaryDirectory() as name:
        out, unbroken = Path(name, "run"), Path(name, "unbroken")
        for number in range(2):
            _start(unbroken / str(number), number).wait()
        expected = [_scores(unbroken / str(number)) for number in range(2)]
        _start(out, current := 0).wait()
        while moments.total() < kills:
            current, flags = 1 - current, ["--overwrite"]
            for in_save in (False, False, True):
                process, flags = _start(out, current, *flags), ["--resume"]
                _wait_for_writing(process, out, in_save)
                time.sleep(rng.uniform(0, 0.004 if in_save else 0.5))
                if process.poll() is None:
                    process.kill()
                    moments["saving" if in_save else "training"] += 1
                process.wait()
                if _scores(out) not in expected:
                    raise SystemExit("A kill changed the saved run.")
            if _start(out, current, "--resume").wait() or _scores(out) != expected[current]:
                raise SystemExit("A resumed run differs from an unbroken one.")
            typer.echo(f"Kills so far: {dict(moments)}", err=True)
    print(f"After each of {moments.total()} kills the run opened, and it resumed to the same bits.")
    return dict(moments)


def _start(out: Path, seed: int, *flags: str) -> subprocess.Popen:
    line = [str(Path(sys.executable).with_name("protomf")), "train", "synthetic", "--model", "mf"]
    line += ["--epochs", "8", "--checkpoint-every", "0", "--seed", str(seed), "--out", str(out)]
    return subprocess.Popen([*line, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _wait_for_writing(process: subprocess.Popen, out: Path, in_save: bool) -> None:
    pattern = ".writing-*" if in_save else "training-state/selection-???????"
    before = set(out.glob(pattern))
    while process.poll() is None and set(out.glob(pattern)) <= before:
        time.sleep(0.001)


def _scores(folder: Path) -> bytes:
    return b"".join(vectors.tobytes() for vectors in load_run(folder).vectors())


if __name__ == "__main__":
    typer.run(main)

"""Run every benchmark on the devices that JAX finds: python -m experiments.benchmarks."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from .. import markdown
from ..records import write_text

# DATA stands for the folder of data sets, and RUN for a run that this command trains.
_BENCHMARKS = {
    "audit": "audit resident",
    "audit-gowalla": "audit resident --table DATA/embeddings/gowalla_als.npy --trials 1000 "
    "--rounds 3 --pure",
    "audit-streamed": "audit streamed",
    "search": "search",
    "epochs": "epochs",
    "tolerance": "tolerance DATA/embeddings/gowalla_als.npy",
    "queries": "queries DATA",
    "simulation": "simulation",
    "training": "training DATA/ml-1m",
    "baselines": "baselines DATA",
    "sweeps": "sweeps DATA/ml-1m --epochs 1",
    "serving": "serving RUN",
    "reading": "reading",
    "step": "catalogues step",
    "large": "catalogues command",
    "growth": "catalogues growth",
    "many-users": "catalogues command --users 1000000 --items 200 --interactions 5000000 "
    "--kind history",
    "gowalla": "catalogues gowalla DATA",
    "lfm-2b": "catalogues command --users 15258 --items 4082530 --interactions 30000000 --dim 64",
}


def main(
    data: Annotated[
        Path | None, typer.Option(help="Without it, those on real data are left out.")
    ] = None,
    only: Annotated[str | None, typer.Option(help=f"Some of {','.join(_BENCHMARKS)}.")] = None,
    out: Path = Path("runs/benchmarks.md"),
) -> None:
    """Write a Markdown table, which grows as each benchmark ends."""
    names, rows, failed = only.split(",") if only else list(_BENCHMARKS), [], False
    if unknown := set(names) - set(_BENCHMARKS):
        raise typer.BadParameter(f"Unknown benchmark {min(unknown)!r}.")
    for name in names:
        typer.echo(f"Running {name}", err=True)
        module, *words = _BENCHMARKS[name].split()
        if data is None and any(word.startswith(("DATA", "RUN")) for word in words):
            lines = ["Left out: it needs --data"]
        else:
            run = out.with_name("benchmark-run")
            if "RUN" in words:
                program = "-c", "from protomf_jax.cli import app; app()", "train", f"{data}/ml-1m"
                _output(*program, "--epochs", "1", "--out", str(run), "--overwrite")
            words = [str(run) if w == "RUN" else w.replace("DATA", str(data), 1) for w in words]
            lines = _output("-m", f"{__package__}.{module}", *words)
            failed |= lines[-1].startswith("Failed")
        rows += [(name, *line.partition(": ")[::2]) for line in lines]
        write_text(out, markdown.table(("Benchmark", "Case", "Result"), rows) + "\n")
    typer.echo(out.read_text(encoding="utf-8"))
    raise typer.Exit(int(failed))


def _output(*arguments: str) -> list[str]:
    """Each in a process of its own, which leaves an accelerator's memory to its children."""
    settings = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    done = subprocess.run(
        [sys.executable, *arguments], stdout=subprocess.PIPE, text=True, env=settings
    )
    return done.stdout.splitlines() + [f"Failed: status {done.returncode}"] * bool(done.returncode)


if __name__ == "__main__":
    typer.run(main)

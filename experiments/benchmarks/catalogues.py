"""Training on a sampled catalogue: a whole command, a step at several sizes, and Gowalla."""

import dataclasses
import functools
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np
import typer

from consistency_jax.common.margins import estimated
from protomf_jax import TrainConfig, TrainingData, evaluate, synthetic_dataset

from .. import datasets
from ..implicit_export import implicit_als
from .clocks import Finished, describe_machine, matmul_rate, run_command, seconds

app = typer.Typer()


@app.command()
def command(
    users: int = 15_000,
    items: int = 400_000,
    interactions: int = 3_000_000,
    dim: int | None = None,
    kind: str = "table",
) -> None:
    """One epoch of `protomf train` from a Parquet file, with its evaluation. `kind` is of users."""
    rates, done = matmul_rate(), _one_epoch(users, items, interactions, dim, kind)
    rate, data = (rates + matmul_rate()) / 2, done.result["data"]
    print(describe_machine(rate))
    print(
        f"{data['users']:,} × {data['items']:,}, {data['interactions']:,} interactions, "
        f"d = {done.result['config']['dim']}: {done.seconds:.0f} s, the time of "
        f"{done.seconds * rate / 1e12:.1f} TFLOP; peak memory {done.peak_bytes / 1e9:.2f} GB"
    )
    speed = data["parts"]["train"] / done.training_seconds
    print(f"Its training, with compilation and validation: {speed:,.0f} interactions a second")


@app.command()
def growth(
    users: int = 10_000, items: int = 40_000, interactions: int = 500_000, kind: str = "table"
) -> None:
    """That command at ten times the users, the items and the pairs in turn, at one width.

    Each multiplies the work by ten at most, so no ratio should pass 10.
    """
    usual = {"users": users, "items": items, "interactions": interactions}
    base = _one_epoch(**usual, dim=64, kind=kind)
    print(f"The usual size: {base.seconds:.0f} s; peak memory {base.peak_bytes / 1e9:.2f} GB")
    for name, size in usual.items():
        done = _one_epoch(**usual | {name: 10 * size}, dim=64, kind=kind)
        print(
            f"Ten times the {name}: {done.seconds / base.seconds:.1f} × the time; "
            f"{done.peak_bytes / base.peak_bytes:.1f} × the memory"
        )


def _one_epoch(users: int, items: int, interactions: int, dim: int | None, kind: str) -> Finished:
    with tempfile.TemporaryDirectory() as folder:
        sizes = "--users", users, "--items", items, "--interactions", interactions
        log, writer = Path(folder, "log.parquet"), "experiments.long_tailed"
        subprocess.run([sys.executable, "-m", writer, log, *map(str, sizes)], check=True)
        flags = ["--epochs", 1, "--users", kind, *(["--dim", dim] if dim else [])]
        return run_command("protomf", "train", log, "--out", Path(folder, "run"), *flags)


@app.command()
def step(dim: int = 64) -> None:
    """A warm step, with the item table padded to several sizes."""
    split = synthetic_dataset(users=500, items=50_000, interactions=400_000).split()
    config = TrainConfig(users="table", dim=dim, catalogue="sampled").for_split(split)
    key = jax.random.key(0)
    trainer, data, hyper = config.trainer(), config.training_data(split), config.hyperparameters()
    advance, row = jax.jit(trainer.step, donate_argnums=1), data.shuffle(key)[0]
    print(describe_machine(matmul_rate()))
    for factor in (1, 8, 80):
        wider = _spread_out(data, factor)
        states = [jax.jit(trainer.init)(key, wider)]

        def once(data: object = wider, states: list = states) -> object:
            states[0] = advance(key, states[0], data, row, hyper)[0]
            return states[0]

        compilation = seconds(once)
        print(
            f"A step at {wider.items:,} items: {1e3 * seconds(once, 15):.1f} ms; "
            f"compiled in {compilation:.1f} s"
        )


def _spread_out(data: Any, factor: int) -> TrainingData:
    """The same batches, on every `factor`-th row of a larger catalogue."""
    ends, counts = (np.repeat(own, factor) for own in (data.sampler.item_ends, data.item_counts))
    histories = data.histories._replace(items=data.histories.items * factor)
    layout = dataclasses.replace(data.layout, histories=histories)
    sampler = dataclasses.replace(data.sampler, item_ends=ends)
    return jax.device_put(
        dataclasses.replace(data, layout=layout, sampler=sampler, item_counts=counts)
    )


@app.command()
def gowalla(data: Path, seed: int = 0) -> None:
    """The default model on the fixed split, beside implicit's ALS."""
    split, rate = datasets.load("gowalla", data).split(), matmul_rate()
    with tempfile.TemporaryDirectory() as folder:
        done = run_command("protomf", "train", data / "gowalla", "--out", folder, "--seed", seed)
    own = done.result["test"]["full"]
    print(describe_machine(rate))
    print(
        f"ProtoMF on Gowalla: Recall@20 "
        f"{estimated(own['recall@20'], own['recall@20_stderr'], '.4f')}; "
        f"trained in {done.training_seconds:.0f} s, whole command {done.seconds:.0f} s"
    )
    if find_spec("implicit"):
        fit = functools.cache(lambda: implicit_als(split, factors=128, l2=30, alpha=20))
        taken, found = seconds(fit), evaluate(*fit(), split).figures()
        print(f"implicit's ALS: Recall@20 {found['full_recall@20']:.4f}; fitted in {taken:.0f} s")


if __name__ == "__main__":
    app()

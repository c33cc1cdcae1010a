"""Training against the matmul rate and implicit's ALS."""

import dataclasses
import functools
import statistics
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import typer

from protomf_jax import (
    Dataset,
    Run,
    Split,
    TrainConfig,
    TrainingData,
    TrainState,
    evaluate,
    fit,
    load_dataset,
)

from ..implicit_export import implicit_als
from .clocks import describe_machine, matmul_rate, run_command, seconds

_ROUNDS, _LOOKS_AN_EPOCH = 5, 10


def epoch_operations(config: TrainConfig, data: TrainingData) -> float:
    """Matmul operations of an epoch's steps: one product forward and two backward for each."""
    assert config.dim and config.user_prototypes and config.item_prototypes
    width = config.user_prototypes + config.item_prototypes
    scores = data.users * data.items * width
    towers = (data.users + data.steps * data.items) * config.dim * width
    return 3 * 2 * (scores + towers)


def warm_epoch(config: TrainConfig, data: TrainingData) -> tuple[Callable[[], object], float]:
    """An epoch with its validation, ready to call, and the time that it took to compile."""
    trainer, key = config.trainer(), jax.random.key(0)
    state = jax.jit(trainer.init)(key, data)
    epoch = functools.partial(jax.jit(trainer.epoch), key, state, data, config.hyperparameters())
    return epoch, seconds(epoch) - seconds(epoch)


def race_als(dataset: Dataset) -> None:
    """The default model, warm, until it passes an ALS that was tuned for MovieLens-1M."""
    split, (init_key, key) = dataset.split(), jax.random.split(jax.random.key(0))
    als = functools.cache(lambda: implicit_als(split, factors=128, l2=60, alpha=10))
    theirs, goal = seconds(als), evaluate(*als(), split, part="validation")
    config = TrainConfig().for_split(split)
    hyper, data = config.hyperparameters(), config.training_data(split)
    trainer = config.trainer()
    init, step = jax.jit(trainer.init), jax.jit(trainer.step)
    shuffle = jax.jit(TrainingData.shuffle)
    states, rows = [init(init_key, data)], np.asarray(shuffle(data, key))
    keys = list(jax.random.split(key, len(rows)))

    def advance(first: int, count: int) -> TrainState:
        for own, row in list(zip(keys, rows, strict=True))[first : first + count]:
            states[0] = step(own, states[0], data, row, hyper)[0]
        return states[0]

    jax.block_until_ready(step(key, states[0], data, rows[0], hyper))
    ours = seconds(lambda: (config.training_data(split), init(init_key, data), shuffle(data, key)))
    for first in range(0, data.steps, stride := max(1, data.steps // _LOOKS_AN_EPOCH)):
        ours += seconds(functools.partial(advance, first, stride))
        run = Run.from_training(dataset, split, config, 0, 0, states[0].params, 0, [])
        found = run.evaluate("validation")
        if found.sampled.ndcg >= goal.sampled.ndcg and found.full.ndcg >= goal.full.ndcg:
            break
    scores = "validation NDCG@10 {0.sampled.ndcg:.3f} sampled, {0.full.ndcg:.3f} full".format
    print(f"implicit's ALS, fitting alone: {theirs:.1f} s; {scores(goal)}")
    print(
        f"The default model, after {min(first + stride, data.steps)} of an epoch's {data.steps} "
        f"steps: {ours:.1f} s, {ours / theirs:.2f} × that; {scores(found)}"
    )


def table_epochs(split: Split, k: int = 25) -> None:
    config = TrainConfig(users="table").for_split(split)
    batches = config.training_data(split)
    plain, compilation = warm_epoch(config, batches)
    filtered, _ = warm_epoch(dataclasses.replace(config, k_user=k, k_item=k), batches)
    # Taking turns lets all three see the same machine.
    rounds = [(matmul_rate(), seconds(plain, 3), seconds(filtered, 3)) for _ in range(_ROUNDS)]
    rate, epoch, masked = map(statistics.median, zip(*rounds, strict=True))
    operations = epoch_operations(config, batches)
    print(
        f"Warm epoch: {epoch:.3f} s for {operations / 1e9:.1f} GFLOP, "
        f"{operations / epoch / rate:.0%} of a rate of {rate / 1e9:.0f}; "
        f"compiled in {compilation:.1f} s"
    )
    print(f"With hard K-filtering at k = {k}: {masked:.3f} s, {masked / epoch - 1:+.0%}")


def published_epoch(split: Split) -> None:
    config, key = TrainConfig(preset="published-ml-1m").for_split(split), jax.random.key(0)
    data, hyper = config.training_data(split), config.hyperparameters()
    epochs = functools.partial(fit, key, config.trainer(), data, hyper)
    epochs(stop_after=1)
    before, taken = matmul_rate(), seconds(lambda: epochs(stop_after=1)[0])
    rate = (before + matmul_rate()) / 2
    print(
        f"An epoch of the published recipe: {taken:.1f} s, the time of "
        f"{taken * rate / 1e12:.2f} TFLOP at a rate of {rate / 1e9:.0f}"
    )


def whole_command(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        whole, rate = run_command("protomf", "train", data, "--out", folder), matmul_rate()
    print(
        f"The whole command: {whole.seconds:.1f} s, the time of {whole.seconds * rate / 1e12:.1f} "
        f"TFLOP; peak memory {whole.peak_bytes / 1e9:.2f} GB; "
        f"validation NDCG@10 {whole.result['validation']['sampled']['ndcg@10']:.3f}"
    )


def main(data: Path, only: str = "table,published,als,command") -> None:
    """Time a table's epoch, the published recipe, the race with ALS and the default command."""
    dataset = load_dataset(data)
    split = dataset.split()
    parts: dict[str, Callable[[], object]] = {
        "table": lambda: table_epochs(split),
        "published": lambda: published_epoch(split),
        "als": lambda: race_als(dataset) if find_spec("implicit") else None,
        "command": lambda: whole_command(data),
    }
    if unknown := set(only.split(",")) - set(parts):
        raise typer.BadParameter(f"Unknown part {min(unknown)!r}. Valid: {', '.join(parts)}.")
    print(describe_machine(matmul_rate()))
    for name in only.split(","):
        parts[name]()


if __name__ == "__main__":
    typer.run(main)

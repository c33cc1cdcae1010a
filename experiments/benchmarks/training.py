"""Training against the matmul rate and implicit's ALS."""

import dataclasses
import functools
import math
import statistics
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import jax
import typer

from protomf_jax import Split, TrainConfig, TrainingData, evaluate, leave_one_out, load_dataset

from ..implicit_export import implicit_als
from .clocks import describe_machine, matmul_rate, run_command, seconds

_ROUNDS = 9


def epoch_operations(config: TrainConfig, data: TrainingData) -> float:
    """Matmul operations of an epoch's steps: one product forward and two backward for each."""
    assert config.dim and config.user_prototypes and config.item_prototypes
    width = config.user_prototypes + config.item_prototypes
    scores = data.users * data.items * width
    towers = (data.users + data.steps * data.items) * config.dim * width
    return 3 * 2 * (scores + towers)


def warm_epoch(config: TrainConfig, data: TrainingData) -> tuple[Callable[[], object], float]:
    """An epoch with its validation, ready to call, and the time that it took to compile."""
    trainer, key = config.trainer().for_values(config.hyperparameters()), jax.random.key(0)
    state = jax.jit(trainer.init)(key, data)
    epoch = functools.partial(jax.jit(trainer.epoch), key, state, data, config.hyperparameters())
    return epoch, seconds(epoch) - seconds(epoch)


def fit_als(split: Split) -> tuple[float, float]:
    """Seconds and validation NDCG@10 of an ALS whose settings were tuned for MovieLens-1M."""
    fit = functools.partial(implicit_als, split, factors=128, l2=60, alpha=10)
    found = evaluate(*fit(), split, part="validation")
    return seconds(fit), found.sampled.ndcg


def main(data: Path, k: int = 25) -> None:
    """Time a table's epoch, also with K-filtering; the default command; the published recipe."""
    split = leave_one_out(load_dataset(data).interactions)
    config = TrainConfig().for_split(split)
    batches = config.training_data(split)
    plain, compilation = warm_epoch(config, batches)
    filtered, _ = warm_epoch(dataclasses.replace(config, k_user=k, k_item=k), batches)
    # Taking turns lets all three see the same machine.
    rounds = [(matmul_rate(), seconds(plain, 3), seconds(filtered, 3)) for _ in range(_ROUNDS)]
    rate, epoch, masked = map(statistics.median, zip(*rounds, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        whole = run_command("protomf", "train", data, "--out", folder)
    als_seconds, als_ndcg = fit_als(split) if find_spec("implicit") else (math.nan, math.nan)
    recipe = TrainConfig(preset="published-ml-1m").for_split(split)
    published = seconds(warm_epoch(recipe, recipe.training_data(split))[0])

    operations, ndcg = epoch_operations(config, batches), whole.result["validation"]["sampled"]
    print(describe_machine(rate))
    print(
        f"Warm epoch: {epoch:.3f} s for {operations / 1e9:.1f} GFLOP, "
        f"{operations / epoch / rate:.0%} of the matmul rate; compiled in {compilation:.1f} s"
    )
    print(f"With hard K-filtering at k = {k}: {masked:.3f} s, {masked / epoch - 1:+.0%}")
    print(
        f"The whole command: {whole.seconds:.1f} s, the time of {whole.seconds * rate / 1e12:.1f} "
        f"TFLOP; peak memory {whole.peak_bytes / 1e9:.2f} GB; "
        f"validation NDCG@10 {ndcg['ndcg@10']:.3f}"
    )
    print(
        f"An epoch of the published recipe: {published:.1f} s, "
        f"the time of {published * rate / 1e12:.2f} TFLOP"
    )
    print(
        f"implicit's ALS, fitting alone: {als_seconds:.1f} s, {als_seconds / whole.seconds:.2f} × "
        f"our whole command; validation NDCG@10 {als_ndcg:.3f}"
    )


if __name__ == "__main__":
    typer.run(main)

"""A sweep of 16 settings against the same runs in turn."""

import dataclasses
import functools
from pathlib import Path

import jax
import typer

from protomf_jax import TrainConfig, fit, leave_one_out, load_dataset, sweep

from .clocks import describe_machine, matmul_rate, seconds

_SETTINGS = 16


def main(data: Path, epochs: int = 3) -> None:
    """Time 16 learning rates on DATA, one lane at a time and vmapped, each after compilation."""
    split = leave_one_out(load_dataset(data).interactions)
    config = TrainConfig(users="table", epochs=epochs).for_split(split)
    trainer, batches, hyper = (
        config.trainer(),
        config.training_data(split),
        config.hyperparameters(),
    )
    keys = jax.random.split(jax.random.key(0), _SETTINGS)
    rates = jax.numpy.geomspace(0.01, 0.08, _SETTINGS)

    def in_turn(count: int) -> list:
        return [
            fit(key, trainer, batches, dataclasses.replace(hyper, learning_rate=rate))[0]
            for key, rate in zip(keys[:count], rates.tolist(), strict=False)
        ]

    compilation = seconds(lambda: in_turn(1)) - seconds(lambda: in_turn(1))
    alone = seconds(lambda: in_turn(_SETTINGS), 3)
    print(describe_machine(matmul_rate()))
    print(f"In turn: {alone:.1f} s, and {compilation:.1f} s to compile")
    for at_once in (1, 4, _SETTINGS):
        program = jax.jit(functools.partial(sweep, trainer, at_once=at_once))
        arguments = keys, batches, hyper, {"learning_rate": rates}
        compilation = seconds(lambda: program.lower(*arguments).compile())  # noqa: B023
        taken = seconds(functools.partial(program, *arguments), 3)
        print(
            f"Sweep, {at_once} at once: {taken:.1f} s, {taken / alone:.2f} × in turn, "
            f"and {compilation:.1f} s to compile"
        )


if __name__ == "__main__":
    typer.run(main)

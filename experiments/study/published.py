"""The main comparison under the paper's own recipe. All runs train as lanes of one program."""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd
import typer

from protomf_jax import Evaluation, Hyperparameters, TrainConfig, TrainState, encode, evaluate

from . import plan
from .bench import QUICK_SIZES, Bench
from .table_1 import differences

_MODELS = (plan.BASELINE, *plan.EXTENSIONS)
_KNOBS = ("k_user", "k_item", "spread_user", "spread_item")


def run(bench: Bench) -> None:
    """Write each run's test figures as it ends, and the paired differences after the last."""
    preset = "published-ml-1m" if bench.name == "ml-1m" else "published-lastfm"
    settings: plan.Settings = {"preset": preset, **(QUICK_SIZES if bench.quick else {})}
    chosen, split = bench.chosen(), bench.dataset.split()
    config = TrainConfig(**settings).for_split(split)
    lanes = list(itertools.product(_MODELS, plan.GRID_SEEDS))
    knobs = [{name: float(chosen[model][name]) for name in _KNOBS} for model, _ in lanes]
    served = jax.jit(encode, static_argnums=0)

    arms: dict[str, dict[int, Evaluation]] = {model: {} for model in _MODELS}
    rows = {}
    for lane, state in _trained(bench, config, [seed for _, seed in lanes], knobs):
        model, seed = lanes[lane]
        if state.diverged:
            typer.echo(f"{model} diverged with seed {seed}, and is left out.", err=True)
            continue
        hyper = dataclasses.replace(config.hyperparameters(), **knobs[lane])  # type: ignore[arg-type]
        users, items = served(config.trainer().model, state.best_params, hyper)
        found = evaluate(users.vectors, items.vectors, split, groups=bench.dataset.groups)
        arms[model][seed] = found
        rows[lane] = {
            **{"model": model, "seed": seed, **knobs[lane]},
            **{"epochs": int(state.epochs), "best_epoch": int(state.best_epoch)},
            "cut_short": not config.trainer().is_finished(state),
            "validation_hr@10": float(state.best_score),
            **found.figures(),
        }
        bench.write("published", pd.DataFrame(rows[own] for own in sorted(rows)))
    bench.write("published-differences", differences(arms))


def _trained(
    bench: Bench, config: TrainConfig, seeds: list[int], knobs: list[dict[str, float]]
) -> Iterator[tuple[int, TrainState]]:
    """Each lane's last state, as `fit` would leave it. The host looks in once an epoch."""
    start, data = time.monotonic(), config.training_data(bench.dataset.split())
    varied = {n: jnp.array([own[n] for own in knobs]) for n in _KNOBS}
    # A knob that no lane turns stays a plain number, so that its work is left out.
    varied = {n: values for n, values in varied.items() if (values != plan.KNOBS[n]).any()}
    trainer = config.trainer()

    def hyper(values: dict[str, Any]) -> Hyperparameters:
        return dataclasses.replace(config.hyperparameters(), **values)

    def advance(key: jax.Array, state: TrainState, values: dict, data: Any) -> tuple:
        state = trainer.for_values(hyper(values)).epoch(key, state, data, hyper(values))[0]
        return state, trainer.is_finished(state)

    init_keys, keys = jnp.stack([jax.random.split(jax.random.key(seed)) for seed in seeds], 1)
    states = jax.jit(jax.vmap(trainer.init, (0, None)))(init_keys, data)
    epoch, running = jax.jit(jax.vmap(advance, (0, 0, 0, None))), set(range(len(seeds)))
    for number in itertools.count(1):
        states, is_finished = epoch(keys, states, varied, data)
        is_finished, spent = jax.device_get(is_finished), time.monotonic() - start
        typer.echo(f"Epoch {number} of {len(running)} runs ended at {spent:.0f} s", err=True)
        is_cut = number == bench.most_epochs or spent > bench.most_seconds
        if ended := sorted(lane for lane in running if is_finished[lane] or is_cut):
            on_host = jax.device_get(states)
            for lane in ended:
                yield lane, jax.tree.map(lambda leaf, lane=lane: leaf[lane], on_host)
        if not (running := running - set(ended)):
            return

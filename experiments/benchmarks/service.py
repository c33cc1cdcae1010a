"""A process that serves and updates for a long time."""

import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import psutil
import typer

from protomf_jax import Recommender, load_dataset

from .clocks import describe_machine, matmul_rate, seconds

app, _DAY = typer.Typer(), 86_400
_COMPILED: list[str] = []


@jax.monitoring.register_event_duration_secs_listener
def _count(event: str, duration_secs: float, **_: str | int) -> None:
    if event.endswith("backend_compile_duration"):
        _COMPILED.append(event)


@app.command()
def requests(run: Path, count: int = 500) -> None:
    """Known and new users, with drawn `top`, `only`, `block` and lengths of history."""
    model, rng, times = Recommender.load(run), np.random.default_rng(0), []
    users, items = (np.array(ids) for ids in (model.run.split.user_ids, model.run.split.item_ids))
    warming, before = seconds(model.warm_up), len(_COMPILED)

    def some(most: int) -> list[str]:
        return rng.choice(items, int(most ** rng.random()), replace=False).tolist()

    for number in range(count):
        asked = {"users": rng.choice(users)} if number % 2 else {"history": some(500)}
        asked |= [{}, {"only": some(len(items))}, {"block": some(500)}][number % 3]
        top, start = int(rng.integers(1, 101)), time.perf_counter()
        model.recommend(**asked, top=top)
        times.append(1000 * (time.perf_counter() - start))
    median, slow = np.percentile(times, [50, 99])
    print(f"Warm-up: {warming:.1f} s; then {len(_COMPILED) - before} compilations")
    print(f"{count} requests: median {median:.1f} ms, 99th percentile {slow:.1f} ms")
    print(describe_machine(matmul_rate()))


@app.command()
def updates(run: Path, days: int = 200) -> None:
    """Each day has 20 to 200 plays by up to 20 users, one of them new, and one new item."""
    model, rng, process, rows = (
        Recommender.load(run),
        np.random.default_rng(0),
        psutil.Process(),
        [],
    )
    log = model.run.split.log
    end = 0.0 if log is None or log.last is None else log.last.max()
    warnings.simplefilter("ignore")
    for day in range(1, days + 1):
        split, plays, before = model.run.split, rng.integers(20, 200), len(_COMPILED)
        users = rng.choice([*rng.choice(split.user_ids, 19), f"joined {day}"], plays)
        items = [*rng.choice(split.item_ids, plays - 1), f"released {day}"]
        events = {"user": users, "item": items, "time": end + day * _DAY + np.arange(plays)}
        start = time.perf_counter()
        model = model.update(load_dataset(pd.DataFrame(events)), distinct_ids=True)
        model.recommend(users[0])
        spent, maps = time.perf_counter() - start, len(process.memory_maps(grouped=False))
        rows.append((len(_COMPILED) - before, spent, process.memory_info().rss / 1e6, maps))
    compiled, times, memory, mappings = np.array(rows).T
    print(f"{days} updates: {np.count_nonzero(compiled)} compile; median {np.median(times):.2f} s")
    for day in (1, days // 10, days // 2, days):
        print(f"After day {day}: {memory[day - 1]:,.0f} MB, {mappings[day - 1]:,.0f} mappings")


if __name__ == "__main__":
    app()

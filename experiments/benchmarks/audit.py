"""The audit against the matmul rate and faiss's flat index."""

import functools
import tempfile
from pathlib import Path

import jax
import numpy as np
import typer

from consistency_jax import audit, consistency, load_table

from .clocks import describe_machine, faiss_seconds, matmul_rate, run_command, seconds


def main(
    table: Path | None = None,
    items: int = 2_000_000,
    dim: int = 128,
    trials: int = 100,
    rounds: int = 1,
    pure: bool = False,
) -> None:
    """Audit TABLE, or one of normal entries, at k = 2…50."""
    rng, sizes = np.random.default_rng(0), range(2, 51)
    rows = rng.standard_normal((items, dim), np.float32) if table is None else load_table(table)
    rows = np.asarray(rows, np.float32)
    queries = {
        k: np.array([rows[rng.choice(len(rows), k, replace=False)].mean(0) for _ in range(trials)])
        for k in sizes
    }
    key, count = jax.random.key(0), len(sizes) * trials
    calls: dict[str, functools.partial] = {
        "Audit": functools.partial(audit, key, rows, sizes, trials=trials)
    }
    if pure:
        resident = jax.device_put(rows)
        calls["Pure consistency"] = functools.partial(
            consistency, key, resident, np.array(sizes), trials=trials
        )
    times = {f"{name} with compilation": [seconds(call)] for name, call in calls.items()}
    rates = [matmul_rate(is_search=True)]
    # Taking turns lets all see the same machine.
    for _ in range(rounds):
        for name, call in calls.items():
            times.setdefault(f"{name}, warm", []).append(seconds(call))
        rates.append(matmul_rate(is_search=True))
        times.setdefault("faiss", []).append(faiss_seconds(rows, queries))
        if table is not None:
            cold = run_command("consistency", "audit", table, "--trials", trials)
            times.setdefault("The whole command, cold", []).append(cold.seconds)
    rate, peer = float(np.median(rates)), np.median(times["faiss"])
    floor = 2 * count * rows.size / rate
    print(describe_machine(rate))
    print(f"Matmul of {count:,} queries on {len(rows):,} × {rows.shape[1]}: {floor:.3g} s")
    for name, each in times.items():
        if not np.isnan(taken := np.median(each)):
            versus = "" if np.isnan(peer) else f", {peer / taken:.2f} × faiss"
            print(f"{name}: {taken:.3g} s, {floor / taken:.0%} of the rate{versus}")


def streamed(gigabytes: float = 8, dim: int = 128, trials: int = 100) -> None:
    """Audit a mapped file at k = 2, 10 and 50, and measure the memory beside it."""
    rng, items = np.random.default_rng(0), int(gigabytes * 1e9 / 4 / dim)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.npy")
        rows = np.lib.format.open_memmap(path, "w+", np.float32, (items, dim))
        for start in range(0, items, 2**16):
            rng.random(dtype=np.float32, out=(part := rows[start : start + 2**16]))
            part -= 0.5
        del rows, part
        done = run_command("consistency", "audit", path, "--k", "2,10,50", "--trials", trials)
    print(describe_machine(matmul_rate()))
    print(
        f"{3 * trials:,} sets on a mapped table of {gigabytes:g} GB: {done.seconds:.0f} s, "
        f"{done.own_bytes / 1e9:.2f} GB beside the file"
    )


if __name__ == "__main__":
    app = typer.Typer()
    app.command("resident")(main)
    app.command()(streamed)
    app()

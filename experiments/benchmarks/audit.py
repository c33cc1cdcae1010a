"""The audit against the matmul rate and faiss's flat index."""

import tempfile
from pathlib import Path

import jax
import numpy as np
import typer

from consistency_jax import audit, load_table

from .clocks import describe_machine, faiss_seconds, matmul_rate, run_command, seconds


def main(
    table: Path | None = None, items: int = 2_000_000, dim: int = 128, trials: int = 100
) -> None:
    """Audit TABLE, or one of normal entries, at k = 2…50."""
    rng, sizes = np.random.default_rng(0), range(2, 51)
    rows = rng.standard_normal((items, dim), np.float32) if table is None else load_table(table)
    rows = np.asarray(rows, np.float32)
    sets = (rng.choice(len(rows), k, replace=False) for k in sizes for _ in range(trials))
    queries = np.array([rows[own].mean(0) for own in sets])

    def run_audit() -> object:
        return audit(jax.random.key(0), rows, sizes, trials=trials)

    first, rates = seconds(run_audit), [matmul_rate()]
    warm = seconds(run_audit)
    rates.append(matmul_rate())
    peer = faiss_seconds(rows, queries, max(sizes))
    rate = float(np.median([*rates, matmul_rate()]))
    floor = 2 * len(queries) * rows.size / rate
    print(describe_machine(rate))
    print(f"Matmul of {len(queries):,} queries on {len(rows):,} × {rows.shape[1]}: {floor:.2f} s")
    for name, taken in {
        "Audit with compilation": first,
        "Audit, warm": warm,
        "faiss": peer,
    }.items():
        print(f"{name}: {taken:.2f} s, {floor / taken:.0%} of the rate, {peer / taken:.2f} × faiss")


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

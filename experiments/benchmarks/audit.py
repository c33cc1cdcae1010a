"""The audit and the search against the matmul rate and faiss's flat index."""

import tempfile
from pathlib import Path

import faiss
import jax
import numpy as np
import typer

from consistency_jax import audit, top_k_search

from .measuring import describe_machine, matmul_rate, run_command, seconds


def main(items: int = 1_000_000, dim: int = 128, trials: int = 200, max_k: int = 50) -> None:
    """Audit a table of normal entries at k = 2…max_k."""
    rng, sizes = np.random.default_rng(0), range(2, max_k + 1)
    table = rng.standard_normal((items, dim), np.float32)
    means = [
        table[rng.choice(items, k, replace=False)].mean(0) for k in sizes for _ in range(trials)
    ]
    queries = np.array(means)

    rates = [matmul_rate()]
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "table.npy"), table)
        cold = run_command("consistency", "audit", path, "--k", f"2:{max_k}", "--trials", trials)
    rates.append(matmul_rate())

    def run_audit() -> object:
        return audit(jax.random.key(0), table, sizes, trials=trials)

    on_device, index = jax.device_put(table), faiss.IndexFlatIP(dim)
    index.add(table)
    run_audit()
    search = top_k_search.lower(on_device, queries, max_k).compile()
    times = {
        "audit, compilation included": cold.result["seconds"],
        "audit, warm": seconds(run_audit),
        "top_k_search, warm": seconds(lambda: search(on_device, queries)),
        "faiss IndexFlatIP.search": (peer := seconds(lambda: index.search(queries, max_k))),
    }
    rate = float(np.median([*rates, matmul_rate()]))
    floor = 2 * len(queries) * items * dim / rate
    print(describe_machine(rate))
    print(f"{len(queries):,} queries on {items:,} × {dim}; their matmul takes {floor:.1f} s")
    for name, taken in times.items():
        ratios = f"{floor / taken:5.0%} of the matmul rate, {peer / taken:.2f} × faiss's speed"
        print(f"{name:28} {taken:6.1f} s {ratios}")
    print(f"The whole command: {cold.seconds:.1f} s, peak memory {cold.peak_bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    typer.run(main)

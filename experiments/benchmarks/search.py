"""The exact search, open and with exclusions, against the matmul rate."""

import functools

import jax
import numpy as np
import typer

from consistency_jax import top_k_except, top_k_search

from .clocks import describe_machine, matmul_rate, seconds


def main(items: int = 1_000_000, dim: int = 128, queries: int = 1024, k: int = 50) -> None:
    """Normal entries, already on the device. Each query excludes 100 rows."""
    rng = np.random.default_rng(0)
    table, asked = (rng.standard_normal((n, dim), np.float32) for n in (items, queries))
    owners = np.repeat(np.arange(queries), 100)
    pairs = np.stack([owners, rng.integers(items, size=len(owners))], 1)
    table, asked, pairs = jax.device_put((table, asked, pairs))
    calls = {
        "Open": functools.partial(top_k_search, table, asked, k),
        "With exclusions": functools.partial(top_k_except, table, asked, k, pairs),
    }
    print(describe_machine(rate := matmul_rate(is_search=True)))
    for name, call in calls.items():
        first, warm = seconds(call), seconds(call, 3)
        print(
            f"{name}, top {k} of {items:,} × {dim} for {queries:,} queries: {warm:.3g} s, "
            f"{2 * queries * table.size / warm / rate:.0%} of the rate; "
            f"{first:.1f} s with compilation"
        )


if __name__ == "__main__":
    typer.run(main)

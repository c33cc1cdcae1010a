"""From a CSV file to a finished split, against pandas's reading of the same file alone."""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from protomf_jax import load_dataset


def write_log(path: Path, rows: int, dates: bool) -> None:
    """A user for every 50 rows and an item for every 200, the items with a long tail."""
    rng = np.random.default_rng(0)
    seconds = 1_600_000_000 + rng.integers(10**8, size=rows)
    columns = {
        "user_id": rng.integers(rows // 50, size=rows),
        "item_id": (rows // 200 * rng.random(rows) ** 3).astype(int),
        "rating": rng.integers(1, 6, size=rows),
        "timestamp": pd.to_datetime(seconds, unit="s") if dates else seconds,
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def measure(path: Path, is_ours: bool) -> tuple[float, int]:
    start = time.perf_counter()
    if is_ours:
        load_dataset(path).split()
    else:
        pd.read_csv(path)
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main(most: int = 10_000_000, dates: bool = False) -> None:
    """Every step has a process of its own, so that each peak of memory is its own."""
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        for rows in (most // 10, most):
            processes.apply(write_log, (path := Path(folder) / "log.csv", rows, dates))
            (ours, peak), (theirs, _) = (processes.apply(measure, (path, n)) for n in (True, False))
            print(
                f"{rows:,} rows: {ours:.1f} s and {peak / 1e9:.2f} GB; "
                f"{ours / theirs:.1f} times the {theirs:.1f} s of a plain pandas.read_csv"
            )


if __name__ == "__main__":
    typer.run(main)

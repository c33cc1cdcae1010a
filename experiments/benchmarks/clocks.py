"""Clocks, and the yardstick that all benchmarks share."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from consistency_jax.common.devices.sizes import is_cpu, sizes


def seconds(function: Callable[[], Any], repeats: int = 1) -> float:
    """The median time of a call, until its result is ready."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def matmul_rate(is_search: bool = False) -> float:
    """Operations per second of a large jitted product, as precise as a training's or a search's.

    That is float32 on a CPU. An accelerator trains at its default precision.
    """
    size = 3072 if is_cpu() else 16384
    kind = jnp.bfloat16 if is_search and sizes().screens_coarsely else jnp.float32
    matrix, product = jax.random.normal(jax.random.key(0), (size, size), kind), jax.jit(jnp.matmul)
    seconds(lambda: product(matrix, matrix))
    return 2 * size**3 / seconds(lambda: product(matrix, matrix), 5)


def describe_machine(rate: float) -> str:
    device = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, JAX {jax.__version__}"
    return f"Matmul rate: {rate / 1e9:,.0f} GFLOP/s ({device})"


class Finished(NamedTuple):
    result: dict[str, Any]
    seconds: float
    peak_bytes: int
    own_bytes: int
    """The peak without mapped files, sampled."""
    remarks: str

    @property
    def training_seconds(self) -> float:
        return float(re.findall(r"Trained in (\S+) s", self.remarks)[0])


def run_command(name: str, *arguments: object) -> Finished:
    """Run one of our commands in a new process that must compile everything anew."""
    program = f"from {name}_jax.cli import app; app()"
    line = [sys.executable, "-c", program, *map(str, arguments), "--json"]
    settings = {
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "JAX_COMPILATION_CACHE_DIR": "",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    start = time.perf_counter()
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, env=os.environ | settings, **pipes) as process:
        assert process.stdout is not None
        with ThreadPoolExecutor(2) as reader:
            remarks = reader.submit(_echoed, process.stderr)
            reading, own = reader.submit(process.stdout.read), 0
            while not reading.done():
                with contextlib.suppress(psutil.Error):
                    memory = psutil.Process(process.pid).memory_info()
                    own = max(own, memory.rss - getattr(memory, "shared", 0))
                time.sleep(0.05)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(line)} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return Finished(
        json.loads(reading.result()),
        time.perf_counter() - start,
        usage.ru_maxrss * unit,
        own,
        remarks.result(),
    )


def _echoed(stream: Any) -> str:
    lines = []
    for line in stream:
        lines.append(line)
        sys.stderr.write(line)
    return "".join(lines)


def faiss_seconds(table: np.ndarray, queries: dict[int, np.ndarray]) -> float:
    """faiss's flat index on the CPU, with one call for the queries of each k; NaN without it."""
    if not find_spec("faiss"):
        return np.nan
    import faiss

    index = faiss.IndexFlatIP(table.shape[1])
    index.add(table)
    return seconds(lambda: [index.search(own, k) for k, own in queries.items()])

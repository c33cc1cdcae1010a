"""Compile for an H100, without one, every program that the commands compile.

    python -m tests.devices.h100                                  every case
    python -m tests.devices.h100 audit history-whole              some of them
    python -m tests.devices.h100 protomf train LOG --out RUN      any one command

The commands run on the CPU with an accelerator's sizes. XLA's GPU compiler gets each program that
they lower, which shows its verdict and its memory, but no value and no time. `make test-h100`
installs that compiler, and takes these arguments as CASES.
"""

import contextlib
import functools
import io
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
from jax._src.interpreters import pxla
from jax.experimental import topologies
from jax.extend.core import jaxpr_as_fun

MEMORY = 80 * 10**9
H100 = f"""
platform_name: "CUDA"
dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  runtime_version: "13.0.0" driver_version: "13.0.0"
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: {MEMORY} memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}}"""

# What XLA fuses depends on the shapes. These are about MovieLens-1M's items at the default width.
USERS, ITEMS, WIDTH = 640, 3200, 128
# Several of an accelerator's tiles, so that a search screens them.
TABLE_ROWS = 70_000


def training(users, catalogue):
    flags = f"--users {users} --catalogue {catalogue} --epochs 1"
    return f"protomf train LOG {flags} --out RUN"


SERVING = [
    "protomf evaluate RUN",
    "protomf recommend RUN --all --out RUN.csv",
    "protomf recommend RUN --history i1,i2,i3",
    "protomf explain RUN --user u1 --item i1",
    "protomf update RUN LATER --out RUN-2",
]
# The longest come first, so that the last to end is short.
CASES = {
    "history-sampled": [training("history", "sampled"), *SERVING],
    "table-whole": [training("table", "whole"), *SERVING],
    "queries": ["consistency queries ITEMS --sets SETS"],
    "history-whole": [training("history", "whole")],
    "table-sampled": [training("table", "sampled")],
    "audit": ["consistency audit TABLE --trials 4"],
    # A Slurm job of 100 MB, a third of which the table exceeds.
    "streamed": ["SLURM_MEM_PER_NODE=100 consistency audit TABLE --k 2,50 --trials 4"],
    "conditional": [
        "consistency simulate --distribution normal,uniform,rademacher --dim 16 --k 2,5 --trials 9"
    ],
    "catalog": ["consistency simulate --method catalog --items 2000 --k 2,50 --trials 4"],
    "formula": ["consistency simulate --method formula"],
}


def write_inputs(folder):
    """The files that the cases name in capitals."""
    rng, events = np.random.default_rng(0), 4 * ITEMS
    users, items = rng.integers(USERS, size=events), np.arange(events) % ITEMS
    log = pd.DataFrame({"user": users, "item": items, "time": 10**9 + 600 * np.arange(events)})
    named = log.assign(user=[f"u{n}" for n in users], item=[f"i{n}" for n in items])
    later = named[:500].assign(user=named["user"][:500] + "1", time=log["time"][:500] + 10**7)
    files = {"LOG": named, "LATER": later, "SETS": log}
    for name, frame in files.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    tables = {"TABLE": TABLE_ROWS, "ITEMS": ITEMS}
    for name, rows in tables.items():
        np.save(folder / f"{name}.npy", rng.standard_normal((rows, WIDTH), np.float32))
    return {path.stem: str(path) for path in folder.iterdir()}


@functools.cache
def described_h100():
    """A device that compiles and cannot run. Call this before JAX computes anything."""
    tools = Path(find_spec("nvidia.cu13").submodule_search_locations[0])
    os.environ["PATH"] = f"{tools / 'bin'}{os.pathsep}{os.environ['PATH']}"
    # Tuning and the choice of a radix sort would both ask a real device.
    os.environ["XLA_FLAGS"] = (
        f"--xla_gpu_cuda_data_dir={tools} --xla_gpu_autotune_level=0 "
        "--xla_gpu_enable_cub_radix_sort=false"
    )
    os.environ["JAX_COMPILATION_CACHE_DIR"] = ""
    jax.config.update("jax_platforms", "cpu")
    jax.devices()
    return topologies.get_topology_desc(
        platform="cuda", target_config=H100, topology="1x1x1"
    ).devices[0]


def compile_for(device, jaxpr, donated=()):
    """Raises if the program does not compile, calls the host or outgrows the device."""
    place = jax.sharding.SingleDeviceSharding(device)
    shapes = [
        jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place, weak_type=x.weak_type)
        for x in jaxpr.in_avals
    ]
    program = jax.jit(
        jaxpr_as_fun(jaxpr), donate_argnums=np.flatnonzero(donated).tolist(), out_shardings=place
    )
    lowered = program.lower(*shapes)
    if "python_gpu_callback" in lowered.as_text():
        raise RuntimeError("It calls back to the host.")
    compiled = lowered.compile()
    if (peak := compiled.memory_analysis().peak_memory_in_bytes) > MEMORY:
        raise RuntimeError(f"It needs {peak / 1e9:.0f} GB.")
    return compiled


@contextlib.contextmanager
def caught_programs():
    """Work as on an accelerator. Yields the name, jaxpr and donated inputs of all that is lowered.

    JAX has no public hook here. `check` fails if this one stops catching anything.
    """
    lower, programs = pxla.lower_sharding_computation, []
    # The CPU's programs run once on little data, so their compilation is what takes time.
    hasty = (("xla_backend_optimization_level", 1), ("xla_llvm_disable_expensive_passes", True))

    def caught(jaxpr, api, name, *layout, **options):
        programs.append((name, jaxpr, layout[-1]))
        return lower(jaxpr, api, name, *layout, **options | {"compiler_options_kvs": hasty})

    with (
        mock.patch.object(pxla, "lower_sharding_computation", caught),
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
    ):
        yield programs


def run(words):
    """One command in this process, which leading NAME=VALUE words give its environment."""
    start = next(n for n, word in enumerate(words) if "=" not in word)
    settings, said = dict(word.split("=") for word in words[:start]), io.StringIO()
    app = import_module(f"{words[start]}_jax.cli").app
    with (
        mock.patch.dict(os.environ, settings),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
    ):
        status = app(words[start + 1 :], standalone_mode=False)
    if status:
        sys.exit(f"{' '.join(words)} ended with status {status}:\n{said.getvalue()}")


def check(name, commands):
    """Whether all of the commands' programs compile. It prints those that do not."""
    start, device, count, faults = time.perf_counter(), described_h100(), 0, 0
    for words in commands:
        with caught_programs() as programs:
            run(words)
        for program, jaxpr, donated in programs:
            count += 1
            try:
                compile_for(device, jaxpr, donated)
            except RuntimeError as error:
                faults += 1
                shapes = ", ".join(x.str_short() for x in jaxpr.in_avals if x.size > 1)
                print(f"FAILED {program}({shapes[:300]})\n  in {' '.join(words)}\n  {error!s:.600}")
    seconds = time.perf_counter() - start
    print(f"{name}: {count - faults} of {count} programs compile ({seconds:.0f} s)", flush=True)
    return count > 0 and not faults


def main(arguments):
    if not find_spec("jax_cuda13_plugin"):
        sys.exit("XLA's GPU compiler is not on the path. `make test-h100` installs it.")
    if {"protomf", "consistency"} & set(arguments[:2]):
        return check("The command", [arguments])
    if not set(names := arguments or list(CASES)) <= set(CASES):
        sys.exit(f"Give a command, or some of these cases: {' '.join(CASES)}.")
    workers = ProcessPoolExecutor(min(4, os.cpu_count()), multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as folder, workers:
        files = write_inputs(Path(folder))

        def words(line, name):
            return [files.get(w, w.replace("RUN", f"{folder}/{name}")) for w in line.split()]

        commands = [[words(line, name) for line in CASES[name]] for name in names]
        return all(list(workers.map(check, names, commands)))


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))

"""The tests of exactness and the benchmarks on synthetic data, on the device that JAX finds.

All run in this process, since a TPU admits only one. Run it from a checkout.
"""

import contextlib
import functools
import io
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import pytest

from consistency_jax.common.devices.programs import limit_programs

from .. import markdown
from ..records import write_text
from . import audit, epochs, search, simulation

_OUT = Path("runs/accelerator.md")
_TESTS = [
    *(
        f"tests/consistency/test_{name}.py"
        for name in ("search", "precision", "screen", "exclusions", "masks", "theory")
    ),
    *(f"tests/protomf/test_{name}.py" for name in ("model", "evaluation")),
]


def exactness() -> None:
    with contextlib.redirect_stdout(sys.stderr):
        status = pytest.main(["-q", "--optimized", "-p", "tests.devices.tf32", *_TESTS])
    if status:
        raise AssertionError("Some tests failed.")
    print("Tests against oracles: all passed")


def main() -> bool:
    """Whether all went well. The table grows as each part ends."""
    parts: dict[str, Callable[[], None]] = {
        "exactness": exactness,
        "audit": audit.main,
        "search": search.main,
        "simulation": functools.partial(simulation.main, commands=False),
        "epochs": epochs.main,
    }
    rows = []
    for name, part in parts.items():
        with contextlib.redirect_stdout(io.StringIO()) as said:
            try:
                part()
            except Exception as error:
                traceback.print_exc()
                print(f"Failed: {type(error).__name__}")
        rows += [(name, *line.partition(": ")[::2]) for line in said.getvalue().splitlines()]
        write_text(_OUT, markdown.table(("Benchmark", "Case", "Result"), rows) + "\n")
        limit_programs()
    print(_OUT.read_text(encoding="utf-8"))
    return all(case != "Failed" for _, case, _ in rows)


if __name__ == "__main__":
    sys.exit(not main())

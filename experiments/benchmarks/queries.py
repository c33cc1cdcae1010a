"""The whole `consistency queries` command on Gowalla, against the matmul rate."""

import tempfile
from pathlib import Path

import typer

from .clocks import describe_machine, matmul_rate, run_command


def main(data: Path, test_sets: bool = False) -> None:
    """Compilation and reading are included."""
    folder, rate = data / "gowalla", matmul_rate()
    flags = ["--sets", folder / "train.txt", *["--test-sets", folder / "test.txt"] * test_sets]
    with tempfile.TemporaryDirectory() as out:
        table = data / "embeddings/gowalla_als.npy"
        done = run_command("consistency", "queries", table, *flags, "--out", out)
    rate = (rate + matmul_rate()) / 2
    print(describe_machine(rate))
    print(
        f"Queries on Gowalla: {done.seconds:.0f} s, the time of {done.seconds * rate / 1e12:.1f} "
        f"TFLOP. {done.result['verdict']}"
    )


if __name__ == "__main__":
    typer.run(main)

"""What a tolerance saves over equal trials, on a table of yours."""

from pathlib import Path

import jax
import numpy as np
import typer

from consistency_jax import audit, load_table

from .clocks import describe_machine, faiss_seconds, matmul_rate


def main(table: Path, tolerance: float = 0.005) -> None:
    """Audit TABLE at k = 2…50 to a tolerance, then with equal trials for the same worst error."""
    rows = np.asarray(load_table(table), np.float32)
    adaptive = audit(jax.random.key(0), rows, tolerance=tolerance)
    worst = float(adaptive.estimate.stderr.max())
    variances = np.asarray(adaptive.estimate.stderr**2 * adaptive.estimate.trials)
    equal = audit(jax.random.key(0), rows, trials=int(np.ceil(variances.max() / worst**2)))

    counts = zip(adaptive.k, adaptive.estimate.trials, strict=True)
    peer = faiss_seconds(rows, {int(k): np.resize(rows, (n, rows.shape[1])) for k, n in counts})
    rate = matmul_rate()
    print(describe_machine(rate))
    for name, result in (("tolerance", adaptive), ("equal trials", equal)):
        count = int(result.estimate.trials.sum())
        print(
            f"{name.capitalize()}: {count:,} queries, error {result.estimate.stderr.max():.4f}, "
            f"{result.seconds:.1f} s with compilation, "
            f"{2 * count * rows.size / rate / result.seconds:.0%} of the matmul rate"
        )
    print(f"faiss, as many queries: {peer:.1f} s, {peer / adaptive.seconds:.2f} × our time.")


if __name__ == "__main__":
    typer.run(main)

"""The top 10 of every user, against implicit on the same vectors."""

import statistics
from pathlib import Path

import numpy as np
import typer
from scipy import sparse

from protomf_jax import Recommender

from .clocks import describe_machine, matmul_rate, seconds

_ROUNDS = 9


def main(run: Path) -> None:
    """RUN is a saved run. Ours includes the data frame of ids and titles; implicit's gives rows."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    model = Recommender.load(run)
    (users, items), split = model.run.vectors(), model.run.split
    known = sparse.csr_matrix(split.known(), dtype=np.float32)
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(users.shape[1])
    peer.user_factors, peer.item_factors = users.copy(), items.copy()

    def theirs(blas_threads: int | None) -> np.ndarray:
        with threadpool_limits(blas_threads, "blas"):
            return peer.recommend(np.arange(len(users)), known)[1]

    first = seconds(model.recommend)
    np.testing.assert_allclose(model.recommend()["score"], theirs(1).ravel(), atol=1e-3)
    calls = model.recommend, lambda: theirs(1), lambda: theirs(None)
    rounds = [[seconds(call, 3) for call in calls] for _ in range(_ROUNDS)]
    ours, *peers = map(statistics.median, zip(*rounds, strict=True))
    print(describe_machine(rate := matmul_rate()))
    print(
        f"{len(users):,} lists at width {users.shape[1]}: {1000 * ours:.0f} ms warm, "
        f"{2 * users.size * len(items) / ours / rate:.0%} of the matmul rate; cold {first:.2f} s"
    )
    print(f"implicit: {1000 * min(peers):.0f} ms, {min(peers) / ours:.2f} × ours")


if __name__ == "__main__":
    typer.run(main)

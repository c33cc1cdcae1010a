"""Serving: every user against implicit, lists of allowed items, and a whole command."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer
from scipy import sparse

from protomf_jax import Recommender

from .clocks import describe_machine, matmul_rate, seconds

_SHARES = (0.01, 0.99)


def main(run: Path, cases: str = "peer,only,command", rounds: int = 9) -> None:
    """RUN is a saved run."""
    model = Recommender.load(run)
    if "peer" in cases:
        _against_implicit(model, rounds)
    if "only" in cases:
        _restricted(model, rounds)
    if "command" in cases:
        _command(model, rounds)


def _in_turn(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """Median seconds after a first call. Taking turns spreads a machine's moods over all."""
    times = [[seconds(call) for call in calls] for _ in range(rounds + 1)][1:]
    return list(map(statistics.median, zip(*times, strict=True)))


def _against_implicit(model: Recommender, rounds: int) -> None:
    """Ours includes the data frame of ids and titles; implicit's gives rows."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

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
    ours, *peers = _in_turn([model.recommend, lambda: theirs(1), lambda: theirs(None)], rounds)
    print(describe_machine(rate := matmul_rate()))
    print(
        f"{len(users):,} lists at width {users.shape[1]}: {1000 * ours:.0f} ms warm, "
        f"{2 * users.size * len(items) / ours / rate:.0%} of the matmul rate; cold {first:.2f} s"
    )
    print(f"implicit: {1000 * min(peers):.0f} ms, {min(peers) / ours:.2f} × ours")


def _restricted(model: Recommender, rounds: int) -> None:
    split, rng = model.run.split, np.random.default_rng(0)

    def drawn(share: float) -> list[str]:
        return rng.choice(split.item_ids, round(share * len(split.item_ids)), False).tolist()

    def calls(users: object, share: float) -> list[Callable[[], object]]:
        ask, same, other = functools.partial(model.recommend, users), drawn(share), drawn(share)
        return [ask, lambda: ask(only=other), lambda: ask(only=same), lambda: ask(only=same)]

    for name, users in (("one user", split.user_ids[0]), ("all users", None)):
        for share in _SHARES:
            whole, _, new, again = _in_turn(calls(users, share), rounds)
            print(
                f"Only {share:.0%} of the items, {name}: {new / whole:.2f} × an open search "
                f"({1000 * whole:.1f} ms); {again / whole:.2f} × with the same list again"
            )


def _command(model: Recommender, rounds: int) -> None:
    """With the command's own settings for its cache, and bytecode as an installation has it."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(run := Path(folder) / "run")
        own = "JAX_ENABLE_COMPILATION", "JAX_PERSISTENT", "PYTHONDONTWRITEBYTECODE"
        usual = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        usual |= dict.fromkeys(("JAX_COMPILATION_CACHE_DIR", "PYTHONPYCACHEPREFIX"), folder)
        asked = "recommend", str(run), "--user", model.run.split.user_ids[0]
        lines = ["import jax"], ["from protomf_jax.cli import app; app()", *asked]
        start = functools.partial(subprocess.check_call, env=usual, stdout=subprocess.DEVNULL)
        calls = [functools.partial(start, [sys.executable, "-c", *line]) for line in lines]
        bare, whole = _in_turn([*calls], rounds)
    print(f"A second recommend --user: {whole:.2f} s, {whole / bare:.2f} × importing JAX")


if __name__ == "__main__":
    typer.run(main)

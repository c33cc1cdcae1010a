"""What play counts change on lastfm-2k: python -m experiments.weights DATA."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from protomf_jax import Run, interval, ndcg, train

from . import datasets
from .accuracy import DENSE, MODELS
from .implicit_export import implicit_als
from .kept_runs import WORK, kept_runs
from .records import RESULTS, write_table

_NAME, _SWEEPS_TO_CONVERGE = "lastfm-2k", 80


def main(data: Path, part: str = "test", out: Path = RESULTS, work: Path = WORK) -> None:
    """Full NDCG@10 without and with weights, and of our ALS beside implicit's."""
    plain, weighted = datasets.load(_NAME, data), datasets.load(_NAME, data, weight_column="weight")
    rows, runs = [], {}
    for label in ("als", DENSE):
        before = kept_runs(work / _NAME / label, plain, **MODELS[label])
        runs[label] = after = kept_runs(
            work / _NAME / f"{label}, weights", weighted, **MODELS[label]
        )
        old, new = _ndcgs(before, part), _ndcgs(after, part)
        rows.append(paired(f"{label}: weights", old, new))
        is_loved = _is_much_played(after[0], part)
        rows.append(paired(f"{label}: weights, much played", old[:, is_loved], new[:, is_loved]))
    # Only on validation do both read the same pairs: implicit's users cannot take in another item.
    tuned = runs["als"][0].config
    assert tuned is not None
    longer = dataclasses.replace(tuned, epochs=_SWEEPS_TO_CONVERGE)
    converged = [train(weighted, longer, seed=run.seed) for run in runs["als"]]
    for label, ours in {"als": runs["als"], "als, converged": converged}.items():
        arms = (_ndcgs(own, "validation") for own in (list(map(_by_implicit, ours)), ours))
        rows.append(paired(f"{label}: implicit to ours", *arms))
    write_table(out / "weights.csv", table := pd.DataFrame(rows))
    print(table.round(4).to_string(index=False))


def paired(name: str, before: np.ndarray, after: np.ndarray) -> dict[str, object]:
    """Two arms of seeds × users, and their difference, each with its 95% margin."""
    row: dict[str, object] = {"comparison": name}
    for column, values in {"before": before, "after": after, "change": after - before}.items():
        row[column], row[f"{column}_margin"] = interval(values)
    return row


def _ndcgs(runs: list[Run], part: str) -> np.ndarray:
    return np.array([ndcg(run.rankings(part)) for run in runs])


def _is_much_played(run: Run, part: str) -> np.ndarray:
    """For each tested user, whether the held-out artist has more plays than their median one."""
    split = run.split
    held, known = split.weights_of(getattr(split, part)), split.weights_of(split.train)
    medians = np.array([np.median(own) for own in np.split(known.data, known.indptr[1:-1])])
    return held.data > medians[np.diff(held.indptr) > 0]


def _by_implicit(run: Run) -> Run:
    own = vars(run.config)
    equal = {"factors": own["dim"], "l2": own["ridge"], "alpha": own["confidence"]}
    vectors = implicit_als(run.split, **equal, iterations=own["epochs"], seed=run.seed)
    return Run.from_vectors(*vectors, run.split)


if __name__ == "__main__":
    typer.run(main)

"""An update against a full retraining on MovieLens-1M: python -m experiments.updates."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from protomf_jax import Dataset, Run, load_dataset, ndcg, update_run

from . import datasets
from .kept_runs import WORK, kept_runs
from .records import RESULTS, write_table
from .weights import paired

_NAME = "ml-1m"


def main(data: Path, out: Path = RESULTS, work: Path = WORK) -> None:
    """Train on the first 90% of the pairs by time, add the next 5%, and test on the rest."""
    first, later, rest = _periods(data)
    both = load_dataset(pd.concat([first, later]), test_file=rest)
    folder = work / _NAME / "updates"
    earlier = kept_runs(folder / "earlier", load_dataset(first, test_file=rest))
    updated = [update_run(run, later, test_file=rest, seed=run.seed) for run in earlier]
    mixed = [_with_old_items(old, new) for old, new in zip(earlier, updated, strict=True)]
    rows = [
        paired(
            "retraining to update", *map(_ndcgs, (kept_runs(folder / "retrained", both), updated))
        ),
        paired("update to an index with the old vectors", *map(_ndcgs, (updated, mixed))),
    ]
    write_table(out / "updates.csv", table := pd.DataFrame(rows))
    print(table.round(4).to_string(index=False))


def _with_old_items(old: Run, new: Run) -> Run:
    """New queries, against an index to which only the new items were added."""
    (users, items), known = new.vectors(), old.vectors()[1]
    return Run.from_vectors(users, np.concatenate([known, items[len(known) :]]), new.split)


def events_of(dataset: Dataset) -> pd.DataFrame:
    """Its pairs in their order in time."""
    pairs, entries = dataset.interactions, dataset.interactions.matrix.tocoo()
    users, items = np.array(pairs.user_ids)[entries.row], np.array(pairs.item_ids)[entries.col]
    log = pd.DataFrame({"user": users, "item": items, "time": pairs.ticks})
    return log.sort_values("time", kind="stable", ignore_index=True)


def _periods(data: Path) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    log = events_of(datasets.load(_NAME, data))
    cuts = int(0.9 * len(log)), int(0.95 * len(log))
    return log[: cuts[0]], log[cuts[0] : cuts[1]], log[cuts[1] :]


def _ndcgs(runs: list[Run]) -> np.ndarray:
    """Seeds × users, in the order of their ids: an update lists new users last."""
    found = []
    for run in runs:
        ranked = run.rankings()
        found.append(np.asarray(ndcg(ranked))[np.array(run.split.user_ids)[ranked.users].argsort()])
    return np.array(found)


if __name__ == "__main__":
    typer.run(main)

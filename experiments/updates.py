"""An update against a full retraining on MovieLens-1M: python -m experiments.updates."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from protomf_jax import Dataset, Run, load_dataset, ndcg, train, update_run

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
    earlier = kept_runs(folder / "earlier", load_dataset(first, test_file=rest), users="history")
    retrained = kept_runs(folder / "retrained", both, users="history")
    updated = [update_run(run, later, test_file=rest, seed=run.seed) for run in earlier]
    mixed = [_with_old_items(old, new) for old, new in zip(earlier, updated, strict=True)]
    rows = [
        paired("retraining to update", *map(_ndcgs, (retrained, updated))),
        paired("update to an index with the old vectors", *map(_ndcgs, (updated, mixed))),
    ]
    write_table(out / "updates.csv", table := pd.DataFrame(rows))
    print(table.round(4).to_string(index=False))


def _with_old_items(old: Run, new: Run) -> Run:
    """New queries, against an index to which only the new items were added."""
    (users, items), known = new.vectors(), old.vectors()[1]
    return Run.from_vectors(users, np.concatenate([known, items[len(known) :]]), new.split)


def seconds(data: Path, work: Path = WORK) -> None:
    """The CPU time of each, with its compilation. Turn the compilation cache off for it."""
    first, later, rest = _periods(data)
    folder = work / _NAME / "updates/earlier"
    earlier = kept_runs(folder, load_dataset(first, test_file=rest), users="history")[0]
    start = time.process_time()
    update_run(earlier, later, test_file=rest)
    print(f"Update: {(middle := time.process_time()) - start:.1f} CPU s", flush=True)
    train(load_dataset(pd.concat([first, later]), test_file=rest), earlier.config)
    print(f"Retraining: {time.process_time() - middle:.1f} CPU s")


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
    app = typer.Typer()
    app.command("accuracy")(main)
    app.command()(seconds)
    app()

"""Films that no training saw, against a content kNN: python -m experiments.new_items DATA."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from scipy import sparse

from protomf_jax import Run, load_dataset, ndcg, recall, update_run

from . import datasets
from .kept_runs import WORK, kept_runs
from .records import RESULTS, write_table
from .updates import events_of
from .weights import paired

_NAME, _CUTOFF = "ml-1m", 20
_NEIGHBORS = (5, 20, 50, 100, 200, 500, 5000)


def main(data: Path, out: Path = RESULTS, work: Path = WORK) -> None:
    """A tenth of the films is held out whole, and ranked among itself for each of its users."""
    dataset = datasets.load(_NAME, data)
    log, films = events_of(dataset), dataset.interactions.item_ids
    held = np.random.default_rng(0).permutation(films)[: len(films) // 10]
    is_held = log["item"].isin(held)
    plain = kept_runs(work / _NAME / "new-items", load_dataset(log[~is_held]), prototypes="dense")
    assert dataset.groups is not None
    genres = [
        "|".join(np.array(dataset.groups.names)[row]) for row in dataset.groups.membership.toarray()
    ]
    # A title ends with the film's year.
    described = pd.DataFrame({"item": films, "genres": genres, "title": dataset.titles})
    # This gives the run that training with the features gives.
    runs = [update_run(run, item_file=described, item_features="genres,title") for run in plain]

    split, pairs = runs[0].split, log[is_held]
    users = pd.Index(split.user_ids).get_indexer(pairs["user"])
    items = pd.Index(split.item_ids).get_indexer(pairs["item"])
    places = users[users >= 0], items[users >= 0]
    truth = sparse.csr_array((np.ones(len(places[0]), bool), places), split.train.shape)
    ours = []
    for run in runs:
        tested = dataclasses.replace(run, split=dataclasses.replace(split, test=truth))
        ranked = tested.new_item_rankings(depth=_CUTOFF)
        assert ranked is not None
        ours.append(recall(ranked, cutoff=_CUTOFF))
    theirs = np.tile(_by_knn(runs[0], truth, len(plain[0].split.item_ids)), (len(runs), 1))
    rows = [paired("new films: tuned kNN to ours", theirs, np.array(ours))]
    warm = (np.array([ndcg(run.rankings()) for run in own]) for own in (plain, runs))
    rows.append(paired("known films: without to with the new", *warm))
    write_table(out / "new-items.csv", table := pd.DataFrame(rows))
    print(table.round(4).to_string(index=False))


def _by_knn(run: Run, truth: sparse.csr_array, known: int) -> np.ndarray:
    """Each user's recall. Its weights and its k are tuned on a tenth of the known films."""
    assert run.features is not None
    marks = (run.features.values > 0).astype(np.float32)
    seen = (run.split.history() > 0).astype(np.float32)
    by_rarity = marks * np.log(marks.shape[0] / np.maximum(marks.sum(0), 1))

    def recalls(
        terms: sparse.csr_array, k: int, asked: np.ndarray, liked: np.ndarray
    ) -> np.ndarray:
        unit = sparse.csr_array(terms / np.sqrt((terms * terms).sum(1))[:, None])
        cosines = (unit @ unit[asked].T).toarray()
        cosines[asked], cosines[known:] = 0, 0
        cosines *= cosines >= np.sort(cosines, 0)[-min(k, known)]
        best = np.argsort(-(seen @ cosines), 1)[:, :_CUTOFF]
        return np.take_along_axis(liked, best, 1).sum(1)[liked.any(1)] / liked.sum(1)[liked.any(1)]

    tried, new = (
        np.random.default_rng(1).permutation(known)[: known // 10],
        np.arange(known, marks.shape[0]),
    )
    validation, test = seen[:, tried].toarray(), truth[:, new].toarray()
    settings = [(terms, k) for terms in (marks, by_rarity) for k in _NEIGHBORS]
    terms, k = max(settings, key=lambda own: recalls(own[0], own[1], tried, validation).mean())
    return recalls(terms, k, new, test)


if __name__ == "__main__":
    typer.run(main)

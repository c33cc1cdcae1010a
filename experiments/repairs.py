"""The default repair on real tables: python -m experiments.repairs DATA [--words FILE]."""

import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import typer
from scipy import sparse
from scipy.sparse.linalg import svds

import consistency_jax as cj
import protomf_jax as pm

from . import datasets
from .implicit_export import implicit_als
from .records import RESULTS, Records

_TRAINED_ON = ("ml-1m", "lfm-countries", "lastfm-2k", "ml-latest-small")
_WORD_TABLE = "embeddings.word_embeddings.weight"


def _tables(data: Path) -> Iterator[tuple[str, np.ndarray, pm.Split]]:
    """Each with a split whose test part neither the table nor the repair sees."""
    split = _without_validation(datasets.load("gowalla", data).split())
    rows = cj.load_table(data / "embeddings/gowalla_als.npy")[list(map(int, split.item_ids))]
    yield "gowalla_als.npy", rows.astype(np.float32), split
    for name in _TRAINED_ON:
        split = _without_validation(pm.random_split(datasets.load(name, data).interactions, 0.2))
        _, scales, axes = svds(split.train.astype(np.float32), 64, rng=0)
        yield f"{name}, SVD", axes.T * np.sqrt(scales), split
        yield f"{name}, ALS", implicit_als(split, factors=64, l2=30, alpha=8)[1], split


def _without_validation(split: pm.Split) -> pm.Split:
    none = sparse.csr_array(split.train.shape, dtype=bool)
    return dataclasses.replace(split, train=split.train + split.validation, validation=none)


def _recalls(table: np.ndarray, split: pm.Split) -> np.ndarray:
    return pm.evaluate(split.train @ table, table, split).by_user["full_recall@20"]


def _row(name: str, table: np.ndarray, split: pm.Split | None) -> dict[str, object]:
    sets = None if split is None else np.split(split.train.indices, split.train.indptr[1:-1])
    start = time.perf_counter()
    found = cj.find_repair(jax.random.key(0), table, sets=sets)
    row: dict[str, object] = {"table": name, "recipe": found.recipe}
    row["seconds"], repaired = time.perf_counter() - start, np.asarray(found.repair(table))
    for when, own in (("before", table), ("after", repaired)):
        estimate = cj.consistency(jax.random.key(1), own, np.array([5, 20]), trials=4000)
        row |= dict(zip((f"k5_{when}", f"k20_{when}"), estimate.value.tolist(), strict=True))
    row["k_stderr"] = float(estimate.stderr.max())
    if split is None:
        before, after, stderr = found.figures.iloc[-1][["before", "after", "after_stderr"]]
    else:
        old, new = (_recalls(own, split) for own in (table, repaired))
        before, after, stderr = old.mean(), new.mean(), (new - old).std(ddof=1) / len(old) ** 0.5
    return row | {"use_before": before, "use_after": after, "use_stderr": stderr}


def main(data: Path, words: Path | None = None, out: Path = RESULTS / "repairs.csv") -> None:
    """WORDS is model.safetensors of sentence-transformers/all-MiniLM-L6-v2."""
    records = Records(out)
    for name, table, split in _tables(data):
        if not records.find(table=name):
            print(records.add(_row(name, table, split)), flush=True)
    if words and not records.find(table="MiniLM words"):
        print(records.add(_row("MiniLM words", cj.load_table(words, column=_WORD_TABLE), None)))


if __name__ == "__main__":
    typer.run(main)

"""How consistent are a recommender's item vectors? python -m experiments.bridge DATA."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
import typer

import consistency_jax as cj
import protomf_jax as pm

from . import datasets
from .records import RESULTS, Records
from .set_tables import recalls

_K, _PLAYLISTS = 5, 2000
# With fewer users, one test item for each would leave recall too rough.
_USERS_FOR_ONE_ITEM = 5000
_PROTOTYPES = {"dim": 32, "user_prototypes": 32, "item_prototypes": 32, "users": "table"}
_MODELS: dict[str, dict[str, Any]] = {
    "MF": {"model": "mf", "dim": 32, "users": "table"},
    "ProtoMF": _PROTOTYPES,
    "With K-filtering": _PROTOTYPES | {"k_item": 8},
    "With the consistency term": _PROTOTYPES | {"consistency": 0.2},
}


def _playlists(run: pm.Run, role: str) -> np.ndarray:
    """Five of a user's training items in these groups, from each user who has that many."""
    assert run.groups is not None
    columns = np.isin(run.groups.names, getattr(run.groups, role))
    items, rng = np.flatnonzero(run.groups.membership[:, columns].sum(1)), np.random.default_rng(0)
    heard = run.split.train[:, items]
    rows = [own for own in np.split(heard.indices, heard.indptr[1:-1]) if len(own) >= _K]
    chosen = rng.permutation(len(rows))[:_PLAYLISTS]
    return items[[rng.choice(rows[user], _K, replace=False) for user in chosen]]


def _figures(run: pm.Run) -> dict[str, float]:
    items, row = run.vectors()[1], {"full_ndcg": run.evaluate().full.ndcg}
    centred = items - items.mean(0)
    tables = {"consistency": items, "whitened": np.asarray(cj.whitening(centred)(centred))}
    for name, table in tables.items():
        row[name] = float(cj.consistency(jax.random.key(0), table, _K, trials=4000).value)
    row["recall"] = recalls(items, run.split).mean()
    row["whitened_recall"] = recalls(tables["whitened"], run.split).mean()
    averages = pm.evaluate(run.split.train @ items, items, run.split, groups=run.groups)
    for role in ("under", "over"):
        precisions = np.asarray(cj.set_precision(items, _playlists(run, role)))
        row[f"{role}_precision"] = precisions.mean()
        row[f"{role}_precision_stderr"] = precisions.std(ddof=1) / len(precisions) ** 0.5
        row[f"{role}_hit_rate"] = averages.pooled[role].hit_rate
        row[f"{role}_hit_rate_stderr"] = averages.pooled[role].hit_rate_stderr
    return row


def loaded(name: str, data: Path) -> pm.Dataset:
    dataset = datasets.load(name, data)
    is_small = len(dataset.interactions.user_ids) < _USERS_FOR_ONE_ITEM
    return dataclasses.replace(dataset, test_share=0.2) if is_small else dataset


def main(data: Path, name: str = "lastfm-2k-countries", out: Path = RESULTS / "bridge.csv") -> None:
    """Add what OUT lacks, one row of test figures for each model."""
    dataset, records = loaded(name, data), Records(out)
    for model, settings in _MODELS.items():
        if not records.find(**(row := {"data": name, "model": model})):
            run = pm.train(dataset, pm.TrainConfig(**settings))
            print(records.add(row | _figures(run)), flush=True)


if __name__ == "__main__":
    typer.run(main)

"""How consistent are a recommender's item vectors? python -m experiments.bridge DATA NAME."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import typer

import consistency_jax as cj
import protomf_jax as pm

from . import datasets
from .records import RESULTS, Records

_K, _PLAYLISTS = 5, 2000
_PLAIN = {"preset": "plain"}
MODELS: dict[str, dict[str, dict[str, Any]]] = {
    "lfm-countries": {
        "MF": {"model": "mf", "dim": 128},
        "ProtoMF": _PLAIN,
        "K-filtering": _PLAIN | {"k_item": 12},
        "Regularizer": _PLAIN | {"spread_user": 1, "spread_item": 1},
    },
    "ml-1m": {
        "ProtoMF": {},
        "Consistency term": {"consistency": 0.2},
        "Sampled catalogue": {"catalogue": "sampled"},
    },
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
    found, items = run.evaluate(), run.vectors()[1]
    row = {"sampled_ndcg": found.sampled.ndcg, "full_ndcg": found.full.ndcg}
    own_basis = pm.encode(run.config.trainer().model, run.params, run.config.hyperparameters())[
        1
    ].vectors
    tables = {"consistency": items, "centred": items - items.mean(0)}
    for name, table in (tables | {"own_basis": np.asarray(own_basis)}).items():
        row[name] = float(cj.consistency(jax.random.key(0), table, _K, trials=4000).value)
    averages = pm.evaluate(run.split.train @ items, items, run.split, groups=run.groups)
    for role in ("under", "over"):
        precisions = np.asarray(cj.set_precision(items, _playlists(run, role)))
        row[f"{role}_precision"] = precisions.mean()
        row[f"{role}_precision_stderr"] = precisions.std(ddof=1) / len(precisions) ** 0.5
        row[f"{role}_hit_rate"] = averages.pooled[role].hit_rate
        row[f"{role}_hit_rate_stderr"] = averages.pooled[role].hit_rate_stderr
    return row


def main(data: Path, name: str, seeds: str = "0,1,2", out: Path = RESULTS / "bridge.csv") -> None:
    """Add what OUT lacks, one row of test figures for each model and seed."""
    dataset, records = datasets.load(name, data), Records(out)
    for model, settings in MODELS[name].items():
        for seed in map(int, seeds.split(",")):
            if not records.find(**(row := {"data": name, "model": model, "seed": seed})):
                run = pm.train(dataset, pm.TrainConfig(**settings), seed=seed)
                print(records.add(row | _figures(run)), flush=True)


if __name__ == "__main__":
    typer.run(main)

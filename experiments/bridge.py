"""How consistent are a recommender's item vectors? python -m experiments.bridge DATA NAME."""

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
RUNS = Path("runs/bridge")
_WIDTHS = {"dim": 32, "user_prototypes": 32, "item_prototypes": 32}
NARROW: dict[str, dict[str, Any]] = {
    "MF": {"model": "mf", "dim": 32, "users": "table"},
    "ProtoMF": _WIDTHS | {"users": "table"},
    "K-filtering": _WIDTHS | {"users": "table", "k_item": 8},
    "History ProtoMF": _WIDTHS | {"users": "history"},
}
MODELS: dict[str, dict[str, dict[str, Any]]] = {
    "lastfm-2k-countries": NARROW,
    "ml-1m": {
        "ProtoMF": {"users": "table"},
        "Consistency term": {"users": "table", "consistency": 0.2},
        "Sampled catalogue": {"users": "table", "catalogue": "sampled"},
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
    centred = items - items.mean(0)
    tables = {"consistency": items, "centred": centred}
    tables["whitened"] = np.asarray(cj.whitening(centred)(centred))
    if run.config and run.config.consistency:
        unwhitened = dataclasses.replace(run.config, consistency=0)
        tables["own_basis"] = dataclasses.replace(run, config=unwhitened).vectors()[1]
    for name, table in ({"own_basis": items} | tables).items():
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


def trained(
    name: str, dataset: pm.Dataset, model: str, settings: dict[str, Any], seed: int, runs: Path
) -> pm.Run:
    """A run is kept in `runs`, since `usefulness` needs the same ones."""
    if not (folder := runs / name / model / f"seed-{seed}").exists():
        pm.save_run(pm.train(dataset, pm.TrainConfig(**settings), seed=seed), folder)
    return pm.load_run(folder)


def main(
    data: Path, name: str, seeds: str = "0", out: Path = RESULTS / "bridge.csv", runs: Path = RUNS
) -> None:
    """Add what OUT lacks, one row of test figures for each model and seed."""
    dataset, records = loaded(name, data), Records(out)
    for model, settings in MODELS[name].items():
        for seed in map(int, seeds.split(",")):
            if not records.find(**(row := {"data": name, "model": model, "seed": seed})):
                run = trained(name, dataset, model, settings, seed, runs)
                print(records.add(row | _figures(run)), flush=True)


if __name__ == "__main__":
    typer.run(main)

"""Train up to a date, and judge served lists by what followed: python -m experiments.future."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import protomf_jax as pm
from protomf_jax.data.splits import pair_matrix

from .kept_runs import SEEDS, WORK
from .lists import ndcg_of
from .records import RESULTS, write_table

BASELINES = ("ease", "trending")
_LIKED = 4


def main(
    data: Path,
    name: str,
    date: str,
    seeds: int = len(SEEDS),
    out: Path = RESULTS,
    work: Path = WORK,
) -> None:
    """NAME is online-retail, ml-1m or ml-latest-small. Baselines tune on a window before DATE."""
    log, options = _log(data / name)
    is_past = log["time"] < pd.Timestamp(date).timestamp()
    past, later = pm.load_dataset(log[is_past], **options), log[~is_past]
    later = later[later["rating"] >= _LIKED] if "rating" in later else later
    by_date, found = pm.load_dataset(log, split=f"time:{date}", **options), dict[str, list]()
    for model, seed in [*((m, 0) for m in BASELINES), *(("protomf", s) for s in range(seeds))]:
        if not ((place := work / name / date / model / f"seed-{seed}") / "run.json").exists():
            config = pm.TrainConfig(model=model)
            config = (config.is_baseline and pm.train(by_date, config).config) or config
            pm.save_run(pm.train(past, config, seed=seed, refit=True), place)
        run = pm.load_run(place)
        found.setdefault(model, []).append(served_ndcg(run, later))
    # As if every user were still within their last visit.
    undated = dataclasses.replace(run, split=dataclasses.replace(run.split, log=None))
    found["protomf, next item"] = [served_ndcg(undated, later)]
    arms = {model: np.array(values) for model, values in found.items()}
    arms["lead"] = arms["protomf"] - max((arms[model] for model in BASELINES), key=np.mean)
    rows = pd.DataFrame(
        {"data": name, "date": date, "model": model, **pm.interval(values)._asdict()}
        | dict(zip(("seeds", "users"), values.shape, strict=True))
        for model, values in arms.items()
    )
    print(rows.round(4).to_string(index=False))
    if (path := out / "future.csv").exists():
        rows = pd.concat([pd.read_csv(path).query("data != @name or date != @date"), rows])
    write_table(path, rows)


def served_ndcg(run: pm.Run, later: pd.DataFrame) -> np.ndarray:
    """For each known user with a new pair of a known item in `later`."""
    users, items = pd.Index(run.split.user_ids), pd.Index(run.split.item_ids)
    rows, columns = (
        ids.get_indexer(later[side].astype(str)) for ids, side in ((users, "user"), (items, "item"))
    )
    is_known = (rows >= 0) & (columns >= 0)
    wanted = pair_matrix(rows[is_known], columns[is_known], run.split.train.shape)
    wanted = wanted > run.not_to_list()
    active = np.flatnonzero(np.diff(wanted.indptr))
    lists = items.get_indexer(pm.Recommender(run).recommend(users[active])["item"])
    return ndcg_of(lists.reshape(len(active), -1), wanted[active])


def _log(folder: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """With the options that `protomf train` gives the data set by default."""
    if folder.name == "online-retail":
        lines = pd.read_parquet(folder / "transactions.parquet").query("Quantity > 0")
        times = lines["InvoiceDate"].astype("datetime64[s]").astype("int64")
        columns = {"user": lines["CustomerID"], "item": lines["StockCode"], "time": times}
        return pd.DataFrame(columns), {}
    names = ["user", "item", "rating", "time"]
    if folder.name == "ml-1m":
        log = pd.read_csv(folder / "ratings.dat", sep=":", header=None).iloc[:, ::2]
    else:
        log = pd.read_csv(folder / "ratings.csv")
    return log.set_axis(names, axis=1), {"min_rating": _LIKED, "min_user": 5, "min_item": 5}


if __name__ == "__main__":
    typer.run(main)

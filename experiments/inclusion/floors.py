"""What floors give and cost: python -m experiments.inclusion.floors DATA."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

from protomf_jax import Evaluation, Run, interval

from .. import datasets
from ..kept_runs import WORK, kept_runs
from ..records import RESULTS, write_table

NAMED, SMALL = ("BR", "NL", "PL"), 0.02
CASES: dict[str, dict[str, dict[str, Any]]] = {
    "lfm-countries": {
        "Floors at demand": {"floors": NAMED},
        "Floors at 2%": {"floors": dict.fromkeys(NAMED, 0.02)},
    },
    "lastfm-2k-countries": {
        "Every group": {},
        "Every group, `keep`": {"ungrouped": "keep"},
        "Floors at demand": {"floors": NAMED},
    },
}


def main(
    data: Path, part: str = "test", work: Path = WORK, out: Path = RESULTS / "inclusion"
) -> None:
    """Turn inclusion on for three seeds of the model with dense prototypes."""
    rows, tables = [], []
    for name, cases in CASES.items():
        dataset = datasets.load(name, data)
        # The countries do not change the training, so the runs are those of the plain data set.
        folder = work / name.replace("2k-countries", "2k") / "protomf, dense"
        runs = kept_runs(folder, dataset, prototypes="dense")
        assert all(run.split.item_ids == dataset.interactions.item_ids for run in runs)
        runs = [dataclasses.replace(run, groups=dataset.groups) for run in runs]
        before = [run.evaluate(part) for run in runs]
        for case, settings in cases.items():
            turned = [run.with_inclusion(1, **settings) for run in runs]
            effects = pd.concat([_effects(run, part) for run in turned])
            label = {"data": name, "case": case, "part": part}
            rows.append(label | _changes(before, [run.evaluate(part) for run in turned]))
            rows[-1] |= _worst(effects)
            tables.append(effects.groupby("group").mean().reset_index().assign(**label))
            print(rows[-1], flush=True)
    write_table(out / "floors.csv", pd.DataFrame(rows))
    write_table(out / "floors-groups.csv", pd.concat(tables))


def _effects(run: Run, part: str) -> pd.DataFrame:
    assert run.inclusion is not None
    found = run.inclusion_effects(part).fillna({"group": "No group"})
    targets = {row["group"]: row["target"] for row in run.inclusion.rows}
    return found.assign(target=found["group"].map(targets).astype(float))


def _changes(before: list[Evaluation], after: list[Evaluation]) -> dict[str, float]:
    """Paired, with 95% margins over users and seeds. Hit rates are of the named groups."""
    row = {}
    figures = {"ndcg": "full_ndcg@10", "exposure": "under_exposure", "hit_rate": "under_hr@10"}
    for name, figure in figures.items():
        old, new = (np.stack([e.figure_by_user(figure) for e in arm]) for arm in (before, after))
        row[name] = old.mean()
        row[f"{name}_change"], row[f"{name}_margin"] = interval(new - old)
    return row


def _worst(effects: pd.DataFrame) -> dict[str, float]:
    """In any seed: a named group's share of its target, and another small group's loss."""
    is_named = effects["group"].isin(NAMED)
    named, small = effects[is_named], effects[~is_named & (effects["demand"] < SMALL)]
    losses = 1 - small["exposure_after"] / small["exposure_before"]
    return {
        "least_met": (named["exposure_after"] / named["target"]).min(),
        "worst_loss": losses.max(),
    }


if __name__ == "__main__":
    typer.run(main)

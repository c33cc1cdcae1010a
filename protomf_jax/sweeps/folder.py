"""Train what a folder still lacks of a grid, and choose the best setting."""

import dataclasses
import itertools
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from consistency_jax.common.devices.cluster import agreed, is_leader
from consistency_jax.common.errors import InputError
from consistency_jax.common.results import TypesetResult
from consistency_jax.masks import Mask

from ..config.extensions import Extensions
from ..config.settings import TrainConfig
from ..data.dataset import Dataset
from ..io.migrations import as_begun, as_split_before
from ..io.storage import save_run
from ..io.sweeps import (
    EXTRA,
    RESULT,
    RESULTS,
    Manifest,
    Setting,
    earlier_result,
    write_text,
    write_winner,
)
from ..losses import Term
from ..models.towers import TwoTowers
from ..pipeline import Stage, Training
from .chunks import Lane, train_lanes
from .grid import SELECTABLE, Grid

_AIMS = tuple(f"inclusion_{name}" for name in ("target", "by", "floors", "ungrouped"))


@dataclasses.dataclass(frozen=True)
class SweepResult(TypesetResult):
    """Validation figures only: a sweep never reads the test part."""

    table: pd.DataFrame
    """One row per run. A diverged run has no figures."""
    ranking: pd.DataFrame
    """One row per setting, best first: `mean` and `stderr` over seeds of the selected figure."""
    best: TrainConfig | None
    """The winner. None if no setting has that figure for all its seeds."""
    resumed: int
    """Runs that were already finished."""
    best_extra: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """The winner's values of `terms` and `extra`, by name."""


def run_sweep(
    dataset: Dataset,
    grid: Grid,
    folder: str | Path,
    *,
    split_seed: int = 0,
    at_once: int | None = None,
    keep_runs: bool = True,
    extend: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int, str], None] | None = None,
    towers: TwoTowers | None = None,
    terms: Mapping[Term, float | Sequence[float]] | None = None,
    mask: Mask | None = None,
    extra: Mapping[str, float | Sequence[float]] | None = None,
    on_epoch: Callable[[dict[str, Any]], None] | None = None,
) -> SweepResult:
    """Train what `folder` still lacks of the grid, and write the results and the winner.

    A changed grid needs `extend`, which keeps finished runs, or `overwrite`, which deletes them.
    `at_once` is the most runs to vmap together; memory may lower it.

    The last five are as in `train`. A list in `terms` or `extra` is one more axis of the grid.
    `on_epoch` gets a run's rows when it ends, with its setting and seed.
    """
    if at_once is not None and at_once < 1:
        raise InputError(f"The number of runs at once must be at least 1, not {at_once}.")
    if extend and overwrite:
        raise InputError(
            "`extend=True` keeps finished runs and `overwrite=True` deletes them. Choose one."
        )
    folder, given = Path(folder), grid.configs
    earlier = None if overwrite else Manifest.read(folder)
    if earlier and earlier.version < 2:
        dataset = as_split_before(dataset)
    stage = Stage.first(dataset, given[0], split_seed)
    code = [Extensions(towers, t, mask, e) for t in _products(terms) for e in _products(extra)]
    asked = {_filled(config, stage, earlier): config for config in given}
    configs = list(asked)
    checked = operator.attrgetter("catalogue", "users", "batch_size", "inclusion", *_AIMS)
    for config in {(c.trainer(), checked(c)): c for c in configs}.values():
        stage._replace(config=config).check(code[0])
    extras = dict.fromkeys(tuple(sorted(own.values().items())) for own in code)
    settings = [Setting(config, values) for config in configs for values in extras]
    # Where a default differs between the settings, the table must show it.
    chosen = [
        n for n in ("users", "catalogue", "prototypes") if len({getattr(c, n) for c in configs}) > 1
    ]
    columns = *grid.columns, *chosen, *(EXTRA + name for name in code[0].values())
    grid = dataclasses.replace(grid, columns=tuple(dict.fromkeys(columns)))

    data = {
        "interactions": stage.split.fingerprint(),
        "groups": dataset.groups.fingerprint() if dataset.groups else None,
        "split_seed": int(split_seed),
        "extensions": code[0].names() or None,
    }
    manifest = Manifest.planned(earlier, data, settings, grid.seeds)
    if earlier:
        manifest.check_continues(earlier, folder, extend=extend)
    if agreed() and is_leader():
        manifest.write(folder, overwrite=overwrite)
    agreed()
    names = manifest.names
    places = {
        Lane(setting, seed): folder / "runs" / names[setting] / f"seed-{seed}"
        for setting in settings
        for seed in grid.seeds
    }
    results = {lane: r for lane, p in places.items() if (r := earlier_result(p, keep_runs))}
    resumed, update = len(results), progress or (lambda *_: None)
    update(resumed, len(places), "")
    options: dict[str, Any] = {"split_seed": split_seed, "at_once": at_once, "skip": results}
    for lane, outcome in train_lanes(stage.trained, list(places), extensions=code[0], **options):
        result: dict[str, Any] = {"status": "diverged", "epochs_run": len(outcome.history)}
        for row in outcome.history if on_epoch else ():
            on_epoch({"setting": names[lane.setting], "seed": lane.seed, **row})  # type: ignore[misc]
        if outcome.params is not None:
            training = Training(lane.seed, split_seed, code[0].at(dict(lane.setting.extra)))
            first = stage._replace(config=lane.setting.config)
            run = training.run_of(first, outcome)
            validated = run.evaluate("validation")
            result |= {"status": "finished", "best_epoch": run.best_epoch}
            result |= {n: v for n, v in validated.figures().items() if v == v}
            if keep_runs:
                for last in first.following(dataset, asked[first.config], split_seed, refit=False):
                    run = training.finished(last, outcome, validated)
                save_run(run, places[lane], overwrite=True)
        write_text(places[lane] / RESULT, json.dumps(result, indent=2) + "\n")
        results[lane] = result
        update(len(results), len(places), f"({names[lane.setting]}: {result['status']})")

    table = pd.DataFrame(
        {"setting": names[lane.setting], **{n: lane.setting.values()[n] for n in grid.columns}}
        | {"seed": lane.seed, "status": None, "epochs_run": None, "best_epoch": None}
        | dict.fromkeys(SELECTABLE, float("nan"))
        | results[lane]
        for lane in places
    ).astype({"best_epoch": "Int64"})
    ranking = _ranking(table, grid)
    winners = ranking.dropna(subset="mean")["setting"]
    best = next(c for c in settings if names[c] == winners.iloc[0]) if len(winners) else None
    write_text(folder / RESULTS, table.to_csv(index=False, lineterminator="\n"))
    if best is None:
        return SweepResult(table, ranking, None, resumed)
    write_winner(folder, best)
    return SweepResult(table, ranking, best.config, resumed, dict(best.extra))


def _products(axes: Mapping[Any, Any] | None) -> list[dict[Any, Any]]:
    """Every way to take one value from each list."""
    if not isinstance(axes, Mapping):
        return [axes]  # type: ignore[list-item]
    lists = [np.ravel(values).tolist() for values in axes.values()]
    if not all(lists):
        raise InputError("A list in `terms` or `extra` is empty.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*lists)]


def _filled(config: TrainConfig, stage: Stage, earlier: Manifest | None) -> TrainConfig:
    """In a sweep that an earlier release began, a setting keeps that release's defaults."""
    begun = {setting.config for setting in earlier.names} if earlier and earlier.version < 2 else ()
    # Users were a table unless the grid said otherwise.
    tables_first = sorted(begun, key=lambda stored: stored.users != "table")
    recipes = dict.fromkeys(as_begun(config, vars(stored)) for stored in tables_first)
    same = (filled for recipe in recipes if (filled := recipe.for_split(stage.trained)) in begun)
    return next(same, None) or config.for_split(stage.trained)


def _ranking(table: pd.DataFrame, grid: Grid) -> pd.DataFrame:
    settings = table.groupby("setting", sort=False)
    figures = settings[grid.select]
    # One diverged seed rules a setting out.
    is_whole = figures.count() == len(grid.seeds)
    ranking = settings[list(grid.columns)].first().reindex(is_whole.index)
    ranking["mean"] = figures.mean().where(is_whole)
    ranking["stderr"] = figures.sem().where(is_whole)
    ranking["diverged"] = settings["status"].agg(lambda status: (status == "diverged").sum())
    ranking.attrs["select"] = grid.select
    return ranking.sort_values("mean", ascending=False, kind="stable").reset_index()

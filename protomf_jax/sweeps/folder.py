"""A sweep's folder: every finished run is a file, so a killed sweep resumes."""

import dataclasses
import itertools
import json
import operator
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from consistency_jax.common.devices.cluster import agreed, is_leader
from consistency_jax.common.errors import InputError
from consistency_jax.common.files import check_free, staged
from consistency_jax.common.results import TypesetResult
from consistency_jax.masks import Mask

from ..config.extensions import Extensions
from ..config.settings import TrainConfig
from ..data.dataset import Dataset
from ..data.splits import Split
from ..io.settings import SINCE_VERSION_3
from ..io.storage import config_of, save_run
from ..losses import Term
from ..models.history import with_users
from ..models.towers import TwoTowers
from ..names import MANIFEST as RUN_MANIFEST
from ..run import Run, inclusion_targets
from ..training.memory import check_training_fits
from .chunks import EXTRA, Lane, Setting, train_lanes
from .grid import SELECTABLE, Grid

FORMAT, VERSION = "protomf-sweep", 1
MANIFEST, RESULTS, BEST, _RUNS, _RESULT = (
    "sweep.json",
    "results.csv",
    "best.toml",
    "runs",
    "result.json",
)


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
    A run is one compiled program, so `on_epoch` gets its rows at the end, with setting and seed.
    """
    if at_once is not None and at_once < 1:
        raise InputError(f"The number of runs at once must be at least 1, not {at_once}.")
    if extend and overwrite:
        raise InputError(
            "`extend=True` keeps finished runs and `overwrite=True` deletes them. Choose one."
        )
    folder, split = Path(folder), dataset.split(split_seed)
    owns = [Extensions(towers, t, mask, e) for t in _products(terms) for e in _products(extra)]
    configs = _on_one_path(grid.configs, split)
    if not overwrite and any(config.catalogue == "sampled" for config in configs):
        configs = _as_begun(folder / MANIFEST, grid.configs, split)
    configs = list(dict.fromkeys(configs))
    for config in {(c.trainer(), c.catalogue, c.batch_size): c for c in configs}.values():
        owns[0].check(config)
        check_training_fits(split, config, owns[0])
    aims = operator.attrgetter(*(f"inclusion_{n}" for n in ("target", "by", "floors", "ungrouped")))
    for config in {aims(c): c for c in configs if c.inclusion}.values():
        inclusion_targets(split, dataset.groups, config)
    data = {
        "interactions": split.fingerprint(),
        "groups": dataset.groups.fingerprint() if dataset.groups else None,
        "split_seed": int(split_seed),
        "extensions": owns[0].names() or None,
    }
    extras = dict.fromkeys(_extra(own.values()) for own in owns)
    settings = [Setting(config, values) for config in configs for values in extras]
    grid = dataclasses.replace(
        grid, columns=(*grid.columns, *(EXTRA + n for n in owns[0].values()))
    )
    if agreed() and is_leader():
        _open(folder, data, settings, grid.seeds, extend=extend, overwrite=overwrite)
    agreed()
    stored = _read(folder / MANIFEST, "Pass `overwrite=True`.")["settings"]
    names = {_setting_of(values): name for name, values in stored.items()}
    places = {
        Lane(setting, seed): folder / _RUNS / names[setting] / f"seed-{seed}"
        for setting in settings
        for seed in grid.seeds
    }
    results = {lane: r for lane, p in places.items() if (r := _earlier_result(p, keep_runs))}
    resumed, update = len(results), progress or (lambda *_: None)
    update(resumed, len(places), "")
    trained = train_lanes(
        split, list(places), split_seed=split_seed, at_once=at_once, own=owns[0], skip=results
    )
    for lane, outcome in trained:
        result: dict[str, Any] = {"status": "diverged", "epochs_run": len(outcome.history)}
        for row in outcome.history if on_epoch else ():
            on_epoch({"setting": names[lane.setting], "seed": lane.seed, **row})  # type: ignore[misc]
        if not outcome.diverged:
            kept = with_users(outcome.params, split), outcome.best_epoch, outcome.history
            config, own = lane.setting.config, owns[0].at(dict(lane.setting.extra))
            run = Run.from_training(dataset, split, config, lane.seed, split_seed, *kept, own)
            result |= {"status": "finished", "best_epoch": run.best_epoch}
            result |= {n: v for n, v in run.evaluate("validation").figures().items() if v == v}
            if keep_runs:
                save_run(run, places[lane], overwrite=True)
        _write(places[lane] / _RESULT, json.dumps(result, indent=2) + "\n")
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
    _write(folder / RESULTS, table.to_csv(index=False, lineterminator="\n"))
    if best is None:
        return SweepResult(table, ranking, None, resumed)
    lines = [f"{n} = {json.dumps(v)}\n" for n, v in vars(best.config).items() if v is not None]
    lines += [f"# In code, {name!r} was {value}.\n" for name, value in best.extra]
    _write(folder / BEST, "# Delete l2 to let l2_total scale it to other data.\n" + "".join(lines))
    return SweepResult(table, ranking, best.config, resumed, dict(best.extra))


def _products(axes: Mapping[Any, Any] | None) -> list[dict[Any, Any]]:
    """Every way to take one value from each list."""
    if not isinstance(axes, Mapping):
        return [axes]  # type: ignore[list-item]
    lists = [np.ravel(values).tolist() for values in axes.values()]
    if not all(lists):
        raise InputError("A list in `terms` or `extra` is empty.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*lists)]


def _extra(values: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    return tuple(sorted((name, float(value)) for name, value in values.items()))


def _setting_of(stored: dict[str, Any]) -> Setting:
    extra = {n.removeprefix(EXTRA): value for n, value in stored.items() if n.startswith(EXTRA)}
    config = config_of({name: v for name, v in stored.items() if not name.startswith(EXTRA)})
    return Setting(config, _extra(extra))


def _on_one_path(configs: Sequence[TrainConfig], split: Split) -> list[TrainConfig]:
    """For a fair comparison, all automatic catalogues are sampled, or none."""
    chosen = [config.for_split(split) for config in configs]
    paths = {
        own.catalogue
        for own, asked in zip(chosen, configs, strict=True)
        if asked.catalogue == "auto"
    }
    return chosen if len(paths) < 2 else _on_whole_catalogue(configs, split)


def _on_whole_catalogue(configs: Sequence[TrainConfig], split: Split) -> list[TrainConfig]:
    return [config.on_catalogue_of({"users": config.users}).for_split(split) for config in configs]


def _as_begun(manifest: Path, configs: Sequence[TrainConfig], split: Split) -> list[TrainConfig]:
    """A setting that began before catalogues were sampled goes on as it began."""
    stored = (
        _read(manifest, "Pass `overwrite=True`.").get("settings") if manifest.exists() else None
    )
    begun = (
        [SINCE_VERSION_3 | own for own in stored.values() if isinstance(own, dict)]
        if isinstance(stored, dict)
        else []
    )
    whole = _on_whole_catalogue(configs, split)
    chosen = _on_one_path(configs, split)
    return [
        old if vars(new) not in begun and vars(old) in begun else new
        for old, new in zip(whole, chosen, strict=True)
    ]


def _earlier_result(place: Path, keep_runs: bool) -> dict[str, Any] | None:
    """None if the run is still to do, as it is when its model is wanted and was not kept."""
    if not (place / _RESULT).exists():
        return None
    result = _read(place / _RESULT, "Delete it to train that run again.")
    lacks_model = result.get("status") == "finished" and not (place / RUN_MANIFEST).exists()
    return None if keep_runs and lacks_model else result


def _ranking(table: pd.DataFrame, grid: Grid) -> pd.DataFrame:
    settings = table.groupby("setting", sort=False)
    figures = settings[grid.select]
    # One diverged seed rules a setting out.
    is_whole = figures.count() == len(grid.seeds)
    ranking = settings[list(grid.columns)].first().reindex(is_whole.index)
    ranking["mean"], ranking["stderr"] = (
        v.where(is_whole) for v in (figures.mean(), figures.sem())
    )
    ranking["diverged"] = settings["status"].agg(lambda status: (status == "diverged").sum())
    ranking.attrs["select"] = grid.select
    return ranking.sort_values("mean", ascending=False, kind="stable").reset_index()


def _open(
    folder: Path,
    data: dict[str, Any],
    settings: list[Setting],
    seeds: tuple[int, ...],
    *,
    extend: bool,
    overwrite: bool,
) -> None:
    """Check the folder against its manifest, and name each setting for good."""
    path, names = folder / MANIFEST, {}
    check_free(folder, [MANIFEST, RESULTS, BEST], overwrite=overwrite or path.exists())
    # The user may keep runs of their own beside the sweep's.
    trained = [p for p in (folder / _RUNS).glob("*") if re.fullmatch(r"setting-\d+", p.name)]
    if overwrite:
        for place in trained:
            shutil.rmtree(place)
    elif path.exists():
        names = _resumed(path, _read(path, "Pass `overwrite=True`."), data, settings, seeds, extend)
    elif trained:
        raise InputError(
            f"{trained[0]} exists without {MANIFEST}. Pass `overwrite=True` to delete it."
        )
    for setting in settings:
        names.setdefault(setting, f"setting-{len(names) + 1}")
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "data": data,
        "seeds": seeds,
        "grid": [names[setting] for setting in settings],
        "settings": {name: setting.values() for setting, name in names.items()},
    }
    for stale in (RESULTS, BEST):
        (folder / stale).unlink(missing_ok=True)
    _write(path, json.dumps(manifest, indent=2) + "\n")


def _resumed(
    path: Path,
    earlier: dict[str, Any],
    data: dict[str, Any],
    settings: list[Setting],
    seeds: tuple[int, ...],
    extend: bool,
) -> dict[Setting, str]:
    if earlier.get("format") != FORMAT:
        raise InputError(f"{path} does not describe a sweep of protomf.")
    if earlier.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {earlier.get('version')}; this release reads up to "
            f"{VERSION}. Upgrade the package."
        )
    try:
        names = {_setting_of(values): name for name, values in earlier["settings"].items()}
        before = {setting for setting, name in names.items() if name in earlier["grid"]}
        changed = [name for name in data if data[name] != earlier["data"].get(name)]
        old_seeds = sorted(earlier["seeds"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error!r}).") from None
    if list(names.values()) != [f"setting-{number + 1}" for number in range(len(names))]:
        raise InputError(f"{path} is damaged: its settings are not numbered in order.")
    anew = "`overwrite=True` to start anew, or choose another folder."
    if changed:
        raise InputError(
            f"The data has changed ({', '.join(changed)}) since the sweep in {path.parent} began. "
            f"Pass {anew}"
        )
    changes = _changes(before, set(settings))
    changes += [f"seeds were {old_seeds}"] if old_seeds != sorted(seeds) else []
    if changes and not extend:
        raise InputError(
            f"The grid has changed since the sweep in {path.parent} began: {'; '.join(changes)}. "
            f"Pass `extend=True` to keep the finished runs, {anew}"
        )
    return names


def _changes(before: set[Setting], now: set[Setting]) -> list[str]:
    if before == now:
        return []
    names = [
        name
        for name in next(iter(now)).values()
        if {c.values().get(name) for c in before} != {c.values()[name] for c in now}
    ]
    counts = f"{len(now - before)} settings are new and {len(before - now)} are gone"
    return [counts + (f", with other values of {', '.join(names)}" if names else "")]


def _read(path: Path, remedy: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it holds no JSON object. {remedy}")
    return content


def _write(path: Path, text: str) -> None:
    with staged(path.parent, [path.name], overwrite=True) as scratch:
        (scratch / path.name).write_bytes(text.encode())

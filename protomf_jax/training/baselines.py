"""Fit a baseline, with the settings that were left open tuned on validation."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import RemarkedProgress

from ..data.splits import Split
from ..evaluation.metrics import CUTOFF, ndcg
from ..evaluation.rankings import rank_users
from ..models.baselines import baseline_model, baseline_parameters
from ..models.towers import Parameters
from .loop import History

if TYPE_CHECKING:
    from ..config.settings import TrainConfig

Settings = dict[str, float]


class Ladder(NamedTuple):
    """The values that a setting may take. The search starts near the best on public data."""

    rungs: Sequence[float]
    start: float
    needs_fit: bool = True
    """Whether the parameters depend on it."""
    least_gain: float = 0.0
    """The share by which a higher rung has to be better, if it costs more."""


_RECENCY = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0)
LADDERS: dict[str, dict[str, Ladder]] = {
    # The plain count is what papers mean by it, so recency is off unless given.
    "popularity": {"recency": Ladder((0.0,), 0.0)},
    "knn": {
        "recency": Ladder(_RECENCY, 1.0, needs_fit=False),
        "neighbors": Ladder((5, 10, 20, 50, 100, 200, 500, 1000), 100),
        "shrinkage": Ladder((0.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0), 10.0),
    },
    "ease": {
        "recency": Ladder(_RECENCY, 1.0, needs_fit=False),
        "ridge": Ladder((1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 3e4), 100.0),
    },
    "als": {
        "recency": Ladder(_RECENCY, 1.0),
        "ridge": Ladder((0.25, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0, 120.0, 240.0, 480.0), 30.0),
        "confidence": Ladder((1.25, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0), 5.0),
        "dim": Ladder((8, 16, 32, 64, 128, 256, 512), 64, least_gain=0.01),
    },
}
# The same users judge every setting, and this many tell apart all that differ by a few percent.
_MOST_JUDGES = 10_000
_ndcg = jax.jit(ndcg)


def fit_baseline(
    split: Split,
    config: "TrainConfig",
    seed: int = 0,
    progress: RemarkedProgress | None = None,
    on_try: Callable[[dict[str, float]], None] | None = None,
) -> tuple["TrainConfig", Parameters, History]:
    """The filled settings, their parameters, and a row for each setting that was tried.

    A row holds its number as `epoch`, the settings, and the full `validation_ndcg` at 10.
    A split without a validation part needs every setting, and gives no rows.
    """
    ladders = dict(LADDERS[config.model])
    if split.train_age is None:
        ladders["recency"] = Ladder((0.0,), 0.0)
    for name, ladder in ladders.items():
        if (given := getattr(config, name)) is not None:
            ladders[name] = ladder._replace(rungs=(given,), start=given)
    histories, judges = (
        split.history("validation"),
        np.flatnonzero(np.diff(split.validation.indptr)),
    )
    open_names = [name for name, ladder in ladders.items() if len(ladder.rungs) > 1]
    history: History = []

    def fitted(settings: Settings, seed: int) -> Parameters:
        def report(done: int, total: int) -> None:
            if progress:
                shown = ", ".join(f"{name} {value:g}" for name, value in settings.items())
                progress(len(history), len(history) + 1, f"({shown}: {done / total:.0%} fitted)")

        report(0, 1)
        return baseline_parameters(_with(config, settings), histories, seed, report)

    if not len(judges):
        if open_names:
            raise InputError(f"No validation part is left to tune `{open_names[0]}` on. Give it.")
        only = {name: ladder.start for name, ladder in ladders.items()}
        return _with(config, only), fitted(only, seed), history
    judges = np.sort(np.random.default_rng(0).permutation(judges)[:_MOST_JUDGES])
    # All seeds of one model must end on the same settings.
    tuning_seed = 0 if open_names else seed
    kept: dict[tuple, Parameters] = {}

    def fitted_on(settings: Settings) -> tuple:
        return tuple(settings[name] for name, ladder in ladders.items() if ladder.needs_fit)

    def score(settings: Settings, best: Settings) -> float:
        for unwanted in set(kept) - {fitted_on(settings), fitted_on(best)}:
            del kept[unwanted]
        if fitted_on(settings) not in kept:
            kept[fitted_on(settings)] = fitted(settings, tuning_seed)
        model = baseline_model(_with(config, settings), kept[fitted_on(settings)])
        found = float(_ndcg(rank_users(model, split, "validation", judges, CUTOFF).rankings).mean())
        history.append({"epoch": len(history) + 1, **settings, "validation_ndcg": found})
        if on_try:
            on_try(history[-1])
        if progress:
            progress(len(history), len(history) + 1, f"(validation NDCG@10 {found:.3f})")
        return found

    best = climb(score, ladders)
    is_redrawn = config.model == "als" and seed != tuning_seed
    return _with(config, best), fitted(best, seed) if is_redrawn else kept[fitted_on(best)], history


def climb(score: Callable[[Settings, Settings], float], ladders: Mapping[str, Ladder]) -> Settings:
    """Move one setting at a time while `score(settings, best so far)` rises, until none moves.

    No settings are scored twice.
    """
    best = {name: ladder.start for name, ladder in ladders.items()}
    highest, tried, before = score(best, best), [best], None
    while best != before:
        before = best
        for name, ladder in ladders.items():
            for step in (1, -1):
                while 0 <= (rung := ladder.rungs.index(best[name]) + step) < len(ladder.rungs):
                    if (settings := best | {name: ladder.rungs[rung]}) in tried:
                        break
                    tried.append(settings)
                    found = score(settings, best)
                    if found <= highest * (1 + ladder.least_gain * (step > 0)):
                        break
                    best, highest = settings, found
    return best


def chosen_try(config: "TrainConfig", history: History) -> int:
    """The `epoch` of the row that has the settings of `config`."""
    names = LADDERS[config.model]
    return next(int(r["epoch"]) for r in history if all(r[n] == getattr(config, n) for n in names))


def _with(config: "TrainConfig", settings: Settings) -> "TrainConfig":
    return dataclasses.replace(config, **settings)  # type: ignore[arg-type]

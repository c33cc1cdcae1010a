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
from ..models.baselines import Arrays, baseline_arrays, baseline_model
from .loop import History

if TYPE_CHECKING:
    from ..config.settings import TrainConfig

Settings = dict[str, float]


class Choices(NamedTuple):
    """The values that a setting may take. The search starts near the best on public data."""

    values: Sequence[float]
    start: float
    needs_fit: bool = True
    """Whether the arrays depend on it."""
    least_gain: float = 0.0
    """The share by which a higher value has to be better, if it costs more."""


_RECENCY = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0)
TUNED: dict[str, dict[str, Choices]] = {
    # The plain count is what papers mean by it, so recency is off unless given.
    "popularity": {"recency": Choices((0.0,), 0.0)},
    "trending": {"half_life": Choices((0.25, 1.0, 3.0, 7.0, 14.0, 30.0, 90.0, 365.0, 1e4), 14.0)},
    "knn": {
        "recency": Choices(_RECENCY, 1.0, needs_fit=False),
        "neighbors": Choices((5, 10, 20, 50, 100, 200, 500, 1000), 100),
        "shrinkage": Choices((0.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0), 10.0),
    },
    "ease": {
        "recency": Choices(_RECENCY, 1.0, needs_fit=False),
        "ridge": Choices((1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 3e4), 100.0),
    },
    "als": {
        "recency": Choices(_RECENCY, 1.0),
        "ridge": Choices((0.25, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0, 120.0, 240.0, 480.0), 30.0),
        "confidence": Choices((1.25, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0), 5.0),
        "dim": Choices((8, 16, 32, 64, 128, 256, 512), 64, least_gain=0.01),
    },
}
# The same users judge every setting, and this many tell apart all that differ by a few percent.
_MOST_USERS = 10_000
_ndcg = jax.jit(ndcg)


def fit_baseline(
    split: Split,
    config: "TrainConfig",
    seed: int = 0,
    progress: RemarkedProgress | None = None,
    on_try: Callable[[dict[str, float]], None] | None = None,
) -> tuple["TrainConfig", Arrays, History]:
    """The filled settings, their arrays, and a row for each setting that was tried.

    A row holds its number as `epoch`, the settings, and the full `validation_ndcg` at 10.
    A split without a validation part needs every setting, and gives no rows.
    """
    tuned = dict(TUNED[config.model])
    if split.train_age is None and "recency" in tuned:
        tuned["recency"] = Choices((0.0,), 0.0)
    for name, choices in tuned.items():
        if (given := getattr(config, name)) is not None:
            tuned[name] = choices._replace(values=(given,), start=given)
    users = np.flatnonzero(np.diff(split.validation.indptr))
    open_names = [name for name, choices in tuned.items() if len(choices.values) > 1]
    history: History = []

    def fitted(settings: Settings, seed: int) -> Arrays:
        def report(done: int, total: int) -> None:
            if progress:
                shown = ", ".join(f"{name} {value:g}" for name, value in settings.items())
                progress(len(history), len(history) + 1, f"({shown}: {done / total:.0%} fitted)")

        report(0, 1)
        return baseline_arrays(_with(config, settings), split, seed, report)

    if not len(users):
        if open_names:
            raise InputError(f"No validation part is left to tune `{open_names[0]}` on. Give it.")
        only = {name: choices.start for name, choices in tuned.items()}
        return _with(config, only), fitted(only, seed), history
    users = np.sort(np.random.default_rng(0).permutation(users)[:_MOST_USERS])
    # All seeds of one model must end on the same settings.
    tuning_seed = 0 if open_names else seed
    kept: dict[tuple, Arrays] = {}

    def fitted_on(settings: Settings) -> tuple:
        return tuple(settings[name] for name, choices in tuned.items() if choices.needs_fit)

    def score(settings: Settings, best: Settings) -> float:
        for unwanted in set(kept) - {fitted_on(settings), fitted_on(best)}:
            del kept[unwanted]
        if fitted_on(settings) not in kept:
            kept[fitted_on(settings)] = fitted(settings, tuning_seed)
        model = baseline_model(_with(config, settings), kept[fitted_on(settings)])
        figure = float(_ndcg(rank_users(model, split, "validation", users, CUTOFF).rankings).mean())
        history.append({"epoch": len(history) + 1, **settings, "validation_ndcg": figure})
        if on_try:
            on_try(history[-1])
        if progress:
            progress(len(history), len(history) + 1, f"(validation NDCG@10 {figure:.3f})")
        return figure

    best = climb(score, tuned)
    is_redrawn = config.model == "als" and seed != tuning_seed
    return _with(config, best), fitted(best, seed) if is_redrawn else kept[fitted_on(best)], history


def climb(score: Callable[[Settings, Settings], float], tuned: Mapping[str, Choices]) -> Settings:
    """Move one setting at a time while `score(settings, best so far)` rises, until none moves.

    No settings are scored twice.
    """
    best = {name: choices.start for name, choices in tuned.items()}
    highest, tried, before = score(best, best), [best], None
    while best != before:
        before = best
        for name, choices in tuned.items():
            for step in (1, -1):
                while 0 <= (place := choices.values.index(best[name]) + step) < len(choices.values):
                    if (settings := best | {name: choices.values[place]}) in tried:
                        break
                    tried.append(settings)
                    figure = score(settings, best)
                    if figure <= highest * (1 + choices.least_gain * (step > 0)):
                        break
                    best, highest = settings, figure
    return best


def chosen_try(config: "TrainConfig", history: History) -> int:
    """The `epoch` of the row that has the settings of `config`."""
    names = TUNED[config.model]
    return next(int(r["epoch"]) for r in history if all(r[n] == getattr(config, n) for n in names))


def _with(config: "TrainConfig", settings: Settings) -> "TrainConfig":
    return dataclasses.replace(config, **settings)  # type: ignore[arg-type]

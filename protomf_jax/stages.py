"""From a data set to a trained run."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
import numpy as np

from consistency_jax.common.devices.cluster import is_in_step
from consistency_jax.common.devices.memory import give_back_freed
from consistency_jax.masks import Mask

from .config.effects import warn_of_idle_settings
from .config.extensions import NO_EXTENSIONS, Extensions
from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.interactions import item_counts
from .data.splits import Split, training_subset, whole
from .losses import Term
from .models.baselines.ease import check_ease_fits
from .models.history import with_users
from .models.towers import TwoTowers, widened
from .run import Run, inclusion_targets
from .serving.new_items import check_takes_features
from .training.baselines import chosen_try, fit_baseline
from .training.loop import Position, fit
from .training.memory import check_training_fits
from .training.trainer import TrainState


class Store(Protocol):
    """Where training keeps its state; see `Checkpoints`."""

    def continued(self, config: TrainConfig) -> TrainConfig: ...
    def begin(self, identity: dict[str, Any]) -> None: ...
    def restore(self, stage: str, like: TrainState) -> Position | None: ...
    def offer(self, stage: str, position: Position, *, force: bool = False) -> None: ...


def train(
    dataset: Dataset,
    config: TrainConfig | None = None,
    *,
    seed: int = 0,
    split_seed: int = 0,
    refit: bool = False,
    checkpoints: Store | None = None,
    progress: Callable[[int, int, str], None] | None = None,
    towers: TwoTowers | None = None,
    terms: Mapping[Term, float] | None = None,
    mask: Mask | None = None,
    extra: Mapping[str, float] | None = None,
    on_epoch: Callable[[dict[str, float]], None] | None = None,
) -> Run:
    """Split, train and keep the epoch with the best validation figure.

    `seed` draws the first parameters and the batches. `split_seed` draws the candidates of
    evaluation, and the split of data without times, so that all seeds face the same test.
    `refit` then trains anew on all the data, up to that epoch.
    `progress` gets the epoch, the most epochs and a remark; `on_epoch` gets its row of the history.

    `towers` and `mask` take the place of those that `config` names. `terms` maps further loss
    terms to their weights, and `extra` holds values that any of these read from `hyper.extra`.
    """
    config, own = config or TrainConfig(), Extensions(towers, terms, mask, extra)
    config = checkpoints.continued(config) if checkpoints else config
    plan = planned_stages(dataset, config, split_seed, refit=refit, own=own)
    stages = Stages(seed, split_seed, checkpoints, progress, own, on_epoch)
    return train_planned(dataset, plan, stages)


def train_planned(dataset: Dataset, plan: list[tuple[Split, TrainConfig]], stage: "Stages") -> Run:
    """`train`, for a caller that has looked at `planned_stages`."""
    (split, filled), checkpoints, seed, split_seed = (
        plan[0],
        stage.store,
        stage.seed,
        stage.split_seed,
    )
    refit = len(plan) > 1
    if filled.is_baseline:
        return _baseline_run(dataset, plan, stage)
    if checkpoints:
        seeds = {"seed": int(seed), "split_seed": int(split_seed), "refit": refit}
        own = {**stage.own.names(), **stage.own.hyperparameters(filled).extra}
        settings = dataclasses.asdict(filled) | {"extensions": own or None}
        checkpoints.begin({"data": split.fingerprint(), **seeds, **settings})
    state, history = stage.fit("selection", heard_part(dataset, split), filled)
    params, best_epoch = state.best_params, int(state.best_epoch)
    if refit and checkpoints:
        checkpoints.offer("selection", (state, history), force=True)
    del state  # It holds the tables a second time.
    if refit:
        watched = split.validation
        split, filled = plan[1]
        # Validation pairs train now. Their scores only serve to notice divergence.
        unstoppable = dataclasses.replace(filled, patience=filled.epochs)
        with_watched = heard_part(dataset, dataclasses.replace(split, validation=watched))
        params = stage.fit("refit", with_watched, unstoppable, stop_after=best_epoch)[0].params
    if dataset.features is not None:
        params = widened(params, _is_heard(split))
    give_back_freed()
    params = with_users(params, split)
    return Run.from_training(
        dataset, split, filled, seed, split_seed, params, best_epoch, history, stage.own
    )


def heard_part(dataset: Dataset, split: Split) -> Split:
    """What trains. An item that is only known by its features must not serve as a negative."""
    if dataset.features is None:
        return split
    return training_subset(split, np.arange(len(split.user_ids)), _is_heard(split))


def _is_heard(split: Split) -> np.ndarray:
    return item_counts(split.train + split.validation) > 0


def _baseline_run(dataset: Dataset, plan: list[tuple[Split, TrainConfig]], stage: "Stages") -> Run:
    """Each setting that is tried counts as an epoch. There is no state for a checkpoint."""
    first = heard_part(dataset, plan[0][0]), plan[0][1]
    filled, params, history = fit_baseline(*first, stage.seed, stage.progress, stage.on_epoch)
    split, best = plan[-1][0], chosen_try(filled, history)
    if len(plan) > 1:
        params = fit_baseline(heard_part(dataset, split), filled, stage.seed, stage.progress)[1]
    if dataset.features is not None:
        params = widened(params, _is_heard(split))
    return Run.from_training(
        dataset, split, filled, stage.seed, stage.split_seed, params, best, history
    )


def planned_stages(
    dataset: Dataset,
    config: TrainConfig,
    split_seed: int,
    *,
    refit: bool,
    own: Extensions = NO_EXTENSIONS,
) -> list[tuple[Split, TrainConfig]]:
    """The selection's split and settings, then the refit's. What cannot work is refused here."""
    plan = [_planned(dataset, config, split_seed, own, refit=False)]
    if refit:
        # A table's L2 follows the number of pairs. A history keeps the recipe that was validated.
        kept = plan[0][1] if plan[0][1].users == "history" else config
        plan.append(_planned(dataset, kept, split_seed, own, refit=True))
    if not own:  # A user's own code may read any setting.
        warn_of_idle_settings(config, heard_part(dataset, plan[0][0]))
    return plan


def _planned(
    dataset: Dataset, config: TrainConfig, split_seed: int, own: Extensions, refit: bool
) -> tuple[Split, TrainConfig]:
    split = whole(dataset.interactions) if refit else dataset.split(split_seed)
    if refit and dataset.test_share is not None:
        # Validation chose a model that ignores order.
        split = dataclasses.replace(split, train_age=None)
    filled = config.for_split(heard_part(dataset, split))
    inclusion_targets(split, dataset.groups, filled)
    if dataset.features is not None:
        check_takes_features(filled.model, dataset.features, split)
    own.check(filled)
    if filled.model == "ease":
        check_ease_fits(len(split.item_ids))
    elif not filled.is_baseline:
        check_training_fits(split, filled, own)
    return split, filled


@dataclasses.dataclass(frozen=True)
class Stages:
    seed: int
    split_seed: int
    store: Store | None
    progress: Callable[[int, int, str], None] | None
    own: Extensions = NO_EXTENSIONS
    on_epoch: Callable[[dict[str, float]], None] | None = None

    def fit(
        self, name: str, split: Split, config: TrainConfig, stop_after: int | None = None
    ) -> Position:
        store, latest = self.store, None

        def reached(position: Position) -> None:
            nonlocal latest
            latest, figures = position, position[1][-1]
            # Large tables are not worth writing twice at the end.
            if store and (config.catalogue == "whole" or len(position[1]) < config.epochs):
                store.offer(name, position)
            if self.progress:
                aside = (
                    "refit"
                    if stop_after
                    else f"validation NDCG@10 {figures['validation_ndcg']:.3f}"
                )
                remark = f"(loss {figures['loss']:.4g}, {aside})"
                self.progress(int(figures["epoch"]), stop_after or config.epochs, remark)

        def stepped(done: int, steps: int) -> None:
            if self.progress:
                epochs = len(latest[1]) if latest else 0
                self.progress(epochs, stop_after or config.epochs, f"(step {done:,} of {steps:,})")

        def resumed(fresh: TrainState) -> Position | None:
            nonlocal latest
            latest = store.restore(name, fresh) if store else None
            return latest

        try:
            return fit(
                jax.random.key(self.seed),
                self.own.trainer(config),
                config.training_data(split, seed=self.split_seed),
                self.own.hyperparameters(config),
                on_epoch=self.on_epoch,
                resume=resumed,
                on_position=reached,
                stop_after=stop_after,
                progress=stepped,
                keep_users=False,
            )
        except KeyboardInterrupt:
            if store and latest and is_in_step():
                store.offer(name, latest, force=True)
            raise
        finally:
            if wait := getattr(store, "wait", None):
                wait()

"""From a data set to a trained run."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from consistency_jax.common.arrays import item_counts
from consistency_jax.common.devices.cluster import is_in_step
from consistency_jax.common.progress import RemarkedProgress
from consistency_jax.masks import Mask

from .config.effects import warn_of_idle_settings
from .config.extensions import Extensions
from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.splits import Split, training_subset, whole
from .losses import Term
from .models.baselines.ease import check_ease_fits
from .models.towers import TwoTowers, widened
from .run import Run, inclusion_targets
from .serving.new_items import check_takes_features
from .training.baselines import chosen_try, fit_baseline
from .training.loop import History, Snapshot, fit
from .training.memory import check_training_fits
from .training.trainer import TrainState


class Store(Protocol):
    """Where training keeps its state; see `Checkpoints`."""

    def continued(self, dataset: Dataset, config: TrainConfig) -> tuple[Dataset, TrainConfig]: ...
    def begin(self, identity: dict[str, Any]) -> None: ...
    def restore(self, stage: str, like: TrainState) -> Snapshot | None: ...
    def offer(self, stage: str, position: Snapshot, *, force: bool = False) -> None: ...
    def wait(self) -> None: ...


class Stage(NamedTuple):
    """One training, from the first parameters on."""

    split: Split
    trained: Split
    """`split` less the items that only have features. They must not serve as negatives."""
    config: TrainConfig
    """After `for_split`."""

    @classmethod
    def on(cls, dataset: Dataset, split: Split, config: TrainConfig) -> "Stage":
        trained = split
        if dataset.features is not None:
            trained = training_subset(split, np.arange(len(split.user_ids)), _has_pairs(split))
        return cls(split, trained, config.for_split(trained))

    def check(self, dataset: Dataset, extensions: Extensions) -> None:
        """Refuse what cannot work, before any long work."""
        inclusion_targets(self.split, dataset.groups, self.config)
        if dataset.features is not None:
            check_takes_features(self.config.model, dataset.features, self.split)
        extensions.check(self.config)
        if self.config.model == "ease":
            check_ease_fits(len(self.split.item_ids))
        elif not self.config.is_baseline:
            check_training_fits(self.trained, self.config, extensions)

    def run(self, dataset: Dataset, seed: int, split_seed: int, params: Any, *record: Any) -> Run:
        """`Run.from_training` for parameters that were fitted on `trained`."""
        if self.trained is not self.split:
            params = widened(params, _has_pairs(self.split))
        settings = self.config, seed, split_seed
        return Run.from_training(dataset, self.split, *settings, params, *record)


def train(
    dataset: Dataset,
    config: TrainConfig | None = None,
    *,
    seed: int = 0,
    split_seed: int = 0,
    refit: bool = False,
    checkpoints: Store | None = None,
    progress: RemarkedProgress | None = None,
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
    config, extensions = config or TrainConfig(), Extensions(towers, terms, mask, extra)
    if checkpoints:
        dataset, config = checkpoints.continued(dataset, config)
    stages = planned_stages(dataset, config, split_seed, refit, extensions)
    return Training(seed, split_seed, extensions, checkpoints, progress, on_epoch)(dataset, stages)


def planned_stages(
    dataset: Dataset, config: TrainConfig, split_seed: int, refit: bool, extensions: Extensions
) -> list[Stage]:
    """The stage that chooses the epoch, and then the refit. What cannot work is refused here."""
    stages = [first := Stage.on(dataset, dataset.split(split_seed), config)]
    if refit:
        everything = whole(dataset.interactions)
        if dataset.test_share is not None:
            # Validation chose a model that ignores order.
            everything = dataclasses.replace(everything, train_age=None)
        # The recipe that was validated stays, except that an open L2 follows the number of pairs.
        last = Stage.on(dataset, everything, config)
        stages.append(last._replace(config=dataclasses.replace(first.config, l2=last.config.l2)))
    for stage in stages:
        stage.check(dataset, extensions)
    if not extensions:  # A user's own code may read any setting.
        warn_of_idle_settings(config, first.trained)
    return stages


@dataclasses.dataclass(frozen=True)
class Training:
    """`train`, for stages that are already planned."""

    seed: int
    split_seed: int
    extensions: Extensions
    store: Store | None = None
    progress: RemarkedProgress | None = None
    on_epoch: Callable[[dict[str, float]], None] | None = None

    def __call__(self, dataset: Dataset, stages: list[Stage]) -> Run:
        fitted = self._baseline if stages[0].config.is_baseline else self._towers
        last, *result = fitted(*stages)
        return last.run(dataset, self.seed, self.split_seed, *result, self.extensions)

    def _baseline(
        self, first: Stage, refit: Stage | None = None
    ) -> tuple[Stage, Any, int, History]:
        """Each setting that is tried counts as an epoch. There is no state for a checkpoint."""
        callbacks = self.progress, self.on_epoch
        config, arrays, history = fit_baseline(first.trained, first.config, self.seed, *callbacks)
        if refit:
            arrays = fit_baseline(refit.trained, config, self.seed, self.progress)[1]
        return (
            (refit or first)._replace(config=config),
            arrays,
            chosen_try(config, history),
            history,
        )

    def _towers(self, first: Stage, refit: Stage | None = None) -> tuple[Stage, Any, int, History]:
        if self.store:
            seeds = {"seed": int(self.seed), "split_seed": int(self.split_seed)}
            code = {
                **self.extensions.names(),
                **self.extensions.hyperparameters(first.config).extra,
            }
            data = {"data": first.split.fingerprint(), "refit": refit is not None}
            self.store.begin(data | seeds | vars(first.config) | {"extensions": code or None})
        state, history = self._fit("selection", first, first.config.filled("epochs"))
        params, best_epoch = state.best_params, int(state.best_epoch)
        if refit:
            if self.store:
                self.store.offer("selection", (state, history), force=True)
            del state, params  # They hold the tables twice more.
            params = self._fit("refit", refit, best_epoch)[0].params
        return refit or first, params, best_epoch, history

    def _fit(self, name: str, stage: Stage, epochs: int) -> Snapshot:
        store, config, latest = self.store, stage.config, None
        progress = self.progress or (lambda *_: None)

        def reached(snapshot: Snapshot) -> None:
            nonlocal latest
            latest, row = snapshot, snapshot[1][-1]
            # Large tables are not worth writing twice at the end.
            if store and (config.catalogue == "whole" or row["epoch"] < epochs):
                store.offer(name, snapshot)
            score = row.get("validation_ndcg")
            remark = name if score is None else f"validation NDCG@10 {score:.3f}"
            progress(row["epoch"], epochs, f"(loss {row['loss']:.4g}, {remark})")

        def stepped(done: int, steps: int) -> None:
            progress(len(latest[1]) if latest else 0, epochs, f"(step {done:,} of {steps:,})")

        def resumed(fresh: TrainState) -> Snapshot | None:
            nonlocal latest
            latest = store.restore(name, fresh) if store else None
            return latest

        try:
            return fit(
                jax.random.key(self.seed),
                self.extensions.trainer(config),
                config.training_data(stage.trained, seed=self.split_seed),
                self.extensions.hyperparameters(config),
                on_epoch=self.on_epoch,
                resume=resumed,
                on_position=reached,
                stop_after=epochs,
                progress=stepped,
            )
        except KeyboardInterrupt:
            if store and latest and is_in_step():
                store.offer(name, latest, force=True)
            raise
        finally:
            if store:
                store.wait()


def _has_pairs(split: Split) -> np.ndarray:
    return item_counts(split.train + split.validation) > 0

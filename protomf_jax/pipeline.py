"""From a data set to a trained run."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from consistency_jax.common.arrays import item_counts
from consistency_jax.common.devices.cluster import is_in_step
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import RemarkedProgress
from consistency_jax.masks import Mask

from .config.effects import warn_of_idle_settings
from .config.extensions import Extensions
from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.interactions import BY_DATE
from .data.splits import Split, given_split, training_subset, whole, without_times
from .evaluation.newcomers import beyond_the_test
from .evaluation.protocol import Evaluation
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

    dataset: Dataset
    split: Split
    trained: Split
    """What training reads. Items that only have features are not in it, as they must not serve
    as negatives."""
    config: TrainConfig
    """After `for_split`."""

    @classmethod
    def on(cls, dataset: Dataset, split: Split, config: TrainConfig) -> "Stage":
        trained = split.as_trained()
        if dataset.features is not None:
            trained = training_subset(trained, np.arange(len(split.user_ids)), _has_pairs(split))
        return cls(dataset, split, trained, config.for_split(trained))

    @classmethod
    def first(cls, dataset: Dataset, config: TrainConfig, split_seed: int) -> "Stage":
        """The stage that validation judges. It knows nobody who only appears in a later window."""
        split = dataset.split(split_seed)
        if _has_window(dataset):
            users = np.flatnonzero(np.diff(split.train.indptr))
            split = training_subset(split, users, item_counts(split.train) > 0)
            if not split.validation.nnz:
                raise InputError(
                    "No pair in the validation window has a user and an item from before it. "
                    "Choose its start with `split='time:V,T'`."
                )
            dataset = dataset.described_for(split)
        return cls.on(dataset, split, config)

    def following(
        self, dataset: Dataset, asked: TrainConfig, seed: int, refit: bool
    ) -> list["Stage"]:
        """The stage that also learns from the validation window, or from all the data, if any."""
        if refit:
            dataset = dataset.unsplit()
            log = dataset.interactions
            # Validation may have chosen a model that ignores order.
            split = whole(without_times(log) if self.split.train_age is None else log, seed=seed)
        elif _has_window(dataset):
            split = given_split(dataset.interactions, seed=seed, final=True)
        else:
            return []
        # The recipe that was validated stays, except that an open L2 follows the number of pairs.
        config = dataclasses.replace(self.config, l2=asked.for_split(split.as_trained()).l2)
        return [Stage.on(dataset, split, config)]

    def check(self, extensions: Extensions) -> None:
        """Refuse what cannot work, before any long work."""
        inclusion_targets(self.split, self.dataset.groups, self.config)
        if self.dataset.features is not None:
            check_takes_features(self.config.model, self.dataset.features, self.split)
        extensions.check(self.config)
        if self.config.model == "ease":
            check_ease_fits(len(self.split.item_ids))
        elif not self.config.is_baseline:
            check_training_fits(self.trained, self.config, extensions)


class Outcome(NamedTuple):
    """What the first stage chose."""

    params: Any
    best_epoch: int
    history: History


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
    evaluation, and the order of equal or missing times, so that all seeds face the same test.
    `refit` then trains anew on all the data, up to that epoch. Without it, a split by date trains
    anew with the validation window.
    `progress` gets the epoch, the most epochs and a remark; `on_epoch` gets its row of the history.

    `towers` and `mask` take the place of those that `config` names. `terms` maps further loss
    terms to their weights, and `extra` holds values that any of these read from `hyper.extra`.
    """
    config, extensions = config or TrainConfig(), Extensions(towers, terms, mask, extra)
    if checkpoints:
        dataset, config = checkpoints.continued(dataset, config)
    stages = planned_stages(dataset, config, split_seed, refit, extensions)
    return Training(seed, split_seed, extensions, checkpoints, progress, on_epoch)(*stages)


def planned_stages(
    dataset: Dataset, config: TrainConfig, split_seed: int, refit: bool, extensions: Extensions
) -> list[Stage]:
    """The stage that chooses the epoch, and any after it. What cannot work is refused here."""
    first = Stage.first(dataset, config, split_seed)
    stages = [first, *first.following(dataset, config, split_seed, refit)]
    for stage in stages:
        stage.check(extensions)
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

    def __call__(self, first: Stage, last: Stage | None = None) -> Run:
        if first.config.is_baseline:
            # Each setting that is tried counts as an epoch. There is no state for a checkpoint.
            callbacks = self.progress, self.on_epoch
            config, arrays, history = fit_baseline(
                first.trained, first.config, self.seed, *callbacks
            )
            first, last = first._replace(config=config), last and last._replace(config=config)
            outcome = Outcome(arrays, chosen_try(config, history), history)
        else:
            outcome = self._selected(first, last)
        if last is None:
            return self.run_of(first, outcome)
        validated = None
        if last.split.test.nnz:
            validated = self.run_of(first, outcome).evaluate("validation")
        outcome = outcome._replace(params=None)
        return self.finished(last, outcome, validated)

    def run_of(self, stage: Stage, outcome: Outcome) -> Run:
        params, split = outcome.params, stage.split
        if stage.dataset.features is not None:
            params = widened(params, _has_pairs(split))
        record = self.seed, self.split_seed, params, *outcome[1:], self.extensions
        return Run.from_training(stage.dataset, split, stage.config, *record)

    def finished(self, stage: Stage, outcome: Outcome, validated: Evaluation | None) -> Run:
        """Train anew in a later stage, as the first one chose."""
        if stage.config.is_baseline:
            params: Any = fit_baseline(stage.trained, stage.config, self.seed, self.progress)[1]
        else:
            params = self._fit("refit", stage, outcome.best_epoch)[0].params
        run = self.run_of(stage, outcome._replace(params=params))
        if validated is None:
            return run
        model = run.finished(run.plain_model(), run.offsets_for("visitors"))
        later = beyond_the_test(model, run.split, stage.dataset)
        return dataclasses.replace(run, recorded={"validation": validated.to_dict(), **later})

    def _selected(self, first: Stage, last: Stage | None) -> Outcome:
        if self.store:
            seeds = {"seed": int(self.seed), "split_seed": int(self.split_seed)}
            code = self.extensions.names() | self.extensions.values()
            is_refit = bool(last and not last.split.test.nnz)
            data = {"data": first.split.fingerprint(), "refit": is_refit}
            self.store.begin(data | seeds | vars(first.config) | {"extensions": code or None})
        state, history = self._fit("selection", first, first.config.filled("epochs"))
        if last and self.store:
            self.store.offer("selection", (state, history), force=True)
        return Outcome(state.best_params, int(state.best_epoch), history)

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
            remark = "training anew" if score is None else f"validation NDCG@10 {score:.3f}"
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


def _has_window(dataset: Dataset) -> bool:
    cuts = dataset.interactions.cuts
    return cuts is not None and cuts.kind == BY_DATE and cuts.validation < cuts.test


def _has_pairs(split: Split) -> np.ndarray:
    return item_counts(split.train + split.validation) > 0

"""From a data set to a trained run."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from consistency_jax.errors import InputError
from consistency_jax.trials import Progress

from .data.dataset import Dataset
from .data.groups import Groups
from .data.splits import WHOLE, Split, whole
from .evaluation.protocol import Evaluation, evaluate
from .models.towers import Encoding, Parameters, encode
from .provenance import versions
from .training.config import TrainConfig
from .training.loop import History, Position, fit
from .training.trainer import TrainState

_encode = jax.jit(encode, static_argnums=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """A trained model with all that is needed to evaluate and export it."""

    config: TrainConfig
    """With every setting filled in."""
    seed: int
    split_seed: int
    params: Parameters
    """As they were after `best_epoch`."""
    best_epoch: int
    history: History
    split: Split
    groups: Groups | None
    titles: tuple[str, ...] | None
    dropped: Mapping[str, int]
    """Input rows that are in no part of the split, by reason."""
    user_groups: Groups | None = None
    sources: tuple[dict[str, Any], ...] = ()
    versions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Of the software that trained it, and its device."""

    @property
    def is_refitted(self) -> bool:
        """Whether it trained on all the data. `history` is then that of choosing the epoch."""
        return self.split.kind == WHOLE

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        split: Split,
        config: TrainConfig,
        seed: int,
        split_seed: int,
        params: Parameters,
        best_epoch: int,
        history: History,
    ) -> "Run":
        """A run that takes all that is known of the data from `dataset`."""
        return cls(
            config=config,
            seed=seed,
            split_seed=split_seed,
            params=params,
            best_epoch=best_epoch,
            history=history,
            split=split,
            groups=dataset.groups,
            titles=dataset.titles,
            dropped=dataset.interactions.dropped,
            user_groups=dataset.user_groups,
            sources=dataset.sources,
            versions=versions(),
        )

    def encodings(self) -> tuple[Encoding, Encoding]:
        """Every user and item as served."""
        return _encode(self.config.trainer().model, self.params, self.config.hyperparameters())

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """User and item vectors, whose inner product is the score that is served."""
        users, items = self.encodings()
        return np.asarray(users.vectors), np.asarray(items.vectors)

    def evaluate(
        self,
        part: str = "test",
        *,
        cutoffs: Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> Evaluation:
        """Accuracy and group figures on `test` or `validation`."""
        self.check_testable()
        return evaluate(
            *self.vectors(),
            self.split,
            groups=self.groups,
            user_groups=self.user_groups,
            cutoffs=cutoffs,
            part=part,
            seed=self.split_seed,
            progress=progress,
        )

    def check_testable(self) -> None:
        if self.is_refitted:
            raise InputError(
                "This run was refitted on all the data, so nothing is left to evaluate it on. "
                "Train without --refit for its figures."
            )


class Store(Protocol):
    """Where training keeps its state; see `Checkpoints`."""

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
) -> Run:
    """Split, train and keep the epoch with the best validation figure.

    `seed` draws the first parameters and the batches. `split_seed` draws the candidates of
    evaluation, and the split of data without times, so that all seeds face the same test.
    `refit` then trains anew on all the data, up to that epoch.
    `progress` gets the epoch, the most epochs and a remark.
    """
    config = config or TrainConfig()
    split, filled = planned(dataset, config, split_seed)
    if checkpoints:
        seeds = {"seed": int(seed), "split_seed": int(split_seed), "refit": refit}
        checkpoints.begin({"data": split.fingerprint(), **seeds, **dataclasses.asdict(filled)})
    stage = _Stage(seed, split_seed, checkpoints, progress)
    state, history = stage.fit("selection", split, filled)
    params, best_epoch = state.best_params, int(state.best_epoch)
    if refit:
        if checkpoints:
            checkpoints.offer("selection", (state, history), force=True)
        watched = split.validation
        split, filled = planned(dataset, config, split_seed, refit=True)
        # Validation pairs train now. Their scores only serve to notice divergence.
        unstoppable = dataclasses.replace(filled, patience=filled.epochs)
        with_watched = dataclasses.replace(split, validation=watched)
        params = stage.fit("refit", with_watched, unstoppable, stop_after=best_epoch)[0].params
    return Run.of(dataset, split, filled, seed, split_seed, params, best_epoch, history)


def planned(
    dataset: Dataset, config: TrainConfig, split_seed: int, *, refit: bool = False
) -> tuple[Split, TrainConfig]:
    """The split and the settings that a run will have."""
    split = whole(dataset.interactions) if refit else dataset.split(split_seed)
    if refit and dataset.test_share is not None:
        # Validation chose a model that ignores order.
        split = dataclasses.replace(split, train_age=None)
    return split, config.for_split(split)


@dataclasses.dataclass(frozen=True)
class _Stage:
    seed: int
    split_seed: int
    store: Store | None
    progress: Callable[[int, int, str], None] | None

    def fit(
        self, name: str, split: Split, config: TrainConfig, stop_after: int | None = None
    ) -> Position:
        store, latest = self.store, None

        def reached(position: Position) -> None:
            nonlocal latest
            latest, figures = position, position[1][-1]
            if store:
                store.offer(name, position)
            if self.progress:
                aside = (
                    "refit"
                    if stop_after
                    else f"validation NDCG@10 {figures['validation_ndcg']:.3f}"
                )
                remark = f"(loss {figures['loss']:.4g}, {aside})"
                self.progress(int(figures["epoch"]), stop_after or config.epochs, remark)

        try:
            return fit(
                jax.random.key(self.seed),
                config.trainer(),
                config.training_data(split, seed=self.split_seed),
                config.hyperparameters(),
                resume=lambda fresh: store.restore(name, fresh) if store else None,
                on_position=reached,
                stop_after=stop_after,
            )
        except KeyboardInterrupt:
            if store and latest:
                store.offer(name, latest, force=True)
            raise

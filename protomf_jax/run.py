"""From a data set to a trained run."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from consistency_jax.common.arrays import ceil_div
from consistency_jax.common.devices.cluster import has_peers
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress
from consistency_jax.repair.transforms import whitening

from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.groups import Groups
from .data.splits import WHOLE, Split, whole
from .evaluation.protocol import Evaluation, evaluate
from .inclusion.offsets import Inclusion, solve_inclusion, with_offsets
from .inclusion.targets import Targets
from .models.towers import Encoding, Parameters, encode
from .provenance import versions
from .training.loop import History, Position, fit
from .training.memory import check_training_fits
from .training.trainer import TrainState

_encode = jax.jit(encode, static_argnums=0)
_ROWS_AT_ONCE = 2**16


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
    inclusion: Inclusion | None = None
    """The offsets that `config.inclusion` asks for."""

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
        plain = cls(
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
        return plain.with_inclusion(config.inclusion)

    def with_inclusion(
        self,
        strength: float,
        *,
        target: str | Mapping[str, float] | None = None,
        by: str | None = None,
    ) -> "Run":
        """The run that training with these inclusion settings gives, at no cost in training."""
        config = dataclasses.replace(
            self.config,
            inclusion=strength,
            inclusion_target=self.config.inclusion_target if target is None else target,  # type: ignore[arg-type]
            inclusion_by=by or self.config.inclusion_by,
        )
        plain = dataclasses.replace(self, config=config, inclusion=None)
        if (targets := inclusion_targets(self.split, self.groups, config)) is None:
            return plain
        solved = solve_inclusion(*plain.vectors(), targets, config.inclusion)
        return dataclasses.replace(plain, inclusion=solved)

    def encodings(self) -> tuple[Encoding, Encoding]:
        """Every user and item in the model's own basis. Inclusion adds a last entry to each."""
        sides = self._encode(self.params)
        if self.inclusion is None:
            return sides
        plain_users, plain_items = (np.asarray(side.vectors) for side in sides)
        vectors = with_offsets(plain_users, plain_items, self.inclusion.offsets)
        users, items = (
            dataclasses.replace(side, vectors=jnp.asarray(own))
            for side, own in zip(sides, vectors, strict=True)
        )
        return users, items

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """User and item vectors, whose inner product is the score that is served.

        With the consistency term they are in the basis that whitens the items.
        """
        rows = np.asarray(self.params.items)
        first = dataclasses.replace(self.params, items=jnp.asarray(rows[:_ROWS_AT_ONCE]))
        users, items = (np.asarray(side.vectors) for side in self._encode(first))
        if len(items) < len(rows):
            items = np.pad(items, ((0, len(rows) - len(items)), (0, 0)))
        # A piece at a time, since a tower's intermediate values are several times its result.
        for start in range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE):
            at = slice(min(start, len(rows) - _ROWS_AT_ONCE), start + _ROWS_AT_ONCE)
            piece = Parameters(self.params.users[:1], jnp.asarray(rows[at]), self.params.towers)
            items[at] = self._encode(piece)[1].vectors
        if self.config.consistency:
            users, items = _whitened(users, items)
        return (
            with_offsets(users, items, self.inclusion.offsets) if self.inclusion else (users, items)
        )

    def _encode(self, params: Parameters) -> tuple[Encoding, Encoding]:
        return _encode(self.config.trainer().model, params, self.config.hyperparameters())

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
                "Train without `refit=True` for its figures."
            )


def _whitened(users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Users take the inverse map, so consistency rises and no score changes."""
    sample = items[:: ceil_div(len(items), _ROWS_AT_ONCE)]
    matrix = np.asarray(whitening(sample)(np.eye(items.shape[1])))
    return np.linalg.solve(matrix.astype(float), users.T).T.astype(np.float32, "C"), items @ matrix


def inclusion_targets(split: Split, groups: Groups | None, config: TrainConfig) -> Targets | None:
    if not config.inclusion:
        return None
    return Targets.of(split, groups, config.inclusion_target, config.inclusion_by)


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
) -> Run:
    """Split, train and keep the epoch with the best validation figure.

    `seed` draws the first parameters and the batches. `split_seed` draws the candidates of
    evaluation, and the split of data without times, so that all seeds face the same test.
    `refit` then trains anew on all the data, up to that epoch.
    `progress` gets the epoch, the most epochs and a remark.
    """
    config = config or TrainConfig()
    config = checkpoints.continued(config) if checkpoints else config
    plan = planned_stages(dataset, config, split_seed, refit=refit)
    return train_planned(dataset, plan, Stages(seed, split_seed, checkpoints, progress))


def train_planned(dataset: Dataset, plan: list[tuple[Split, TrainConfig]], stage: "Stages") -> Run:
    """`train`, for a caller that has looked at `planned_stages`."""
    (split, filled), checkpoints, seed, split_seed = (
        plan[0],
        stage.store,
        stage.seed,
        stage.split_seed,
    )
    refit = len(plan) > 1
    if checkpoints:
        seeds = {"seed": int(seed), "split_seed": int(split_seed), "refit": refit}
        checkpoints.begin({"data": split.fingerprint(), **seeds, **dataclasses.asdict(filled)})
    state, history = stage.fit("selection", split, filled)
    params, best_epoch = state.best_params, int(state.best_epoch)
    if refit and checkpoints:
        checkpoints.offer("selection", (state, history), force=True)
    del state  # It holds the tables a second time.
    if refit:
        watched = split.validation
        split, filled = plan[1]
        # Validation pairs train now. Their scores only serve to notice divergence.
        unstoppable = dataclasses.replace(filled, patience=filled.epochs)
        with_watched = dataclasses.replace(split, validation=watched)
        params = stage.fit("refit", with_watched, unstoppable, stop_after=best_epoch)[0].params
    return Run.of(dataset, split, filled, seed, split_seed, params, best_epoch, history)


def planned_stages(
    dataset: Dataset, config: TrainConfig, split_seed: int, *, refit: bool
) -> list[tuple[Split, TrainConfig]]:
    """The selection's split and settings, then the refit's. What cannot work is refused here."""
    return [_planned(dataset, config, split_seed, refit=own) for own in (False, True)[: 1 + refit]]


def _planned(
    dataset: Dataset, config: TrainConfig, split_seed: int, *, refit: bool = False
) -> tuple[Split, TrainConfig]:
    split = whole(dataset.interactions) if refit else dataset.split(split_seed)
    if refit and dataset.test_share is not None:
        # Validation chose a model that ignores order.
        split = dataclasses.replace(split, train_age=None)
    filled = config.by_size(split)
    inclusion_targets(split, dataset.groups, filled)
    check_training_fits(split, filled)
    return split, filled


@dataclasses.dataclass(frozen=True)
class Stages:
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
            if store and latest and not has_peers():
                store.offer(name, latest, force=True)
            raise

"""A fitted model with its data and settings."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from consistency_jax.common.arrays import ceil_div
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress
from consistency_jax.repair.transforms import whitening

from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.groups import Groups
from .data.splits import WHOLE, Split
from .evaluation.protocol import Evaluation, evaluate
from .inclusion.offsets import Inclusion, solve_inclusion, with_offsets
from .inclusion.targets import Targets
from .models.towers import Encoding, Parameters, encode
from .provenance import versions
from .training.loop import History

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

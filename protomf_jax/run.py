"""The front door: from a data set to a trained run."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from consistency_jax.trials import Progress

from .data.dataset import Dataset
from .data.groups import Groups
from .data.splits import Split
from .evaluation.protocol import Evaluation, evaluate
from .models.towers import Parameters, encode
from .training.config import TrainConfig
from .training.loop import History, fit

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
        )

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """User and item vectors, whose inner product is the score that is served."""
        model, hyper = self.config.trainer().model, self.config.hyperparameters()
        users, items = _encode(model, self.params, hyper)
        return np.asarray(users.vectors), np.asarray(items.vectors)

    def evaluate(
        self,
        part: str = "test",
        *,
        cutoffs: Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> Evaluation:
        """Accuracy and group figures on `test` or `validation`."""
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


def train(
    dataset: Dataset,
    config: TrainConfig | None = None,
    *,
    seed: int = 0,
    split_seed: int = 0,
    progress: Callable[[int, int, str], None] | None = None,
) -> Run:
    """Split, train and keep the epoch with the best validation figure.

    `seed` draws the first parameters and the batches. `split_seed` draws the candidates of
    evaluation, and the split of data without times, so that all seeds face the same test.
    `progress` gets the epoch, the most epochs and a remark.
    """
    split = dataset.split(split_seed)
    config = (config or TrainConfig()).for_split(split)
    trainer = config.trainer()
    data = config.training_data(split, seed=split_seed)

    def report(figures: dict[str, float]) -> None:
        remark = (
            f"(loss {figures['loss']:.4g}, validation NDCG@10 {figures['validation_ndcg']:.3f})"
        )
        if progress:
            progress(int(figures["epoch"]), trainer.epochs, remark)

    hyper = config.hyperparameters()
    state, history = fit(jax.random.key(seed), trainer, data, hyper, on_epoch=report)
    kept = state.best_params, int(state.best_epoch), history
    return Run.of(dataset, split, config, seed, split_seed, *kept)

"""Every setting of a run, checked once, with defaults that scale with the data."""

import dataclasses
import math
import numbers
from typing import Any

from consistency_jax.errors import InputError, unknown_name
from consistency_jax.tiling import ceil_div
from consistency_jax.topk import Mask, hard_mask, soft_mask, straight_through_mask

from ..data.splits import Split
from ..hyperparameters import Hyperparameters
from ..losses import Term, binary_cross_entropy, bpr, full_softmax, sampled_softmax
from ..models.protomf import ProtoMF
from .trainer import PROTOTYPE_TERMS, Trainer

_MASKS: dict[str, Mask] = {
    "hard": hard_mask,
    "straight-through": straight_through_mask,
    "soft": soft_mask,
}
_LOSSES: dict[str, Term] = {
    "softmax": full_softmax,
    "sampled-softmax": sampled_softmax,
    "bpr": bpr,
    "bce": binary_cross_entropy,
}

_STEPS_PER_EPOCH, _LEAST_BATCH, _MOST_BATCH = 12, 16, 512
_L2_PER_MEAN_LOSS = 30.0


def _setting(default: Any, low: float, high: float = 1e30, *, whole: bool = False) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high), "whole": whole})


def _choice(*names: str) -> Any:
    return dataclasses.field(default=names[0], metadata={"choices": names})


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Settings by name; docs/protomf.md explains each. None is filled in by `for_split`.

    >>> TrainConfig(k_item=12).hyperparameters().k_item
    12.0
    """

    model: str = _choice("protomf")
    dim: int = _setting(128, 1, 4096, whole=True)
    user_prototypes: int = _setting(64, 1, 4096, whole=True)
    item_prototypes: int = _setting(64, 1, 4096, whole=True)

    mask: str = _choice(*_MASKS)
    k_user: float = _setting(-1.0, -1)
    k_item: float = _setting(-1.0, -1)
    temperature: float = _setting(0.1, 1e-12)

    loss: str = _choice(*_LOSSES)
    negatives: int = _setting(10, 1, 1000, whole=True)
    negative_power: float = _setting(0.0, 0, 2)
    recency: float = _setting(0.5, 0, 10)
    grounding_user: float = _setting(0.01, 0)
    grounding_item: float = _setting(0.2, 0)
    coverage_user: float = _setting(0.005, 0)
    coverage_item: float = _setting(0.01, 0)
    spread_user: float = _setting(0.0, 0)
    spread_item: float = _setting(0.0, 0)

    epochs: int = _setting(25, 1, 10**6, whole=True)
    patience: int = _setting(10, 1, 10**6, whole=True)
    batch_size: int | None = _setting(None, 1, 10**9, whole=True)
    learning_rate: float = _setting(0.04, 1e-30)
    tower_rate_factor: float = _setting(0.3, 0)
    l2: float | None = _setting(None, 0)
    tower_l2_factor: float = _setting(2.0, 0)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(field, value))
        for side in ("user", "item"):
            k, most = getattr(self, f"k_{side}"), getattr(self, f"{side}_prototypes")
            if k != -1 and not 0 < k <= most:
                raise InputError(
                    f"k_{side} must be above 0 and at most the {most} {side} prototypes, "
                    f"or -1 to keep all, not {k:g}."
                )
            if self.mask != "soft" and k != int(k):
                raise InputError(f'k_{side} = {k:g} is not whole, which needs mask = "soft".')

    def for_split(self, split: Split) -> "TrainConfig":
        """These settings, with those left open scaled to the training part."""
        batch = ceil_div(len(split.user_ids), _STEPS_PER_EPOCH)
        return dataclasses.replace(
            self,
            batch_size=self.batch_size or min(max(batch, _LEAST_BATCH), _MOST_BATCH),
            l2=_L2_PER_MEAN_LOSS / split.train.nnz if self.l2 is None else self.l2,
        )

    def hyperparameters(self) -> Hyperparameters:
        """The traced settings. Before `for_split`, an open `l2` is 0."""
        names = {field.name for field in dataclasses.fields(Hyperparameters)}
        return Hyperparameters(
            **{n: v for n, v in vars(self).items() if n in names and v is not None}
        )

    def trainer(self) -> Trainer:
        """The static settings."""
        model = ProtoMF(self.dim, self.user_prototypes, self.item_prototypes, _MASKS[self.mask])
        return Trainer(
            model=model,
            terms=(_LOSSES[self.loss], *PROTOTYPE_TERMS),
            epochs=self.epochs,
            patience=self.patience,
            negatives=self.negatives,
            negative_power=self.negative_power,
        )


def _checked(field: dataclasses.Field, value: Any) -> Any:
    """The value in its one stored form."""
    if choices := field.metadata.get("choices"):
        name = str(value).lower().replace("_", "-")
        if name not in choices:
            raise unknown_name(field.name, value, choices)
        return name
    (low, high), whole = field.metadata["range"], field.metadata["whole"]
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and (not whole or value == math.floor(value))):
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{field.name} must be {kind} from {low:g} to {high:g}, not {value!r}.")
    return int(value) if whole else float(value)

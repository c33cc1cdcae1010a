"""Every setting of a run, checked once, with defaults that suit the model and the data."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from consistency_jax.common.arrays import ceil_div
from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.masks import Mask, hard_mask, soft_mask, straight_through_mask

from ..data.interactions import item_counts
from ..data.splits import Split
from ..hyperparameters import Hyperparameters
from ..inclusion.shares import written_target
from ..losses import Term, binary_cross_entropy, bpr, full_softmax, sampled_softmax, zero_sum
from ..models.acf import ACF
from ..models.mf import MF
from ..models.protomf import IProtoMF, ProtoMF, UProtoMF
from ..models.towers import TwoTowers
from ..regularizers import anchor_exclusiveness, anchor_inclusiveness, item_consistency
from ..training.batches import LAYOUTS, TrainingData, segment_counts
from ..training.trainer import ADAGRAD, ADAM, PROTOTYPE_TERMS, Trainer, constant, warm_cosine
from .defaults import LARGE_FROM, MODELS, PRESETS, SAMPLED_FROM, defaults, sampled_defaults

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
_OPTIMIZERS = {"adam": ADAM, "adagrad": ADAGRAD}
_SCHEDULES: dict[str, Callable[..., Any]] = {"cosine": warm_cosine, "constant": constant}
_PROTOTYPE_SIDES = {"protomf": ("user", "item"), "u-protomf": ("user",), "i-protomf": ("item",)}

_STEPS_PER_EPOCH, _LEAST_USERS, _MOST_USERS, _INTERACTIONS = 12, 16, 512, 1024
_MOST_SEGMENTS, _ITEMS_PER_NEGATIVE = 512, 4
# The mean training interactions of an item at which `l2_growth` changes nothing.
_USUAL_COUNT = 25


def _number(low: float, high: float = 1e30, *, default: float | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high), "whole": False})


def _count(high: int, *, default: int | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"range": (1, high), "whole": True})


def _choice(*names: str, default: str | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"choices": names})


def _text(clean: Callable[[Any], str], *, default: str) -> Any:
    return dataclasses.field(default=default, metadata={"clean": clean})


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Settings by name; docs/protomf.md explains each.

    Those left open take the preset's or the model's value at once, so `dataclasses.replace` keeps
    them when it changes the model. `for_split` fills in the few that depend on the data.

    >>> TrainConfig(k_item=12).hyperparameters().k_item
    12.0
    >>> TrainConfig(preset="published-ml-1m").negatives
    38
    """

    model: str = _choice(*MODELS, default="protomf")
    preset: str = _choice(*PRESETS, default="tuned")
    dim: int | None = _count(4096)
    user_prototypes: int | None = _count(4096)
    item_prototypes: int | None = _count(4096)
    anchors: int | None = _count(4096)
    score_scale: float = _number(1e-12)
    centering: float = _number(0, 1)

    mask: str = _choice(*_MASKS, default="hard")
    k_user: float = _number(-1, default=-1.0)
    k_item: float = _number(-1, default=-1.0)
    temperature: float = _number(1e-12, default=0.1)

    loss: str = _choice(*_LOSSES)
    negatives: int = _count(1000)
    negative_power: float = _number(0, 2, default=0.0)
    recency: float = _number(0, 10)
    activity_discount: float = _number(0, 2)
    grounding_user: float = _number(0)
    grounding_item: float = _number(0)
    coverage_user: float = _number(0)
    coverage_item: float = _number(0)
    spread_user: float = _number(0, default=0.0)
    spread_item: float = _number(0, default=0.0)
    exclusiveness: float = _number(0)
    inclusiveness: float = _number(0)
    zero_sum: float = _number(0, default=0.0)
    consistency: float = _number(0, default=0.0)

    inclusion: float = _number(0, 1, default=0.0)
    inclusion_target: str = _text(written_target, default="demand")
    inclusion_by: str = _choice("auto", "groups", "popularity", default="auto")

    catalogue: str = _choice("auto", "whole", "sampled", default="auto")
    shared_negatives: int = _count(2**16, default=4096)
    row_learning_rate: float = _number(1e-30, default=0.3)
    row_l2_power: float = _number(0, 1, default=0.5)

    epochs: int = _count(10**6)
    patience: int = _count(10**6, default=10)
    stop_on: str = _choice("ndcg", "hr")
    batch: str = _choice(*LAYOUTS)
    batch_size: int | None = _count(10**9)
    optimizer: str = _choice(*_OPTIMIZERS)
    schedule: str = _choice(*_SCHEDULES)
    learning_rate: float = _number(1e-30)
    tower_rate_factor: float | None = _number(0)
    l2: float | None = _number(0)
    l2_total: float | None = _number(0)
    l2_growth: float = _number(0, 1)
    tower_l2_factor: float = _number(0)
    embedding_std: float = _number(1e-12)
    prototype_init: str = _choice("orthogonal", "normal")
    prototype_std: float = _number(1e-12)

    def __post_init__(self) -> None:
        is_l2_scaled = self.l2_total is not None or self.l2_growth is not None
        # The model and the preset come first, so they are checked before they are looked up.
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if (
                value is None
                and field.default is None
                and (field.name, is_l2_scaled) != ("l2", True)
            ):
                small, large = (
                    defaults(self.model, self.preset, large=large).get(field.name)
                    for large in (False, True)
                )
                value = small if small == large else None
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, checked(field, value))
        if self.preset == "plain" and self.model != "protomf":
            raise InputError(f"The preset plain is tuned for protomf, not for {self.model}.")
        if self.catalogue == "sampled" and not self._can_sample():
            raise InputError(
                'A sampled catalogue needs loss = "softmax" and batch = "users", not '
                f"{self.loss!r} and {self.batch!r}."
            )
        for side in ("user", "item"):
            self._check_extensions(side)

    def _can_sample(self) -> bool:
        return (self.loss, self.batch) == ("softmax", "users")

    def _suits_sampling(self, items: int) -> bool:
        """Not if that would override an optimiser, a rate or a k that was asked for."""
        usual = defaults(self.model, self.preset, large=False)
        sizes = sampled_defaults(self.model, self.preset, items, self.dim)
        has_room = all(
            getattr(self, f"k_{side}") <= (getattr(self, name) or sizes[name])
            for side, name in (("user", "user_prototypes"), ("item", "item_prototypes"))
        )
        is_usual = all(
            getattr(self, name) == usual[name] for name in ("optimizer", "learning_rate")
        )
        return self._can_sample() and has_room and is_usual

    def _check_extensions(self, side: str) -> None:
        k, most = getattr(self, f"k_{side}"), getattr(self, f"{side}_prototypes")
        if side not in _PROTOTYPE_SIDES.get(self.model, ()):
            for name, off in ((f"k_{side}", -1), (f"spread_{side}", 0)):
                if getattr(self, name) != off:
                    raise InputError(f"{name} needs {side} prototypes, and {self.model} has none.")
        if k != -1 and not 0 < k <= (most or k):
            raise InputError(
                f"k_{side} must be above 0 and at most the {most or 'number of'} {side} "
                f"prototypes, or -1 to keep all, not {k:g}."
            )
        if self.mask != "soft" and k != int(k):
            raise InputError(f'k_{side} = {k:g} is not whole, which needs mask = "soft".')

    def for_split(self, split: Split) -> "TrainConfig":
        """These settings, with those left open scaled to the training part.

        An automatic catalogue becomes whole, which is what loss terms of your own expect.
        `train` and sweeps choose by size instead.
        """
        return (
            self.by_size(split)
            if self.catalogue != "auto"
            else self.on_catalogue_of({}).by_size(split)
        )

    def by_size(self, split: Split) -> "TrainConfig":
        """As `for_split`, but an automatic catalogue is sampled if it is large."""
        slots, items = split.train.shape
        is_vast = self.catalogue == "auto" and items >= SAMPLED_FROM and self._suits_sampling(items)
        if is_sampled := is_vast or self.catalogue == "sampled":
            slots, most = int(segment_counts(np.diff(split.train.indptr)).sum()), _MOST_SEGMENTS
            filled = self._filled(sampled_defaults(self.model, self.preset, items, self.dim))
        else:
            is_large, most = min(slots, items) >= LARGE_FROM, _MOST_USERS
            filled = self._filled(defaults(self.model, self.preset, large=is_large))
        users = min(max(ceil_div(slots, _STEPS_PER_EPOCH), _LEAST_USERS), most)
        count = split.train.nnz / np.count_nonzero(item_counts(split.train))
        total = filled.l2_total * (count / _USUAL_COUNT) ** self.l2_growth
        return dataclasses.replace(
            filled,
            catalogue="sampled" if is_sampled else "whole",
            batch_size=self.batch_size or (users if self.batch == "users" else _INTERACTIONS),
            l2=total / split.train.nnz if self.l2 is None else self.l2,
        )

    def on_catalogue_of(self, stored: Mapping[str, Any]) -> "TrainConfig":
        """Work that began before catalogues were sampled goes on as it began."""
        if self.catalogue == "auto" and stored.get("catalogue", "whole") == "whole":
            return dataclasses.replace(self, catalogue="whole")
        return self

    def _filled(self, values: dict[str, Any] | None = None) -> Any:
        values = (values or defaults(self.model, self.preset, large=False)) | {"l2": None}
        return dataclasses.replace(
            self, **{n: v for n, v in values.items() if vars(self)[n] is None}
        )

    def hyperparameters(self) -> Hyperparameters:
        """The traced settings. Before `for_split`, they suit small data and an open `l2` is 0."""
        values = vars(self._filled()) | (
            {} if self.catalogue == "sampled" else {"row_l2_power": 0.0}
        )
        names = {field.name for field in dataclasses.fields(Hyperparameters)}
        return Hyperparameters(**{n: v for n, v in values.items() if n in names and v is not None})

    def trainer(self) -> Trainer:
        """The static settings. Before `for_split`, open sizes are those for small data."""
        terms: list[Term] = [_LOSSES[self.loss]]
        if self.model in _PROTOTYPE_SIDES:
            terms += PROTOTYPE_TERMS
        if self.model == "acf":
            terms += anchor_exclusiveness, anchor_inclusiveness
        if self.zero_sum:
            terms.append(zero_sum)
        if self.consistency:
            terms.append(item_consistency)
        return Trainer(
            model=self._towers(),
            terms=tuple(terms),
            epochs=self.epochs,
            patience=self.patience,
            stop_on=self.stop_on,
            optimizer=_OPTIMIZERS[self.optimizer],
            schedule=_SCHEDULES[self.schedule],
            embedding_std=self.embedding_std,
            negatives=1 if self.loss == "softmax" else self.negatives,
        )

    def training_data(self, split: Split, *, seed: int = 0) -> TrainingData:
        """The split in this recipe's batches. `seed` draws the validation negatives."""
        filled = self.for_split(split)
        assert filled.batch_size is not None
        shared = min(self.shared_negatives, ceil_div(len(split.item_ids), _ITEMS_PER_NEGATIVE))
        return TrainingData.of(
            split,
            batch_size=filled.batch_size,
            batch=self.batch,
            negative_power=self.negative_power,
            shared_negatives=shared if filled.catalogue == "sampled" else None,
            seed=seed,
        )

    def _towers(self) -> TwoTowers:
        sized = self._filled()
        dim, users, items = sized.dim, sized.user_prototypes, sized.item_prototypes
        shared = _MASKS[self.mask], self.prototype_std, self.prototype_init == "orthogonal"
        return {
            "protomf": ProtoMF(dim, users, items, *shared),
            "u-protomf": UProtoMF(dim, users, *shared),
            "i-protomf": IProtoMF(dim, items, *shared),
            "mf": MF(dim),
            "acf": ACF(dim, sized.anchors, self.prototype_std),
        }[self.model]


def checked(field: dataclasses.Field, value: Any) -> Any:
    """The value in its one stored form."""
    if clean := field.metadata.get("clean"):
        return clean(value)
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

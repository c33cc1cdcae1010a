"""Every setting, grouped by concern, with the values that it accepts."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any

from consistency_jax.common.errors import InputError, unknown_name

from ..inclusion.shares import written_target
from .defaults import BASELINES, MODELS, PRESETS


class Default:
    """Marks a value that nobody gave, so that another model or preset may replace it."""

    def __deepcopy__(self, memo: Any) -> Any:
        """`dataclasses.asdict` gives plain values."""
        return plain(self)


class _DefaultInt(Default, int): ...


class _DefaultFloat(Default, float): ...


class _DefaultText(Default, str): ...


def as_default(value: Any) -> Any:
    kinds = {int: _DefaultInt, float: _DefaultFloat, str: _DefaultText}
    return None if value is None else kinds[type(value)](value)


def plain(value: Any) -> Any:
    return type(value).__bases__[1](value) if isinstance(value, Default) else value


def _field(default: Any, **rules: Any) -> Any:
    return dataclasses.field(default=as_default(default), metadata=rules)


def _number(low: float, high: float = 1e30, *, default: float | None = None) -> Any:
    return _field(default, range=(low, high), whole=False)


def _count(high: int, *, default: int | None = None) -> Any:
    return _field(default, range=(1, high), whole=True)


def _choice(*names: str, default: str | None = None) -> Any:
    return _field(default, choices=names)


def _text(clean: Callable[[Any], str], *, default: str) -> Any:
    return _field(default, clean=clean)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings:
    model: str = _choice(*MODELS, *BASELINES, default="protomf")
    preset: str = _choice(*PRESETS, default="tuned")
    users: str = _choice("auto", "history", "table", default="table")
    dim: int | None = _count(4096)
    user_prototypes: int | None = _count(4096)
    item_prototypes: int | None = _count(4096)
    anchors: int | None = _count(4096)
    score_scale: float = _number(1e-12)
    centering: float = _number(0, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilterSettings:
    mask: str = _choice("hard", "straight-through", "soft", default="hard")
    k_user: float = _number(-1, default=-1.0)
    k_item: float = _number(-1, default=-1.0)
    temperature: float = _number(1e-12, default=0.1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossSettings:
    loss: str = _choice("softmax", "sampled-softmax", "bpr", "bce")
    negatives: int = _count(1000)
    negative_power: float = _number(0, 2, default=0.0)
    recency: float = _number(0, 10)
    activity_discount: float = _number(0, 2)
    history_keep: float = _number(1e-3, 1)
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class InclusionSettings:
    inclusion: float = _number(0, 1, default=0.0)
    inclusion_target: str = _text(written_target, default="demand")
    inclusion_by: str = _choice("auto", "groups", "popularity", default="auto")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CatalogueSettings:
    catalogue: str = _choice("auto", "whole", "sampled", default="auto")
    shared_negatives: int = _count(2**16, default=4096)
    row_learning_rate: float = _number(1e-30, default=0.3)
    row_l2_power: float = _number(0, 1, default=0.5)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    epochs: int = _count(10**6)
    patience: int = _count(10**6, default=10)
    stop_on: str = _choice("ndcg", "hr")
    batch: str = _choice("users", "interactions")
    batch_size: int | None = _count(10**9)
    optimizer: str = _choice("adam", "adagrad")
    schedule: str = _choice("cosine", "constant")
    learning_rate: float = _number(1e-30)
    tower_rate_factor: float | None = _number(0)
    l2: float | None = _number(0)
    l2_total: float | None = _number(0)
    l2_growth: float = _number(0, 1)
    tower_l2_factor: float = _number(0)
    embedding_std: float = _number(1e-12)
    prototype_init: str = _choice("orthogonal", "normal")
    prototype_std: float = _number(1e-12)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaselineSettings:
    """Those left open are tuned on validation, as a baseline's `dim` and `recency` are."""

    neighbors: int | None = _count(10**6)
    shrinkage: float | None = _number(0)
    ridge: float | None = _number(1e-12)
    confidence: float | None = _number(0)


def checked(field: dataclasses.Field, value: Any) -> Any:
    """The value in its one stored form."""
    if clean := field.metadata.get("clean"):
        return clean(plain(value))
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

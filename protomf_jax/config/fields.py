"""Every setting, grouped by concern, with the values that it accepts.

A default of None leaves the setting open. The manual's page of settings is made from these
docstrings. One serves both sides of a pair.
"""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any

from consistency_jax.common.errors import InputError, unknown_name

from ..inclusion.shares import written_floors, written_target
from .defaults import BASELINES, MODELS, PRESETS


def _number(low: float, high: float = 1e30, *, default: float | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high), "whole": False})


def _count(high: int, *, default: int | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"range": (1, high), "whole": True})


def _choice(*names: str, default: str | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"choices": names})


def _text(clean: Callable[[Any], str], *, default: str | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"clean": clean})


@dataclasses.dataclass(frozen=True)
class _Checked:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            value = field.default if value is None else checked(field, value)
            object.__setattr__(self, field.name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings:
    model: str = _choice(*MODELS, *BASELINES, default="protomf")
    """A model with towers, or one of the five baselines."""
    preset: str = _choice(*PRESETS, default="tuned")
    """A named set of values for the other settings."""
    users: str = _choice("auto", "history", "table", default="auto")
    """A user is the average of their items, or a free row. `auto` is a history unless you give
    another preset, `loss` or `batch`, or a setting of L2."""
    prototypes: str = _choice("auto", "sparse", "dense", default="auto")
    """`sparse` has many prototypes, of which each item keeps a few. `dense` is the papers' form, in
    which everything meets every prototype. `auto` is sparse for `protomf` with histories, unless
    you give a setting that only dense ones read, such as `user_prototypes`."""
    dim: int | None = _count(4096)
    """The width of the embeddings."""
    user_prototypes: int | None = _count(8192)
    item_prototypes: int | None = _count(8192)
    """How many prototypes a side has. Sparse ones are the items', and follow the catalogue's size.
    Dense ones follow `dim`, for histories and on a sampled catalogue."""
    item_slots: int | None = _count(256)
    """How many sparse prototypes an item has, before K-filtering."""
    anchors: int | None = _count(4096)
    """How many anchors ACF has."""
    score_scale: float | None = _number(1e-12)
    """Multiplies every score."""
    centering: float | None = _number(0, 1)
    """The 1 in 1 + cosine makes a score far more sensitive to the mean row of W than to the rest,
    so training settles on few directions. We therefore train V, where W = `score_scale` × (V −
    `centering` × V's mean row). This changes no model that can be expressed."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilterSettings:
    mask: str = _choice("hard", "straight-through", "soft", default="hard")
    """How K-filtering drops prototypes. Only a soft mask takes a fractional k."""
    k_user: float = _number(-1, default=-1.0)
    k_item: float = _number(-1, default=-1.0)
    """The prototypes that K-filtering keeps; −1 keeps all."""
    temperature: float = _number(1e-12, default=0.1)
    """How gradual the soft and straight-through masks are."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossSettings:
    loss: str | None = _choice("softmax", "sampled-softmax", "bpr", "bce")
    """`softmax` is over the catalogue. The others are over `negatives` drawn items."""
    negatives: int | None = _count(1000)
    """For the sampled losses and ZeroSum: items drawn for each positive, with replacement, from
    those that its user does not have."""
    negative_power: float = _number(0, 2, default=0.0)
    """Negatives are drawn in proportion to this power of their counts."""
    recency: float | None = _number(0, 10)
    """A positive with n later ones weighs (n + 1)^−recency against its user's others. It needs
    times. Set it to 0 to compare a table of users with models that ignore order."""
    activity_discount: float | None = _number(0, 2)
    """Each positive of a user with n weighs n^−discount; at 1 all users weigh the same."""
    history_keep: float | None = _number(1e-3, 1)
    """The chance that an item of a history is among the inputs of a training step."""
    grounding_user: float | None = _number(0)
    grounding_item: float | None = _number(0)
    """ProtoMF's λ₁: draws each prototype to its nearest user, or item."""
    coverage_user: float | None = _number(0)
    coverage_item: float | None = _number(0)
    """ProtoMF's λ₂: draws each user, or item, to its nearest prototype."""
    spread_user: float = _number(0, default=0.0)
    spread_item: float = _number(0, default=0.0)
    """The λ of the Prototype-Distributing Regularizer, which pushes prototypes apart."""
    exclusiveness: float | None = _number(0)
    """ACF's δ_exc: each item takes few anchors."""
    inclusiveness: float | None = _number(0)
    """ACF's δ_inc: every anchor is used."""
    zero_sum: float = _number(0, default=0.0)
    """The weight of the ZeroSum term, against popularity bias."""
    consistency: float = _number(0, default=0.0)
    """The weight of the term that raises the consistency of the item vectors."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class InclusionSettings(_Checked):
    inclusion: float = _number(0, 1, default=0.0)
    """How far each group's exposure moves to its target."""
    inclusion_target: str = _text(written_target, default="demand")
    """`demand`, `catalogue`, or shares such as `BR=0.02,NL=1%`."""
    inclusion_by: str = _choice("auto", "groups", "popularity", default="auto")
    """Whose exposure moves: the items' groups, or five bands of popularity."""
    inclusion_floors: str | None = _text(written_floors)
    """Lift these groups alone, to at least their target or a share: `BR,NL=1%`."""
    inclusion_ungrouped: str = _choice("rest", "keep", default="rest")
    """Items in no group get the rest of the places, or keep as many as they have."""

    def turned(
        self, strength: float, target: Any, by: str | None, floors: Any, ungrouped: str | None
    ) -> "InclusionSettings":
        """The settings of inclusion alone, with those that are not None in place of these."""
        asked = strength, target, by or None, floors, ungrouped
        names = (field.name for field in dataclasses.fields(InclusionSettings))
        values: dict[str, Any] = {
            n: getattr(self, n) if v is None else v for n, v in zip(names, asked, strict=True)
        }
        if floors is not None and not len(floors):
            values["inclusion_floors"] = None
        return InclusionSettings(**values)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CatalogueSettings:
    catalogue: str = _choice("auto", "whole", "sampled", default="auto")
    """Whether a step scores every item or a sample. `auto` samples for histories, and from 30,000
    items on. A sample needs the default `loss` and `batch`."""
    shared_negatives: int | None = _count(2**16)
    """The size of that sample, which is at most a quarter of the catalogue."""
    row_learning_rate: float | None = _number(1e-30)
    """On a sampled catalogue, row-wise Adagrad moves the embeddings that a step read, at this rate.
    `learning_rate` and `optimizer` then leave them alone."""
    row_l2_power: float | None = _number(0, 1)
    """On a sampled catalogue, L2 acts when a row is a positive. Over an epoch it adds up to `l2`
    times this power of the row's count over the mean count."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    epochs: int | None = _count(10**6)
    """The most passes over the data. The best on validation is kept."""
    patience: int = _count(10**6, default=10)
    """Training stops after this many epochs without a better one."""
    stop_on: str | None = _choice("full-ndcg", "ndcg", "hr")
    """The validation figure, at 10, that judges an epoch. The last two are sampled."""
    batch: str | None = _choice("users", "interactions")
    """A batch holds users with their positives, or single interactions."""
    batch_size: int | None = _count(10**9)
    """If left open, it gives an epoch about 12 steps, or 24 for histories with times, within 16 to
    512. A batch of interactions holds 1,024."""
    optimizer: str | None = _choice("adam", "adagrad")
    """Of all parameters that `row_learning_rate` does not move."""
    schedule: str | None = _choice("cosine", "constant")
    """The course of the learning rate. The cosine has a short warm-up."""
    learning_rate: float | None = _number(1e-30)
    """The optimiser's highest rate."""
    tower_rate_factor: float | None = _number(0)
    """The learning rate of prototypes, anchors and matrices, as a multiple of `learning_rate`."""
    l2: float | None = _number(0)
    """l2 × parameter is added to every gradient before the optimiser. If left open for a table, it
    is `l2_total` / n × (c / 25)^`l2_growth`, for n training interactions and c of them per item."""
    l2_total: float | None = _number(0)
    """Sets an open `l2`."""
    l2_growth: float | None = _number(0, 1)
    """Sets an open `l2`."""
    tower_l2_factor: float | None = _number(0)
    """The L2 of prototypes, anchors and matrices, as a multiple of `l2`."""
    embedding_std: float | None = _number(1e-12)
    """The standard deviation of the first embeddings."""
    prototype_init: str | None = _choice("orthogonal", "normal")
    """`orthogonal` starts from orthonormal prototypes, with W_t = P_u and W_u = P_t. `normal` is
    the papers' start, with a uniform W."""
    prototype_std: float | None = _number(1e-12)
    """The standard deviation of a normal start, ACF's anchors included."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaselineSettings:
    """Those left open are tuned on validation, as a baseline's `dim` and `recency` are."""

    half_life: float | None = _number(1e-6)
    """Trending: the days after which a pair counts half. Tuned from a quarter to 10,000."""
    neighbors: int | None = _count(10**6)
    """kNN: the most similar items that each item keeps. Tuned from 5 to 1,000."""
    shrinkage: float | None = _number(0)
    """kNN: a similarity is n_ij / (√(n_i n_j) + shrinkage), where n counts users. Tuned from 0 to
    1,000."""
    ridge: float | None = _number(1e-12)
    """The L2 weight. Tuned from 1 to 30,000 for EASE, and from 0.25 to 480 for ALS, where it is
    `regularization` in `implicit`."""
    confidence: float | None = _number(0)
    """ALS: the weight of a pair that occurred, against 1 for any other. It is `alpha` in
    `implicit`. Tuned from 1.25 to 160."""


def checked(field: dataclasses.Field, value: Any) -> Any:
    """The value in its one stored form."""
    if clean := field.metadata.get("clean"):
        return clean(value)
    if choices := field.metadata.get("choices"):
        name = str(value).lower().replace("_", "-")
        if name not in choices:
            raise unknown_name(field.name, value, choices)
        return name
    low, high = field.metadata["range"]
    return checked_number(field.name, value, low, high, field.metadata["whole"])


def checked_number(name: str, value: Any, low: float, high: float, whole: bool) -> Any:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and (not whole or value == math.floor(value))):
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {kind} from {low:.10g} to {high:.10g}, not {value!r}.")
    return int(value) if whole else float(value)

"""The settings of a run, checked once, and the parts of training that they name."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from consistency_jax.common.arrays import ceil_div
from consistency_jax.common.errors import InputError
from consistency_jax.masks import Mask, hard_mask, soft_mask, straight_through_mask

from ..data.splits import Split
from ..hyperparameters import Hyperparameters
from ..losses import Term, binary_cross_entropy, bpr, full_softmax, sampled_softmax, zero_sum
from ..models.acf import ACF
from ..models.mf import MF
from ..models.protomf import IProtoMF, ProtoMF, UProtoMF
from ..models.towers import TwoTowers
from ..regularizers import anchor_exclusiveness, anchor_inclusiveness, item_consistency
from ..training.batches import TrainingData
from ..training.trainer import ADAGRAD, ADAM, PROTOTYPE_TERMS, Trainer, constant, warm_cosine
from . import fields
from .defaults import BASELINES
from .fields import Default, as_default, checked, plain
from .resolution import DataShape, can_sample, for_any_data, for_small_data, kind_of_users, resolve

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
PROTOTYPE_SIDES = {"protomf": ("user", "item"), "u-protomf": ("user",), "i-protomf": ("item",)}
# A larger sample saves too little over the whole catalogue.
_ITEMS_PER_NEGATIVE = 4
_RECIPE = ("model", "preset", "users")
# These have a default in the signature, which for histories waits for the data.
_BY_DATA = ("shared_negatives",)
_ITSELF = property(lambda config: config)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(
    fields.BaselineSettings,
    fields.OptimizerSettings,
    fields.CatalogueSettings,
    fields.InclusionSettings,
    fields.LossSettings,
    fields.FilterSettings,
    fields.ModelSettings,
):
    """Settings by name; the manual's page of settings explains each.

    Those left open take the preset's or the model's value, and take it anew when
    `dataclasses.replace` changes the preset, the model or the kind of users. Those that depend on
    the data are None until `for_split`.

    >>> TrainConfig(k_item=12).hyperparameters().k_item
    12.0
    >>> dataclasses.replace(TrainConfig(), preset="published-ml-1m").negatives
    38
    """

    # `dataclasses.replace` reads this attribute, and so tells the copy what it was made from.
    _original: dataclasses.InitVar[Any] = _ITSELF

    def __post_init__(self, _original: Any) -> None:
        given, kept = {}, {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is field.default or (value is None and field.name in _BY_DATA):
                continue
            if isinstance(value, Default) and value is getattr(_original, field.name, None):
                kept[field.name] = value
            elif value is not None or field.default is not None:
                given[field.name] = checked(field, value)
        given = {name: plain(getattr(TrainConfig, name)) for name in _RECIPE} | given
        if kept and _recipe(given) != _recipe(_original._given()):
            kept = {}
        found = for_any_data(given)
        for field in dataclasses.fields(self):
            value = found.get(field.name, field.default)
            value = None if value is None else as_default(checked(field, value))
            object.__setattr__(self, field.name, (kept | given).get(field.name, value))
        self._check(given)

    def _given(self) -> dict[str, Any]:
        return {n: v for n, v in vars(self).items() if not isinstance(v, Default | None)}

    def _check(self, given: Mapping[str, Any]) -> None:
        if self.preset == "plain" and self.model != "protomf":
            raise InputError(f"The preset plain is tuned for protomf, not for {self.model}.")
        if self.is_baseline and self.preset != "tuned":
            raise InputError(f"The preset {self.preset} is not for the baseline {self.model}.")
        if self.users == "history" and self.preset != "tuned":
            raise InputError(
                f"The preset {self.preset} is a recipe for a table of users, so it does not go "
                "with `users='history'`."
            )
        if self.users == "history" and self.batch != "users":
            raise InputError(f"`users='history'` needs batch = \"users\", not {self.batch!r}.")
        if self.catalogue == "sampled" and not can_sample(given):
            raise InputError(
                'A sampled catalogue needs loss = "softmax" and batch = "users", not '
                f"{self.loss!r} and {self.batch!r}."
            )
        for side in ("user", "item"):
            self._check_side(side)

    def _check_side(self, side: str) -> None:
        k, most = getattr(self, f"k_{side}"), getattr(self, f"{side}_prototypes")
        if side not in PROTOTYPE_SIDES.get(self.model, ()):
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

    @property
    def is_baseline(self) -> bool:
        """Whether the model is fitted directly, with no towers."""
        return self.model in BASELINES

    def for_split(self, split: Split) -> "TrainConfig":
        """These settings as `train` and sweeps use them: those left open suit the training part."""
        values = resolve(self._given(), DataShape.from_split(split))
        opened = {n: v for n, v in values.items() if getattr(self, n) in (None, "auto")}
        filled = dataclasses.replace(self, **opened)
        for name in opened.keys() - self._given().keys():
            object.__setattr__(filled, name, as_default(getattr(filled, name)))
        return filled

    by_size = for_split

    def on_catalogue_of(self, stored: Mapping[str, Any]) -> "TrainConfig":
        """Work goes on as it began: its catalogue and kind of users settle an `auto`."""
        begun = {"catalogue": "whole", "users": "table", **stored}
        settled = {n: begun[n] for n in ("catalogue", "users") if getattr(self, n) == "auto"}
        try:
            return dataclasses.replace(self, **settled)
        except InputError:  # Other settings changed too, which the caller's own check names.
            return self

    def _values(self) -> dict[str, Any]:
        known = {name: plain(value) for name, value in vars(self).items() if value is not None}
        return for_small_data(self._given()) | known

    def hyperparameters(self) -> Hyperparameters:
        """The traced settings. Before `for_split`, they suit small data and an open `l2` is 0."""
        values = self._values()
        if self.catalogue != "sampled":
            values["row_l2_power"] = 0.0
        names = {field.name for field in dataclasses.fields(Hyperparameters)}
        return Hyperparameters(**{n: v for n, v in values.items() if n in names and v is not None})

    def trainer(self) -> Trainer:
        """The static settings. Before `for_split`, open sizes are those for small data."""
        if self.is_baseline:
            raise InputError(f"The baseline {self.model} has no towers to train; use `train`.")
        values = self._values()
        terms: list[Term] = [_LOSSES[self.loss]]
        if self.model in PROTOTYPE_SIDES:
            terms += PROTOTYPE_TERMS
        if self.model == "acf":
            terms += anchor_exclusiveness, anchor_inclusiveness
        if self.zero_sum:
            terms.append(zero_sum)
        if self.consistency:
            terms.append(item_consistency)
        return Trainer(
            model=_towers(values),
            terms=tuple(terms),
            optimizer=_OPTIMIZERS[self.optimizer],
            schedule=_SCHEDULES[self.schedule],
            **{n: values[n] for n in ("epochs", "patience", "stop_on")},
            **{n: values[n] for n in ("embedding_std", "negatives")},
        )

    def training_data(self, split: Split, *, seed: int = 0) -> TrainingData:
        """The split in this recipe's batches. `seed` draws the validation negatives."""
        filled = self.for_split(split)
        values = filled._values()
        shared = min(values["shared_negatives"], ceil_div(len(split.item_ids), _ITEMS_PER_NEGATIVE))
        return TrainingData.from_split(
            split,
            **{n: values[n] for n in ("batch_size", "batch", "negative_power", "users")},
            shared_negatives=shared if filled.catalogue == "sampled" else None,
            seed=seed,
        )


def _recipe(given: Mapping[str, Any]) -> tuple[str, str, str]:
    return given["model"], given["preset"], kind_of_users(given)


def _towers(values: Mapping[str, Any]) -> TwoTowers:
    dim, users, items = (values[name] for name in ("dim", "user_prototypes", "item_prototypes"))
    std = values["prototype_std"]
    shared: dict[str, Any] = {
        "mask": _MASKS[values["mask"]],
        "prototype_std": std,
        "orthogonal": values["prototype_init"] == "orthogonal",
    }
    return {
        "protomf": ProtoMF(dim, user_prototypes=users, item_prototypes=items, **shared),
        "u-protomf": UProtoMF(dim, prototypes=users, **shared),
        "i-protomf": IProtoMF(dim, prototypes=items, **shared),
        "mf": MF(dim),
        "acf": ACF(dim, values["anchors"], std),
    }[values["model"]]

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
from ..models.sparse import SparseProtoMF
from ..models.towers import TwoTowers
from ..regularizers import (
    PROTOTYPE_TERMS,
    anchor_exclusiveness,
    anchor_inclusiveness,
    item_consistency,
    prototype_spread,
)
from ..training.data import TrainingData
from ..training.optimizers import ADAGRAD, ADAM, constant, warm_cosine
from ..training.trainer import Trainer
from . import fields
from .defaults import BASELINES
from .resolution import SMALL_DATA, DataShape, can_sample, resolve, slots_for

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
_OFF = {"k_user": -1, "k_item": -1, "zero_sum": 0, "consistency": 0}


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

    Those left open are None. `for_split` gives each the value that suits the preset, the model and
    the data, so equal settings always train the same model.

    >>> TrainConfig(k_item=12).hyperparameters().k_item
    12.0
    >>> TrainConfig(preset="published-ml-1m").filled("negatives")
    38
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preset == "plain" and self.model != "protomf":
            raise InputError(f"The preset plain is tuned for protomf, not for {self.model}.")
        if self.is_baseline and self.preset != "tuned":
            raise InputError(f"The preset {self.preset} is not for the baseline {self.model}.")
        if self.users == "history" and self.preset != "tuned":
            raise InputError(
                f"The preset {self.preset} is a recipe for a table of users, so it does not go "
                "with `users='history'`."
            )
        if self.users == "history" and self.batch not in (None, "users"):
            raise InputError(f"`users='history'` needs batch = \"users\", not {self.batch!r}.")
        if self.catalogue == "sampled" and not can_sample(self.given()):
            raise InputError(
                'A sampled catalogue needs loss = "softmax" and batch = "users", unlike the preset '
                "or the settings given."
            )
        is_papers = self.model != "protomf" or self.users == "table" or self.preset != "tuned"
        if self.prototypes == "sparse" and is_papers:
            raise InputError("Sparse prototypes need the model protomf, with users as histories.")
        if self.k_item > (self.item_slots or self.k_item):
            raise InputError(f"k_item = {self.k_item:g} is above item_slots = {self.item_slots}.")
        if (self.item_slots or 0) > (self.item_prototypes or self.item_slots or 0):
            raise InputError(f"item_slots is above the {self.item_prototypes} item_prototypes.")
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

    def given(self) -> dict[str, Any]:
        """The settings that are not open."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def for_split(self, split: Split) -> "TrainConfig":
        """These settings as `train` and sweeps use them: those left open suit the training part."""
        return TrainConfig(**resolve(self.given(), DataShape.from_split(split)))

    def filled(self, name: str) -> Any:
        """A setting's value. Before `for_split`, an open one suits small data without times."""
        return resolve(self.given(), SMALL_DATA)[name]

    def hyperparameters(self) -> Hyperparameters:
        """The traced settings, as `filled`."""
        values = resolve(self.given(), SMALL_DATA)
        if values["catalogue"] != "sampled":
            values["row_l2_power"] = 0.0
        names = {field.name for field in dataclasses.fields(Hyperparameters)} & values.keys()
        return Hyperparameters(**{n: values[n] for n in names if values[n] != _OFF.get(n)})

    def trainer(self) -> Trainer:
        """The static settings, as `filled`."""
        if self.is_baseline:
            raise InputError(f"The baseline {self.model} has no towers to train; use `train`.")
        values = resolve(self.given(), SMALL_DATA)
        terms: list[Term] = [_LOSSES[values["loss"]]]
        if self.model in PROTOTYPE_SIDES:
            terms += [prototype_spread] if values["prototypes"] == "sparse" else PROTOTYPE_TERMS
        if self.model == "acf":
            terms += anchor_exclusiveness, anchor_inclusiveness
        return Trainer(
            model=_towers(values),
            terms=(*terms, zero_sum, item_consistency),
            optimizer=_OPTIMIZERS[values["optimizer"]],
            schedule=_SCHEDULES[values["schedule"]],
            **{n: values[n] for n in ("epochs", "patience", "stop_on")},
            **{n: values[n] for n in ("embedding_std", "negatives")},
        )

    def training_data(self, split: Split, *, seed: int = 0, padded: bool = False) -> TrainingData:
        """The split in this recipe's batches. `seed` draws the validation negatives."""
        values = self.for_split(split).given()
        shared = min(values["shared_negatives"], ceil_div(len(split.item_ids), _ITEMS_PER_NEGATIVE))
        return TrainingData.from_split(
            split,
            **{n: values[n] for n in ("batch_size", "batch", "negative_power", "users")},
            shared_negatives=shared if values["catalogue"] == "sampled" else None,
            seed=seed,
            padded=padded,
        )


def _towers(values: Mapping[str, Any]) -> TwoTowers:
    dim, users, items = (values[name] for name in ("dim", "user_prototypes", "item_prototypes"))
    if values["prototypes"] == "sparse":
        slots = values["item_slots"], min(slots_for(values["k_user"]), items)
        return SparseProtoMF(dim, items, *slots, mask=_MASKS[values["mask"]])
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

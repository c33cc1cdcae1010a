"""What a user adds to the settings in code: towers, loss terms, a mask and their values."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from consistency_jax.common.errors import InputError
from consistency_jax.masks import Mask

from ..hyperparameters import Hyperparameters
from ..losses import Forward, Term, term_name
from ..models.towers import Encoding, TwoTowers
from ..training.trainer import Trainer
from .settings import TrainConfig


@dataclasses.dataclass(frozen=True)
class _Weighted:
    """A term times its weight, which is traced under the term's name."""

    func: Term

    def __call__(self, forward: Forward, hyper: Hyperparameters) -> Array:
        return self.func(forward, hyper) * hyper.extra[term_name(self.func)]


@dataclasses.dataclass(frozen=True)
class Extensions:
    """Code that takes the place of a part of `TrainConfig`, or adds to it. It is never stored."""

    towers: TwoTowers | None = None
    terms: Mapping[Term, float] | None = None
    """Each further loss term, with its weight."""
    mask: Mask | None = None
    extra: Mapping[str, float] | None = None
    """Values that the towers or the terms read from `hyper.extra`."""

    def __post_init__(self) -> None:
        if self.towers is not None and not isinstance(self.towers, TwoTowers):
            raise InputError(f"`towers` must be an instance of TwoTowers, not {self.towers!r}.")
        terms = self.terms or {}
        if not isinstance(terms, Mapping) or not all(map(callable, terms)):
            raise InputError(f"`terms` must map each function to its weight, not be {terms!r}.")
        names = [*map(term_name, terms), *(self.extra or ())]
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"Two of the terms and extra values have the name {name!r}.")
        for name in (name for name in names if hasattr(Hyperparameters, name)):
            raise InputError(f"{name!r} is a setting already. Set it, or choose another name.")
        for name, value in zip(names, [*terms.values(), *(self.extra or {}).values()], strict=True):
            if not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise InputError(f"The value of {name!r} must be a finite number, not {value!r}.")

    def __bool__(self) -> bool:
        return bool(self.towers is not None or self.terms or self.mask or self.extra)

    def values(self) -> dict[str, float]:
        """The content of `hyper.extra`."""
        weights = {term_name(term): weight for term, weight in (self.terms or {}).items()}
        return {name: float(value) for name, value in (weights | dict(self.extra or {})).items()}

    def hyperparameters(self, config: TrainConfig) -> Hyperparameters:
        return dataclasses.replace(config.hyperparameters(), extra=self.values())

    def trainer(self, config: TrainConfig) -> Trainer:
        trainer = config.trainer()
        model = trainer.model if self.towers is None else self.towers
        if self.mask is not None:
            if not hasattr(model, "mask"):
                raise InputError(f"A mask needs prototypes, and {type(model).__name__} has none.")
            model = model.clone(mask=self.mask)
        terms: tuple[Term, ...] = tuple(_Weighted(term) for term in self.terms or ())
        return dataclasses.replace(trainer, model=model, terms=trainer.terms + terms)

    def at(self, values: Mapping[str, float]) -> "Extensions":
        """With other `values`."""
        terms = {term: values[term_name(term)] for term in self.terms or ()}
        return Extensions(self.towers, terms, self.mask, {n: values[n] for n in self.extra or ()})

    def names(self) -> dict[str, str]:
        """What tells one piece of code from another, as far as stored work can."""
        names = {"towers": type(self.towers).__name__} if self.towers is not None else {}
        return names | ({"mask": term_name(self.mask)} if self.mask else {})

    def description(self) -> dict[str, Any]:
        """All that a run stores of the code."""
        plain: dict[str, Any] = {
            **self.names(),
            "terms": [term_name(term) for term in self.terms or ()],
            "extra": self.values(),
        }
        if self.towers is not None:
            fields = {f.name: getattr(self.towers, f.name) for f in dataclasses.fields(self.towers)}
            plain["tower_fields"] = {
                name: value
                for name, value in fields.items()
                if isinstance(value, int | float | str)
            }
        return {name: value for name, value in plain.items() if value}

    def check(self, config: TrainConfig) -> None:
        """Refuse towers that cannot work, from a few rows and before any training."""
        if not self:
            return
        if config.is_baseline:
            raise InputError(f"The baseline {config.model} takes no towers, terms or mask.")
        if self.mask and config.k_user == config.k_item == -1:
            raise InputError("A mask has no effect unless `k_user` or `k_item` is set.")
        model, key = self.trainer(config).model, jax.random.key(0)
        name, counts = type(model).__name__, (2, 3)
        rows = [jax.random.normal(key, s) for s in zip(counts, model.row_widths, strict=True)]
        sides, _ = jax.jit(model.init_with_output)(key, *rows, self.hyperparameters(config))
        for kind, count, side in zip(("user", "item"), counts, sides, strict=True):
            if not isinstance(side, Encoding):
                raise InputError(f"{name}.{kind}_tower must return an Encoding.")
            if side.vectors.shape != (expected := (count, sides[0].vectors.shape[-1])):
                raise InputError(
                    f"{name}.{kind}_tower gave vectors of shape {side.vectors.shape} for {count} "
                    f"rows. A score needs {expected}."
                )
            if not np.isfinite(side.vectors).all():
                raise InputError(f"{name}.{kind}_tower gave NaN or infinity before any training.")


NO_EXTENSIONS = Extensions()

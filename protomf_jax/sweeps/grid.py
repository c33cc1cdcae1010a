"""From a description of a search to its list of settings."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from consistency_jax.common.errors import InputError, unknown_name

from ..config.fields import checked, checked_number
from ..config.settings import TrainConfig

_MOST_RUNS = 100_000
_FIELDS = {field.name: field for field in dataclasses.fields(TrainConfig)}
SELECTABLE = ("full_ndcg@10", "full_hr@10", "sampled_ndcg@10", "sampled_hr@10")


@dataclasses.dataclass(frozen=True)
class Grid:
    """Distinct settings, each to be trained with every seed."""

    configs: tuple[TrainConfig, ...]
    seeds: tuple[int, ...] = (0,)
    columns: tuple[str, ...] = ()
    """The settings that the results table shows."""
    select: str = SELECTABLE[0]
    """The validation figure whose mean over seeds picks the winner."""

    def __post_init__(self) -> None:
        if self.select not in SELECTABLE:
            raise unknown_name("figure to select by", self.select, SELECTABLE)
        seeds = (checked_number("A seed", seed, 0, 2**32 - 1, whole=True) for seed in self.seeds)
        object.__setattr__(self, "configs", tuple(dict.fromkeys(self.configs)))
        object.__setattr__(self, "seeds", tuple(dict.fromkeys(seeds)))
        if not (self.configs and self.seeds):
            raise InputError("A grid needs at least one setting and one seed.")
        _check_size(len(self.configs) * len(self.seeds))

    @classmethod
    def from_cases(
        cls,
        *cases: Mapping[str, Any],
        seeds: Sequence[int] = (0,),
        select: str = SELECTABLE[0],
        draws: int | None = None,
        search_seed: int = 0,
    ) -> "Grid":
        """Each case maps settings to a value, a list, or a range `{"low", "high", "log"}`.

        A case gives every combination of its lists, or `draws` random ones. Ranges need `draws`.

        >>> len(Grid.from_cases({"model": ["mf", "acf"], "dim": [8, 16]}, {"k_item": 4}).configs)
        5
        """
        if draws is not None:
            draws = checked_number("draws", draws, 1, _MOST_RUNS, whole=True)
        settings: list[dict[str, Any]] = []
        for number, case in enumerate(cases):
            axes = {name: _axis(name, value) for name, value in case.items()}
            rng = np.random.default_rng([search_seed, number])
            settings += _every(axes) if draws is None else _drawn(axes, draws, rng)
            _check_size(len(settings) * len(seeds))
        columns = tuple(dict.fromkeys(name for case in cases for name in case))
        return cls(tuple(map(_config, settings)), tuple(seeds), columns, select)


def _config(settings: dict[str, Any]) -> TrainConfig:
    try:
        return TrainConfig(**settings)
    except InputError as error:
        raise InputError(f"{error} Give values that do not combine a [[case]] each.") from None


@dataclasses.dataclass(frozen=True)
class _Range:
    low: float
    high: float
    log: bool
    whole: bool

    def at(self, place: float) -> float:
        low, high = (self.low, self.high + 1) if self.whole else (self.low, self.high)
        value = low * (high / low) ** place if self.log else low + (high - low) * place
        # Four digits keep tables readable, and the draw the same on every machine.
        return min(
            max(math.floor(value) if self.whole else float(f"{value:.4g}"), self.low), self.high
        )


def _axis(name: str, value: Any) -> list | _Range:
    if name not in _FIELDS:
        raise unknown_name("setting", name, _FIELDS)
    if isinstance(value, Mapping):
        return _range(name, value)
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise InputError(f"The list for {name} is empty.")
    return [None if one is None else checked(_FIELDS[name], one) for one in values]


def _range(name: str, written: Mapping[str, Any]) -> _Range:
    for key in written:
        if key not in ("low", "high", "log"):
            raise unknown_name(f"key in the range of {name}", key, ("low", "high", "log"))
    if "range" not in (rules := _FIELDS[name].metadata):
        raise InputError(f"{name} takes a name or a list of names, not a range.")
    ends, log = (written.get("low"), written.get("high")), written.get("log", False)
    low, high = (checked(_FIELDS[name], end) for end in ends)
    if low >= high:
        raise InputError(f"The range of {name} needs low < high; it has {low:g} and {high:g}.")
    if not isinstance(log, bool) or (log and low <= 0):
        raise InputError(f"In the range of {name}, log is true or false, and true needs low > 0.")
    if name in ("k_user", "k_item") and low <= 0:
        raise InputError(f"The range of {name} must start above 0. Give -1 a [[case]] of its own.")
    is_k = name in ("k_user", "k_item") and all(isinstance(end, int) for end in ends)
    return _Range(low, high, log, rules["whole"] or is_k)


def _every(axes: dict[str, Any]) -> list[dict[str, Any]]:
    if ranges := [name for name, axis in axes.items() if isinstance(axis, _Range)]:
        raise InputError(f"{ranges[0]} is a range, which needs a number of draws: draws = 20, say.")
    _check_size(math.prod(map(len, axes.values())))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _drawn(axes: dict[str, Any], draws: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    """More draws begin with the same ones, so a search can be extended."""
    lists = {name: axis for name, axis in axes.items() if isinstance(axis, list)}
    if len(lists) == len(axes) and math.prod(map(len, lists.values())) <= _MOST_RUNS:
        every = _every(axes)
        return [every[number] for number in rng.permutation(len(every))[:draws]]
    return [
        {
            name: axis[int(place * len(axis))] if name in lists else axis.at(place)
            for (name, axis), place in zip(axes.items(), places, strict=True)
        }
        for places in rng.random((draws, len(axes))).tolist()
    ]


def _check_size(runs: int) -> None:
    if runs > _MOST_RUNS:
        raise InputError(f"The grid has {runs:,} runs or more; the limit is {_MOST_RUNS:,}.")

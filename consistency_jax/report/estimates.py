"""How estimates look: alone, in a simulation's sweep, and in a plan."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..common.grids import MOST_ROWS, Grid
from ..common.margins import MEANING, figure, margin
from ..common.views import Section, View, view
from ..measure.estimate import Estimate
from ..simulation.plans import Plan
from ..simulation.sweeps import Sweep
from .plots import sweep_figure

_ANSWERS = {"dim": "The smallest d", "k": "The largest k", "items": "The largest N"}
# Writing out every cell of a larger array would make a `repr` slow.
_MOST_CELLS = 10**5


@view.register
def _(estimate: Estimate) -> View:
    def frame() -> pd.DataFrame:
        return pd.DataFrame(index_columns(shape, "index") | estimate.columns("value"))

    if not (shape := np.shape(estimate.value)):
        trials = f" (a 95% margin, from {int(estimate.trials):,} trials)" * bool(estimate.trials)
        return View([cells(estimate)[0] + trials], frame=frame)
    if np.size(estimate.value) > _MOST_CELLS:
        return View([f"figures of shape {shape}."], frame=frame)
    columns = {
        "Index": [", ".join(map(str, place)) for place in np.ndindex(shape)],
        "Value": cells(estimate),
        "Trials": counts(np.broadcast_to(estimate.trials, shape)),
    }
    return View([f"figures of shape {shape}."], [_spread(columns)], [MEANING], frame)


@view.register
def _(sweep: Sweep, names: Sequence[str] | None = None) -> View:
    frame, sizes = sweep.to_frame(names), {"N": "items", "d": "dim", "k": "k"}
    columns = {"Law": list(frame["distribution"])} | {n: counts(frame[sizes[n]]) for n in sizes}
    columns |= {"Consistency": cells(sweep.estimate), "Trials": counts(frame["trials"])}
    section = _spread(columns)._replace(charts=[functools.partial(sweep_figure, frame)])
    exact = "Eq. 4 is an approximation: at small k it can be off by 0.1 or more."
    finding = f"Consistency of random tables at {len(frame):,} points."
    return View([finding], [section], [MEANING if frame["trials"].any() else exact])


@view.register
def _(plan: Plan, target: str = "the target") -> View:
    answer = f"{_ANSWERS[plan.unknown]} that keeps consistency at {target} or more"
    findings = [f"{answer} is {plan.value:,}, with {cells(plan.estimate)[0]}."]
    findings += ["The search ends there; the target held for every value tried."] * plan.at_limit
    notes = [
        f"Nearest try that {verdict} it beyond sampling error: {value:,}."
        for verdict, value in (("meets", plan.surely_meets), ("misses", plan.surely_misses))
        if value is not None
    ]
    fields = {name: value for name, value in vars(plan).items() if name != "estimate"}
    frame = pd.DataFrame(fields | plan.estimate.columns("consistency"))
    return View(findings, (), [MEANING, *notes] * bool(plan.estimate.trials), frame.copy)


def cells(estimate: Estimate, style: str = ".4f") -> list[str]:
    """Each value with its margin, which is the interval's own where all trials agree."""
    value, stderr, trials, freedom = (
        np.ravel(field).astype(float) for field in np.broadcast_arrays(*vars(estimate).values())
    )
    reach = np.where(trials > 0, margin(stderr, freedom + 1), np.nan)
    if (reach == 0).any():
        low, high = map(np.ravel, estimate.interval())
        reach = np.where(reach == 0, high - low, reach)
    return [figure(*pair, style) for pair in zip(value, reach, strict=True)]


def counts(values: Any) -> list[str]:
    return [f"{count:,}" if count else "" for count in np.ravel(values).tolist()]


def index_columns(shape: Sequence[int], name: str) -> dict[str, np.ndarray]:
    """Each entry's place in an array, as one flat column for each axis."""
    names = [name] if len(shape) == 1 else [f"{name}_{axis}" for axis in range(len(shape))]
    return dict(zip(names, map(np.ravel, np.indices(shape)), strict=True))


def _spread(columns: Mapping[str, Sequence[str]]) -> Section:
    """A long table is led by rows from all along it."""
    rows = list(zip(*columns.values(), strict=True))
    leading = np.linspace(0, len(rows) - 1, MOST_ROWS).round().astype(int).tolist()
    return Section(table=Grid(list(columns), rows, 1, leading))

"""Estimates of consistency as cells and tables."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..common.grids import MOST_ROWS, Grid, first_rows, spread_rows
from ..common.margins import figure, margin
from ..measure.estimate import Estimate
from ..repair.choice import RepairResult
from ..simulation.plans import Plan

_RUNGS = (2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
_ANSWERS = {"dim": "The smallest d", "k": "The largest k", "items": "The largest N"}


def cells(estimate: Estimate, style: str = ".4f") -> list[str]:
    """Each value with its margin, which is the interval's own where all trials agree."""
    value, stderr, trials, freedom = (
        np.ravel(own).astype(float) for own in np.broadcast_arrays(*vars(estimate).values())
    )
    reach = np.where(trials > 0, margin(stderr, freedom + 1), np.nan)
    if (reach == 0).any():
        low, high = map(np.ravel, estimate.interval())
        reach = np.where(reach == 0, high - low, reach)
    return [figure(*pair, style) for pair in zip(value, reach, strict=True)]


def counts(values: Any) -> list[str]:
    return [f"{count:,}" if count else "" for count in np.ravel(values).tolist()]


def by_columns(columns: dict[str, Sequence[str]], labels: int = 0) -> Grid:
    """A long table is led by rows from all along it."""
    rows = list(zip(*columns.values(), strict=True))
    return Grid(list(columns), rows, labels, leading=spread_rows(len(rows)))


def curve_table(k: np.ndarray, own: Estimate, counted: str, **references: Estimate) -> Grid:
    columns: dict[str, Sequence[str]] = {"k": counts(k), "Consistency": cells(own)}
    columns[counted] = counts(own.trials)
    table = by_columns(columns | {name: cells(other, ".3f") for name, other in references.items()})
    # Consistency changes fastest at small sizes.
    rungs = np.abs(np.log(k)[:, None] - np.log(_RUNGS)).argmin(0).tolist()
    leading = first_rows([len(k) - 1, *rungs]) if len(k) > MOST_ROWS else None
    return dataclasses.replace(table, leading=leading)


def sweep_table(frame: pd.DataFrame, estimate: Estimate) -> Grid:
    sizes = {"N": "items", "d": "dim", "k": "k"}
    columns: dict[str, Sequence[str]] = {"Law": list(frame["distribution"])}
    columns |= {name: counts(frame[column]) for name, column in sizes.items()}
    columns |= {"Consistency": cells(estimate), "Trials": counts(frame["trials"])}
    return by_columns(columns, labels=1)


def answer(found: Plan, target: str = "the target") -> str:
    return (
        f"{_ANSWERS[found.unknown]} that keeps consistency at {target} or more is "
        f"{found.value:,}, with {cells(found.estimate)[0]}."
    )


def repair_table(found: RepairResult) -> Grid:
    shown = found.figures[:-1] if found.withheld else found.figures
    rows = [
        (
            row["figure"].capitalize() + ("" if pd.isna(row["k"]) else f" at k = {row['k']:g}"),
            *(figure(row[n], margin(row[f"{n}_stderr"]), ".4f") for n in ("before", "after")),
            "" if pd.isna(row["floor"]) else f"{row['floor']:.4f}",
        )
        for row in shown.to_dict("records")
    ]
    return Grid(("Figure", "Before", "After", "Floor"), rows)

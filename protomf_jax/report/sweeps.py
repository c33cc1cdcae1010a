"""A sweep's ranking in words, a table and a chart, and its page."""

import dataclasses
from typing import TYPE_CHECKING, Any

import pandas as pd

from consistency_jax.common.drawing import Place, canvas, dots, name_rows
from consistency_jax.common.errors import InputError
from consistency_jax.common.grids import MOST_ROWS, Grid, listed
from consistency_jax.common.margins import figure, margin
from consistency_jax.common.page import Section, render

from ..io.comparisons import figure_label
from ..sweeps.folder import SweepResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOT_SETTINGS = ("setting", "mean", "stderr", "diverged")
_RANKING = (
    "Each setting was trained with every seed, and is ranked by its mean on the validation part. "
    "The test part was not read. The best of many settings looks a little better here than it is, "
    "so publish its test figure."
)


def findings(found: SweepResult) -> list[str]:
    if found.best is None:
        return ["There is no winner: no setting has the selected figure for all its seeds."]
    best, *others = _ranked(found).dropna(subset="mean").to_dict("records")
    values = listed([f"{name} {_value(best[name])}" for name in _varied(found)])
    said = [
        f"The best setting is {best['setting']}{f' ({values})' * bool(values)}, with a validation "
        f"{_selected(found)} of {figure(best['mean'], best['margin'], '.4f')}."
    ]
    if others and pd.notna(best["margin"]):
        near = sum(best["mean"] - own["mean"] <= best["margin"] for own in others)
        said.append(f"{near:,} of the other {len(others):,} settings are within that margin.")
    return said


def notes(found: SweepResult) -> list[str]:
    if (seeds := found.table["seed"].nunique()) == 1:
        return ["With one seed, nothing shows how far the order is due to chance."]
    return [f"Each ± is a 95% margin over {seeds} seeds."]


def ranking_table(found: SweepResult) -> Grid:
    varied = _varied(found)
    rows = [
        (
            row["setting"],
            "diverged" if row["diverged"] else figure(row["mean"], row["margin"], ".4f"),
            *(_value(row[name]) for name in varied),
        )
        for row in _ranked(found).to_dict("records")
    ]
    header = "Setting", f"Validation {_selected(found)}", *varied
    return Grid(header, rows, leading=range(len(rows))[:MOST_ROWS])


def ranking_chart(found: SweepResult, on: Place = None) -> "Figure":
    """The best settings, named by their values where those fit."""
    if (rows := _ranked(found).dropna(subset="mean")[:MOST_ROWS]).empty:
        raise InputError("No setting has the selected figure, so there is nothing to plot.")
    names = list(rows["setting"])
    if len(varied := _varied(found)) == 1:
        names = [f"{varied[0]} {_value(value)}" for value in rows[varied[0]]]
    drawn, axes = canvas(on, 1.1, rows=len(rows))
    dots(axes, name_rows(axes, names), rows["mean"], rows["margin"])
    margins = "\nwith 95% margin over seeds" * bool(rows["margin"].notna().any())
    axes.set_xlabel(f"Validation {_selected(found)}{margins}")
    return drawn


def sweep_page(found: SweepResult) -> bytes:
    charts = [] if found.best is None else [ranking_chart(found)]
    text = " ".join([_RANKING, *notes(found)])
    sections = [Section("Settings, best first", text, charts, ranking_table(found))]
    if found.best is not None:
        values = dataclasses.asdict(found.best) | dict(found.best_extra)
        rows = [(name, _value(value)) for name, value in values.items() if value is not None]
        table = Grid(("Name", "Value"), rows, 2, "All its settings")
        sections.append(Section("The winner", "Train these settings to get its run.", table=table))
    title = f"Sweep of {len(found.ranking):,} settings"
    return render(title, findings(found), sections)


def _ranked(found: SweepResult) -> pd.DataFrame:
    seeds = found.table["seed"].nunique()
    return found.ranking.assign(margin=margin(found.ranking["stderr"], seeds))


def _varied(found: SweepResult) -> list[str]:
    names = (name for name in found.ranking if name not in _NOT_SETTINGS)
    return [name for name in names if found.ranking[name].nunique(dropna=False) > 1]


def _selected(found: SweepResult) -> str:
    return figure_label(found.ranking.attrs.get("select", "figure"))


def _value(value: Any) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:g}"
    return "" if value is None else str(value)

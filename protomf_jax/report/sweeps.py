"""How a sweep's ranking looks."""

import functools
from typing import Any

import pandas as pd

from consistency_jax.common.drawing import dot_chart
from consistency_jax.common.grids import MOST_ROWS, Best, Grid, listed
from consistency_jax.common.margins import figure, margin
from consistency_jax.common.views import Section, View, view

from ..evaluation.metric_names import figure_label
from ..sweeps.folder import SweepResult

_NOT_SETTINGS = ("setting", "mean", "stderr", "diverged", "margin")
_RANKING = (
    "Settings are ranked by their mean over the seeds, on the validation part. The best of many "
    "looks a little better here than it is, so publish its test figure."
)


@view.register
def _(sweep: SweepResult) -> View:
    seeds, selected = sweep.table["seed"].nunique(), sweep.ranking.attrs.get("select", "figure")
    ranking = sweep.ranking.assign(margin=margin(sweep.ranking["stderr"], seeds))
    settings = (name for name in ranking if name not in _NOT_SETTINGS)
    varied = [name for name in settings if ranking[name].nunique(dropna=False) > 1]
    label, ranked = f"Validation {figure_label(selected)}", ranking.dropna(subset="mean")
    figures = [
        "diverged" if row["diverged"] else figure(row["mean"], row["margin"], ".4f")
        for row in ranking.to_dict("records")
    ]
    columns = {"Setting": list(ranking["setting"])}
    if selected.startswith("sampled"):
        full = sweep.table.groupby("setting")["full_ndcg@10"].mean()[ranking["setting"]]
        columns["Validation full NDCG@10"] = [figure(mean, None, ".4f") for mean in full]
    columns[label] = [Best(figures[0]), *figures[1:]] if len(ranked) else figures
    columns |= {name: list(map(_value, ranking[name])) for name in varied}
    table = Grid(list(columns), list(zip(*columns.values(), strict=True)))
    note = f"Each ± is a 95% margin over {seeds} seeds."
    if seeds == 1:
        note = "With one seed, nothing shows how far the order is due to chance."

    findings, charts = ["There is no winner: no setting has the figure for all its seeds."], []
    if len(best := ranked[:MOST_ROWS]):
        findings, names = _findings(ranked, varied, figure_label(selected)), best["setting"]
        if len(varied) == 1:
            names = [f"{varied[0]} {_value(value)}" for value in best[varied[0]]]
        text = label + "\nwith 95% margin over seeds" * (seeds > 1)
        charts.append(functools.partial(dot_chart, names, best["mean"], best["margin"], text))
    section = Section("Settings, best first", _RANKING, table, charts)
    return View(findings, [section], [note], sweep.ranking.copy)


def _findings(ranked: pd.DataFrame, varied: list[str], label: str) -> list[str]:
    best, *others = ranked.to_dict("records")
    values = listed([f"{name} {_value(best[name])}" for name in varied])
    findings = [
        f"The best setting is {best['setting']}{f' ({values})' * bool(values)}, with a validation "
        f"{label} of {figure(best['mean'], best['margin'], '.4f')}."
    ]
    if others and pd.notna(best["margin"]):
        near = sum(best["mean"] - other["mean"] <= best["margin"] for other in others)
        findings.append(f"{near:,} of the other {len(others):,} settings are within that margin.")
    return findings


def _value(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:g}" if isinstance(value, float) else str(value)

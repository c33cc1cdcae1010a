"""How a comparison of models looks, and its forms as text."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from consistency_jax.common.drawing import dot_chart
from consistency_jax.common.errors import unknown_name
from consistency_jax.common.grids import Best, Grid, listed
from consistency_jax.common.margins import figure
from consistency_jax.common.typesetting import markdown
from consistency_jax.common.views import Section, View, view

from ..evaluation.comparison import LEAST_SEEDS, Arm, Comparison
from ..evaluation.metric_names import family, figure_label
from ..io.lists import as_plain_text

_MOST_CHARTS = 4
# Other figures, such as a user's own or an over-represented group's exposure, have no best.
_LOWEST_IS_BEST = re.compile(r"gini(@\d+)?|(under|long_tail)_mean_rank")
_HIGHEST_IS_BEST = re.compile(
    r"(full|sampled|under|long_tail)_.*|over_hr@10|(coverage|novelty)(@\d+)?"
)
_MARKS = {"higher": "↑ ", "lower": "↓ "}
_VERDICTS = {
    "higher": "Clearly higher",
    "lower": "Clearly lower",
    "not clear": "No clear difference",
}
_FIGURES = {
    "sampled|mean_rank": "Sampled figures rank among only 100 items.",
    "under_|over_": "Under and over are the groups marked as under- and over-represented.",
    "long_tail_": "The long tail is the least popular tenth of the items.",
}


def format_comparison(
    arms: Mapping[str, Arm],
    style: str = "markdown",
    *,
    figures: Sequence[str] | None = None,
    level: float = 0.95,
) -> str:
    """The tables of `summarize` and `compare`, as `markdown`, `latex` or `csv`.

    The LaTeX needs no package. The CSV has one row for each model.
    """
    return comparison_text(Comparison.from_arms(arms, figures, level), style)


def comparison_text(comparison: Comparison, style: str, label: str | None = None) -> str:
    if style == "markdown":
        return markdown(view(comparison))
    if style == "latex":
        return comparison.to_latex(label)
    if style != "csv":
        raise unknown_name("style", style, ("markdown", "latex", "csv"))
    models: dict[str, dict[str, Any]] = {}
    for row in _frame(comparison).to_dict("records"):
        cells = models.setdefault(row["model"], {"model": row["model"], "seeds": row["seeds"]})
        cells[row["figure"]] = row["value"]
        for name in ("margin", "difference", "low", "high", "differs"):
            if name == "margin" or pd.notna(row.get("difference")):
                cells[f"{row['figure']}_{name}"] = row[name]
    table = as_plain_text(pd.DataFrame(models.values()))
    header = as_plain_text(pd.DataFrame({"title": table.columns}))["title"]
    return table.to_csv(index=False, header=list(header), lineterminator="\n")


@view.register
def _(comparison: Comparison) -> View:
    rows, level = _frame(comparison), f"{100 * comparison.level:g}%"
    rows["verdict"] = [_verdict(row) for row in rows.to_dict("records")]
    judged = rows[rows["verdict"] != ""]
    compared = sorted((judged if len(judged) else rows)["figure"].unique(), key=family)
    others = [name for name in rows["figure"].unique() if name not in compared]
    main = rows[rows["figure"] == compared[0]]
    seeds = ", ".join(f"{row.model}: {row.seeds}" for row in main.itertuples())
    key = f"On the {comparison.part} part, each ± is a {level} margin. Seeds of {seeds}."
    findings, sections = _findings(main), [_models("Models", rows, compared, level)]
    if len(judged):
        text = f"Each model minus {main['model'].iloc[0]}. All intervals hold together at {level}."
        if (rows["seeds"] == 1).any():
            text += " A model with one seed stands for that run alone."
        sections.append(Section("Differences", text, _differences(judged, compared)))
    if others:
        sections.append(_models("Other figures", rows, others, level)._replace(charts=()))
    return View(findings, sections, [key], functools.partial(_frame, comparison))


def _frame(comparison: Comparison) -> pd.DataFrame:
    """A row for each model and figure, with its difference from the baseline if it was compared."""
    if (differences := comparison.differences) is None:
        return comparison.summary.copy()
    return comparison.summary.merge(differences.drop(columns="value"), "left", ["model", "figure"])


def _verdict(row: dict[Any, Any]) -> str:
    if pd.isna(row.get("difference")):
        return ""
    if pd.notna(row["seeds_needed"]):
        return f"needs {LEAST_SEEDS} seeds"
    if pd.isna(row["differs"]) or not row["differs"]:
        return "not clear"
    return "higher" if row["difference"] > 0 else "lower"


def _findings(main: pd.DataFrame) -> list[str]:
    first, others = main.iloc[0], main[1:]
    name = f"The baseline, {listed([first['model']])}," if len(others) else listed([first["model"]])
    value = figure(first["value"], first["margin"], _style(first["figure"]))
    findings = [f"{name} has a {figure_label(first['figure'])} of {value}."]
    for verdict, rows in others.groupby("verdict"):
        changes = [f"{row.model} ({row.difference:+z.4f})" for row in rows.itertuples()]
        findings.append(f"{_VERDICTS.get(verdict, 'No verdict')}: {listed(changes, 3)}.")
    if len(others) and others["seeds_needed"].notna().any():
        findings.append(
            f"A verdict needs {LEAST_SEEDS} seeds of each model, or 2 if the seed changes nothing."
        )
    return findings


def _models(title: str, rows: pd.DataFrame, names: list[str], level: str) -> Section:
    """Models × figures. The best of each is bold, and a clear difference is marked."""
    columns, charts = [list(rows["model"].unique())], []
    for name in names:
        models = rows[rows["figure"] == name]
        sign = -1 if _LOWEST_IS_BEST.fullmatch(name) else bool(_HIGHEST_IS_BEST.fullmatch(name))
        merits = sign * models["value"]
        is_best = (merits == merits.max()) & (merits > merits.min())
        cells = (
            _MARKS.get(row.verdict, "") + figure(row.value, row.margin, _style(name))
            for row in models.itertuples()
        )
        columns.append([Best(c) if best else c for c, best in zip(cells, is_best, strict=True)])
        dots = models["model"], models["value"], models["margin"]
        charts.append(
            functools.partial(dot_chart, *dots, f"{figure_label(name)}\nwith {level} margin")
        )
    text = [meaning for kind, meaning in _FIGURES.items() if re.search(kind, " ".join(names))]
    if rows[rows["figure"].isin(names)]["verdict"].isin(_MARKS).any():
        text.append("↑ and ↓ mark a figure that is clearly above or below the first model's.")
    table = Grid(("Model", *map(figure_label, names)), list(zip(*columns, strict=True)))
    return Section(title, " ".join(text), table, charts[:_MOST_CHARTS])


def _differences(judged: pd.DataFrame, names: list[str]) -> Grid:
    rows = []
    for name in names:
        for row in judged[judged["figure"] == name].itertuples():
            ends = (
                figure(x, None, f"+{_style(name)}") for x in (row.difference, row.low, row.high)
            )
            difference, low, high = ends
            interval = f"[{low}, {high}]" * pd.notna(row.low)
            rows.append((row.model, figure_label(name), difference, interval, row.verdict))
    return Grid(("Model", "Figure", "Difference", "Interval", "Verdict"), rows, 2)


def _style(name: str) -> str:
    return ".2f" if re.search("mean_rank|^mean_popularity|^novelty", name) else ".4f"

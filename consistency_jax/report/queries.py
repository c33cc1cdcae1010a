"""Gains of queries and repairs in words and tables, for the page and for the terminal."""

import functools
import math
from typing import Any

import pandas as pd

from ..common.grids import Best, Grid
from ..common.margins import MEANING, Z, estimated
from ..common.views import Section, View, view
from ..queries.comparison import NDCG, RECALL, MeanRecall, QueryComparison
from ..queries.methods import KINDS, QueryMethod
from ..repair.choice import RepairResult
from .plots import gains_figure, repair_figure

_INDEX = {
    "nothing": "nothing must change",
    "query": "only the query changes, and your index stays as it is",
    "table": "the table must be replaced and indexed again",
}
_METHODS = (
    "Recall@20 is the share of a set's unseen items among the 20 that its query finds. NDCG@20 "
    "also rewards early places. A gain is over the plain mean, on the same sets; ↑ and ↓ mark one "
    "that exceeds its margin."
)
_SIZES = "A set's size is its number of items."
_UNMEASURED = "Items that come after this log were not measured."
_RETRAINED = "The table is {} of these sets, so it was trained again without the held-out items."
_ORIGINS = {
    "svd": _RETRAINED.format("an SVD"),
    "als": _RETRAINED.format("ALS"),
    "independent": "The table shows no sign of training on these sets.",
    "unknown": "The table is neither an SVD nor ALS of these sets.",
}


@view.register
def _(found: QueryComparison) -> View:
    chart = functools.partial(gains_figure, found.rows)
    sections = [Section("Methods", _METHODS, _methods_table(found), [chart])]
    if _has_figures(found):
        sections.append(Section("By set size", _SIZES, _sizes_table(found)))
    meanings = [
        (name, KINDS[name].meaning, ", ".join(f"{n} {value:g}" for n, value in own.items()))
        for name, own in found.settings.items()
    ]
    table = Grid(("Method", "Query", "Settings"), meanings, labels=3)
    sections.append(
        Section("What each method is", "Settings were chosen on held-out items.", table)
    )
    return View([_verdict(found)], sections, [*_remarks(found), MEANING], found.rows.copy)


@view.register
def _(found: QueryMethod) -> View:
    settings = "".join(f"; {name} {value:g}" for name, value in found.settings.items())
    return View([f"{found.name!r}, {KINDS[found.name].meaning}{settings}."])


@view.register
def _(found: MeanRecall) -> View:
    if found.withheld:
        return View([f"Recall@20 cannot be told, because {found.withheld}."])
    return View([f"Recall@20 is {estimated(found.recall, found.stderr)} (a 95% margin)."])


@view.register
def _(found: RepairResult) -> View:
    rows = [
        (
            row["figure"].capitalize() + ("" if pd.isna(row["k"]) else f" at k = {row['k']:g}"),
            *(estimated(row[when], row[f"{when}_stderr"], ".4f") for when in ("before", "after")),
            "" if pd.isna(row["floor"]) else f"{row['floor']:.4f}",
        )
        for row in found.figures[: -1 if found.withheld else None].to_dict("records")
    ]
    chart = functools.partial(repair_figure, [name for name, *_ in rows], found.figures)
    section = Section(table=Grid(("Figure", "Before", "After", "Floor"), rows), charts=[chart])
    return View(_repair_findings(found), [section], [MEANING], found.figures.copy)


def _verdict(found: QueryComparison) -> str:
    name, index = found.method.name, _INDEX[found.method.changes]
    if name == "mean":
        return f"Keep the plain mean: no other method is clearly better, so {index}."
    advice = f"Use {name!r}, {KINDS[name].meaning}"
    if found.withheld:
        return (
            f"{advice}; {index}; the gain cannot be told, because {found.withheld} "
            "(to find out, pass `test_sets` with items that the table never saw)."
        )
    if found.advised.name != name:
        return (
            f"Keep the plain mean: {name!r} won the choice, but it {_effect(found, name)}, so it "
            f"is set aside and {_INDEX['nothing']}."
        )
    return f"{advice}: it {_effect(found, name)}; {index}."


def _remarks(found: QueryComparison) -> list[str]:
    lines, name = [] if found.is_tested else [_ORIGINS[found.origin]], found.best_query
    if _has_figures(found):
        lines.append(f"The figures are on {found.measured_on}, which took no part in the choice.")
        lines += [] if found.is_tested else [f"{_UNMEASURED} `test_sets` does that."]
    else:
        lines.append(f"The methods are only ranked, because {found.withheld}.")
    if count := found.repeated_test_pairs:
        lines.append(f"Test pairs left out, since their sets already hold them: {count:,}.")
    if name not in ("mean", found.method.name):
        effect = "" if math.isnan(_row(found, name)["gain"]) else f", which {_effect(found, name)}"
        lines.append(f"With the index unchanged, the winner is {name!r}{effect}.")
    return lines


def _repair_findings(found: RepairResult) -> list[str]:
    if found.origin == "unknown" and len(found.tried) == 1:
        return [
            f"The table stays as it is: no repair can be shown to keep its recall, because "
            f"{found.withheld}. Give `sets` that it never saw, or `keep` to repair it unchecked."
        ]
    if not found.repair.steps:
        return [
            f"Nothing helps: none of {len(found.tried) - 1} repairs clearly raises consistency "
            "within the floor on usefulness, so the table stays as it is."
        ]
    recall = "Recall was not checked, and may be lower: a check takes `sets`."
    if found.withheld:
        recall = f"The change in recall cannot be told, because {found.withheld}."
    elif found.gain is not None:
        recall = (
            f"Recall@20 changes by {estimated(found.gain, found.gain_stderr, '+.3f')} on "
            f"{found.measured_on}, which took no part in the search. "
            f"{_ORIGINS[str(found.origin)]} {_UNMEASURED}"
        )
    return [f"Repair: {found.recipe}; the best of {len(found.tried)}.", recall]


def _methods_table(found: QueryComparison) -> Grid:
    if not _has_figures(found):
        cells = found.rows.sort_values("rank")[["method", "changes", "rank"]].astype(str)
        return Grid(("Method", "Changes", "Rank by Recall@20"), cells.to_numpy().tolist(), labels=2)
    # A withheld figure may be the best, so then none is marked.
    best = found.rows[[RECALL, NDCG]].max(skipna=False)
    rows = [
        (
            row["method"],
            row["changes"],
            *_cells(row, RECALL, "gain", best[RECALL]),
            *_cells(row, NDCG, "ndcg_gain", best[NDCG]),
        )
        for row in found.rows.to_dict("records")
    ]
    header = "Method", "Changes", "Recall@20", "Recall gain", "NDCG@20", "NDCG gain"
    return Grid(header, rows, labels=2)


def _sizes_table(found: QueryComparison) -> Grid:
    names = [n for n in dict.fromkeys([found.method.name, found.best_query]) if n != "mean"]
    rows = []
    for _, own in found.by_size.groupby("smallest"):
        by_name = {row["method"]: row for row in own.to_dict("records")}
        mean = by_name["mean"]
        size = "–".join(dict.fromkeys(f"{mean[end]:,}" for end in ("smallest", "largest")))
        gains = (_cells(by_name[name], RECALL, "gain")[1] for name in names)
        rows.append((size, f"{mean['sets']:,}", f"{mean[RECALL]:.4f}", *gains))
    return Grid(("Set size", "Sets", "Recall@20 of mean", *(f"Gain of {n}" for n in names)), rows)


def _has_figures(found: QueryComparison) -> bool:
    return bool(found.rows[RECALL].notna().any())


def _row(found: QueryComparison, name: str) -> dict[str, Any]:
    return found.rows.set_index("method").loc[name].to_dict()


def _effect(found: QueryComparison, name: str) -> str:
    row, before = _row(found, name), _row(found, "mean")[RECALL]
    verb = "raises" if row["gain"] > Z * row["gain_stderr"] else "takes"
    items, gain = (
        "test" if found.is_tested else "held-out",
        estimated(row["gain"], row["gain_stderr"], "+.3f"),
    )
    return f"{verb} Recall@20 on {items} items from {before:.3f} to {row[RECALL]:.3f} ({gain})"


def _cells(row: dict, figure: str, gain: str, best: float = math.inf) -> tuple[str, str]:
    if math.isnan(row[figure]):
        return "withheld", "withheld"
    change = estimated(row[gain], row[f"{gain}_stderr"], "+.4f")
    if abs(row[gain]) > Z * row[f"{gain}_stderr"]:
        change = f"{'↑' if row[gain] > 0 else '↓'} {change}"
    cell = Best if row[figure] == best else str
    return cell(f"{row[figure]:.4f}"), "" if row["method"] == "mean" else change

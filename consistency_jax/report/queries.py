"""A comparison of queries in words and tables, for the page and for the terminal."""

import functools
from typing import TYPE_CHECKING, Any

from ..common.drawing import BLUE, ORANGE, Place, canvas, name_rows
from ..common.grids import Grid
from ..common.margins import Z
from ..common.views import Section
from ..queries.comparison import NDCG, RECALL, QueryComparison
from ..queries.methods import KINDS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INDEX = {
    "nothing": "nothing must change",
    "query": "only the query changes, and your index stays as it is",
    "table": "the table must be replaced and indexed again",
}
_HELD_OUT = "Figures are on a tenth of each set that was held out."
_TWIN = (
    "The table is {} of these sets, so it was trained again without a tenth of each set, and the "
    "figures are on that tenth."
)
_BASES = {
    "svd": _TWIN.format("an SVD"),
    "als": _TWIN.format("ALS"),
    "independent": f"The table shows no sign of training on these sets. {_HELD_OUT}",
    "unknown": (
        "Methods are ranked on a tenth of each set, which the table may have seen. That would "
        "flatter their recalls, so only their order is shown, as a rough guide."
    ),
}
_TESTED = "The method was chosen without the test sets, and the figures are on them."
_HOW_TO_TELL = "pass `test_sets` with items that the table never saw"


def verdict(found: QueryComparison) -> str:
    name, index = found.method.name, _INDEX[found.method.changes]
    if name == "mean":
        return f"Keep the plain mean: no other method is clearly better, so {index}."
    advice = f"Use {name!r}, {KINDS[name].meaning}"
    if found.withheld:
        return (
            f"{advice}; {index}; the gain cannot be told, because {found.withheld} "
            f"(to find out, {_HOW_TO_TELL})."
        )
    if found.advised.name != name:
        return (
            f"Keep the plain mean: {name!r} won on held-out items, but on the test sets it "
            f"{_effect(found, name)}, so it is set aside and {_INDEX['nothing']}."
        )
    return f"{advice}: it {_effect(found, name)}; {index}."


def remarks(found: QueryComparison) -> list[str]:
    lines, name = [_TESTED if found.is_tested else _BASES[found.origin]], found.best_query
    if not found.is_tested and not _is_flattered(found):
        lines.append("They hold only if future items are like the held-out ones; test sets tell.")
    if name not in ("mean", found.method.name):
        is_told = _row(found, name)["gain"] == _row(found, name)["gain"]
        effect = f", which {_effect(found, name)}" if is_told else ""
        lines.append(f"With the index unchanged, the winner is {name!r}{effect}.")
    return lines


def methods_table(found: QueryComparison) -> Grid:
    if _is_flattered(found):
        ranks = found.rows[[RECALL, NDCG]].rank(ascending=False, method="min")
        ranked = found.rows[["method", "changes"]].join(ranks.astype(int)).sort_values(RECALL)
        cells = [tuple(map(str, row)) for row in ranked.to_numpy()]
        return Grid(("Method", "Changes", "Rank by Recall@20", "Rank by NDCG@20"), cells, labels=2)
    rows = [
        (
            row["method"],
            row["changes"],
            f"{row[RECALL]:.4f}",
            _interval(row, "gain"),
            f"{row[NDCG]:.4f}",
            _interval(row, "ndcg_gain"),
        )
        for row in found.rows.to_dict("records")
    ]
    header = "Method", "Changes", "Recall@20", "Recall gain", "NDCG@20", "NDCG gain"
    return Grid(header, rows, labels=2)


def sizes_table(found: QueryComparison) -> Grid | None:
    if _is_flattered(found):
        return None
    names = [
        name for name in dict.fromkeys([found.method.name, found.best_query]) if name != "mean"
    ]
    rows = []
    for _, own in found.by_size.groupby("smallest"):
        by_name = {row["method"]: row for row in own.to_dict("records")}
        mean = by_name["mean"]
        size = "–".join(dict.fromkeys(f"{mean[end]:,}" for end in ("smallest", "largest")))
        gains = (_interval(by_name[name], "gain") for name in names)
        rows.append((size, f"{mean['sets']:,}", f"{mean[RECALL]:.4f}", *gains))
    return Grid(("Set size", "Sets", "Recall@20 of mean", *(f"Gain of {n}" for n in names)), rows)


def sections(found: QueryComparison) -> list[Section]:
    meanings = [
        (name, KINDS[name].meaning, ", ".join(f"{n} {value:g}" for n, value in own.items()))
        for name, own in found.settings.items()
    ]
    sections = [
        Section(
            "Methods",
            "Recall@20 is the share of a set's unseen items among the 20 that its query finds. "
            "NDCG@20 also rewards early places. A gain is over the plain mean, on the same sets.",
            methods_table(found),
            [functools.partial(gains_chart, found)],
        ),
        Section(
            "What each method is",
            "Settings were chosen on held-out items.",
            table=Grid(("Method", "Query", "Settings"), meanings, labels=3),
        ),
    ]
    if sizes := sizes_table(found):
        sections.insert(
            1, Section("By set size", "A set's size is its number of items.", table=sizes)
        )
    return sections


def _is_flattered(found: QueryComparison) -> bool:
    """Then two recalls would give away a gain that is withheld."""
    return found.origin == "unknown" and not found.is_tested


def _row(found: QueryComparison, name: str) -> dict[str, Any]:
    return found.rows.set_index("method").loc[name].to_dict()


def _effect(found: QueryComparison, name: str) -> str:
    row, before = _row(found, name), _row(found, "mean")[RECALL]
    verb = "raises" if row["gain"] > Z * row["gain_stderr"] else "takes"
    return f"{verb} Recall@20 from {before:.3f} to {row[RECALL]:.3f} ({_interval(row, 'gain', 3)})"


def _interval(row: dict, figure: str, digits: int = 4) -> str:
    gain, stderr = row[figure], row[f"{figure}_stderr"]
    if row.get("method") == "mean":
        return ""
    margin = f" ± {Z * stderr:.{digits}f}" if stderr == stderr else ""
    return f"{gain:+z.{digits}f}{margin}" if gain == gain else "withheld"


def gains_chart(found: QueryComparison, on: Place = None) -> "Figure":
    rows = found.rows[1:].dropna(subset="gain").sort_values("gain", ascending=False)
    figure, axes = canvas(on, 1.2, rows=len(rows))
    colors = [BLUE if own == "table" else ORANGE for own in rows["changes"]]
    places = name_rows(axes, list(rows["method"]))
    axes.barh(places, rows["gain"], xerr=Z * rows["gain_stderr"].fillna(0), color=colors)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel="Gain in Recall@20, with 95% margin\nBlue needs a new index; orange does not")
    return figure

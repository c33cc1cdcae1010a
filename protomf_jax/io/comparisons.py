"""Models × metrics, and the differences between the models, as Markdown, LaTeX or CSV."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence

import pandas as pd

from consistency_jax.common.arrays import ceil_div
from consistency_jax.common.errors import unknown_name
from consistency_jax.common.grids import Grid, as_latex, as_markdown, one_line
from consistency_jax.common.results import TypesetResult

from ..evaluation.comparison import Arm, compare, summarize
from ..evaluation.metric_names import family

STYLES = ("markdown", "latex", "csv")
# As many as fit a terminal's 100 columns, or a page, with their margins.
_FIGURES_ABREAST = 5
_DIFFERENCES = ("Model", "Figure", "Value", "Baseline", "Difference", "Interval", "Verdict")
_ACRONYMS = re.compile(r"\b(hr|ndcg|mrr|map)(?=@)")


@dataclasses.dataclass(frozen=True)
class Comparison(TypesetResult):
    """The tables of `summarize` and `compare` together, to read, plot and publish."""

    summary: pd.DataFrame
    differences: pd.DataFrame | None
    """None for a single model."""
    level: float
    part: str

    @classmethod
    def from_arms(
        cls, arms: Mapping[str, Arm], figures: Sequence[str] | None = None, level: float = 0.95
    ) -> "Comparison":
        """An arm maps a model's training seeds to its evaluations. The first is the baseline."""
        summary = summarize(arms, figures=figures, level=level)
        differences = compare(arms, figures=figures, level=level) if len(arms) > 1 else None
        evaluation = next(iter(next(iter(arms.values())).values()))
        return cls(summary, differences, level, evaluation.fingerprint[1])

    def tables(self) -> list[tuple[list[Grid], list[str]]]:
        """Models × metrics in pieces that fit a page, then the differences; each with its notes."""
        level, seeds = f"{100 * self.level:g}%", self.summary.groupby("model", sort=False)["seeds"]
        counts = ", ".join(f"{name}: {count}" for name, count in seeds.first().items())
        notes = [f"On the {self.part} part, each with a {level} margin. Seeds of {counts}."]
        found = [(_overview(self.summary), notes)]
        if (differences := self.differences) is None:
            return found
        first = differences["baseline"][0]
        notes = [f"Each model minus {first}. All intervals hold together at {level}."]
        if differences["differs"].isna().any():
            notes.append(
                "Where nothing shows how a model varies with its seed, an interval covers only "
                "the choice of users and there is no verdict. Train more seeds."
            )
        return [*found, ([_differences(differences)], notes)]

    def to_latex(self) -> str:
        """Models × figures, then their differences, as LaTeX that needs no package."""
        return self.text("latex")

    def text(self, style: str) -> str:
        if style == "csv":
            return _csv(self.summary, self.differences)
        write = as_latex if style == "latex" else as_markdown
        return "\n\n".join(write(*table) for table in self.tables()) + "\n"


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
    if style not in STYLES:
        raise unknown_name("style", style, STYLES)
    return Comparison.from_arms(arms, figures, level).text(style)


def _overview(summary: pd.DataFrame) -> list[Grid]:
    cells = {
        (row.model, row.figure): f"{row.value:.{_digits(row.figure)}f}"
        + (f" ± {row.margin:.{_digits(row.figure)}f}" if pd.notna(row.margin) else "")
        for row in summary.itertuples()
    }
    figures, tables = list(summary["figure"].unique()), []
    is_wide = len(figures) > _FIGURES_ABREAST
    for _, alike in itertools.groupby(figures, lambda figure: is_wide and family(figure)):
        own = list(alike)
        width = ceil_div(len(own), ceil_div(len(own), _FIGURES_ABREAST))
        for shown in (own[start : start + width] for start in range(0, len(own), width)):
            rows = [[m, *(cells[m, figure] for figure in shown)] for m in summary["model"].unique()]
            tables.append(Grid(["Model", *map(figure_label, shown)], rows, 1))
    return tables


def _differences(differences: pd.DataFrame) -> Grid:
    rows = []
    for row in differences.itertuples():
        digits, direction = _digits(row.figure), "higher" if row.difference > 0 else "lower"
        rows.append(
            (
                row.model,
                figure_label(row.figure),
                *(f"{value:.{digits}f}" for value in (row.value, row.baseline_value)),
                f"{row.difference:+z.{digits}f}",
                f"[{row.low:+z.{digits}f}, {row.high:+z.{digits}f}]",
                "n/a" if pd.isna(row.differs) else direction if row.differs else "not shown",
            )
        )
    return Grid(_DIFFERENCES, rows, 2).filled()


def _digits(figure: str) -> int:
    return 2 if re.search("mean_rank|^mean_popularity|^novelty", figure) else 4


def figure_label(figure: str) -> str:
    return _ACRONYMS.sub(lambda match: match[0].upper(), figure.replace("_", " "))


def _csv(summary: pd.DataFrame, differences: pd.DataFrame | None) -> str:
    rows: dict[str, dict] = {}
    for row in summary.itertuples():
        own = rows.setdefault(row.model, {"model": _inert(row.model), "seeds": row.seeds})
        own |= {row.figure: row.value, f"{row.figure}_margin": row.margin}
    for row in () if differences is None else differences.itertuples():
        names = "difference", "low", "high", "differs"
        rows[row.model] |= {f"{row.figure}_{name}": getattr(row, name) for name in names}
    return (
        pd.DataFrame(rows.values()).rename(columns=_inert).to_csv(index=False, lineterminator="\n")
    )


def _inert(text: str) -> str:
    """With an apostrophe where a spreadsheet would run it as a formula."""
    return "'" * text.startswith(tuple("=+-@")) + one_line(text)

"""A view's tables as Markdown or LaTeX."""

import math
import re
import textwrap
from typing import TYPE_CHECKING

from .errors import InputError
from .grids import HEADER_WIDTH, Best, Grid, one_line

if TYPE_CHECKING:
    from .views import View

# In characters: a README's column, and an article's text in small type, where names cannot wrap.
_MARKDOWN_WIDTH, _LATEX_WIDTH = 110, 78
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "–": "--",
    "±": r"$\pm$",
    "÷": r"$\div$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    **{char: "\\" + char for char in "&%$#_{}"},
}


def markdown(view: "View") -> str:
    def escaped(text: str) -> str:
        plain = re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", one_line(text))
        return f"**{plain}**" if isinstance(text, Best) else plain

    def table(grid: Grid) -> str:
        rule = ["---"] * grid.labels + ["---:"] * (len(grid.header) - grid.labels)
        lines = (map(escaped, row) for row in (grid.header, rule, *grid.rows))
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    blocks = []
    for _, text, grid, _ in view.sections:
        blocks += [*map(table, grid.pieces(_MARKDOWN_WIDTH) if grid else ()), escaped(text)]
    return "\n\n".join([*blocks, *map(escaped, view.notes)]) + "\n"


def latex(view: "View", label: str) -> str:
    """A captioned and labelled `table` for each section. It needs no package."""
    if not re.fullmatch(r"[\w:.-]+", label):
        raise InputError(f"A `label` holds letters, digits and : . _ - alone, unlike {label!r}.")
    lines, sections = [], [(s.title, s.text, s.table) for s in view.sections if s.table]
    for number, (title, text, grid) in enumerate(sections, 1):
        has_best = any(isinstance(cell, Best) for row in grid.rows for cell in row)
        parts = title and f"{title}.", text, "The best figure is bold." * has_best, *view.notes
        caption = " ".join(filter(None, parts))
        lines += [
            r"\begin{table}",
            r"\centering\footnotesize\tabcolsep=4pt",
            rf"\caption{{{_escaped(caption)}}}",
        ]
        lines.append(rf"\label{{{label}{f'-{number}' * (number > 1)}}}")
        lines += [*map(_tabular, grid.pieces(_LATEX_WIDTH, math.inf)), r"\end{table}"]
    return "\n".join(lines) + "\n"


def _tabular(grid: Grid) -> str:
    sides = "l" * grid.labels + "r" * (len(grid.header) - grid.labels)
    header = []
    for name, side, width in zip(grid.header, sides, grid.widths(), strict=True):
        wrapped = textwrap.wrap(name, max(width, HEADER_WIDTH), break_long_words=False)
        stack = r" \\ ".join(map(_escaped, wrapped))
        header.append(rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stack}\end{{tabular}}")
    body = [[*map(_escaped, r[: grid.labels]), *map(_figure, r[grid.labels :])] for r in grid.rows]
    top, *rows = (" & ".join(row) + r" \\" for row in (header, *body))
    begin = rf"\par\medskip\begin{{tabular}}{{{sides}}}"
    return "\n".join([begin, r"\hline", top, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in one_line(text))


def _figure(cell: str) -> str:
    text = re.sub(r"(?<![\w-])-(?=\d)", "$-$", _escaped(cell))
    return rf"\textbf{{{text}}}" if isinstance(cell, Best) else text

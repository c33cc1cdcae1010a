"""A comparison as rows of text, Markdown or LaTeX."""

import re
from collections.abc import Sequence

import pandas as pd

HEADER = ("Model", "Figure", "Value", "Baseline", "Difference", "Interval", "Verdict")
LABELS = 2

_WORDS = {"hr@10": "HR@10", "ndcg@10": "NDCG@10"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    **{char: "\\" + char for char in "&%$#_{}"},
}


def text_rows(comparison: pd.DataFrame) -> list[tuple[str, ...]]:
    rows = []
    for row in comparison.itertuples():
        digits = 2 if "rank" in row.figure else 4
        direction = "higher" if row.difference > 0 else "lower"
        rows.append(
            (
                row.model,
                " ".join(_WORDS.get(word, word) for word in row.figure.split("_")),
                *(f"{value:.{digits}f}" for value in (row.value, row.baseline_value)),
                f"{row.difference:+.{digits}f}",
                f"[{row.low:+.{digits}f}, {row.high:+.{digits}f}]",
                "n/a" if pd.isna(row.differs) else direction if row.differs else "not shown",
            )
        )
    return rows


def markdown(rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", _one_line(text))

    rule = ["---"] * LABELS + ["---:"] * (len(HEADER) - LABELS)
    body = [[*map(escaped, row[:LABELS]), *row[LABELS:]] for row in rows]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (HEADER, rule, *body))
    return "\n\n".join([table, *map(escaped, notes)])


def latex(rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """A table environment that needs no package."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in _one_line(text))

    body = [[*map(escaped, r[:LABELS]), *(f"${c}$" for c in r[LABELS:-1]), r[-1]] for r in rows]
    header, *lines = (" & ".join(row) + r" \\" for row in (HEADER, *body))
    return "\n".join(
        [
            r"\begin{table}",
            rf"\caption{{{escaped(' '.join(notes))}}}",
            r"\begin{tabular}{llrrrrl}",
            *(r"\hline", header, r"\hline", *lines, r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)

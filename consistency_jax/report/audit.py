"""The page of an audit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..common.grids import Grid
from ..common.page import Section, render
from ..measure.inspection import OddRows
from .plots import curve_figure

_USUAL_K, _LISTED_ROWS = 10, 10
_ODDITIES = {
    "zero": "Rows of zeros",
    "tiny": "Rows below 1e-12 of the table's scale",
    "repeated": "Rows that repeat an earlier one",
}
_METHOD = (
    "Take k items, average their vectors, and fetch the k items that match the average best. "
    "Consistency is the share of the original items that come back; 1 means all of them. "
    "It matters wherever such an average stands for a user or a playlist."
)


def audit_page(
    title: str,
    findings: Sequence[str],
    curves: dict[str, pd.DataFrame],
    table: Grid,
    sections: Sequence[Section],
    remarks: Sequence[str],
) -> bytes:
    sections = [
        Section("Consistency by set size", _METHOD, [curve_figure(curves)], table),
        *sections,
    ]
    if remarks:
        sections.append(Section("Remarks", " ".join(remarks)))
    return render(f"Audit of {title}", findings, sections)


def usual_row(k: np.ndarray) -> int:
    """The place of the size that a finding quotes."""
    return int(np.abs(k - _USUAL_K).argmin())


def oddities(odd_rows: OddRows) -> list[str]:
    return [
        f"{_ODDITIES[kind]}: {len(rows):,} (counting from 0: "
        f"{', '.join(map(str, rows[:_LISTED_ROWS]))}{', …' * (len(rows) > _LISTED_ROWS)})."
        for kind, rows in vars(odd_rows).items()
        if len(rows)
    ]


def curve_findings(own: pd.DataFrame, other: pd.DataFrame, reference: str) -> list[str]:
    """`own` is the audited curve, and `other` that of `reference`."""
    findings, against = [], "random sets"
    if reference == "normal":
        at, against = usual_row(own["k"].to_numpy()), "that reference"
        findings.append(
            f"The average of {own['k'][at]} random items brings back {own['consistency'][at]:.1%} "
            f"of its items, against {other['consistency'][at]:.1%} for a table of the same shape "
            "with independent normal entries."
        )
    if len(own) > 1:
        below, above = (own["high"] < other["low"]).sum(), (own["low"] > other["high"]).sum()
        findings.append(
            f"Of the {len(own)} set sizes, {below} are clearly below {against} and {above} "
            "clearly above."
        )
    return findings

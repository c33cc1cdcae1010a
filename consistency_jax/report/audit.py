"""How audits and diagnoses look."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..common.drawing import dot_chart
from ..common.grids import MOST_ROWS, Grid, first_rows, listed
from ..common.margins import MEANING, estimated, figure, margin
from ..common.views import Section, View, view
from ..diagnosis.causes import MEANINGS, Diagnosis
from ..measure.audit import Audit
from ..measure.estimate import Estimate
from ..measure.inspection import OddRows
from ..measure.real_sets import SetAudit
from .estimates import cells, counts
from .plots import curve_figure

_USUAL_K = 10
# Consistency changes fastest at small sizes, so a folded table keeps more of those.
_RUNGS = (2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
_ODDITIES = {
    "zero": "Rows of zeros",
    "tiny": "Rows below 1e-12 of the table's scale",
    "repeated": "Rows that repeat an earlier one",
}
_METHOD = (
    "Average the vectors of k items, and fetch the k items that match the average best. "
    "Consistency is the share of the original items that come back."
)
_CAUSES = (
    "Each row is a random table that keeps one property of yours, and is normal otherwise. Its "
    "loss is the consistency that this property costs alone. Causes overlap, so shares need not "
    "add up to 100%."
)
_HUBS = "The items that most often take a member's place among those that a mean retrieves."
_GROUPS = "Sets drawn within one group, and searched for in the whole table."


@view.register
def _(audit: Audit, normal: Estimate | None = None) -> View:
    """`normal` is the consistency of a table of the same shape with normal entries."""
    usual = int(np.abs(audit.k - _USUAL_K).argmin())
    share = cells(audit.estimate, ".1%")[usual]
    finding = f"The average of {audit.k[usual]} random items brings back {share} of them"
    if normal is None:
        return _curves(audit, f"{finding}.", {"This table": audit.estimate})
    finding += f", against {normal.value[usual]:.1%} for a like table of normal entries."
    return _curves(audit, finding, {"This table": audit.estimate, "Normal table": normal})


@view.register
def _(audit: SetAudit) -> View:
    given, random = (cells(e, ".1%")[0] for e in (audit.overall, audit.overall_random))
    finding = f"A set's average brings back {given} of its items, against {random} for random sets."
    return _curves(audit, finding, {"Given sets": audit.estimate, "Random sets": audit.random})


@view.register
def _(odd_rows: OddRows) -> View:
    rows = [(kind, row) for kind, places in vars(odd_rows).items() for row in places.tolist()]
    frame = functools.partial(pd.DataFrame, rows, columns=["kind", "row"])
    return View(_oddities(odd_rows) or ["none."], frame=frame)


@view.register
def _(diagnosis: Diagnosis, ids: Sequence[str] | None = None) -> View:
    causes = [
        (
            MEANINGS[row.cause].capitalize(),
            estimated(row.loss, row.stderr),
            figure(row.share, None, ".0%"),
        )
        for row in diagnosis.causes.itertuples()
    ]
    hubs = [
        (str(ids[row]) if ids else f"row {row}", f"{crowds:.1%}", f"{percentile:.1f}")
        for row, crowds, percentile in diagnosis.hubs.itertuples(index=False)
    ]
    groups = [
        (str(name), f"{items:,}", "too small" if pd.isna(value) else estimated(value, stderr))
        for name, items, value, stderr in diagnosis.groups.itertuples(index=False)
    ]
    lowest = np.argsort(diagnosis.groups["consistency"].to_numpy(float), kind="stable").tolist()
    by_group = Grid(
        ("Group", "Items", "Consistency"), groups, 1, first_rows(range(len(groups)), lowest)
    )
    losses = diagnosis.causes["cause"], diagnosis.causes["loss"], margin(diagnosis.causes["stderr"])
    chart = functools.partial(dot_chart, *losses, "Consistency lost, with 95% margin")
    sections = [
        Section(
            "Why it falls short",
            _CAUSES,
            Grid(("Property", "Loss", "Share of the gap"), causes),
            [chart],
        ),
        Section(
            "Hubs", _HUBS, Grid(("Item", "Sets that it crowds", "Percentile of its norm"), hubs)
        ),
        Section("By group", _GROUPS, by_group),
    ]
    verdict = "No single property explains a clear part of the gap"
    if diagnosis.main_cause:
        verdict = f"The largest cause is {MEANINGS[diagnosis.main_cause]},"
    elif diagnosis.causes["share"].isna().all():
        verdict = "There is no clear gap to explain"
    sample = f" That is in a random sample of {diagnosis.rows:,} rows." * diagnosis.is_sampled
    figures = (
        f"This table scores {estimated(diagnosis.consistency, diagnosis.stderr)}, and as many "
        f"normal rows {estimated(diagnosis.normal, diagnosis.normal_stderr)}."
    )
    findings = [f"{verdict} at k = {diagnosis.k}.{sample}", figures]
    filled = [section for section in sections if section.table and section.table.rows]
    return View(findings, filled, [MEANING], diagnosis.causes.copy)


def _curves(audit: Audit | SetAudit, finding: str, estimates: dict[str, Estimate]) -> View:
    """The first of `estimates` is the audit's, and a second is its reference."""
    k, findings = audit.k, [finding]
    curves = {n: pd.DataFrame({"k": k} | e.columns("consistency")) for n, e in estimates.items()}
    if len(curves) > 1 and len(k) > 1:
        curve, other = curves.values()
        below, above = (curve["high"] < other["low"]).sum(), (curve["low"] > other["high"]).sum()
        findings.append(
            f"Of {len(k)} set sizes, {below} are clearly below that and {above} clearly above."
        )
    columns = {"k": counts(k), "Sets": counts(audit.estimate.trials)}
    columns |= {name: cells(estimate) for name, estimate in estimates.items()}
    rungs = np.abs(np.log(k)[:, None] - np.log(_RUNGS)).argmin(0).tolist()
    leading = first_rows([len(k) - 1, *rungs]) if len(k) > MOST_ROWS else range(len(k))
    table = Grid(list(columns), list(zip(*columns.values(), strict=True)), 0, leading)
    chart = functools.partial(curve_figure, curves)
    section = Section("Consistency by set size", _METHOD, table, [chart])
    return View(findings, [section], [MEANING, *_oddities(audit.odd_rows)])


def _oddities(odd_rows: OddRows) -> list[str]:
    return [
        f"{_ODDITIES[kind]}: {len(rows):,} (counting from 0: {listed(list(map(str, rows)), 10)})."
        for kind, rows in vars(odd_rows).items()
        if len(rows)
    ]

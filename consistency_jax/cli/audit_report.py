"""An audit's figures in the terminal, as JSON and as files."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common.cli.terminal import records, say, show, show_json, show_table
from ..common.files import staged

if TYPE_CHECKING:
    import pandas as pd

    from ..diagnosis.causes import Diagnosis
    from ..measure.inspection import OddRows

FILES = ("audit.csv", "audit.png", "audit.html")
_ROWS_IN_TERMINAL, _ROWS_IN_JSON = 10, 1000
_ODDITIES = {
    "zero": "Rows of zeros",
    "tiny": "Rows below 1e-12 of the table's scale",
    "repeated": "Rows that repeat an earlier one",
}
_HEADINGS = {
    "normal": ("Trials", "Normal table"),
    "random": ("Sets", "Random sets"),
}


@dataclasses.dataclass(frozen=True)
class Report:
    frame: "pd.DataFrame"
    reference: str
    """The frame's column that stands beside the consistency."""
    curves: dict[str, "pd.DataFrame"]
    odd_rows: "OddRows"
    extras: dict[str, Any]
    """Further keys of the JSON."""
    diagnosis: "Diagnosis | None" = None
    ids: tuple[str, ...] | None = None

    def save(self, title: str, out: Path, overwrite: bool) -> None:
        from ..common.grids import Grid
        from ..report.audit import audit_page
        from ..report.plots import curve_figure

        with staged(out, FILES, overwrite=overwrite) as scratch:
            self.frame.to_csv(scratch / FILES[0], index=False, float_format="%.7g")
            curve_figure(self.curves, title=title).savefig(scratch / FILES[1], dpi=200)
            table = Grid(*self._table(), labels=0, summary="The figures")
            page = audit_page(
                title,
                self.curves,
                self.reference,
                table,
                self._remarks(),
                *self._why(),
                self._overall(),
            )
            (scratch / FILES[2]).write_bytes(page)
        say(f"Wrote {', '.join(FILES)} to {out}")

    def show_json(self, settings: dict[str, Any]) -> None:
        odd_rows = {
            kind: {"count": len(rows), "rows": rows[:_ROWS_IN_JSON].tolist()}
            for kind, rows in vars(self.odd_rows).items()
        }
        result = {**settings, "rows": records(self.frame), "odd_rows": odd_rows, **self.extras}
        if found := self.diagnosis:
            named = [str(self.ids[row] if self.ids else row) for row in found.hubs["row"]]
            tables = {
                "causes": found.causes,
                "hubs": found.hubs.assign(item=named),
                "groups": found.groups,
            }
            result["diagnosis"] = vars(found) | {name: records(own) for name, own in tables.items()}
        show_json(result)

    def show(self, title: str) -> None:
        show(title)
        for finding in self._overall()[:1]:
            show(finding)
        show_table(*self._table())
        for remark in self._remarks():
            show(remark)
        total, counted = self.frame["trials"].sum(), _HEADINGS[self.reference][0].lower()
        show(f"{total:,} {counted} in {self.extras['seconds']:.1f} s, compilation included")
        findings, sections = self._why()
        for section in sections:
            show()
            show(f"{section.title}. {section.text}")
            show_table(section.table.header, section.table.rows, labels=1)
        for finding in (*findings, *self._overall()[1:]):
            show(finding)

    def _overall(self) -> list[str]:
        """The overall figure, recall, and the next step."""
        if (own := self.extras.get("overall")) is None:
            return []
        recall = f"Recall was not measured. {own['no_recall']}"
        if own["no_recall"] is None:
            recall = (
                f"On held-out items, the mean of a set has a Recall@20 of {own['recall@20']:.3f} "
                f"(standard error {own['recall_stderr']:.3f})."
            ) + " That may be far off: the table seems to have been trained on these sets." * own[
                "recall_is_rough"
            ]
        error = "" if own["stderr"] is None else f" (standard error {own['stderr']:.3f})"
        return [
            f"Overall, a set's mean brings back {own['precision']:.3f} of its own items{error}, "
            f"against {own['random']:.3f} for random sets of the same sizes.",
            recall,
            "Next, `consistency queries` with the same table and --sets says whether another query "
            "recommends better.",
        ]

    def _why(self) -> tuple[list[str], list[Any]]:
        if self.diagnosis is None:
            return [], []
        from ..report.diagnosis import causes_chart, diagnosis_sections, verdict

        figures = [causes_chart(self.diagnosis)]
        return [verdict(self.diagnosis)], diagnosis_sections(self.diagnosis, self.ids, figures)

    def _table(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        return ("k", "Consistency", "Standard error", *_HEADINGS[self.reference]), [
            (
                f"{row['k']}",
                f"{row['consistency']:.4f}",
                "n/a" if row["stderr"] is None else f"{row['stderr']:.4f}",
                f"{row['trials']:,}",
                f"{row[self.reference]:.3f}",
            )
            for row in records(self.frame)
        ]

    def _remarks(self) -> list[str]:
        remarks = []
        for kind, rows in vars(self.odd_rows).items():
            if len(rows):
                listed = ", ".join(map(str, rows[:_ROWS_IN_TERMINAL]))
                more = ", …" * (len(rows) > _ROWS_IN_TERMINAL)
                remarks.append(
                    f"{_ODDITIES[kind]}: {len(rows):,} (counting from 0: {listed}{more})"
                )
        if left_out := self.extras.get("sets_left_out"):
            remarks.append(f"Sets left out, having one item or a size outside --k: {left_out:,}")
        return remarks

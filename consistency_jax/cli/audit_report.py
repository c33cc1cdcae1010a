"""An audit's figures in the terminal, as JSON and as files."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common.cli.sources import show_sources
from ..common.cli.terminal import records, say, show, show_grid, show_json
from ..common.files import staged
from ..common.grids import Grid
from ..common.margins import MEANING, estimated

if TYPE_CHECKING:
    import pandas as pd

    from ..diagnosis.causes import Diagnosis
    from ..io.sets import Sets
    from ..measure.estimate import Estimate
    from ..measure.inspection import OddRows

FILES = ("audit.csv", "audit.png", "audit.html")
_ROWS_IN_JSON = 1000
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
    estimates: tuple["Estimate", "Estimate"]
    """Of the table, and of the reference."""
    odd_rows: "OddRows"
    extras: dict[str, Any]
    """Further keys of the JSON."""
    diagnosis: "Diagnosis | None" = None
    ids: tuple[str, ...] | None = None

    def save(self, title: str, out: Path, overwrite: bool) -> None:
        from ..report.audit import audit_page
        from ..report.diagnosis import causes_chart, diagnosis_sections
        from ..report.plots import curve_figure

        found = self.diagnosis
        why = diagnosis_sections(found, self.ids, [causes_chart(found)]) if found else []
        page = audit_page(title, self._findings(), self.curves, self._table(), why, self._remarks())
        with staged(out, FILES, overwrite=overwrite) as scratch:
            self.frame.to_csv(scratch / FILES[0], index=False, float_format="%.7g")
            curve_figure(self.curves, title=title).savefig(scratch / FILES[1], dpi=200)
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

    def show(self, title: str, sets: "Sets | None", *, all_rows: bool, all_sizes: bool) -> None:
        from ..report.diagnosis import diagnosis_sections

        for line in (title, *self._findings()):
            show(line)
        if sets:
            show_sources([sets.source], sets.dropped)
        show_grid(self._table(), all_rows=all_rows or all_sizes)
        for section in diagnosis_sections(self.diagnosis, self.ids) if self.diagnosis else ():
            assert section.table is not None
            show(f"{section.title}. {section.text}")
            show_grid(section.table, all_rows=all_rows)
        total, counted = self.frame["trials"].sum(), _HEADINGS[self.reference][0].lower()
        seconds = f"{total:,} {counted} in {self.extras['seconds']:.1f} s, compilation included."
        for line in (f"{MEANING} {seconds}", *self._remarks()):
            show(line)

    def _findings(self) -> list[str]:
        from ..report.audit import curve_findings
        from ..report.diagnosis import verdict

        own, other = self.curves.values()
        why = [verdict(self.diagnosis)] if self.diagnosis else []
        return [*self._overall(), *curve_findings(own, other, self.reference), *why]

    def _overall(self) -> list[str]:
        if (own := self.extras.get("overall")) is None:
            return []
        recall = f"Recall was not measured. {own['no_recall']}"
        if own["no_recall"] is None:
            value = estimated(own["recall@20"], own["recall_stderr"])
            recall = (
                f"On a random tenth of each set, the mean of the rest has a Recall@20 of {value}."
            )
        share = estimated(own["precision"], own["stderr"], ".1%", self.frame["trials"].sum())
        return [
            f"Overall, a set's mean brings back {share} of its own items, against "
            f"{own['random']:.1%} for random sets of the same sizes.",
            recall,
        ]

    def _table(self) -> Grid:
        from ..report.estimates import curve_table

        (counted, name), (own, other) = _HEADINGS[self.reference], self.estimates
        return curve_table(self.frame["k"].to_numpy(), own, counted, **{name: other})

    def _remarks(self) -> list[str]:
        from ..report.audit import oddities

        remarks = oddities(self.odd_rows)
        if left_out := self.extras.get("sets_left_out"):
            remarks.append(f"Sets left out, having one item or a size outside --k: {left_out:,}.")
        if "overall" in self.extras:
            remarks.append(
                "Next, `consistency queries` with the same table and --sets says whether another "
                "query recommends better."
            )
        return remarks

"""Generate the tables on inclusion, repair, queries and updates from the results files."""

from pathlib import Path

import pandas as pd
import typer

from consistency_jax.common.margins import estimated, margin

from . import accuracy_page
from .inclusion import page as inclusion
from .markdown import fill, table
from .records import RESULTS
from .usefulness import PREDICTORS, correlations

DOCS = Path(__file__).parents[1] / "docs/results"
PAGES = tuple(DOCS / f"{name}.md" for name in ("inclusion", "repair", "queries", "updates"))


def main(results: Path = RESULTS) -> None:
    """Rewrite the pages' marked blocks."""
    for page in PAGES:
        fill(page, blocks(results))


def blocks(results: Path) -> dict[str, str]:
    bridge = pd.read_csv(results / "bridge.csv")
    return {
        "exposure": accuracy_page.exposure(results),
        **inclusion.blocks(results),
        **{
            n: _pairs(pd.read_csv(results / f"{n}.csv"))
            for n in ("weights", "updates", "new-items")
        },
        "repairs": _repairs(pd.read_csv(results / "repairs.csv")),
        "queries": _queries(pd.read_csv(results / "queries.csv")),
        "usefulness": _usefulness(correlations(pd.read_csv(results / "usefulness.csv"))),
        "bridge": _bridge(bridge),
        "bridge-cultures": _cultures(bridge),
    }


def _pairs(found: pd.DataFrame) -> str:
    rows = (
        [
            r.comparison,
            f"{r.before:.3f} ± {r.before_margin:.3f}",
            f"{r.after:.3f} ± {r.after_margin:.3f}",
            f"{r.change / r.before:+.1%} ± {r.change_margin / r.before:.1%}",
        ]
        for r in found.itertuples()
    )
    return table(["Comparison", "First", "Second", "Change"], rows)


def _repairs(found: pd.DataFrame) -> str:
    rows = (
        [
            r.table,
            f"{r.k5_before:.3f} → {r.k5_after:.3f}",
            f"{r.k20_before:.3f} → {r.k20_after:.3f}",
            f"{r.use_before:.3f} → {r.use_after:.3f}",
            f"{r.use_after - r.use_before:+z.3f} ± {margin(r.use_stderr):.3f}",
            _printed(r.printed, r.printed_stderr),
        ]
        for r in found.itertuples()
    )
    header = "Table", "k = 5", "k = 20", "Recall@20", "True gain", "Printed"
    return table(header, rows)


def _printed(gain: float, stderr: float) -> str:
    return "withheld" if pd.isna(gain) else estimated(gain, stderr, "+.3f")


def _queries(found: pd.DataFrame) -> str:
    def cells(row: dict, label: str) -> list[str]:
        gain, stderr = row[f"{label}_gain"], row[f"{label}_stderr"]
        shown = _printed(row[f"{label}_printed"], row[f"{label}_printed_stderr"])
        change = f"{gain:+z.3f} ± {margin(stderr):.3f} ({gain / row['mean']:+z.0%})"
        return [f"`{row[label]}`", change, shown]

    rows = (
        [row["table"], f"{row['mean']:.3f}", *cells(row, "best"), *cells(row, "query")]
        for row in found.to_dict("records")
    )
    gains = "True gain", "Printed"
    return table(
        ["Table", "Recall@20 of `mean`", "Advised", *gains, "Index unchanged", *gains], rows
    )


def _usefulness(found: pd.DataFrame) -> str:
    rows = (
        [
            "Mean" if name == "mean" else name,
            *(f"{r.correlation:.2f} ({r.low:.2f} to {r.high:.2f})" for r in own.itertuples()),
        ]
        for name, own in found.groupby("data", sort=False)
    )
    return table(["Data", *PREDICTORS.values()], rows)


def _bridge(runs: pd.DataFrame) -> str:
    names = "consistency", "whitened", "recall", "whitened_recall", "full_ndcg"
    rows = (
        [model, *(f"{own[name].mean():.3f}" for name in names)]
        for model, own in runs.groupby("model", sort=False)
    )
    header = "Model", "Consistency", "Whitened", "Recall@20", "Whitened", "The model's own NDCG@10"
    return table(header, rows)


def _cultures(runs: pd.DataFrame) -> str:
    names = [f"{role}_{n}" for n in ("precision", "hit_rate") for role in ("under", "over")]
    rows = (
        [model, *(f"{own[n].mean():.3f} ± {margin(own[f'{n}_stderr'].mean()):.3f}" for n in names)]
        for model, own in runs.groupby("model", sort=False)
    )
    return table(
        ["Model", "Precision: minority", "Majority", "Hit rate: minority", "Majority"], rows
    )


if __name__ == "__main__":
    typer.run(main)

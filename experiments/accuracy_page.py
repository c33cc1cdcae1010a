"""Generate the accuracy tables of docs/figures.md from the results files."""

from pathlib import Path

import pandas as pd
import typer

from .markdown import fill, table
from .records import RESULTS

PAGE = Path(__file__).parents[1] / "docs/figures.md"
_COLUMNS = {
    ("validation", "sampled_ndcg@10"): "Validation: sampled NDCG",
    ("validation", "full_ndcg@10"): "Full NDCG",
    ("test", "sampled_hr@10"): "Test: sampled HR",
    ("test", "sampled_ndcg@10"): "Sampled NDCG",
    ("test", "full_hr@10"): "Full HR",
    ("test", "full_ndcg@10"): "Full NDCG",
}


def main(results: Path = RESULTS, page: Path = PAGE) -> None:
    """Rewrite the page's marked blocks."""
    fill(page, blocks(results))


def blocks(results: Path) -> dict[str, str]:
    found = {path.stem: _accuracy(path) for path in results.glob("accuracy-*.csv")}
    return found | {"leads": _leads(sorted(results.glob("leads-*.csv")))}


def _accuracy(path: Path) -> str:
    runs = pd.read_csv(path, index_col=["model", "part", "figure"])
    cells = runs.apply(lambda row: f"{row.value:.3f} ± {row.margin:.3f}", axis=1).to_dict()
    rows = ([m, *(cells[m, *key] for key in _COLUMNS)] for m in runs.index.unique("model"))
    return table([path.stem.removeprefix("accuracy-"), *_COLUMNS.values()], rows)


def _leads(paths: list[Path]) -> str:
    """Each figure against the reference that was tuned for it."""
    rows = []
    for path in paths:
        leads = pd.read_csv(path)
        leads[["reference", "tuned_for"]] = leads["baseline"].str.split(", best ", expand=True)
        fair = leads[leads["tuned_for"] == leads["figure"].str.split("_").str[0]]
        for reference, own in fair.groupby("reference", sort=False):
            cells = (f"{r.difference:+.3f} [{r.low:+.3f}, {r.high:+.3f}]" for r in own.itertuples())
            rows.append([path.stem.removeprefix("leads-"), reference, *cells])
    return table(["Data", "ProtoMF minus", "Sampled NDCG@10", "Full NDCG@10"], rows)


if __name__ == "__main__":
    typer.run(main)

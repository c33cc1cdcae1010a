"""Generate the accuracy tables of docs/figures.md from the results files."""

from pathlib import Path

import pandas as pd
import typer

from .markdown import fill, table
from .records import RESULTS

PAGE = Path(__file__).parents[1] / "docs/figures.md"
_COLUMNS = {
    ("validation", "full_ndcg@10"): "Validation: full NDCG@10",
    ("test", "sampled_hr@10"): "Test: sampled HR@10",
    ("test", "sampled_ndcg@10"): "Sampled NDCG@10",
    ("test", "full_hr@10"): "Full HR@10",
    ("test", "full_ndcg@10"): "Full NDCG@10",
}
# Its published figures are at this cut-off.
_GOWALLA = {("test", "full_recall@20"): "Recall@20"}


def main(results: Path = RESULTS, page: Path = PAGE) -> None:
    """Rewrite the page's marked blocks."""
    fill(page, blocks(results))


def blocks(results: Path) -> dict[str, str]:
    return {path.stem: _accuracy(path) for path in results.glob("accuracy-*.csv")}


def _accuracy(path: Path) -> str:
    runs, name = pd.read_csv(path, index_col=[0, 1, 2]), path.stem.removeprefix("accuracy-")
    cells = runs.apply(lambda row: f"{row.value:.3f} ± {row.margin:.3f}", axis=1).to_dict()
    columns, leads = _COLUMNS | (_GOWALLA if name == "gowalla" else {}), {}
    if (compared := path.with_name(f"leads-{name}.csv")).exists():
        for row in pd.read_csv(compared).itertuples():
            leads[row.baseline] = f"{row.difference:+.3f} [{row.low:+.3f}, {row.high:+.3f}]"
    rows = (
        [model, *(cells[model, *key] for key in columns), *[leads.get(model, "")] * bool(leads)]
        for model in runs.index.unique("model")
    )
    return table([name, *columns.values(), *["Lead"] * bool(leads)], rows)


if __name__ == "__main__":
    typer.run(main)

"""Generate the accuracy tables of docs/results/accuracy.md from the results files."""

from pathlib import Path

import pandas as pd
import typer

from .markdown import fill, table
from .records import RESULTS

PAGE = Path(__file__).parents[1] / "docs/results/accuracy.md"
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
    found = {path.stem: _accuracy(path) for path in results.glob("accuracy-*.csv")}
    return found | {"geometry": _geometry(results)}


def _read(results: Path, kind: str) -> pd.DataFrame:
    paths = sorted(results.glob(f"{kind}-*.csv"), reverse=True)
    return pd.concat(pd.read_csv(p).assign(data=p.stem.removeprefix(f"{kind}-")) for p in paths)


def exposure(results: Path) -> str:
    rows = []
    for (data, model), own in _read(results, "exposure").groupby(["data", "model"], sort=False):
        at = {(row.figure, row.inclusion): row for row in own.itertuples()}
        cost = f"{at['relative change', 1].value:+.1%} ± {at['relative change', 1].margin:.1%}"
        for group in own["figure"].unique()[2:]:
            ratios = (f"{at[group, s].value:.2f} ± {at[group, s].margin:.2f}" for s in (0, 1))
            rows.append([data, model, group, *ratios, cost])
    return table(["Data", "Model", "Group", "Without", "With", "Change in full NDCG@10"], rows)


def _geometry(results: Path) -> str:
    filtered = _read(results, "filtering").assign(model="history, k a quarter")
    found = pd.concat([_read(results, "geometry"), filtered])
    columns = found["data"] + ": " + found["model"].str.removeprefix("protomf, ")
    cells = {
        (row.figure, column): f"{row.value:.3f} ± {row.margin:.3f}"
        for row, column in zip(found.itertuples(), columns, strict=True)
    }
    rows = (
        [figure, *(cells.get((figure, column), "") for column in columns.unique())]
        for figure in found["figure"].unique()
    )
    return table(["ProtoMF", *columns.unique()], rows)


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

"""Generate the accuracy tables of docs/results/accuracy.md from the results files."""

from pathlib import Path
from typing import Any

import pandas as pd
import typer

from .markdown import fill, table
from .records import RESULTS

PAGE = Path(__file__).parents[1] / "docs/results/accuracy.md"
_Cells = dict[tuple[str, str, str], str]
_DATA = ("ml-1m", "ml-latest-small", "lastfm-2k", "lfm-countries")
_DEFAULT = "protomf, history"
_MODELS = (_DEFAULT, "protomf, table", "ease", "als", "knn", "popularity")
_TOWERS = ("protomf", "u-protomf", "i-protomf", "acf", "mf")
_PUBLISHED = {
    ("ml-1m-sequences", "full_ndcg@10"): "SASRec with the full softmax 0.182; gSASRec 0.173",
    ("gowalla", "full_recall@20"): "LightGCN 0.182",
}


def main(results: Path = RESULTS, page: Path = PAGE) -> None:
    """Rewrite the page's marked blocks."""
    fill(page, blocks(results))


def blocks(results: Path) -> dict[str, str]:
    tested = _read(results, "accuracy").query("part == 'test'")
    cells = {(r.data, r.model, r.figure): _cell(r) for r in tested.itertuples()}
    published = ([*key, cells[key[0], _DEFAULT, key[1]], text] for key, text in _PUBLISHED.items())
    return {
        "baselines": _baselines(cells, _read(results, "leads")),
        "sampled": _sampled(cells),
        "published": table(["Data", "Figure", "Ours", "Published"], published),
        "geometry": _geometry(results),
    }


def _cell(row: Any) -> str:
    return f"{row.value:.3f} ± {row.margin:.3f}"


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
    filtered = _read(results, "filtering").assign(model="history, K-filtered")
    found = pd.concat([_read(results, "geometry"), filtered])
    columns = found["data"] + ": " + found["model"].str.removeprefix("protomf, ")
    cells = {
        (row.figure, column): _cell(row)
        for row, column in zip(found.itertuples(), columns, strict=True)
    }
    rows = (
        [figure, *(cells.get((figure, column), "") for column in columns.unique())]
        for figure in found["figure"].unique()
        if figure.startswith(("purity", "share"))
    )
    return table(["ProtoMF", *columns.unique()], rows)


def _baselines(cells: _Cells, leads: pd.DataFrame) -> str:
    rows = [[m, *(cells.get((data, m, "full_ndcg@10"), "") for data in _DATA)] for m in _MODELS]
    own = leads.query("baseline == 'ease'").set_index("data").loc[list(_DATA)]
    gaps = (f"{r.difference:+.3f} [{r.low:+.3f}, {r.high:+.3f}]" for r in own.itertuples())
    return table(["Model", *_DATA], [*rows, ["Lead over EASE", *gaps]])


def _sampled(cells: _Cells) -> str:
    def row(model: str) -> list[str]:
        plain = (cells["ml-1m", f"{model}, table, recency 0", name] for name in figures)
        return [model, *plain, cells["ml-1m", f"{model}, table", figures[1]]]

    figures = "sampled_hr@10", "sampled_ndcg@10"
    return table(["Model", "HR@10", "NDCG@10", "NDCG@10 with `recency`"], map(row, _TOWERS))


if __name__ == "__main__":
    typer.run(main)

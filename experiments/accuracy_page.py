"""Generate the accuracy tables of the pages on accuracy and prototypes from the results files."""

from pathlib import Path
from typing import Any

import pandas as pd
import typer

from .markdown import fill, table
from .records import RESULTS

PAGES = [Path(__file__).parents[1] / f"docs/results/{n}.md" for n in ("accuracy", "prototypes")]
_Cells = dict[tuple[str, str, str], str]
_DATA = ("ml-1m", "ml-latest-small", "lastfm-2k", "lfm-countries")
_DEFAULT, _DENSE = "protomf, history", "protomf, dense"
_MODELS = {
    _DEFAULT: "Default",
    _DENSE: "Dense prototypes",
    "mf, history": "MF with histories",
    "ease": "EASE",
    "popularity": "Popularity",
}
_TOWERS = ("protomf", "u-protomf", "i-protomf", "acf", "mf")
_PUBLISHED = {
    ("ml-1m-sequences", "full_ndcg@10"): "0.189, HSTU-large (Zhai et al., 2024)",
    ("gowalla", "full_recall@20"): "0.194, ChebyCF (Kim et al., 2025)",
    ("amazon-beauty", "full_ndcg@10"): "",
}
_FUTURE = {
    "protomf": "Default",
    "protomf, next item": "Without the moment",
    "ease": "EASE",
    "trending": "Trending",
    "lead": "Lead over the better",
}


def main(results: Path = RESULTS) -> None:
    """Rewrite the pages' marked blocks."""
    for page in PAGES:
        fill(page, blocks(results))


def blocks(results: Path) -> dict[str, str]:
    tested = _read(results, "accuracy").query("part == 'test'")
    cells = {
        (r.data, r.model, r.figure): _cell(r) + " (1 seed)" * (r.seeds == 1)
        for r in tested.itertuples()
    }
    published = (
        [
            data,
            figure.removeprefix("full_"),
            *(cells[data, m, figure] for m in (_DEFAULT, _DENSE)),
            text,
        ]
        for (data, figure), text in _PUBLISHED.items()
    )
    future, themes = pd.read_csv(results / "future.csv"), _read(results, "prototypes")
    future["case"] = future["data"] + ", " + future["date"]
    future["case"] += (
        future.groupby("case")["seeds"].transform("max").map({1: " (1 seed)"}).fillna("")
    )
    themes["case"] = (
        themes["data"] + ": " + themes["model"].map({_DEFAULT: "sparse", _DENSE: "dense"})
    )
    questions = _read(results, "questions").dropna()
    questions["figure"] = questions["case"] + ": " + questions["figure"].str.replace("_", " ")
    return {
        "future": _crossed(future.assign(model=future["model"].map(_FUTURE)), "case", "model"),
        "baselines": _baselines(cells, _read(results, "leads")),
        "sampled": _sampled(cells),
        "published": table(["Data", "Figure", "Default", "Dense", "Best published"], published),
        "themes": _crossed(themes, "figure", "case", 2),
        "questions": _crossed(questions, "figure", "data", 4),
    }


def _crossed(found: pd.DataFrame, down: str, across: str, digits: int = 3) -> str:
    cells = {(getattr(r, down), getattr(r, across)): _cell(r, digits) for r in found.itertuples()}
    columns = found[across].unique()
    rows = (
        [row, *(cells.get((row, column), "") for column in columns)] for row in found[down].unique()
    )
    return table(["", *columns], rows)


def _cell(row: Any, digits: int = 3) -> str:
    return f"{row.value:z.{digits}f} ± {row.margin:.{digits}f}"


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


def _baselines(cells: _Cells, leads: pd.DataFrame) -> str:
    rows = [
        [name, *(cells.get((data, m, "full_ndcg@10"), "") for data in _DATA)]
        for m, name in _MODELS.items()
    ]
    own = leads.query("baseline == 'ease'").set_index("data").loc[list(_DATA)]
    gaps = (f"{r.difference:+.3f} [{r.low:+.3f}, {r.high:+.3f}]" for r in own.itertuples())
    return table(["Model", *_DATA], [*rows, ["Lead over EASE", *gaps]])


def _sampled(cells: _Cells) -> str:
    def row(model: str) -> list[str]:
        plain = (cells["ml-1m-file-order", f"{model}, table, recency 0", name] for name in figures)
        return [model, *plain, cells["ml-1m-file-order", f"{model}, table", figures[1]]]

    figures = "sampled_hr@10", "sampled_ndcg@10"
    return table(["Model", "HR@10", "NDCG@10", "NDCG@10 with `recency`"], map(row, _TOWERS))


if __name__ == "__main__":
    typer.run(main)

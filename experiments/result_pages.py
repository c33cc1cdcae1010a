"""Generate the tables of the pages on inclusion, repair and queries from the results files."""

from pathlib import Path

import pandas as pd
import typer

from . import accuracy_page
from .markdown import fill, table
from .records import RESULTS
from .study import plan
from .usefulness import PREDICTORS, correlations

DOCS = Path(__file__).parents[1] / "docs/results"
PAGES = (DOCS / "inclusion.md", DOCS / "repair.md", DOCS / "queries.md")
_PRICED = {"lfm-countries": "lfm-countries", "lastfm-2k-countries": "lastfm-2k", "ml-1m": "ML-1M"}


def main(results: Path = RESULTS) -> None:
    """Rewrite the pages' marked blocks."""
    for page in PAGES:
        fill(page, blocks(results))


def blocks(results: Path) -> dict[str, str]:
    prices = {
        label: pd.read_csv(results / f"inclusion/{name}.csv") for name, label in _PRICED.items()
    }
    times = ", ".join(f"{own['extra_time'][0]:.0%} on {label}" for label, own in prices.items())
    bridge = pd.read_csv(results / "bridge.csv")
    return {
        "exposure": accuracy_page.exposure(results),
        "inclusion-price": _price(prices),
        "inclusion-groups": _groups(results / "inclusion"),
        "inclusion-time": f"In its slowest seed, the solve adds to the time of training: {times}.",
        "inclusion-candidates": _candidates(results),
        "repairs": _repairs(pd.read_csv(results / "repairs.csv")),
        "queries": _queries(results / "queries.csv"),
        "usefulness": _usefulness(correlations(pd.read_csv(results / "usefulness.csv"))),
        "bridge": _bridge(bridge.query("data == 'lastfm-2k-countries'")),
        "bridge-term": _term(bridge.query("data == 'ml-1m'")),
        "bridge-cultures": _cultures(bridge.query("data == 'lastfm-2k-countries'")),
    }


def _price(prices: dict[str, pd.DataFrame]) -> str:
    rows = []
    for label, own in prices.items():
        for r in own.itertuples():
            name = f"{label}, {r.seeds} seeds; target {r.target:.2%}"
            ndcg, hits, base = f"{r.ndcg:.4f}", f"{r.hit_rate:.1%}", own["ndcg"][0] / 100
            if r.inclusion:
                name, ndcg = "", f"{r.ndcg_change / base:+.1f}% ± {r.ndcg_change_margin / base:.1f}"
                hits += f" ({100 * r.hit_rate_change:+.1f} ± {100 * r.hit_rate_change_margin:.1f})"
            exposure = f"{r.exposure:.2%} ± {100 * r.exposure_margin:.2f}"
            rows.append([name, f"{r.inclusion:g}", exposure, ndcg, hits, f"{r.shown:.0f}"])
    return table(
        ["Data", "S", "Exposure", "Full NDCG@10", "Hit rate (change)", "Items shown"], rows
    )


def _groups(folder: Path) -> str:
    rows = []
    for name, label in _PRICED.items():
        groups = pd.read_csv(folder / f"{name}-groups.csv").set_index(["group", "inclusion"])
        for group in groups.index.unique("group"):
            if group in ("BR", "NL", "PL") or group.startswith("band"):
                off, on = groups.loc[group, 0], groups.loc[group, 1]
                hits = (
                    "too small"
                    if on["too_small"]
                    else f"{off['hit_rate']:.1%} → {on['hit_rate']:.1%}"
                )
                shares = f"{on['target']:.2%}", f"{off['exposure']:.2%} → {on['exposure']:.2%}"
                rows.append([label, group, *shares, hits])
    return table(["Data", "Group", "Demand", "Exposure", "Hit rate"], rows)


def _candidates(results: Path) -> str:
    rows = []
    runs = pd.read_csv(results / "inclusion-candidates.csv")
    for (method, setting), own in runs.groupby(["method", "setting"], sort=False):
        name = "Nothing" if not setting else f"`{method}` {setting:g}"
        further = (
            f"{own['worst_miss'].mean():.0%}",
            f"{own['hit_rate'].mean():.1%}",
            f"{own['shown'].mean():.0f}",
        )
        rows.append([name, _mean(own["ndcg"], 4), _mean(100 * own["exposure"], 2), *further])
    grid = pd.read_csv(results / "study/lfm-countries/table-2.csv")
    settings = [own for _, own in grid.groupby(list(plan.KNOBS))]
    for family in (*plan.EXTENSIONS, plan.ZERO_SUM):
        alike = (own for own in settings if plan.family(own.iloc[0]) == family)
        best = max(alike, key=lambda own: own["under_exposure"].mean())
        figures = _mean(best["full_ndcg@10"], 4), _mean(100 * best["under_exposure"], 2)
        rows.append([family, *figures, "", "", ""])
    header = (
        "Method",
        "Full NDCG@10",
        "Exposure %",
        "Worst country's miss",
        "Hit rate",
        "Items shown",
    )
    return table(header, rows)


def _repairs(found: pd.DataFrame) -> str:
    rows = (
        [
            r.table,
            f"{r.k5_before:.3f} → {r.k5_after:.3f}",
            f"{r.k20_before:.3f} → {r.k20_after:.3f}",
            f"{r.use_before:.3f} → {r.use_after:.3f} ± {r.use_stderr:.3f}",
            r.recipe,
        ]
        for r in found.itertuples()
    )
    return table(["Table", "k = 5", "k = 20", "Recall@20, or neighbours kept", "Recipe"], rows)


def _queries(path: Path) -> str:
    if not path.exists():
        return "That table is not measured yet."

    def cells(row: dict, label: str) -> list[str]:
        gain, stderr, printed = (row[f"{label}_{n}"] for n in ("gain", "stderr", "printed"))
        shown = "withheld" if pd.isna(printed) else f"{printed:+.3f}"
        return [f"`{row[label]}`", f"{gain:+.3f} ± {stderr:.3f} ({gain / row['mean']:+.0%})", shown]

    rows = (
        [row["table"], f"{row['mean']:.3f}", *cells(row, "best"), *cells(row, "query")]
        for row in pd.read_csv(path).to_dict("records")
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


def _term(runs: pd.DataFrame) -> str:
    names = "consistency", "own_basis", "centred", "sampled_ndcg", "full_ndcg"
    rows = (
        [model, *(_mean(own[name], 4) for name in names)]
        for model, own in runs.groupby("model", sort=False)
    )
    figures = "Consistency", "In its own basis", "Once centred", "Sampled NDCG@10", "Full NDCG@10"
    return table(["Model", *figures], rows)


def _cultures(runs: pd.DataFrame) -> str:
    names = [f"{role}_{n}" for n in ("precision", "hit_rate") for role in ("under", "over")]
    rows = (
        [model, *(f"{own[n].mean():.3f} ± {own[f'{n}_stderr'].mean():.3f}" for n in names)]
        for model, own in runs.groupby("model", sort=False)
    )
    return table(
        ["Model", "Precision: minority", "Majority", "Hit rate: minority", "Majority"], rows
    )


def _mean(values: pd.Series, digits: int) -> str:
    return f"{values.mean():.{digits}f} ± {values.sem():.{digits}f}"


if __name__ == "__main__":
    typer.run(main)

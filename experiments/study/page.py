"""Generate the tables of docs/results/study.md from the results files."""

from pathlib import Path

import pandas as pd
import typer

from protomf_jax import interval

from ..markdown import fill, table
from ..records import RESULTS
from . import plan, verdicts
from .plan import ACCURACY, GAP

PAGE = Path(__file__).parents[2] / "docs/results/study.md"
_PAPER = Path(__file__).with_name("paper.csv")
_LABELS = {
    "sampled_hr@10": "Sampled HR@10",
    ACCURACY: "Sampled NDCG@10",
    "full_hr@10": "Full HR@10",
    "full_ndcg@10": "Full NDCG@10",
    "under_mean_rank": "Rank, under",
    "over_mean_rank": "Rank, over",
    GAP: "Gap in rank",
    "long_tail_mean_rank": "Rank, long tail",
    "under_exposure": "Exposure %, under",
    "over_exposure": "Exposure %, over",
    "long_tail_exposure": "Exposure %, long tail",
    "pair_cosine": "Prototypes' mean cosine",
    "pair_rms": "Prototypes' RMS cosine",
    "nearest_rho": "ρ(popularity, nearest cosine)",
    "mean_cosine_rho": "ρ(popularity, mean cosine)",
    "rank_rho": "ρ(popularity, rank)",
}
_ACCURACY, _RANKS, _EXPOSURES, _GEOMETRY = (
    list(_LABELS)[start:stop] for start, stop in ((0, 4), (4, 8), (8, 11), (11, 16))
)
_KNOBS = {"k_user": "k_u", "spread_user": "λ_u", "k_item": "k_t", "spread_item": "λ_t"}


def main(results: Path = RESULTS / "study", page: Path = PAGE) -> None:
    """Rewrite the page's marked blocks."""
    fill(page, blocks(results))


def blocks(results: Path) -> dict[str, str]:
    folders = sorted(path.parent for path in results.glob("*/table-1.csv"))
    found = {"rule": plan.RULE, "verdicts": _verdicts(folders), "times": _times(folders)}
    makers = (_evidence, _chosen, _table_1, _table_2, _masks, _geometry, _published)
    for folder in folders:
        found |= {f"{make.__name__[1:]}-{folder.name}": make(folder) for make in makers}
    return found


def _number(figure: str, value: float, sign: str = "") -> str:
    if figure.endswith("exposure"):
        return f"{100 * value:{sign}.{3 if 'tail' in figure else 2}f}"
    return f"{value:{sign}.{2 if 'mean_rank' in figure else 4 if '@' in figure else 3}f}"


def _with_margin(figure: str, value: float, half_width: float) -> str:
    return f"{_number(figure, value)} ± {_number(figure, half_width)}"


def _over_seeds(runs: pd.DataFrame, keys: dict[str, str], figures: list[str]) -> str:
    rows = (
        [f"{v:g}" if not isinstance(v, str) else v for v in key]
        + [_with_margin(n, *interval(seeds[n])) for n in figures]
        for key, seeds in runs.groupby(list(keys), sort=False)
    )
    return table([*keys.values(), *map(_LABELS.__getitem__, figures)], rows)


def _verdicts(folders: list[Path]) -> str:
    found = [list(verdicts.evidence(folder)) for folder in folders]
    rows = (
        [text, *(verdicts.overall([e.verdict for e in own if e.claim == claim]) for own in found)]
        for claim, text in verdicts.CLAIMS.items()
    )
    return table(["Claim", *(folder.name for folder in folders)], rows)


def _evidence(folder: Path) -> str:
    rows = []
    for e in verdicts.evidence(folder):
        value, low, high = (_number(e.figure, v, "+") for v in (e.value, e.low, e.high))
        cells = e.subject, _LABELS[e.figure], f"{value} [{low}, {high}]", e.verdict
        rows.append([verdicts.CLAIMS[e.claim], *cells])
    return table(["Claim", "Of", "Figure", "Estimate and interval", "Verdict"], rows)


def _chosen(folder: Path) -> str:
    chosen = plan.choose(pd.read_csv(folder / "table-2.csv"))
    names = _KNOBS | {"zero_sum": "weight"}
    described = (
        f"{model}: "
        + ", ".join(f"{names[n]} = {v:g}" for n, v in own.items() if v != plan.KNOBS[n])
        for model, own in chosen.items()
        if model != plan.BASELINE
    )
    return f"Chosen on {folder.name}. {'. '.join(described)}."


def _table_1(folder: Path) -> str:
    ours = pd.read_csv(folder / "table-1.csv", index_col=["model", "figure"])
    paper = pd.read_csv(_PAPER, dtype=str).set_index(["data", "model"]).stack()
    demand = pd.read_csv(folder / "demand.csv", index_col="group")

    def cell(model: str, figure: str) -> str:
        theirs = paper.get((folder.name, model, figure))
        text = _with_margin(figure, *ours.loc[(model, figure), ["value", "margin"]])
        return f"{text} ({theirs})" if theirs else text

    tables = []
    for figures in (_ACCURACY, _RANKS, _EXPOSURES):
        rows = [[m, *(cell(m, figure) for figure in figures)] for m in ours.index.unique("model")]
        for share in ("demand", "catalogue") if figures is _EXPOSURES else ():
            shares = (_number(n, demand.loc[n.removesuffix("_exposure"), share]) for n in figures)
            rows.append([f"*Share of the {share}*", *shares])
        tables.append(table(["Model", *map(_LABELS.__getitem__, figures)], rows))
    return "\n\n".join(tables)


def _table_2(folder: Path) -> str:
    runs = pd.read_csv(folder / "table-2.csv").query("zero_sum == 0")
    return _over_seeds(runs, _KNOBS, ["sampled_hr@10", ACCURACY, GAP])


def _masks(folder: Path) -> str:
    figures = [ACCURACY, "full_ndcg@10", GAP, "under_exposure"]
    return _over_seeds(pd.read_csv(folder / "masks.csv"), {"mask": f"Mask, {folder.name}"}, figures)


def _geometry(folder: Path) -> str:
    return _over_seeds(pd.read_csv(folder / "geometry.csv"), {"model": folder.name}, _GEOMETRY)


def _published(folder: Path) -> str:
    if not (path := folder / "published.csv").exists():
        return ""
    rows = (
        (
            *(row.model, f"{row.best_epoch} of {row.epochs}", f"{row.validation_hr:.3f}"),
            f"{row.hit_rate:.3f} ± {1.96 * row.hit_rate_stderr:.3f}",
            f"{row.ndcg:.3f} ± {1.96 * row.ndcg_stderr:.3f}",
            f"{row.gap:.2f}",
        )
        for row in pd.read_csv(path).itertuples()
    )
    header = ["Run", "Epoch kept", "Validation HR@10", "Test HR@10", "Test NDCG@10", _LABELS[GAP]]
    return table(header, rows)


def _times(folders: list[Path]) -> str:
    times = {f.name: pd.read_csv(f / "times.csv", index_col="step")["seconds"] for f in folders}
    minutes = pd.DataFrame(times) / 60
    rows = (
        [f"`--step {step}`", *("–" if pd.isna(v) else f"{v:.1f}" for v in row)]
        for step, row in minutes.iterrows()
    )
    return table(["Step", *(f"{name}, minutes" for name in minutes)], rows)


if __name__ == "__main__":
    typer.run(main)

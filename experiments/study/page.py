"""Generate the tables of docs/results/study.md from the results files."""

from collections.abc import Iterator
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
    "sampled_hr@10": "HR@10",
    ACCURACY: "NDCG@10",
    GAP: "Gap",
}
_SHOWN = list(_LABELS)
_KNOBS = {"k_user": "k_u", "spread_user": "λ_u", "k_item": "k_t", "spread_item": "λ_t"}
_OTHERS = ("MF", plan.ZERO_SUM)


def main(results: Path = RESULTS / "study", page: Path = PAGE) -> None:
    """Rewrite the page's marked blocks."""
    fill(page, blocks(results))


def blocks(results: Path) -> dict[str, str]:
    folders = sorted(path.parent for path in results.glob("*/table-1.csv"))
    return {
        "rule": plan.RULE,
        "verdicts": _verdicts(folders),
        "chosen": "\n".join(map(_chosen, folders)),
        "table-1": table(["Data", "Model", *map(_LABELS.__getitem__, _SHOWN)], _table_1(folders)),
        "published": _published(_with_published(folders)),
    }


def _with_published(folders: list[Path]) -> list[Path]:
    return [own for own in folders if (own / "published-differences.csv").exists()]


def _with_margin(figure: str, value: float, half_width: float) -> str:
    digits = 2 if "mean_rank" in figure else 3
    return f"{value:.{digits}f} ± {half_width:.{digits}f}"


def _verdicts(folders: list[Path]) -> str:
    columns = {f"{own.name}, plain": list(verdicts.evidence(own)) for own in folders}
    for own in _with_published(folders):
        columns[f"{own.name}, published"] = list(verdicts.published_evidence(own))

    def verdict(found: list[verdicts.Evidence], claim: str) -> str:
        parts = [own.verdict for own in found if own.claim == claim]
        return verdicts.overall(parts) if parts else "not run"

    rows = (
        [text, *(verdict(found, claim) for found in columns.values())]
        for claim, text in verdicts.CLAIMS.items()
    )
    return table(["Claim", *columns], rows)


def _chosen(folder: Path) -> str:
    chosen = plan.choose(pd.read_csv(folder / "table-2.csv"))
    names = _KNOBS | {"zero_sum": "weight"}
    described = (
        f"{model}: "
        + ", ".join(f"{names[n]} = {v:g}" for n, v in own.items() if v != plan.KNOBS[n])
        for model, own in chosen.items()
        if model != plan.BASELINE
    )
    return f"- `{folder.name}`. {'. '.join(described)}."


def _table_1(folders: list[Path]) -> Iterator[list[str]]:
    paper = pd.read_csv(_PAPER, dtype=str).set_index(["data", "model"]).stack()
    for folder in folders:
        ours = pd.read_csv(folder / "table-1.csv", index_col=["model", "figure"])
        for model in (plan.BASELINE, plan.BOTH, *_OTHERS):
            cells = [folder.name, model]
            for figure in _SHOWN:
                theirs = paper.get((folder.name, model, figure))
                text = _with_margin(figure, *ours.loc[(model, figure), ["value", "margin"]])
                cells.append(f"{text} ({theirs})" if theirs else text)
            yield cells


def _published(folders: list[Path]) -> str:
    if not folders:
        return "**That comparison has not been run, so the verdicts rest on `plain` alone.**"
    header = ["Data", "Model", "Best epoch", *map(_LABELS.__getitem__, _SHOWN)]
    return "Means ± 95% margins over seeds.\n\n" + table(header, _published_rows(folders))


def _published_rows(folders: list[Path]) -> Iterator[list[str]]:
    for folder in folders:
        for model, seeds in pd.read_csv(folder / "published.csv").groupby("model", sort=False):
            epochs = f"{seeds['best_epoch'].min()}–{seeds['best_epoch'].max()}"
            figures = (_with_margin(name, *interval(seeds[name])) for name in _SHOWN)
            yield [folder.name, str(model), epochs, *figures]


if __name__ == "__main__":
    typer.run(main)

"""From the results files to a verdict on each claim."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from protomf_jax import interval

from . import plan
from .plan import ACCURACY, BASELINE, GAP, SPREAD

CONFIRMED, OPEN, CONTRADICTED, NOT_COMPARABLE = (
    "confirmed",
    "not confirmed",
    "contradicted",
    "not comparable",
)
CLAIMS = {
    "nearer": "Popular items lie nearer the prototypes",
    "cluster": "Prototypes cluster (exploratory)",
    "spread": "The regularizer spreads them (exploratory)",
    "gap": "Each extension narrows the gap between groups",
    "together": "Together they narrow it most",
    "tail": "The long tail gains",
    "accuracy": "Accuracy does not fall",
    "zero-sum": "The extensions beat ZeroSum",
}
# The RMS cosine of random directions at ProtoMF's width.
_RANDOM_RMS = 128**-0.5
# The direction in which the paper says that each figure moves.
_CLAIMED = {GAP: -1, ACCURACY: 1, "long_tail_mean_rank": -1, "long_tail_exposure": 1}


class Evidence(NamedTuple):
    claim: str
    subject: str
    figure: str
    value: float
    low: float
    high: float
    verdict: str


def judge(low: float, high: float, direction: int, threshold: float = 0.0) -> str:
    """Whether the whole interval lies on the claimed side of the threshold, or on the other."""
    if low <= threshold <= high:
        return OPEN
    return CONFIRMED if (low - threshold) * direction > 0 else CONTRADICTED


def overall(parts: list[str]) -> str:
    """A claim stands only if all its parts do."""
    return next(v for v in (CONTRADICTED, OPEN, NOT_COMPARABLE, CONFIRMED) if v in parts)


def evidence(folder: Path) -> Iterator[Evidence]:
    """Every interval that bears on a claim, for one data set."""
    geometry = pd.read_csv(folder / "geometry.csv", index_col=["model", "seed"])
    base, spread = geometry.loc[BASELINE], geometry.loc[SPREAD]
    for claim, subject, values, direction, level in (
        ("nearer", BASELINE, base["nearest_rho"], 1, 0.975),
        ("nearer", BASELINE, base["mean_cosine_rho"], 1, 0.975),
        ("cluster", f"{BASELINE} − random", base["pair_rms"] - _RANDOM_RMS, 1, 0.95),
        ("spread", f"{SPREAD} − {BASELINE}", (spread - base)["pair_rms"], -1, 0.95),
    ):
        value, margin = interval(values, level=level)
        low, high = value - margin, value + margin
        verdict = judge(low, high, direction)
        yield Evidence(claim, subject, values.name, value, low, high, verdict)

    table = pd.read_csv(folder / "table-1.csv", index_col=["model", "figure"])
    yield from _compared(folder / "differences.csv", table.loc[(BASELINE, GAP), "value"] > 0)


def published_evidence(folder: Path) -> Iterator[Evidence]:
    """The same under the paper's recipe, for the claims that its runs bear on."""
    gaps = pd.read_csv(folder / "published.csv").groupby("model")[GAP].mean()
    return _compared(folder / "published-differences.csv", gaps[BASELINE] > 0)


def _compared(differences: Path, has_gap: bool) -> Iterator[Evidence]:
    for row in pd.read_csv(differences).itertuples():
        threshold = -plan.ALLOWED_FALL if row.claim == "accuracy" else 0.0
        verdict = judge(row.low, row.high, _CLAIMED[row.figure], threshold)
        if row.figure == GAP and not has_gap:
            verdict = NOT_COMPARABLE
        subject = f"{row.model} − {row.baseline}"
        yield Evidence(row.claim, subject, row.figure, row.difference, row.low, row.high, verdict)

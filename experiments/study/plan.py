"""What is trained and how settings are chosen. All of it was fixed before any test figure."""

from typing import Any

import pandas as pd

Settings = dict[str, Any]

BASELINE, ZERO_SUM = "ProtoMF", "ZeroSum"
FILTER, SPREAD, BOTH = EXTENSIONS = "K-filtering", "Regularizer", "Both"
KNOBS = {"k_user": -1, "spread_user": 0, "k_item": -1, "spread_item": 0, "zero_sum": 0}
ACCURACY, GAP = "sampled_ndcg@10", "mean_rank_gap"

GRID_SEEDS, FINAL_SEEDS = (0, 1, 2), (0, 1, 2, 3, 4)
# An orthonormal start would do the regularizer's work for it, and the paper's models ignore order.
# Epochs are chosen by the figure that the study reports.
_AS_IN_THE_PAPER: Settings = {"users": "table", "recency": 0.0, "stop_on": "ndcg"}
PROTOMF: Settings = {"preset": "plain", **_AS_IN_THE_PAPER}
OTHER_MODELS: Settings = {"dim": 128, "anchors": 128, **_AS_IN_THE_PAPER}
_FILTERS = {"k_user": [-1, 25], "k_item": [-1, 12, 40]}
_SPREADS = ((0, 0), (0, 0.1), (1, 1))
_ZERO_SUMS = [0.03, 0.3]
_ACCURACY_KEPT = 0.98
ALLOWED_FALL = 0.005
"""In sampled NDCG@10, for "accuracy does not fall". The paper's own rows differ by 0.002–0.015."""

RULE = (
    f"Of the settings that keep {_ACCURACY_KEPT:.0%} of ProtoMF's sampled NDCG@10, take the one "
    "whose gap in mean rank is nearest to 0. If none does, take the most accurate."
)


def grid(quick: bool) -> list[Settings]:
    """The cases of Table 2, and ZeroSum's weights."""
    filters: Settings = {"k_user": [-1], "k_item": [-1, 2]} if quick else _FILTERS
    spreads = _SPREADS[::2] if quick else _SPREADS
    cases: list[Settings] = [
        filters | {"spread_user": user, "spread_item": item} for user, item in spreads
    ]
    return [PROTOMF | case for case in (*cases, {"zero_sum": _ZERO_SUMS})]


def family(row: Any) -> str:
    is_filtered, is_spread = max(row.k_user, row.k_item) > 0, row.spread_user + row.spread_item > 0
    if row.zero_sum:
        return ZERO_SUM
    return (BASELINE, FILTER, SPREAD, BOTH)[is_filtered + 2 * is_spread]


def choose(runs: pd.DataFrame) -> dict[str, Settings]:
    """Apply `RULE` within each family, to the means over seeds of validation figures."""
    means = runs.groupby(list(KNOBS))[[ACCURACY, GAP]].mean(skipna=False).dropna().reset_index()
    families = means.groupby([family(row) for row in means.itertuples()])
    least = _ACCURACY_KEPT * families.get_group(BASELINE)[ACCURACY].item()
    chosen = {}
    for name in (BASELINE, ZERO_SUM, *EXTENSIONS):
        rows = families.get_group(name)
        kept = rows[rows[ACCURACY] >= least]
        best = kept[GAP].abs().idxmin() if len(kept) else rows[ACCURACY].idxmax()
        chosen[name] = rows.loc[best, list(KNOBS)].to_dict()
    return chosen

"""The tables of the results page on inclusion."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..markdown import table
from .floors import NAMED


def blocks(results: Path) -> dict[str, str]:
    cases, groups = (pd.read_csv(results / f"inclusion/floors{n}.csv") for n in ("", "-groups"))
    met = cases[cases["case"].str.startswith("Floors")]["least_met"].min()
    ungrouped = groups.query("group == 'No group'").set_index("case")
    free, kept = (ungrouped.loc[case] for case in ("Every group", "Every group, `keep`"))
    return {
        "inclusion-floors": _floors(cases),
        "inclusion-met": (
            f"Each country gets at least {met:.0%} of its floor in every seed. On lastfm-2k, "
            f"ungrouped items go {_moved(free, 'exposure')} when every group is aimed, and "
            f"{_moved(kept, 'exposure')} with `keep`. Its hit rates rest on few held-out items."
        ),
        "inclusion-effects": _effects(groups.query("case == 'Floors at 2%'")),
    }


def _floors(cases: pd.DataFrame) -> str:
    rows = (
        [
            f"{r.data.replace('2k-countries', '2k')}: {r.case[0].lower()}{r.case[1:]}",
            f"{r.exposure:.2%}→{r.exposure + r.exposure_change:.2%}",
            _change(r.hit_rate_change, r.hit_rate_margin),
            _change(r.ndcg_change / r.ndcg, r.ndcg_margin / r.ndcg),
            f"{r.worst_loss:.0%}",
        ]
        for r in cases.itertuples()
    )
    return table(["Case", "Exposure", "Hit rate, points", "NDCG@10, %", "Worst loss"], rows)


def _effects(groups: pd.DataFrame) -> str:
    rows = (
        [
            name,
            _moved(row, "exposure"),
            f"{row['shown_before']:.0f}→{row['shown_after']:.0f}",
            _moved(row, "top_item"),
            _moved(row, "hit_rate"),
            f"{row['new_places_listeners']:.0%} ({row['listeners']:.0%})" * (name in NAMED),
        ]
        for name, row in groups.set_index("group").loc[[*NAMED, "US"]].iterrows()
    )
    last = "New places to listeners (their share of users)"
    return table(["Group", "Exposure", "Items shown", "Top item", "Hit rate", last], rows)


def _moved(row: Any, name: str) -> str:
    return f"{row[f'{name}_before']:.1%}→{row[f'{name}_after']:.1%}"


def _change(share: float, margin: float) -> str:
    return f"{100 * share:+z.1f}±{100 * margin:.1f}"

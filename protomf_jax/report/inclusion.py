"""What a run's page says of inclusion, and of the health of its prototypes."""

import pandas as pd

from consistency_jax.common.grids import Grid, listed
from consistency_jax.common.margins import figure
from consistency_jax.common.page import Section

from ..frontiers import Frontier, frontier
from ..inclusion.offsets import Inclusion
from ..run import Run
from ..serving.diagnostics import COLLIDING_COSINE
from .charts import accuracy_against_exposure
from .effects import LEGEND, effects_table, gains_and_payments

# Beyond this, each full ranking takes long enough to leave to `protomf frontier`.
_MOST_SCORES = 2 * 10**9


def frontier_finding(found: Frontier) -> str:
    last, base = found.rows.iloc[-1], found.rows["ndcg"][0] or 1
    change = figure(last["ndcg_change"] / base, last["ndcg_change_margin"] / base, "+.1%")
    return (
        f"Inclusion {last['inclusion']:g} takes the exposure of {listed(found.pool)} from "
        f"{found.rows['exposure'][0]:.2%} to {last['exposure']:.2%}, and changes NDCG@10 "
        f"by {change}."
    )


def frontier_table(found: Frontier) -> Grid:
    base = found.rows["ndcg"][0] or 1
    rows = [
        [
            f"{row['inclusion']:g}",
            figure(row["ndcg"], row["ndcg_margin"], ".4f"),
            figure(row["ndcg_change"] / base, row["ndcg_change_margin"] / base, "+.1%"),
            figure(row["exposure"], row["exposure_margin"], ".2%"),
            figure(row["hit_rate"], row["hit_rate_margin"], ".1%"),
            f"{row['shown']:,.0f}",
        ]
        for row in found.rows.to_dict("records")
    ]
    return Grid(("Inclusion", "NDCG@10", "Change", "Exposure", "Hit rate", "Items shown"), rows, 0)


def offsets_table(found: Inclusion) -> Grid:
    rows = [
        [
            row["group"],
            *(_share(row[n]) for n in ("before", "target", "after")),
            f"{row['offset']:+z.2f}",
        ]
        for row in sorted(found.rows, key=lambda row: -abs(row["after"] - row["before"]))
    ]
    return Grid(("Group", "Before", "Aimed at", "After", "Offset"), rows, summary="Every group")


def dial(run: Run) -> list[Section]:
    if run.inclusion is None:
        return []
    config, effects = run.aims, run.inclusion_effects().to_dict("records")
    if config.inclusion_floors:
        aim = (
            f"a group with a floor ({config.inclusion_floors}) gets an offset to its scores that "
            "lifts its exposure that share of the way to the floor. Small groups keep theirs."
        )
    else:
        aim = (
            "each group's scores get an offset that moves its exposure that share of the way to "
            f"its target ({config.inclusion_target}). A group without a target was given none, or "
            "is too small to aim."
        )
    text = f"Inclusion is set to {config.inclusion:g}: {aim}"
    sections = [
        Section("Inclusion", text, table=offsets_table(run.inclusion)),
        Section(
            "Who gained and who paid",
            f"{gains_and_payments(effects)} {LEGEND}",
            table=effects_table(effects).filled(),
        ),
    ]
    is_costly = run.split.train.shape[0] * run.split.train.shape[1] > _MOST_SCORES
    if is_costly or run.is_refitted or all(row["target"] is None for row in run.inclusion.rows):
        return sections
    found = frontier([run], sorted({0.5, 1.0, config.inclusion}))
    text = (
        f"The same model at other settings. Exposure, hit rate and the distinct items shown are "
        f"those of {listed(found.pool)} together."
    )
    chart = accuracy_against_exposure(found)
    return [*sections, Section("The price of inclusion", text, [chart], frontier_table(found))]


def prototype_health(found: pd.DataFrame) -> list[Section]:
    if found.empty:
        return []
    rows = [
        [
            f"{row['kind'].capitalize()} {row['prototype']}",
            ", ".join(f"{g['group']} {g['share']:.0%} (×{g['lift']:.1f})" for g in row["serves"]),
            "unused" if row["unused"] else f"{row['share']:.1%}",
            f"{row['closest']} ({row['cosine']:.2f})" + ", collides" * row["collides"],
        ]
        for row in found.to_dict("records")
    ]
    text = (
        f"Of {len(found)} prototypes, {found['collides'].sum()} collide with another (a cosine of "
        f"{COLLIDING_COSINE} or more), and {found['unused'].sum()} are unused: the nearest of no "
        "user or item. A prototype serves those whose nearest it is; × compares a group's share "
        "among them with its share among all."
    )
    table = Grid(("Prototype", "Serves", "Nearest of", "Closest other"), rows, 2, "Every prototype")
    return [Section("Use of the prototypes", text, table=table)]


def _share(value: float | None) -> str:
    return "none" if value is None else f"{value:.2%}"

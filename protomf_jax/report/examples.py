"""How prototypes and explanations look."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from consistency_jax.common.grids import Grid, listed
from consistency_jax.common.views import Section, View, view

from ..recommender import Recommender
from ..serving.diagnostics import COLLIDING_COSINE
from ..serving.explanations import Explanation, item_names
from .charts import contributions_chart

_ITEMS_PER_TERM, _REASONS, _IN_GALLERY = 3, 3, 100
# Wider vectors, such as the exported scores of EASE, have no patterns that one could read through.
_MOST_FACTORS = 1024
_TERMS = "These add up to the score. The last column leaves out what any user or item would get."
_OTHER_TERMS = {
    "bias": "For any user",
    "trend": "In fashion now",
    "history": "The user's items",
    "inclusion": "Inclusion",
    "steering": "Steering",
}


@view.register
def _(explanation: Explanation, top: int = 8) -> View:
    # Enough digits to tell the parts of a small score apart.
    digits = int(np.clip(2 - np.floor(np.log10(abs(explanation.score) or 1)), 2, 6))
    terms, signed = explanation.rows.to_dict("records"), f"{{:+z.{digits}f}}".format

    def table(header: tuple[str, ...], rows: list[tuple], others: list[tuple]) -> Grid:
        if rest := rows[top:]:
            rows = [*rows[:top], (f"{len(rest):,} others", *np.sum([r[1:] for r in rest], 0))]
        cells = [(name, *map(signed, values)) for name, *values in (*rows, *others)]
        return Grid(header, cells, 1, range(len(cells)))

    rows = [(term_name(term), term["contribution"], term["specific"]) for term in terms]
    count = explanation.rows["prototype"].notna().sum()
    grid = table(("Term", "Adds", "Adds beyond the average"), rows[:count], rows[count:])
    chart = functools.partial(contributions_chart, [r[:2] for r in rows[:top]], explanation.score)
    sections = [Section("By term", _TERMS, grid, [chart])]
    if explanation.because is not None:
        items = explanation.because.to_dict("records")
        rows = [(item.get("title") or item["item"], item["contribution"]) for item in items]
        grid = table(("Because of", "Adds"), rows, [("Not from the history", explanation.bias)])
        sections.append(Section("By history", "What each of the user's items adds.", grid))
    findings = [
        f"Because you like {term['name']}"
        + f", through {listed(term['through'])}" * bool(term["through"])
        + "."
        for term in terms[:_REASONS]
        if term["shared"] and term["prototype"] is not None
    ]
    findings.append(f"The score is {explanation.score:z.{digits}f}.")
    return View(findings, sections, frame=explanation.rows.copy)


def term_name(term: Mapping[Any, Any]) -> str:
    if term["prototype"] is None:
        return _OTHER_TERMS[term["kind"]]
    return f"{term['name']} ({term['kind'].removeprefix('item ')} {term['prototype']})"


def explanations(model: Recommender, users: Sequence[str]) -> list[Section]:
    """Of each user's first recommendation."""
    sections: list[Section] = []
    for best in model.recommend(users).query("rank == 1").to_dict("records"):
        findings, (first, *others), *_ = view(model.explain(best["user"], best["item"]))
        title = f"Why user {best['user']} gets {best.get('title') or best['item']}"
        sections += first._replace(title=title, text=" ".join([*findings, first.text])), *others
    return sections


def prototype_table(prototypes: pd.DataFrame) -> Grid:
    """For rows of `Recommender.prototypes`."""
    rows = [
        (
            term_name(row),
            "; ".join(item_names(row)[:_ITEMS_PER_TERM]),
            ", ".join(row["groups"]),
            ", ".join(row["listeners"]),
            "" if row["size"] is None else f"{row['size']:,}",
        )
        for row in prototypes.to_dict("records")
    ]
    return Grid(("Prototype", "Typical items", "Their groups", "Their listeners", "Items"), rows, 4)


def gallery(model: Recommender) -> list[Section]:
    prototypes = model.prototypes()
    if prototypes.empty or (prototypes["kind"] == "factor").sum() > _MOST_FACTORS:
        return []
    shown = prototypes.sort_values("demand", ascending=False, kind="stable")[:_IN_GALLERY]
    text = (
        f"Every score is a sum over {len(prototypes):,} patterns, which the model learned. These "
        "have the most popular typical items. `protomf prototypes` lists them all."
    )
    return [Section("Prototypes", text, prototype_table(shown))]


def prototype_health(health: pd.DataFrame) -> list[Section]:
    if health.empty:
        return []
    rows = [
        [
            f"{row['kind'].capitalize()} {row['prototype']}",
            ", ".join(f"{g['group']} {g['share']:.0%} (×{g['lift']:.1f})" for g in row["serves"]),
            "unused" if row["unused"] else f"{row['share']:.1%}",
            f"{row['closest']} ({row['cosine']:.2f})" + ", collides" * row["collides"],
        ]
        for row in health.nlargest(_IN_GALLERY, "share").to_dict("records")
    ]
    text = (
        f"Of {len(health)} prototypes, {health['collides'].sum()} collide with another (a cosine "
        f"of {COLLIDING_COSINE} or more), and {health['unused'].sum()} are unused: the nearest of "
        "no user or item. A prototype serves those whose nearest it is; × compares a group's share "
        "among them with its share among all. The table has the most used."
    )
    header = "Prototype", "Serves", "Nearest of", "Closest other (cosine)"
    return [Section("Use of the prototypes", text, Grid(header, rows, 2, leading=()))]

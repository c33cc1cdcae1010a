"""How prototypes and explanations look."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from consistency_jax.common.grids import MOST_ROWS, Grid
from consistency_jax.common.views import Section, View, view

from ..recommender import Explanation, Recommender, item_names, term_name
from ..serving.diagnostics import COLLIDING_COSINE
from .charts import contributions_chart

_ITEMS_PER_TERM = 2
# Wider vectors, such as the exported scores of EASE, have no patterns that one could read through.
_MOST_PROTOTYPES = 1024
_TERMS = "These add up to the score. The last column leaves out what any user or item would get."


@view.register
def _(explanation: Explanation) -> View:
    # Enough digits to tell the parts of a small score apart.
    digits = int(np.clip(2 - np.floor(np.log10(abs(explanation.score) or 1)), 2, 6))
    terms, signed = explanation.rows.to_dict("records"), f"{{:+z.{digits}f}}".format
    rows = [
        (
            term_name(term),
            ", ".join(item_names(term)[:_ITEMS_PER_TERM] or term["groups"]),
            signed(term["contribution"]),
            signed(term["specific"]),
        )
        for term in terms
    ]
    header = "Term", "Like", "Adds", "Adds beyond the average"
    sections = [Section("By term", _TERMS, Grid(header, rows, 2))]
    reasons = [(term_name(term), term["specific"]) for term in terms]
    if explanation.because is not None:
        items = explanation.because.to_dict("records")
        reasons = [(item.get("title") or item["item"], item["contribution"]) for item in items]
        lines = [(n, signed(adds)) for n, adds in (("For any user", explanation.bias), *reasons)]
        text = "What each item of the user's history adds to the score."
        sections.insert(0, Section("By history", text, Grid(("Because of", "Adds"), lines)))
    chart = functools.partial(contributions_chart, reasons[:MOST_ROWS], explanation.score)
    sections[0] = sections[0]._replace(charts=[chart])
    finding = f"a score of {explanation.score:z.{digits}f}, and what adds up to it."
    return View([finding], sections, frame=explanation.rows.copy)


def explanations(model: Recommender, users: Sequence[str]) -> list[Section]:
    """Of each user's first recommendation."""
    return [
        section._replace(title=f"Why user {best['user']} gets {best.get('title') or best['item']}")
        for best in model.recommend(users, top=1).to_dict("records")
        for section in view(model.explain(best["user"], best["item"])).sections[:1]
    ]


def gallery(model: Recommender) -> list[Section]:
    prototypes = model.prototypes().sort_values("prototype", kind="stable").to_dict("records")
    if not 0 < len(prototypes) <= _MOST_PROTOTYPES:
        return []
    rows = [
        (term_name(row).capitalize(), "; ".join(item_names(row)), ", ".join(row["groups"]))
        for row in prototypes
    ]
    text = "Every score is a sum over these patterns, which the model learned."
    table = Grid(("Prototype", "Items that stand for it best", "Their commonest groups"), rows, 3)
    return [Section("Prototypes", text, table)]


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
        for row in health.to_dict("records")
    ]
    text = (
        f"Of {len(health)} prototypes, {health['collides'].sum()} collide with another (a cosine "
        f"of {COLLIDING_COSINE} or more), and {health['unused'].sum()} are unused: the nearest of "
        "no user or item. A prototype serves those whose nearest it is; × compares a group's share "
        "among them with its share among all."
    )
    header = "Prototype", "Serves", "Nearest of", "Closest other (cosine)"
    return [Section("Use of the prototypes", text, Grid(header, rows, 2, leading=()))]

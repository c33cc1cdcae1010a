"""The gallery of prototypes and the sample explanations of a run's page."""

from typing import Any

import numpy as np

from consistency_jax.common.page import Card, Section

from ..recommender import Explanation, Recommender, item_names, term_name

_SHOWN_PROTOTYPES, _SAMPLES, _REASONS, _ITEMS_PER_REASON = 9, 3, 3, 2
# Wider vectors, such as the exported scores of EASE, have no patterns that one could read through.
_MOST_PROTOTYPES = 1024


def gallery(model: Recommender) -> list[Section]:
    rows = model.prototypes().sort_values("prototype", kind="stable").to_dict("records")
    if not 0 < len(rows) <= _MOST_PROTOTYPES:
        return []
    cards = [Card(_name(row), ", ".join(row["groups"]), item_names(row)) for row in rows]
    text = (
        "Every score is a sum over these patterns, which the model learned. Each is shown by the "
        "items that stand for it best, and the commonest groups among those."
    )
    first, more = cards[:_SHOWN_PROTOTYPES], cards[_SHOWN_PROTOTYPES:]
    return [Section("Prototypes", text, cards=first, more_cards=more)]


def explanations(model: Recommender) -> Section:
    ids, cards = model.run.split.user_ids, []
    users = [ids[row] for row in np.random.default_rng(0).permutation(len(ids))[:_SAMPLES]]
    for best in model.recommend(users, top=1).to_dict("records"):
        score, rows = found = model.explain(best["user"], best["item"])
        title = best.get("title") or best["item"]
        style = f"+z.{decimals(score)}f"
        remark = f"For user {best['user']}, with a score of {score:{style[1:]}}"
        if found.because is not None:
            cards.append(Card(title, f"{remark}, by their history", _because(found, style)))
        leading = rows[rows["shared"] & (rows["kind"] != "history")][:_REASONS]
        if found.because is None or len(leading):
            rest = f"Everything else: {score - leading['specific'].sum():{style}}"
            reasons = (_reason(row, style) for row in leading.to_dict("records"))
            cards.append(Card(title, remark, [*reasons, rest]))
    text = (
        "The first recommendation of some users drawn at random, and what adds most to its score. "
        "A pattern is named if both the user and the item lean towards it, with what it adds "
        "beyond an average user or item."
    )
    return Section("Sample explanations", text, cards=cards)


def decimals(score: float) -> int:
    """Enough to tell the parts of a small score apart."""
    return int(np.clip(2 - np.floor(np.log10(abs(score) or 1)), 2, 6))


def _because(found: Explanation, style: str) -> list[str]:
    assert found.because is not None
    leading, rest = found.because[:_REASONS], found.because[_REASONS:]
    return [
        *(
            f"Because of {row.get('title') or row['item']}: {row['contribution']:{style}}"
            for row in leading.to_dict("records")
        ),
        f"The other {len(rest):,} items of the history: {rest['contribution'].sum():{style}}",
        f"For any user: {found.bias:{style}}",
    ]


def _reason(row: dict[Any, Any], style: str) -> str:
    like = " and ".join(item_names(row)[:_ITEMS_PER_REASON])
    about = f"like {like}" if like else f"for {', '.join(row['groups']) or 'no group'}"
    return f"{_name(row)}, {about}: {row['specific']:{style}}"


def _name(row: dict[Any, Any]) -> str:
    return term_name(row).capitalize()

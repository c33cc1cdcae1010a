"""The gallery of prototypes and the sample explanations of a run's page."""

from typing import Any

import numpy as np

from consistency_jax.common.page import Card, Section

from ..recommender import Recommender, item_names, term_name

_SHOWN_PROTOTYPES, _SAMPLES, _REASONS, _ITEMS_PER_REASON = 9, 3, 3, 2


def gallery(model: Recommender) -> Section:
    rows = model.prototypes().sort_values("prototype", kind="stable").to_dict("records")
    cards = [Card(_name(row), ", ".join(row["groups"]), item_names(row)) for row in rows]
    text = (
        "Every score is a sum over these patterns, which the model learned. Each is shown by the "
        "items that stand for it best, and the commonest groups among those."
    )
    return Section(
        "Prototypes", text, cards=cards[:_SHOWN_PROTOTYPES], more_cards=cards[_SHOWN_PROTOTYPES:]
    )


def explanations(model: Recommender) -> Section:
    ids, cards = model.run.split.user_ids, []
    users = [ids[row] for row in np.random.default_rng(0).permutation(len(ids))[:_SAMPLES]]
    for best in model.recommend(users, top=1).to_dict("records"):
        score, rows = model.explain(best["user"], best["item"])
        leading = rows[rows["shared"]][:_REASONS]
        reasons = list(map(_reason, leading.to_dict("records")))
        rest = f"Everything else: {score - leading['specific'].sum():+.2f}"
        remark = f"For user {best['user']}, with a score of {score:.2f}"
        cards.append(Card(best.get("title") or best["item"], remark, [*reasons, rest]))
    text = (
        "The first recommendation of some users drawn at random, and the patterns that both the "
        "user and the item lean towards, with what each adds beyond an average user or item."
    )
    return Section("Sample explanations", text, cards=cards)


def _reason(row: dict[Any, Any]) -> str:
    like = " and ".join(item_names(row)[:_ITEMS_PER_REASON])
    about = f"like {like}" if like else f"for {', '.join(row['groups']) or 'no group'}"
    return f"{_name(row)}, {about}: {row['specific']:+.2f}"


def _name(row: dict[Any, Any]) -> str:
    return term_name(row).capitalize()

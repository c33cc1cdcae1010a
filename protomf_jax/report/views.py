"""`view`, for every result of this package. Those of data and rankings are described here."""

from typing import Any

import numpy as np
import pandas as pd

from consistency_jax.common.errors import InputError
from consistency_jax.common.grids import Grid, listed
from consistency_jax.common.margins import figure
from consistency_jax.common.views import Section, View, view

from ..data.dataset import Dataset
from ..data.groups import Groups
from ..data.interactions import Interactions
from ..data.splits import PARTS, Split
from ..evaluation.comparison import Interval
from ..evaluation.rankings import Rankings
from . import comparisons, evaluations, examples, inclusion, runs, sweeps  # noqa: F401


@view.register
def _(log: Interactions) -> View:
    (users, items), times = log.matrix.shape, "with" if log.has_times else "without"
    finding = f"{users:,} users, {items:,} items, {log.matrix.nnz:,} interactions, {times} times."
    return View([finding], frame=lambda: _pairs(log, log.matrix))


@view.register
def _(data: Dataset) -> View:
    shown, sides = view(data.interactions), {"items": data.groups, "users": data.user_groups}
    grouped = [f"The {side} are in {view(g).findings[0]}" for side, g in sides.items() if g]
    return shown._replace(findings=[*shown.findings, *grouped])


@view.register
def _(split: Split) -> View:
    def frame() -> pd.DataFrame:
        parts = (_pairs(split, getattr(split, part)).assign(part=part) for part in PARTS)
        return pd.concat(parts, ignore_index=True)

    sizes = ", ".join(f"{getattr(split, part).nnz:,} {part}" for part in PARTS)
    return View([f"{runs.size(split)}; {split.kind}: {sizes}."], frame=frame)


@view.register
def _(groups: Groups) -> View:
    marked = {"under": groups.under, "over": groups.over}
    roles = {name: role for role, names in marked.items() for name in names}
    frame = pd.DataFrame({"group": groups.names, "role": map(roles.get, groups.names)})
    frame["members"] = groups.membership.sum(0)
    ordered = frame.sort_values(["role", "members"], ascending=False, kind="stable").fillna("")
    rows = [(name, role, f"{count:,}") for name, role, count in ordered.itertuples(index=False)]
    told = (f"; {role}-represented: {listed(names)}" for role, names in marked.items() if names)
    sections = [Section(table=Grid(("Group", "Role", "Members"), rows, 2))]
    return View([f"{len(rows):,} groups{''.join(told)}."], sections, frame=frame.copy)


@view.register
def _(interval: Interval) -> View:
    return View([figure(interval.value, interval.margin, ".4g")])


@view.register
def _(rankings: Rankings) -> View:
    def frame() -> pd.DataFrame:
        """Users and items are rows of the split. Ranks count from 1."""
        rows, places = np.nonzero(best >= 0)
        users = np.asarray(rankings.users)[rows]
        return pd.DataFrame({"user": users, "rank": places + 1, "item": best[rows, places]})

    if np.ndim(best := np.asarray(rankings.top_items)) != 2:
        raise InputError("These are several rankings. Take one of them with `jax.tree.map`.")
    lists = f"the best {best.shape[1]:,} items of {len(best):,} users"
    return View([f"{lists}, who have {rankings.held_out.sum():,} held-out items."], frame=frame)


def _pairs(data: Interactions | Split, matrix: Any) -> pd.DataFrame:
    users, items = matrix.tocoo().coords
    return pd.DataFrame(
        {"user": pd.Index(data.user_ids)[users], "item": pd.Index(data.item_ids)[items]}
    )

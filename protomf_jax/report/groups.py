"""Which groups matter most to a reader, and how their exposure compares with demand."""

import math
from collections.abc import Sequence

from consistency_jax.common.grids import MOST_ROWS, first_rows
from consistency_jax.common.margins import margin

from ..evaluation.fairness import GroupFigures
from ..evaluation.protocol import Evaluation
from ..evaluation.user_groups import UserGroupFigures

POOLS = {
    "under": "All under-represented",
    "over": "All over-represented",
    "no_group": "No group",
    "long_tail": "Least popular tenth",
}
FOLDED = (
    "A long table shows the groups that were marked, then the largest and those that fare worst."
)
Named = list[tuple[str, GroupFigures]]


def ratio(group: GroupFigures) -> tuple[float, float]:
    """Exposure ÷ demand, and its standard error. Demand is a count, so it adds no error."""
    if not group.demand > 0:
        return math.nan, math.nan
    return group.exposure / group.demand, group.exposure_stderr / group.demand


def share_style(group: GroupFigures) -> str:
    """A small culture's share would round to nothing at one decimal."""
    return ".2%" if group.demand < 0.01 else ".1%"


def worst_first(groups: Sequence[GroupFigures]) -> list[int]:
    """The places of the measurable groups, by the top of their ratio's interval."""
    tops = {n: ratio(g)[0] + margin(ratio(g)[1]) for n, g in enumerate(groups) if not g.too_small}
    return sorted((n for n in tops if not math.isnan(tops[n])), key=tops.__getitem__)


def named(own: Evaluation) -> tuple[Named, list[int]]:
    """The groups, marked ones first, then the pools; and the places of those that matter most."""
    groups = sorted(own.groups, key=lambda g: (g.role is None, g.role == "over", -g.demand))
    rows = [(name(group), group) for group in groups]
    rows += [(POOLS.get(key, key), pool) for key, pool in own.pooled.items()]
    largest = sorted(range(len(groups)), key=lambda place: -groups[place].demand)
    leading = _leading(groups, largest, worst_first(groups))
    return rows, [*sorted(leading), *range(len(groups), len(rows))]


def listeners(own: Evaluation) -> tuple[list[UserGroupFigures], list[int]]:
    """The groups of users, largest first, and the places of those that matter most."""
    groups = sorted(own.user_groups, key=lambda group: -group.users)
    measured = [place for place, group in enumerate(groups) if not group.too_small]
    worst = sorted(measured, key=lambda place: groups[place].full.ndcg)
    largest = [n for n, group in enumerate(groups) if group.role or n in measured or not measured]
    return groups, sorted(_leading(groups, largest, worst))


def name(group: GroupFigures | UserGroupFigures) -> str:
    return (group.group or POOLS["no_group"]) + (f" ({group.role})" if group.role else "")


def _leading(
    groups: Sequence[GroupFigures | UserGroupFigures], largest: Sequence[int], worst: Sequence[int]
) -> list[int]:
    # Folding away a row or two would save nothing.
    if len(groups) <= MOST_ROWS + 2:
        return list(range(len(groups)))
    marked = ([n for n in largest if groups[n].role == role] for role in ("under", "over"))
    return first_rows([*first_rows(*marked, most=MOST_ROWS - 2), *first_rows(worst, largest)])

"""What each step of the inclusion dial costs in accuracy and gives in exposure."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress
from consistency_jax.common.results import TypesetResult, acts_as

from .evaluation.comparison import interval
from .evaluation.protocol import Evaluation
from .inclusion.targets import Targets
from .run import Run, inclusion_targets

STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)
_FIGURES = {"ndcg": "full_ndcg@10", "exposure": "under_exposure", "hit_rate": "under_hr@10"}


@acts_as(TypesetResult)
class Frontier(NamedTuple):
    rows: pd.DataFrame
    """For each `inclusion`: full `ndcg` at 10, and the pool's `exposure`, `hit_rate` and distinct
    items `shown`. The first three have a 95% `_margin` over users and seeds, and a paired
    `_change` from inclusion 0 with a margin of its own."""
    groups: pd.DataFrame
    """For each `inclusion` and `group`: its `target` at 1, `exposure`, `hit_rate` and `shown`."""
    pool: tuple[str, ...]
    """The groups with floors; else those marked as under-represented; else those to be lifted."""
    target: float
    """The sum of the pool's targets; NaN if its groups overlap, or one has none."""


def frontier(
    runs: Sequence[Run],
    strengths: Sequence[float] = STRENGTHS,
    *,
    target: str | Mapping[str, float] | None = None,
    by: str | None = None,
    floors: str | Sequence[str] | Mapping[str, float | None] | None = None,
    ungrouped: str | None = None,
    part: str = "test",
    progress: Progress | None = None,
) -> Frontier:
    """Turn the dial on trained runs, which are the seeds of one model on one split."""
    if not runs or len({run.seed for run in runs}) < len(runs):
        raise InputError("A frontier needs one run or more, each with a seed of its own.")
    aims: dict[str, Any] = {"target": target, "by": by, "floors": floors, "ungrouped": ungrouped}
    plain = [run.with_inclusion(0, **aims) for run in runs]
    full = runs[0].aims.turned(1, **aims)
    aims = {name: getattr(full, f"inclusion_{name}") for name in aims}
    if len({(run.recipe, run.split.fingerprint(), run.split_seed) for run in plain}) > 1:
        raise InputError("The runs of a frontier must share their data, split and settings.")
    first, strengths = plain[0], sorted({0.0, *map(float, strengths)})
    first.check_testable()
    for strength in strengths:
        dataclasses.replace(full, inclusion=strength)
    targets = inclusion_targets(first.split, first.groups, full)
    assert targets is not None
    if targets.among_grouped is not None:
        exposure = np.mean([run.evaluate(part).pooled["no_group"].exposure for run in plain])
        targets = dataclasses.replace(targets, shares=targets.beside(float(exposure)))
    groups = targets.groups
    if targets.protected is None:
        pool = groups.under or _below_target(first, targets)
    else:
        pool = tuple(groups.names[group] for group in np.flatnonzero(np.isfinite(targets.shares)))
    groups = dataclasses.replace(groups, under=pool, over=())

    found: dict[float, list[Evaluation]] = {strength: [] for strength in strengths}
    for number, (run, strength) in enumerate(((r, s) for r in plain for s in strengths), 1):
        turned = run.with_inclusion(strength, **aims)
        turned = dataclasses.replace(turned, groups=groups, user_groups=None)
        found[strength].append(turned.evaluate(part))
        if progress:
            progress(number, len(plain) * len(strengths))

    in_pool = np.isin(groups.names, pool)
    overlaps = groups.membership[:, in_pool].sum(1).max() > 1
    return Frontier(
        pd.DataFrame({"inclusion": s} | _pooled(own, found[0]) for s, own in found.items()),
        pd.concat([_by_group(s, own, targets) for s, own in found.items()], ignore_index=True),
        pool,
        np.nan if overlaps else float(targets.shares[in_pool].sum()),
    )


def _below_target(run: Run, targets: Targets) -> tuple[str, ...]:
    # An export may lack a validation part. Exposure does not read the held-out items.
    part = "validation" if run.split.validation.nnz else "test"
    found = dataclasses.replace(run, groups=targets.groups, user_groups=None).evaluate(part)
    aimed = [
        (g, share) for g, share in zip(found.groups, targets.shares, strict=True) if share == share
    ]
    if not aimed:
        raise InputError(f"With {run.split.train.nnz:,} pairs, every group is too small.")
    return tuple(g.group for g, share in aimed if g.exposure < share) or (aimed[0][0].group,)


def _pooled(own: list[Evaluation], baseline: list[Evaluation]) -> dict[str, float]:
    row = {}
    for name, figure in _FIGURES.items():
        values, base = (
            np.stack([e.figure_by_user(figure) for e in arm]) for arm in (own, baseline)
        )
        trials = own[0].trials(figure)
        row[name], row[f"{name}_margin"] = interval(values, trials=trials)
        change = (0.0, 0.0) if own is baseline else interval(values - base, trials=trials)
        row[f"{name}_change"], row[f"{name}_change_margin"] = change
    return row | {"shown": float(np.mean([e.pooled["under"].shown for e in own]))}


def _by_group(strength: float, own: list[Evaluation], targets: Targets) -> pd.DataFrame:
    names = ["exposure", "exposure_stderr", "hit_rate", "shown"]
    means = np.mean([[[getattr(g, n) for n in names] for g in e.groups] for e in own], 0)
    labels = {"inclusion": strength, "group": targets.groups.names, "target": targets.shares}
    small = {"too_small": [group.too_small for group in own[0].groups]}
    return pd.DataFrame(labels | dict(zip(names, means.T, strict=True)) | small)

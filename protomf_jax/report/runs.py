"""How a run looks, and its evaluation: what `train`, `evaluate`, `update` and `report` say."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from consistency_jax.common.cli.terminal import records
from consistency_jax.common.grids import listed
from consistency_jax.common.margins import rate
from consistency_jax.common.progress import Progress
from consistency_jax.common.views import Section, View, view
from consistency_jax.measure.estimate import mean_and_stderr

from ..data.interactions import BY_DATE
from ..data.splits import GIVEN, LEAVE_ONE_OUT, PARTS, Split
from ..evaluation.comparison import Interval, interval
from ..evaluation.metrics import recall
from ..evaluation.protocol import Evaluation, evaluate_model
from ..recommender import Recommender
from ..run import Run
from ..serving.new_items import new_items
from ..training.baselines import TUNED
from .charts import learning_curve
from .inclusion import Effect, effects_view

_SPLITS = {
    "by time": "each user's last two items are held out",
    "random": "no times were read, so two of each user's items are held out at random",
    "random share": "of each user's items",
    "point in time": "events from a date on are the test part, and a window before it validates",
    "given": "by the files",
    "none": "everything trains",
}
# The runs of earlier releases have only the sampled figure.
_CURVES = {
    "validation_ndcg": "validation NDCG@10",
    "validation_sampled_ndcg": "sampled validation NDCG@10",
    "loss": "training loss",
}


class RunFigures(NamedTuple):
    run: Run
    parts: dict[str, Evaluation]
    """Of `validation` and `test`, if they hold anything."""
    new_items: dict[str, Any] | None
    effects: list[Effect] | None
    cost: Interval | None
    """The change that inclusion makes in the test part's NDCG@10."""

    def as_dicts(self) -> dict[str, Any]:
        """The parts. Training recorded a validation window before the model learnt from it."""
        recorded = {n: v for n, v in self.run.recorded.items() if n in PARTS}
        return recorded | {part: evaluation.to_dict() for part, evaluation in self.parts.items()}


def scored_share(run: Run) -> float | None:
    """Under a split by date, how much of the later pairs has a known user and a known item."""
    later = run.recorded.get("later_pairs")
    return run.split.test.nnz / later if later else None


def measure(run: Run, cutoffs: list[int] | None, progress: Progress | None) -> RunFigures:
    groups = {"groups": run.groups, "user_groups": run.user_groups}
    shared: dict[str, Any] = {"cutoffs": cutoffs, "progress": progress, **groups}
    effects, cost = None, None
    shared["searches"] = None if run.inclusion or run.model() is not run.plain_model() else {}
    parts = {
        part: evaluate_model(run.model(part), run.split, part=part, seed=run.split_seed, **shared)
        for part in run.parts
    }
    if run.inclusion:
        effects = records(run.inclusion_effects(progress=progress))
    if run.inclusion and parts:
        plain = dataclasses.replace(run, inclusion=None).evaluate(progress=progress)
        after, before = (e.by_user["full_ndcg@10"] for e in (parts["test"], plain))
        cost = interval(after - before, trials=len(after))
    return RunFigures(run, parts, _new_items(run) if parts else None, effects, cost)


@view.register
def _(figures: RunFigures) -> View:
    run, test = figures.run, figures.parts.get("test")
    shown = view(test) if test else View([_untested(run)])
    if test and run.split.kind == BY_DATE:
        first, *others = shown.findings
        shown = shown._replace(findings=[_scored_share(run), first, *_newcomers(run), *others])
    facts = Section("Data and training", " ".join(_facts(figures)))
    if not (run.inclusion and figures.effects):
        return shown._replace(sections=[*shown.sections, facts])
    plain_ndcg = test.full.ndcg - figures.cost.value if test and figures.cost else 0
    effects = effects_view(run.inclusion, figures.effects, plain_ndcg, figures.cost)
    sections = [*effects.sections[:1], *shown.sections, *effects.sections[1:], facts]
    return View([*effects.findings, *shown.findings], sections, shown.notes)


@view.register
def _(run: Run) -> View:
    findings = [f"{listed([run.name])} on {size(run.split)}; seed {run.seed}.", *_kept(run)]
    history = pd.DataFrame(run.history)
    curves = [name for name in _CURVES if name in history and history[name].notna().all()]
    kept = history[history["epoch"] == run.best_epoch] if curves else history[:0]
    if run.is_refitted:
        findings.append(_untested(run))
    elif len(kept):
        findings.append(f"Its {_CURVES[curves[0]]} is {kept[curves[0]].iloc[0]:.4f}.")
    if run.inclusion:
        findings.append(f"Inclusion is {run.aims.inclusion:g}.")
    step = "Setting tried" if run.name in TUNED else "Pass over the data"
    charts = [
        functools.partial(learning_curve, history[["epoch", n]], run.best_epoch, step, _CURVES[n])
        for n in curves
    ]
    return View(findings, [Section(charts=charts)] if charts else [], frame=history.copy)


view.register(Recommender, lambda model: view(model.run))


def size(split: Split) -> str:
    users, items = split.train.shape
    return f"{users:,} users, {items:,} items, {split.interactions:,} interactions"


def split_name(split: Split) -> str:
    order = "random" if split.train_age is None else "by time"
    return order if split.kind == LEAVE_ONE_OUT else split.kind


def _facts(figures: RunFigures) -> list[str]:
    run, split, name = figures.run, figures.run.split, split_name(figures.run.split)
    sizes = ", ".join(f"{getattr(split, part).nnz:,} {part}" for part in PARTS)
    facts = [f"{size(split)}.", f"Split: {name} ({_SPLITS[name]}); {sizes}."]
    if ungrouped := run.groups and run.groups.items_without_group:
        facts.append(f"Items without a group: {ungrouped:,} of {len(split.item_ids):,}.")
    if (test := figures.parts.get("test")) and (untested := len(split.user_ids) - test.full.users):
        facts.append(f"Users without a test item: {untested:,}.")
    if run.is_updated and split.kind != GIVEN:
        facts.append("An update trains its users' held-out pairs; a test file tests them again.")
    facts += _kept(run)
    if validation := figures.as_dicts().get("validation"):
        ndcg = f"{validation['full']['ndcg@10']:.4f}"
        facts.append(f"Validation NDCG@10 is {ndcg}; it serves only to choose between models.")
    if new := figures.new_items:
        figure = rate(new["recall@20"], new["recall@20_stderr"], new["users"])
        among = f"Items with no history, ranked among their {new['items']:,}"
        facts.append(f"{among}: Recall@20 {figure} for {new['users']:,} users.")
    return facts


def _scored_share(run: Run) -> str:
    if (share := scored_share(run)) is None:
        return "Only the pairs of known users and known items are scored."
    return (
        f"The test scores {share:.1%} of the {run.recorded['later_pairs']:,} new pairs after the "
        "date. The others have a user or an item that the model does not know."
    )


def _newcomers(run: Run) -> list[str]:
    if not (new := run.recorded.get("new_users")) or not new["users"]:
        return []
    ndcg = rate(new["ndcg@10"], new["ndcg@10_stderr"] or np.nan, new["users"], ".4f")
    return [
        f"For new users, given their first {new['first_events']} items, NDCG@10 is {ndcg}; "
        f"{new['users']:,} of the {new['all_users']:,} had more than that."
    ]


def _kept(run: Run) -> list[str]:
    if run.name in TUNED and run.config:
        settings = ", ".join(f"{name} {getattr(run.config, name):g}" for name in TUNED[run.name])
        return [f"Kept {settings} ({len(run.history)} tried)."]
    return [f"Kept epoch {run.best_epoch} of {len(run.history)}."] if run.history else []


def _untested(run: Run) -> str:
    how = "Since its update the model trains" if run.is_updated else "The model was refitted"
    return f"{how} on all the data, so nothing is left to test it on, and this gives no accuracy."


def _new_items(run: Run) -> dict[str, Any] | None:
    if run.features is None or (rankings := run.new_item_rankings(depth=20)) is None:
        return None
    recalls = np.asarray(recall(rankings, cutoff=20))
    mean, stderr = np.nan_to_num(mean_and_stderr(recalls)).tolist()
    items = int(new_items(run.features, run.split).sum())
    return {"items": items, "users": len(recalls), "recall@20": mean, "recall@20_stderr": stderr}

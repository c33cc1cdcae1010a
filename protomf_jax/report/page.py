"""Put a run's page together."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from consistency_jax.common.files import write_files
from consistency_jax.common.grids import Grid
from consistency_jax.common.page import render
from consistency_jax.common.progress import Progress
from consistency_jax.common.views import Section, View

from ..evaluation.comparison import interval
from ..evaluation.protocol import Evaluation, evaluate
from ..frontiers import frontier
from ..recommender import Recommender
from ..run import Run
from . import examples
from .runs import measure
from .views import view

# Beyond this, each full ranking takes long enough to leave to `protomf frontier`.
_MOST_SCORES = 2 * 10**9
_NO_AIM = "Asked for: accurate top-10 lists. No group was promised a share, so that cost nothing."
_LEARNING = (
    "The model is kept from the step that ranked the validation items best. Those are held out "
    "too, and are not the test items. A refitted run shows the training that chose that step."
)


def save_report(
    run: Run,
    path: str | Path,
    *,
    users: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Write one HTML page that needs no network.

    It names no user, except that it explains the first recommendation of each of `users`.
    """
    path, model = Path(path), Recommender(run)
    explanations = examples.explanations(model, users) if len(users) else []
    shown = view(figures := measure(run, None, progress))
    findings, test = list(shown.findings), figures.parts.get("test")
    if not run.inclusion:
        findings[:1] = _NO_AIM, f"Reached: {findings[0][0].lower()}{findings[0][1:]}"
    if test:
        findings.append(_against_popularity(run, test))
    sections = [
        *shown.sections,
        *_other_strengths(run),
        *explanations,
        *examples.gallery(model),
        *examples.prototype_health(model.diagnose_prototypes()),
        *(Section("Learning curves", _LEARNING, charts=s.charts) for s in view(run).sections),
        _provenance(run),
    ]
    source = f" on {run.sources[0]['file']}" if run.sources else ""
    page = render(f"Recommender report: {run.name}{source}", View(findings, sections, shown.notes))
    write_files(path.parent, {path.name: page}, overwrite=overwrite)


def _against_popularity(run: Run, test: Evaluation) -> str:
    vectors = np.ones((len(run.split.user_ids), 1)), run.split.demand()[:, None]
    popular = evaluate(*vectors, run.split, seed=run.split_seed)
    leads = test.by_user["full_hr@10"] - popular.by_user["full_hr@10"]
    lead, margin = interval(leads, trials=len(leads))
    verdict = "beats" if lead > margin else "trails" if lead < -margin else "does not clearly beat"
    return (
        f"The model {verdict} a list of the most popular items, which has a held-out item for "
        f"{popular.full.hit_rate:.1%} of users."
    )


def _other_strengths(run: Run) -> Sequence[Section]:
    if not run.inclusion or all(row["target"] is None for row in run.inclusion.rows):
        return []
    if run.is_refitted or np.prod(run.split.train.shape) > _MOST_SCORES:
        return []
    if run.groups and run.groups.names != getattr(run.inclusion.groups, "names", ()):
        run = dataclasses.replace(run, groups=run.inclusion.groups)
    return view(frontier([run], [0.5, 1.0, run.aims.inclusion])).sections


def _provenance(run: Run) -> Section:
    facts = {"seed": run.seed, "split seed": run.split_seed, "data": run.split.fingerprint()}
    dropped = {f"rows left out: {why}": count for why, count in run.dropped.items() if count}
    settings = dataclasses.asdict(run.config or run.aims)
    known = facts | dropped | dict(run.versions) | settings | dict(run.custom)
    rows = [[name, str(value)] for name, value in known.items() if value is not None]
    text = "This is one training run. Its margins cover the draw of users, and not other seeds."
    return Section("Settings and versions", text, Grid(("Name", "Value"), rows, 2, leading=()))

"""Put a run's page together."""

import dataclasses
from pathlib import Path

import numpy as np

from consistency_jax.common.files import staged
from consistency_jax.common.grids import Grid
from consistency_jax.common.page import Section, render
from consistency_jax.common.progress import Progress

from ..evaluation.protocol import evaluate
from ..recommender import Recommender
from ..run import Run
from . import charts, examples, figures, inclusion

_REFITTED = (
    "This model was trained on all the data, to be served. Nothing is left to test it on, so this "
    "page gives no accuracy. The same training without the refit has those figures."
)
_POPULARITY = (
    "Where items land, on average, when the whole catalogue is ranked for a user. "
    "The steeper the line, the more the model follows popularity."
)
_CHOOSING = (
    "These are of the earlier training, with items held out, that chose the number of passes."
)
_LEARNING = (
    "The loss should fall. The model is kept from the pass that ranked the validation items best; "
    "those are hidden too, and are not the test items."
)


def save_report(
    run: Run, path: str | Path, *, overwrite: bool = False, progress: Progress | None = None
) -> None:
    """Write one HTML page that needs no network."""
    path, model, split = Path(path), Recommender(run), run.split
    findings, sections = [_REFITTED], []
    if not run.is_refitted:
        own = run.evaluate(progress=progress)
        vectors = np.ones((len(split.user_ids), 1)), split.train.sum(0)[:, None]
        popular = evaluate(*vectors, split, seed=run.split_seed)
        findings = figures.findings(own, popular, len(split.item_ids))
        sections = [
            figures.accuracy(own, popular),
            figures.exposure(own),
            *figures.listeners(own),
        ]
    sections += [
        *inclusion.dial(run),
        Section("Rank against popularity", _POPULARITY, [charts.rank_against_popularity(run)]),
        examples.explanations(model),
        *examples.gallery(model),
        *inclusion.prototype_health(model.diagnose_prototypes()),
    ]
    if run.history and run.config and not run.config.is_baseline:
        text = _CHOOSING if run.is_refitted else _LEARNING
        sections.append(Section("Learning curves", text, charts.learning_curves(run)))
    sections.append(_provenance(run))
    source = f" on {run.sources[0]['file']}" if run.sources else ""
    page = render(f"Recommender report: {run.name}{source}", findings, sections)
    with staged(path.parent, [path.name], overwrite=overwrite) as scratch:
        (scratch / path.name).write_bytes(page)


def _provenance(run: Run) -> Section:
    split = run.split
    text = (
        f"{split.interactions:,} interactions of {len(split.user_ids):,} users with "
        f"{len(split.item_ids):,} items; split: {split.kind}. This is one training run, and "
        "another seed would give slightly different figures."
    )
    facts = {
        "seed": run.seed,
        "split seed": run.split_seed,
        "data fingerprint": split.fingerprint(),
    }
    dropped = {f"rows left out: {why}": count for why, count in run.dropped.items() if count}
    settings = dataclasses.asdict(run.config or run.aims)
    known = facts | dropped | dict(run.versions) | settings | dict(run.custom)
    rows = [[name, str(value)] for name, value in known.items() if value is not None]
    table = Grid(("Name", "Value"), rows, 2, "Settings and versions")
    return Section("How it was made", text, table=table)

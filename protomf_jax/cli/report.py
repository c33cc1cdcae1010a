"""A model's figures, as JSON or as tables."""

import dataclasses
import time
from typing import TYPE_CHECKING, Any

from consistency_jax.common.cli.options import parse_counts
from consistency_jax.common.cli.sources import show_sources
from consistency_jax.common.cli.terminal import progress_bar, show_json, show_view

if TYPE_CHECKING:
    from ..run import Run

_OF_THE_TEST_PART: dict[str, Any] = {
    "groups": [],
    "pooled": {},
    "bands": [],
    "user_groups": [],
    "mix": None,
    "lists": None,
}
_OF_EACH_PART = ("full", "sampled", "lists")


def parse_cutoffs(text: str | None) -> list[int] | None:
    from ..evaluation.protocol import checked_cutoffs

    return None if text is None else checked_cutoffs(parse_counts(text, "--cutoffs"))


def report(
    run: "Run",
    start: float,
    cutoffs: list[int] | None,
    *,
    as_json: bool,
    all_rows: bool = False,
    **further: Any,
) -> None:
    """Evaluate a model and print the result. `start` is when the command's work began."""
    from ..report.runs import measure, scored_share
    from ..report.views import view

    with progress_bar("users evaluated") as progress:
        figures = measure(run, cutoffs, progress)
    if not as_json:
        show_view(view(figures), all_rows=all_rows)
        show_sources(list(run.sources), dict(run.dropped))
        return
    parts = figures.as_dicts()
    show_json(
        {"data": _data(run), **_training(run), "split_seed": run.split_seed}
        | {"validation": None, "test": None}
        | {part: {name: parts[part][name] for name in _OF_EACH_PART} for part in parts}
        | {name: parts.get("test", _OF_THE_TEST_PART)[name] for name in _OF_THE_TEST_PART}
        | {"inclusion_effects": figures.effects, "new_items": figures.new_items}
        | {"scored_share": scored_share(run), "new_users": run.recorded.get("new_users")}
        | {**further, "seconds": time.perf_counter() - start}
    )


def _training(run: "Run") -> dict[str, Any]:
    added = {"custom": dict(run.custom), "inclusion": run.inclusion and list(run.inclusion.rows)}
    if run.config is None:
        return added
    return added | {
        "config": dataclasses.asdict(run.config),
        "seed": run.seed,
        "epochs": len(run.history),
        "best_epoch": run.best_epoch,
        "refit": run.is_refitted,
        "versions": dict(run.versions),
    }


def _data(run: "Run") -> dict[str, Any]:
    from ..data.splits import PARTS
    from ..report.runs import split_name

    split, groups = run.split, run.groups
    return {
        "users": len(split.user_ids),
        "items": len(split.item_ids),
        "interactions": split.interactions,
        "items_without_group": groups.items_without_group if groups else None,
        "split": split_name(split),
        "parts": {part: int(getattr(split, part).nnz) for part in PARTS},
        "dropped": dict(run.dropped),
        "sources": run.sources,
        "fingerprint": split.fingerprint(),
    }

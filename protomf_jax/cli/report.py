"""A model's figures, as JSON or as tables."""

import dataclasses
import time
from typing import TYPE_CHECKING, Any

from consistency_jax.common.cli.options import parse_counts
from consistency_jax.common.cli.sources import show_sources
from consistency_jax.common.cli.terminal import (
    progress_bar,
    records,
    show,
    show_grid,
    show_json,
    show_table,
)
from consistency_jax.common.grids import Grid
from consistency_jax.common.margins import MEANING, estimated

if TYPE_CHECKING:
    from ..evaluation.protocol import Evaluation
    from ..run import Run

# Parts whose users hold out counts of items that differ by more than this are not comparable.
_LIKE_COUNTS = 0.1
_NO_GROUPS: dict[str, Any] = {
    "groups": [],
    "pooled": {},
    "bands": [],
    "user_groups": [],
    "mix": None,
    "lists": None,
}
_OF_A_PART = ("sampled", "full", "lists")
_LISTS = {"coverage": 3, "gini": 3, "novelty": 2, "mean_popularity": 1}
_MIX = {"gap": "Mix gap", "local": "Local in top 10", "local_history": "Local in history"}
_SPLITS = {
    "by time": "each user's last two items are held out",
    "random": "no times were read; --time-column names their column",
    "random share": "of each user's items",
    "point in time": "later events are the test part",
    "given": "by the files",
    "none": "everything trains",
}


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
    from ..data.splits import GIVEN
    from ..evaluation.protocol import evaluate_model

    model = run.model()
    searches: dict = {}
    with progress_bar("users evaluated") as progress:
        found = {
            part: evaluate_model(
                model,
                run.split,
                groups=run.groups,
                user_groups=run.user_groups,
                cutoffs=cutoffs,
                part=part,
                seed=run.split_seed,
                progress=progress,
                searches=searches,
            )
            for part in ("validation", "test")
            if getattr(run.split, part).nnz
        }
        effects = records(run.inclusion_effects(progress=progress)) if run.inclusion else None
    parts = {part: own.to_dict() for part, own in found.items()}
    accuracy = {part: {r: own[r] for r in _OF_A_PART} for part, own in parts.items()}
    result = {
        "data": _data(run),
        **_training(run),
        "split_seed": run.split_seed,
        **{"validation": None, "test": None} | accuracy,
        **{name: parts["test"][name] if parts else empty for name, empty in _NO_GROUPS.items()},
        "inclusion_effects": effects,
        "new_items": _new_items(run) if parts else None,
        **further,
        "seconds": time.perf_counter() - start,
    }
    if as_json:
        show_json(result)
    elif not parts:
        _show_data(result)
        how = "Since its update the model trains" if run.is_updated else "The model was refitted"
        show(f"{how} on all the data, so it has no validation or test figure.")
    else:
        _show_figures(result, found["test"], all_rows)
    if run.is_updated and not as_json and run.split.kind != GIVEN:
        show("An update trains its users' held-out pairs. `update --test-file` tests them again.")
    if effects and not as_json:
        _show_effects(effects, all_rows)


def _show_figures(result: dict[str, Any], test: "Evaluation", all_rows: bool) -> None:
    from ..report.figures import accuracy_finding, fairness_finding

    for line in (accuracy_finding(test), fairness_finding(test), ""):
        show(line)
    _show_data(result)
    _show_parts(result)
    if new := result["new_items"]:
        show(
            f"Items with no history, ranked among their {new['items']:,}: Recall@20 "
            f"{_figure(new, 'recall@20')} for {new['users']:,} users"
        )
    lists = (f"{n.replace('_', ' ')} {_figure(result['lists'], n, d)}" for n, d in _LISTS.items())
    show(f"The test part's top-10 lists: {'; '.join(lists)}")
    aimed = [row["group"] for row in result.get("inclusion") or ()]
    tables = _groups(test, aimed == [band.group for band in test.bands]), _user_groups(test)
    for table in tables:
        if table.rows:
            show_grid(table, all_rows=all_rows)
    _show_mix(result["mix"])
    if any(row[0].endswith(" *") for t in tables for row in (t if all_rows else t.folded()).rows):
        show("* Too small to measure: under 30 held-out items, or users.")
    if "Mean rank" in tables[0].filled().header:
        show("A mean rank below 49.5 is favoured.")
    show(f"{MEANING} Groups are measured on the test part.")


def _show_effects(rows: list[dict[str, Any]], all_rows: bool) -> None:
    from ..report.effects import LEGEND, effects_table, gains_and_payments

    show(gains_and_payments(rows))
    show_grid(effects_table(rows), all_rows=all_rows)
    show(LEGEND)


def _new_items(run: "Run") -> dict[str, Any] | None:
    from ..evaluation.metrics import recall
    from ..serving.new_items import new_items

    if run.features is None or (ranked := run.new_item_rankings(depth=20)) is None:
        return None
    recalls = recall(ranked, cutoff=20)
    return {
        "items": int(new_items(run.features, run.split).sum()),
        "users": len(recalls),
        "recall@20": float(recalls.mean()),
        "recall@20_stderr": float(recalls.std() / max(len(recalls) - 1, 1) ** 0.5),
    }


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
    from ..data.splits import LEAVE_ONE_OUT, PARTS

    split, groups = run.split, run.groups
    order = "random" if split.train_age is None else "by time"
    return {
        "users": len(split.user_ids),
        "items": len(split.item_ids),
        "interactions": split.interactions,
        "items_without_group": groups.items_without_group if groups else None,
        "split": order if split.kind == LEAVE_ONE_OUT else split.kind,
        "parts": {part: int(getattr(split, part).nnz) for part in PARTS},
        "dropped": dict(run.dropped),
        "sources": run.sources,
        "fingerprint": split.fingerprint(),
    }


def _show_data(result: dict[str, Any]) -> None:
    from ..training.baselines import TUNED

    data = result["data"]
    show_sources(data["sources"], data["dropped"])
    show(f"{data['users']:,} users, {data['items']:,} items, {data['interactions']:,} interactions")
    sizes = ", ".join(f"{count:,} {part}" for part, count in data["parts"].items())
    show(f"Split: {data['split']} ({_SPLITS[data['split']]}); {sizes}")
    if ungrouped := data["items_without_group"]:
        show(f"Items without a group: {ungrouped:,} of {data['items']:,}")
    if result["test"] and (untested := data["users"] - result["test"]["full"]["users"]):
        show(f"Users without a test item: {untested:,}")
    if (config := result.get("config")) and config["model"] in TUNED:
        kept = ", ".join(f"{name} {config[name]:g}" for name in TUNED[config["model"]])
        show(f"Kept {kept} ({result['epochs']} tried); {result['seconds']:.1f} s")
    elif "best_epoch" in result:
        show(f"Kept epoch {result['best_epoch']} of {result['epochs']}; {result['seconds']:.1f} s")


def _show_parts(result: dict[str, Any]) -> None:
    """More held-out items give more hits, so such parts do not share a table."""
    parts = {part: result[part] for part in ("validation", "test") if result[part]}
    each = {
        p: result["data"]["parts"][p] / max(own["full"]["users"], 1) for p, own in parts.items()
    }
    is_apart = max(each.values()) > (1 + _LIKE_COUNTS) * min(each.values())
    _show_accuracy({"test": parts["test"]} if is_apart else parts)
    if skipped := parts["test"]["full"]["users"] - parts["test"]["sampled"]["users"]:
        show(f"Users left out of sampled figures, having under 99 untouched items: {skipped:,}")
    if is_apart:
        show(
            f"Validation holds out {each['validation']:.1f} items a user and the test "
            f"{each['test']:.1f}, so the two cannot be compared. Use validation only to choose "
            f"between models: full NDCG@10 {_figure(parts['validation']['full'], 'ndcg@10')}; "
            "--json has the rest."
        )


def _show_accuracy(parts: dict[str, Any]) -> None:
    rows = [
        (part, ranking, _figure(row, "hr@10"), _figure(row, "ndcg@10"), f"{row['users']:,}")
        for part, rankings in parts.items()
        for ranking, row in rankings.items()
        if ranking != "lists"
    ]
    show_table(("Part", "Ranking", "HR@10", "NDCG@10", "Users"), rows, labels=2)
    further = [
        (part, at, *(_figure(own["full"], f"{name}@{at}") for name in ("recall", "ndcg", "hr")))
        for part, own in parts.items()
        for kind, _, at in (name.partition("@") for name in own["full"])
        if kind == "recall" and at.isdecimal()
    ]
    if further:
        show_table(("Part", "Cut-off", "Full Recall", "NDCG", "HR"), further, labels=1)


def _user_groups(test: "Evaluation") -> Grid:
    from ..report import groups

    ordered, leading = groups.listeners(test)
    rows = [
        (
            groups.name(group) + " *" * group.too_small,
            f"{group.users:,}",
            *(
                estimated(value, stderr, ".3f")
                for own in (group.sampled, group.full)
                for value, stderr in (
                    (own.hit_rate, own.hit_rate_stderr),
                    (own.ndcg, own.ndcg_stderr),
                )
            ),
            *(_figure(vars(group.mix), name, 3) for name in _MIX if group.mix),
        )
        for group in ordered
    ]
    header = "User group", "Users", "Sampled HR@10", "NDCG@10", "Full HR@10", "NDCG@10"
    return Grid((*header, *(_MIX.values() if test.mix else ())), rows, leading=leading)


def _show_mix(mix: dict[str, Any] | None) -> None:
    if mix:
        known = (name for name in _MIX if mix[name] is not None)
        show("All users: " + "; ".join(f"{_MIX[n].lower()} {_figure(mix, n, 3)}" for n in known))


def _groups(test: "Evaluation", with_bands: bool) -> Grid:
    from ..report import groups

    named, leading = groups.named(test)
    bands = [(band.group, band) for band in test.bands] if with_bands else []
    rows = [
        (
            name + " *" * g.too_small,
            estimated(*groups.ratio(g), ".2f"),
            f"{g.exposure:{groups.share_style(g)}}",
            f"{g.demand:{groups.share_style(g)}}",
            estimated(g.hit_rate, g.hit_rate_stderr),
            f"{g.held_out:,}",
            estimated(g.mean_rank, g.mean_rank_stderr, ".1f"),
            f"{g.shown:,} of {g.items:,}",
        )
        for name, g in (*named, *bands)
    ]
    header = "Group", "Exposure ÷ demand", "Exposure", "Demand", "Full HR@10", "Held out"
    leading += range(len(named), len(rows))
    return Grid((*header, "Mean rank", "Shown"), rows, leading=leading)


def _figure(row: dict[str, Any], name: str, digits: int = 4) -> str:
    return estimated(row[name], row[f"{name}_stderr"], f".{digits}f")

"""A model's figures, as JSON or as tables."""

import dataclasses
import time
from typing import TYPE_CHECKING, Any

from consistency_jax.common.cli.options import parse_counts
from consistency_jax.common.cli.sources import show_sources
from consistency_jax.common.cli.terminal import progress_bar, records, show, show_json, show_table

if TYPE_CHECKING:
    from ..run import Run

_MOST_BESIDE_NAMED_GROUPS = 25
_POOLS = {
    "under": "All under",
    "over": "All over",
    "no_group": "No group",
    "long_tail": "Long tail",
}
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


def report(run: "Run", start: float, cutoffs: list[int] | None, *, as_json: bool) -> None:
    """Evaluate a model and print the result. `start` is when the command's work began."""
    from ..evaluation.protocol import evaluate_model

    model = run.model()
    searches: dict = {}
    with progress_bar("users evaluated") as progress:
        parts = {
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
            ).to_dict()
            for part in ("validation", "test")
            if getattr(run.split, part).nnz
        }
        effects = records(run.inclusion_effects(progress=progress)) if run.inclusion else None
    accuracy = {part: {r: own[r] for r in _OF_A_PART} for part, own in parts.items()}
    result = {
        "data": _data(run),
        **_training(run),
        "split_seed": run.split_seed,
        **{"validation": None, "test": None} | accuracy,
        **{name: parts["test"][name] if parts else empty for name, empty in _NO_GROUPS.items()},
        "inclusion_effects": effects,
        "seconds": time.perf_counter() - start,
    }
    if as_json:
        show_json(result)
    elif not parts:
        _show_data(result)
        show("The model was refitted on all the data, so it has no validation or test figure.")
    else:
        _show_data(result)
        _show_accuracy(accuracy)
        lists = (
            f"{n.replace('_', ' ')} {_figure(result['lists'], n, d)}" for n, d in _LISTS.items()
        )
        show(f"The test part's top-10 lists: {'; '.join(lists)}")
        aimed = [row["group"] for row in result.get("inclusion") or ()]
        bands = result["bands"] if aimed == [band["group"] for band in result["bands"]] else []
        _show_groups(result["groups"], result["pooled"], bands)
        _show_user_groups(result["user_groups"])
        _show_mix(result["mix"])
    if effects and not as_json:
        _show_effects(effects)


def _show_effects(rows: list[dict[str, Any]]) -> None:
    from ..report.effects import LEGEND, effects_table, gains_and_payments

    show(gains_and_payments(rows))
    table = effects_table(rows).folded().filled()
    show_table(table.header, table.rows, labels=1)
    if hidden := len(rows) - len(table.rows):
        show(f"{hidden:,} groups that moved less are listed by --json.")
    show(LEGEND)


def _training(run: "Run") -> dict[str, Any]:
    added = {"custom": dict(run.custom), "inclusion": run.inclusion and list(run.inclusion.rows)}
    if run.is_imported:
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
    from ..training.baselines import LADDERS

    data = result["data"]
    show_sources(data["sources"], data["dropped"])
    show(f"{data['users']:,} users, {data['items']:,} items, {data['interactions']:,} interactions")
    sizes = ", ".join(f"{count:,} {part}" for part, count in data["parts"].items())
    show(f"Split: {data['split']} ({_SPLITS[data['split']]}); {sizes}")
    if ungrouped := data["items_without_group"]:
        show(f"Items without a group: {ungrouped:,} of {data['items']:,}")
    if result["test"] and (untested := data["users"] - result["test"]["full"]["users"]):
        show(f"Users without a test item: {untested:,}")
    if (config := result.get("config")) and config["model"] in LADDERS:
        kept = ", ".join(f"{name} {config[name]:g}" for name in LADDERS[config["model"]])
        show(f"Kept {kept} ({result['epochs']} tried); {result['seconds']:.1f} s")
    elif "best_epoch" in result:
        show(f"Kept epoch {result['best_epoch']} of {result['epochs']}; {result['seconds']:.1f} s")


def _show_accuracy(parts: dict[str, Any]) -> None:
    rows = [
        (part, ranking, _figure(row, "hr@10"), _figure(row, "ndcg@10"), f"{row['users']:,}")
        for part, rankings in parts.items()
        for ranking, row in rankings.items()
        if ranking != "lists"
    ]
    show_table(("Part", "Ranking", "HR@10", "NDCG@10", "Users"), rows, labels=2)
    if skipped := parts["test"]["full"]["users"] - parts["test"]["sampled"]["users"]:
        show(f"Users left out of sampled figures, having under 99 untouched items: {skipped:,}")
    further = [
        (part, at, *(_figure(own["full"], f"{name}@{at}") for name in ("recall", "ndcg", "hr")))
        for part, own in parts.items()
        for kind, _, at in (name.partition("@") for name in own["full"])
        if kind == "recall" and at.isdecimal()
    ]
    if further:
        show_table(("Part", "Cut-off", "Full Recall", "NDCG", "HR"), further, labels=1)


def _show_user_groups(groups: list[dict[str, Any]]) -> None:
    rows = [
        (
            _name(group),
            f"{group['users']:,}",
            *(_figure(group[r], n) for r in ("sampled", "full") for n in ("hr@10", "ndcg@10")),
            *(_figure(group["mix"], name, 3) for name in _MIX if group["mix"]),
        )
        for group in sorted(groups, key=lambda group: -group["users"])
    ]
    if rows:
        header = "User group", "Users", "Sampled HR@10", "NDCG@10", "Full HR@10", "NDCG@10"
        show_table((*header, *_MIX.values())[: len(rows[0])], rows, labels=1)


def _show_mix(mix: dict[str, Any] | None) -> None:
    if mix:
        known = (name for name in _MIX if mix[name] is not None)
        show("All users: " + "; ".join(f"{_MIX[n].lower()} {_figure(mix, n, 3)}" for n in known))


def _name(group: dict[str, Any]) -> str:
    role = f" ({group['role']})" if group["role"] else ""
    return (group["group"] or _POOLS["no_group"]) + role + " *" * group["too_small"]


def _show_groups(groups: list[dict], pooled: dict[str, dict], bands: list[dict]) -> None:
    groups = sorted(groups, key=lambda group: -group["demand"])
    most = _MOST_BESIDE_NAMED_GROUPS if any(group["role"] for group in groups) else len(groups)
    shown = [group for place, group in enumerate(groups) if group["role"] or place < most]
    named = [(_name(group), group) for group in (*shown, *bands)]
    rows = (
        (
            name,
            _figure(group, "mean_rank", 1),
            _figure(group, "exposure", 1, scale=100),
            f"{100 * group['demand']:.1f}",
            f"{100 * group['catalogue']:.1f}",
            _figure(group, "hr@10", 3),
            f"{group['held_out']:,}",
            f"{group['shown']:,} of {group['items']:,}",
        )
        for name, group in [*named, *((_POOLS[name], pool) for name, pool in pooled.items())]
    )
    header = "Group", "Mean rank", "Exposure %", "Demand %", "Items %", "Full HR@10", "Held out"
    show_table((*header, "Shown"), rows, labels=1)
    if hidden := len(groups) - len(shown):
        show(f"{hidden:,} smaller groups are listed by --json.")
    show("On the test part; ± is a standard error. A mean rank below 49.5 is favoured.")
    show("* Too small to measure: under 30 held-out items, or users.")


def _figure(row: dict[str, Any], name: str, digits: int = 4, *, scale: int = 1) -> str:
    known = (value for value in (row[name], row[f"{name}_stderr"]) if value is not None)
    return " ± ".join(f"{scale * value:.{digits}f}" for value in known) or "n/a"

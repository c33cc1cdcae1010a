"""A run's figures, as JSON or as tables."""

import dataclasses
import time
from typing import TYPE_CHECKING, Any

from consistency_jax.cli.terminal import progress_bar, show, show_json, show_table

if TYPE_CHECKING:
    from ..run import Run

_MOST_GROUPS_SHOWN = 25
_POOLS = {"under": "All under", "over": "All over", "long_tail": "Long tail"}
_SPLITS = {
    "by time": "each user's last two items are held out",
    "random": "no times were read; --time-column names their column",
}


def report(run: "Run", start: float, *, as_json: bool) -> None:
    """Evaluate a run and print the result. `start` is when the command's work began."""
    with progress_bar("users evaluated") as progress:
        validation, test = (
            run.evaluate(part, progress=progress).to_dict() for part in ("validation", "test")
        )
    split = run.split
    result = {
        "data": {
            "users": len(split.user_ids),
            "items": len(split.item_ids),
            "interactions": split.interactions,
            "items_without_group": run.groups.items_without_group if run.groups else None,
            "split": "random" if split.train_age is None else "by time",
            "parts": {p: int(getattr(split, p).nnz) for p in ("train", "validation", "test")},
            "dropped": dict(run.dropped),
        },
        "config": dataclasses.asdict(run.config),
        "seed": run.seed,
        "split_seed": run.split_seed,
        "epochs": len(run.history),
        "best_epoch": run.best_epoch,
        "validation": {ranking: validation[ranking] for ranking in ("sampled", "full")},
        "test": {ranking: test[ranking] for ranking in ("sampled", "full")},
        "groups": test["groups"],
        "pooled": test["pooled"],
        "seconds": time.perf_counter() - start,
    }
    if as_json:
        show_json(result)
    else:
        _show_data(result)
        _show_accuracy(result)
        _show_groups(result["groups"], result["pooled"])


def _show_data(result: dict[str, Any]) -> None:
    data = result["data"]
    show(f"{data['users']:,} users, {data['items']:,} items, {data['interactions']:,} interactions")
    if dropped := [f"{count:,} ({why})" for why, count in data["dropped"].items() if count]:
        show(f"Rows left out: {', '.join(dropped)}")
    show(f"Split: {data['split']} ({_SPLITS[data['split']]})")
    if ungrouped := data["items_without_group"]:
        show(f"Items without a group: {ungrouped:,} of {data['items']:,}")
    if only_train := data["users"] - data["parts"]["test"]:
        show(f"Users who only train, having fewer than 3 items: {only_train:,}")
    show(f"Kept epoch {result['best_epoch']} of {result['epochs']}; {result['seconds']:.1f} s")


def _show_accuracy(result: dict[str, Any]) -> None:
    rows = [
        (part, ranking, _figure(row, "hr@10"), _figure(row, "ndcg@10"), f"{row['users']:,}")
        for part in ("validation", "test")
        for ranking, row in result[part].items()
    ]
    show_table(("Part", "Ranking", "HR@10", "NDCG@10", "Users"), rows, labels=2)
    if skipped := result["test"]["full"]["users"] - result["test"]["sampled"]["users"]:
        show(f"Users left out of sampled figures, having under 99 untouched items: {skipped:,}")


def _show_groups(groups: list[dict[str, Any]], pooled: dict[str, dict[str, Any]]) -> None:
    groups = sorted(groups, key=lambda group: -group["demand"])
    shown = [g for place, g in enumerate(groups) if g["role"] or place < _MOST_GROUPS_SHOWN]
    named = [(g["group"] + (f" ({g['role']})" if g["role"] else ""), g) for g in shown]
    rows = (
        (
            name,
            _figure(group, "mean_rank", 1),
            _figure(group, "exposure", 1, scale=100),
            f"{100 * group['demand']:.1f}",
            f"{100 * group['catalogue']:.1f}",
            _figure(group, "hr@10", 3),
            f"{group['held_out']:,}",
        )
        for name, group in [*named, *((_POOLS[name], pool) for name, pool in pooled.items())]
    )
    header = "Group", "Mean rank", "Exposure %", "Demand %", "Items %", "Full HR@10", "Held out"
    show_table(header, rows, labels=1)
    if hidden := len(groups) - len(shown):
        show(f"{hidden:,} smaller groups are listed by --json.")
    show("On the test part; ± is a standard error. A mean rank below 49.5 is favoured.")


def _figure(row: dict[str, Any], name: str, digits: int = 4, *, scale: int = 1) -> str:
    known = (value for value in (row[name], row[f"{name}_stderr"]) if value is not None)
    return " ± ".join(f"{scale * value:.{digits}f}" for value in known) or "n/a"

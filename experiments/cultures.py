"""The second paper's open questions, asked of sparse prototypes: python -m experiments.cultures."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import protomf_jax as pm
from protomf_jax.evaluation.lists import Request
from protomf_jax.serving.explanations import Explainer
from protomf_jax.serving.steering import steer

from . import datasets
from .accuracy import DEFAULT
from .kept_runs import WORK, kept_runs
from .lists import hits_of, ndcg_of
from .prototypes import OWNING_SHARE, at_test, group_shares
from .records import RESULTS, write_table

# These were fixed before any figure was seen, and are not tuned.
EXTENSIONS: dict[str, dict[str, Any]] = {
    "k_item = 4": {"k_item": 4},
    "spread_item = 0.1": {"spread_item": 0.1},
}
_STRENGTH, _POPULARITY_BINS, _SMALL_DEMAND, _LEAST_ITEMS = 0.2, 20, 0.05, 14
_FOREIGN = "no English"


def main(
    data: Path, name: str = "lfm-countries", seeds: int = 5, out: Path = RESULTS, work: Path = WORK
) -> None:
    dataset = datasets.load(name, data)
    cultures, lifted, listeners = _cultures(name, dataset, data)
    runs = kept_runs(work / name / DEFAULT, dataset, range(seeds))
    matching = pd.concat(_matching(run, cultures, listeners) for run in runs).groupby("culture")
    table = matching.mean(numeric_only=True).assign(
        led_by=matching["led_by"].agg(lambda x: x.mode()[0])
    )
    write_table(out / f"cultures-{name}.csv", table.sort_values("demand")[::-1].reset_index())

    arms: dict[tuple[str, str], Any] = {}
    for figures in (_owning(run, cultures) | _steering(run, lifted, listeners) for run in runs):
        for key, values in figures.items():
            arms.setdefault(key, []).append(values)
    plain = _served(runs, lifted)
    arms |= {("default", figure): values for figure, values in plain.items()}
    for label, settings in EXTENSIONS.items():
        found = _served(kept_runs(work / name / label, dataset, range(seeds), **settings), lifted)
        arms |= {(label, figure): values - plain[figure] for figure, values in found.items()}
    rows = [{"case": c, "figure": f, **pm.interval(v)._asdict()} for (c, f), v in arms.items()]
    write_table(out / f"questions-{name}.csv", found_rows := pd.DataFrame(rows))
    print(table.round(3).to_string(), found_rows.round(4).to_string(index=False), sep="\n")


def _cultures(name: str, dataset: pm.Dataset, data: Path) -> tuple[pm.Groups, pm.Groups, pm.Groups]:
    """Each item's culture; groups with those to be lifted marked; and the users of each."""
    log = dataset.interactions
    if name == "lfm-countries":
        assert dataset.groups is not None
        users = pd.read_csv(data / name / "listeners.csv", dtype=str).dropna(subset="country")
        homes = dict(zip(users["user_id"], users["country"].replace("UK", "GB"), strict=True))
        return dataset.groups, dataset.groups, pm.Groups.from_labels(log.user_ids, homes)
    films = pd.read_csv(
        data / "ml-1m-languages/movies.csv", dtype=str, index_col="item_id"
    ).dropna()
    is_foreign = films["english"] != "English"
    cultures, lifted = (
        pm.Groups.from_labels(log.item_ids, labels.where(is_foreign, "English").to_dict())
        for labels in (
            films["languages"].str.split("|").str[0],
            films["english"].map(lambda _: _FOREIGN),
        )
    )
    # Viewers name no language, so the tenth who watch most such films stand for that culture.
    train = dataset.split().train
    shares = (
        train
        @ lifted.membership[:, [lifted.names.index(_FOREIGN)]].toarray()[:, 0].astype(float)
        / train.sum(1)
    )
    keen = np.array(log.user_ids)[shares > np.quantile(shares, 0.9)]
    listeners = pm.Groups.from_labels(log.user_ids, dict.fromkeys(keen, _FOREIGN))
    return cultures, lifted.compared(under=[_FOREIGN]), listeners


def _members(groups: pm.Groups, name: str) -> np.ndarray:
    if name not in groups.names:
        return np.zeros(groups.membership.shape[0], bool)
    return groups.membership[:, [groups.names.index(name)]].toarray()[:, 0]


def _matching(run: pm.Run, cultures: pm.Groups, listeners: pm.Groups) -> pd.DataFrame:
    """For each culture with enough items to own a prototype."""
    shares, train, terms = group_shares(run, cultures), run.split.train, Explainer(run).terms
    assert terms is not None
    weights = terms.weights / terms.weights.sum(1)[:, None]
    demand, rows = train.sum(0) @ cultures.membership / train.nnz, []
    for number in np.flatnonzero(cultures.membership.sum(0) >= _LEAST_ITEMS):
        name, own = cultures.names[number], shares[:, number] >= OWNING_SHARE
        draws, is_local = train @ (weights @ own) / train.sum(1), _members(listeners, name)
        best = shares[shares[:, number].argmax()]
        rows.append(
            {"culture": name, "demand": demand[number], "owned": own.sum(), "best": best[number]}
            | {"led_by": cultures.names[best.argmax()], "others_draw": draws[~is_local].mean()}
            | {"listeners_draw": draws[is_local].mean() if is_local.sum() >= 30 else np.nan}
        )
    return pd.DataFrame(rows)


def _tested(run: pm.Run) -> tuple[np.ndarray, Request]:
    users = np.flatnonzero(np.diff(run.split.test.indptr))
    return users, at_test(run, users)


def _owning(run: pm.Run, cultures: pm.Groups) -> dict[tuple[str, str], np.ndarray]:
    """Small cultures with and without a prototype, against all items of equal popularity."""
    (users, request), counts = _tested(run), run.split.train.sum(0)
    lists, wanted = request.lists()[1], run.split.test[users]
    targets, is_hit = wanted.indices, hits_of(lists, wanted).any(1)
    bins = np.searchsorted(
        np.quantile(counts, np.arange(1, _POPULARITY_BINS) / _POPULARITY_BINS), counts
    )

    def by_bin(items: np.ndarray, values: Any) -> np.ndarray:
        return (np.bincount(bins[items], values) / np.bincount(bins[items]).clip(1))[bins]

    usual_places = by_bin(np.arange(len(bins)), np.bincount(lists.ravel(), minlength=len(bins)))
    usual_hits = by_bin(targets, is_hit)
    is_small = counts @ cultures.membership / counts.sum() < _SMALL_DEMAND
    owns, found = (group_shares(run, cultures) >= OWNING_SHARE).any(0), dict[Any, Any]()
    for case, chosen in (("owns one", is_small & owns), ("owns none", is_small & ~owns)):
        is_in = cultures.membership @ chosen
        exposure = is_in[lists].sum(1) / (usual_places @ is_in) * len(users)
        hits = (is_hit - usual_hits[targets]) * is_in[targets] / is_in[targets].mean()
        found |= {(case, "exposure ÷ usual"): exposure, (case, "hit rate − usual"): hits}
    names = "exposure ÷ usual", "hit rate − usual"
    return found | {("difference", n): found["owns one", n] - found["owns none", n] for n in names}


def _steering(
    run: pm.Run, lifted: pm.Groups, listeners: pm.Groups
) -> dict[tuple[str, str], np.ndarray]:
    """Steer each culture's listeners to its prototypes; then buy that exposure by offsets."""
    (users, request), explainer = _tested(run), Explainer(run)
    shares, wanted = group_shares(run, lifted), run.split.test[users]
    plain = request.lists()[1]
    steered, members = plain.copy(), {name: _members(lifted, name) for name in lifted.under}
    for name in lifted.under:
        own = np.flatnonzero(shares[:, lifted.names.index(name)] >= OWNING_SHARE)
        wishes, rows = (
            explainer.wishes(own, _STRENGTH, 1),
            np.flatnonzero(_members(listeners, name)[users]),
        )
        adjust = functools.partial(steer, wishes=wishes, top=10)
        steered[rows] = request.rows(rows)._replace(adjust=adjust).lists()[1]
    floors = {name: float(items[steered].mean()) for name, items in members.items()}
    included = dataclasses.replace(run, groups=lifted).with_inclusion(1, floors=floors)
    offset, is_lifted, found = (
        request.lists(included.offsets)[1],
        np.any([*members.values()], 0),
        {},
    )
    before = ndcg_of(plain, wanted)
    for case, lists in (("steering", steered), ("offsets", offset)):
        found[case, "exposure gained"] = is_lifted[lists].mean(1) - is_lifted[plain].mean(1)
        found[case, "relative change in NDCG@10"] = (
            ndcg_of(lists, wanted) - before
        ) / before.mean()
    gap = (ndcg_of(steered, wanted) - ndcg_of(offset, wanted)) / before.mean()
    return found | {("steering − offsets", "relative change in NDCG@10"): gap}


def _served(runs: list[pm.Run], lifted: pm.Groups) -> dict[str, np.ndarray]:
    found = [dataclasses.replace(run, groups=lifted).evaluate().by_user for run in runs]
    names = "full_ndcg@10", "under_exposure", "under_hr@10", "under_mean_rank"
    return {name: np.array([by_user[name] for by_user in found]) for name in names}


if __name__ == "__main__":
    typer.run(main)

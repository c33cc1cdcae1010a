"""What the history model does besides ranking: python -m experiments.histories COMMAND DATA."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import typer

import consistency_jax as cj
import protomf_jax as pm
from protomf_jax.serving.terms import has_bias

from . import datasets
from .accuracy import DEFAULT, MODELS
from .kept_runs import WORK, kept_runs
from .records import RESULTS, write_table

app = typer.Typer()
_NEAREST, _DIRECTIONS, _REASONS, _EXPLAINED = 20, 1000, 3, 100
_TABLE = "protomf, table"


@app.command()
def exposure(data: Path, name: str = "ml-1m", out: Path = RESULTS, work: Path = WORK) -> None:
    """Exposure ÷ demand with and without inclusion. On ML-1M the group is films with no English."""
    dataset, rows = datasets.load(name, data), []
    groups, labels = dataset.groups, [DEFAULT]
    if name == "ml-1m":
        films = {"item_file": data / "ml-1m-languages/movies.csv", "group_by": "english"}
        groups = pm.load_dataset(data / name, min_user=5, min_item=5, **films).groups  # type: ignore[arg-type]
        groups, labels = groups and groups.compared(under=["no-English"]), [DEFAULT, _TABLE, "ease"]
    assert groups is not None
    for label in labels:
        runs = {run.seed: run for run in kept_runs(work / name / label, dataset, **MODELS[label])}
        regrouped = [dataclasses.replace(run, groups=groups) for run in runs.values()]
        off, on = ([run.with_inclusion(s).evaluate() for run in regrouped] for s in (0, 1))
        for strength, found in enumerate((off, on)):
            keys = {"model": label, "inclusion": strength}
            ndcg = np.array([own.by_user["full_ndcg@10"] for own in found])
            change = ndcg - [own.by_user["full_ndcg@10"] for own in off]
            rows.append(keys | _row("full_ndcg@10", ndcg))
            rows.append(keys | _row("relative change", change / (ndcg - change).mean()))
            for group in groups.under:
                own = [next(g for g in e.groups if g.group == group) for e in found]
                ratios = [g.exposure / g.demand for g in own]
                # The same users are in every seed, so their part of the margin does not shrink.
                by_users = 1.96 * np.mean([g.exposure_stderr / g.demand for g in own])
                by_seeds = pm.interval(ratios).margin if len(own) > 1 else 0
                margin = np.hypot(by_users, by_seeds)
                rows.append(keys | {"figure": group, "value": np.mean(ratios), "margin": margin})
    _write(out / f"exposure-{name}.csv", rows)


@app.command()
def geometry(
    data: Path, name: str = "ml-1m", table: bool = True, out: Path = RESULTS, work: Path = WORK
) -> None:
    """How readable the prototypes and the explanations are, and the items' consistency."""
    dataset, rows = datasets.load(name, data), []
    for label in (DEFAULT, _TABLE)[: 1 + table]:
        runs = kept_runs(work / name / label, dataset, **MODELS[label])
        found = pd.DataFrame([_readability(run) | _consistency(run) for run in runs])
        rows += [{"model": label} | _row(figure, found[figure]) for figure in found]
    _write(out / f"geometry-{name}.csv", rows)


@app.command()
def filtering(data: Path, name: str = "ml-1m", out: Path = RESULTS, work: Path = WORK) -> None:
    """The cost of K-filtering at a quarter of the prototypes, on both sides."""
    dataset = datasets.load(name, data)
    plain = kept_runs(work / name / DEFAULT, dataset, **MODELS[DEFAULT])
    k = len(plain[0].encodings()[1].prototypes) // 4
    kept = kept_runs(work / name / "filtered", dataset, **MODELS[DEFAULT], k_user=k, k_item=k)
    before, after = (
        np.array([run.evaluate().by_user["full_ndcg@10"] for run in runs]) for runs in (plain, kept)
    )
    found = pd.DataFrame(map(_readability, kept))
    rows = [_row("full_ndcg@10", after), _row("relative change", (after - before) / before.mean())]
    _write(out / f"filtering-{name}.csv", rows + [_row(n, found[n]) for n in found])


def _readability(run: pm.Run) -> dict[str, float]:
    """The commonest group's share of the nearest items, and the leading terms' share of a score."""
    assert run.groups is not None and isinstance(run.params, pm.Parameters)
    rows, members = np.asarray(run.params.items), run.groups.membership.toarray()
    rows, rng = rows / np.linalg.norm(rows, axis=1, keepdims=True), np.random.default_rng(0)

    def purity(directions: Any) -> float:
        nearest = np.argsort(-np.asarray(directions) @ rows.T, axis=1)[:, :_NEAREST]
        return float(members[nearest].mean(1).max(1).mean())

    found = {
        "purity of prototypes": purity(run.encodings()[1].prototypes),
        "purity of random directions": purity(rng.normal(size=(_DIRECTIONS, rows.shape[1]))),
    }
    model, parts = pm.Recommender(run), []
    users = rng.choice(run.split.user_ids, min(_EXPLAINED, len(run.split.user_ids)), replace=False)
    for best in model.recommend(users, top=1).itertuples():
        explained = model.explain(best.user, best.item)
        terms = explained.rows.query("kind != 'bias'")
        own = {"prototypes": (terms["specific"][:_REASONS].sum(), terms["specific"].sum())}
        if (because := explained.because) is not None:
            own["items"] = because["contribution"][:_REASONS].sum(), because["contribution"].sum()
        parts.append(own)
    for kind in parts[0]:
        leading, whole = np.sum([own[kind] for own in parts], 0)
        found[f"share of {_REASONS} {kind}"] = leading / whole
    return found


def _consistency(run: pm.Run) -> dict[str, float]:
    """Of the served item vectors, without their bias."""
    items = run.vectors()[1][:, : -1 if has_bias(run.params) else None]
    found = cj.audit(jax.random.key(0), items, [2, 5, 10]).estimate.value
    return {f"consistency at {k}": float(value) for k, value in zip((2, 5, 10), found, strict=True)}


def _row(figure: str, values: Any) -> dict[str, Any]:
    return {"figure": figure, **pm.interval(values)._asdict()}


def _write(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    write_table(path, table := pd.DataFrame(rows))
    print(table.round(4).to_string(index=False))


if __name__ == "__main__":
    app()

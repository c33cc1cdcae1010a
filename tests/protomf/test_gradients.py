"""Where `jax.grad` gives a value for a public pure function, it is finite and right."""

import dataclasses
import functools
import inspect

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import consistency_jax as cj
import protomf_jax as pm

KEY, RNG, WIDTH = jax.random.key(0), np.random.default_rng(0), 6
USUAL = RNG.normal(size=(12, WIDTH))
TABLES = {
    "usual": USUAL,
    "a zero row": USUAL * (np.arange(12) != 3)[:, None],
    "equal norms": USUAL / np.linalg.norm(USUAL, axis=1, keepdims=True),
    "rank 2": USUAL[:, :2] @ RNG.normal(size=(2, WIDTH)),
}
ON = {field.name: 0.3 for field in dataclasses.fields(pm.Hyperparameters) if field.name != "extra"}
HYPER = pm.Hyperparameters(**ON | {"k_user": 1.6, "k_item": 2.4, "history_keep": 1.0, "l2": 0.01})
LISTS = np.array([[0, 3, 5, -1], [3, -1, -1, -1], [7, 2, 9, 4]])
SOFT = {"mask": cj.soft_mask}
TOWERS = {
    "MF": pm.MF(WIDTH),
    "ACF": pm.ACF(WIDTH, 4),
    "ProtoMF": pm.ProtoMF(WIDTH, 3, 4, **SOFT),
    "UProtoMF": pm.UProtoMF(WIDTH, WIDTH, **SOFT),
    "IProtoMF": pm.IProtoMF(WIDTH, WIDTH, **SOFT),
    "SparseProtoMF": pm.SparseProtoMF(WIDTH, 5, 3, 3, **SOFT),
}
TERMS = (
    *("full_softmax", "sampled_softmax", "bpr", "binary_cross_entropy", "zero_sum"),
    *("prototype_grounding", "prototype_coverage", "prototype_spread", "item_consistency"),
    *("anchor_exclusiveness", "anchor_inclusiveness"),
)
# These take ranks, ids or files, or work on the host, so `jax.grad` gives them no value. A whole
# run's gradient, which covers `sweep`, is checked in docs/guide/extending.md.
WITHOUT_GRADIENTS = {
    *("average_precision", "hit_rate", "ndcg", "precision", "recall", "reciprocal_rank", "rank_of"),
    *("coverage", "gini", "mean_popularity", "novelty", "compare", "interval", "summarize"),
    *("evaluate", "evaluate_model", "rank_items", "frontier", "format_comparison", "save_report"),
    *("load_dataset", "leave_one_out", "random_split", "synthetic_dataset", "baseline_model"),
    *("load_run", "save_run", "export_run", "load_export", "update_run", "train", "run_sweep"),
    *("fit", "fit_baseline", "sweep", "TwoTowers"),
}


def parameters(towers, table):
    return pm.Parameters(USUAL[:5], table, towers.init(KEY, USUAL, USUAL, HYPER).get("params", {}))


def tower_scores(towers, table, hyper):
    users, items = towers.apply(towers.init(KEY, USUAL, USUAL, HYPER), table, table[::-1], hyper)
    return users.vectors @ items.vectors.T


def term_value(name, table, hyper):
    pairs = np.divmod(np.arange(0, 60, 2), 12)
    log = pm.Interactions.from_codes(
        *(x for n, p in zip((5, 12), pairs, strict=True) for x in ([*map(str, range(n))], p))
    )
    everything = dataclasses.replace(pm.leave_one_out(log), item_ids=tuple(map(str, range(12))))
    for part in (everything.train, everything.validation, everything.test):
        part.resize(5, 12)
    towers = TOWERS["ACF" if "anchor" in name else "ProtoMF"]
    with jax.ensure_compile_time_eval():
        data = pm.TrainingData.from_split(everything)
    trainer = pm.Trainer(model=towers, terms=(getattr(pm, name),), negatives=2)
    return trainer.loss(KEY, parameters(towers, table), data.batch(jnp.arange(5)), hyper)[0]


def pooled(table, hyper):
    pooling, histories = pm.HistoryPooling(WIDTH, True), pm.Histories.from_lists(LISTS)
    return pooling.apply(pooling.init(KEY, USUAL, *histories[:3]), table, *histories[:3])


def history_scores(table, hyper):
    model = pm.HistoryModel(12, TOWERS["SparseProtoMF"], has_times=True)
    model, variables = model.clustered(KEY, model.init(KEY, LISTS, HYPER), np.ones(12))
    users, items = model.apply({"params": variables["params"] | {"items": table}}, LISTS, hyper)
    return users.vectors @ items.vectors.T


def folded(table, hyper):
    params = parameters(TOWERS["MF"], table)
    return pm.fold_in(TOWERS["MF"], params, hyper, LISTS, interactions=30.0, steps=3).vectors


CASES = {
    **{name: functools.partial(tower_scores, towers) for name, towers in TOWERS.items()},
    **{name: functools.partial(term_value, name) for name in TERMS},
    "k_filter": lambda table, hyper: pm.k_filter(table, hyper.k_item, **SOFT),
    "distributing_regularizer": lambda table, _: pm.distributing_regularizer(table),
    "HistoryPooling pool_history": pooled,
    "HistoryModel encode": history_scores,
    "fold_in": folded,
}


def test_every_public_function_and_module_has_a_case_or_no_gradient():
    public = {name: getattr(pm, name) for name in pm.__all__}
    pure = {n for n, v in public.items() if not inspect.isclass(v) or issubclass(v, nn.Module)}
    assert pure == WITHOUT_GRADIENTS | {name for names in CASES for name in names.split()}


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_finite_and_agrees_with_finite_differences(name):
    with jax.enable_x64():
        unravel = ravel_pytree((USUAL, HYPER))[1]

        @jax.jit
        @jax.value_and_grad
        def value(point):
            result = jnp.ravel(CASES[name](*unravel(point)))
            return result @ np.cos(np.arange(len(result)))

        for kind, table in TABLES.items():
            point = ravel_pytree((table, HYPER))[0]
            # A zero row has no direction, so the function jumps there: it stays where it is.
            step = 1e-6 * np.random.default_rng(1).normal(size=len(point)) * (point != 0)
            gradient, rise = value(point)[1], value(point + step)[0] - value(point - step)[0]
            assert np.isfinite(gradient).all() and np.any(gradient), kind
            assert float(gradient @ step) == pytest.approx(float(rise) / 2, rel=1e-3, abs=1e-11), (
                kind
            )

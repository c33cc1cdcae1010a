"""The main functions lower for accelerators, at their sizes, without a call to the host."""

import dataclasses
import functools
import re

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import consistency_jax as cj
import protomf_jax as pm
from consistency_jax.common.devices import sizes

KEY, TABLE = jax.random.key(0), jax.ShapeDtypeStruct((600_011, 24), np.float32)
QUERIES, PAIRS = np.ones((5, 24), np.float32), np.zeros((9, 2), np.int32)


def epoch(catalogue, **changes):
    split = pm.synthetic_dataset(users=60, items=130).split()
    settings = changes or {"consistency": 1, "mask": "soft"}
    config = pm.TrainConfig(dim=8, catalogue=catalogue, **settings).for_split(split)
    trainer, data = config.trainer(), config.training_data(split)
    return (
        trainer.epoch,
        KEY,
        jax.eval_shape(trainer.init, KEY, data),
        data,
        config.hyperparameters(),
    )


EXACT = {
    "consistency": lambda: (lambda table: cj.consistency(KEY, table, [2, 9]), TABLE),
    "search": lambda: (lambda table: cj.top_k_search(table, QUERIES, 7), TABLE),
    "search except": lambda: (lambda table: cj.top_k_except(table, QUERIES, 7, PAIRS), TABLE),
    "soft": lambda: (jax.grad(lambda table: cj.soft_consistency(KEY, table, 5).value), TABLE),
    "repair": lambda: (
        lambda table: cj.whitening(table).then(cj.tempering(table, 0.5))(table),
        TABLE,
    ),
    "conditional": lambda: (
        lambda key: cj.conditional_consistency(key, cj.uniform(), items=1e9, dim=8, k=5),
        KEY,
    ),
}
SCREENED = "consistency", "search", "search except"
TRAINING = {name: functools.partial(epoch, name) for name in ("sampled", "whole")}


@pytest.mark.long_after_first
@pytest.mark.parametrize("name", [*EXACT, "sampled", "whole"])
def test_it_lowers_for_cuda_and_tpu(monkeypatch, name):
    monkeypatch.setattr(sizes, "is_cpu", lambda: False)
    function, *arguments = (EXACT | TRAINING)[name]()
    try:
        text = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(
            *arguments
        ).mlir_module()
    finally:
        jax.clear_caches()
    assert not re.search("callback|infeed|outfeed|stablehlo.send", text)
    if name in EXACT:
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert products or name == "conditional"
        screens = [line for line in products if "HIGHEST" not in line]
        assert all("xbf16>) -> " in line and line.count("xf32>") == 1 for line in screens)
        assert bool(screens) == (name in SCREENED) or name == "soft"
    if name in SCREENED:
        selected = re.findall(r"top_k.*?tensor<\d+x(\d+)xf32>", text)
        assert selected
        assert max(map(int, selected)) <= 2048


def primitives(jaxpr, under=None):
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        yield from [] if under else [name]
        for inner in jaxprs_in_params(equation.params):
            yield from primitives(inner, None if name == under else under)


@pytest.mark.long
@pytest.mark.parametrize("users", ["table", "history"])
def test_a_step_never_asks_the_host_which_way_to_go(monkeypatch, users):
    monkeypatch.setattr(sizes, "is_cpu", lambda: False)
    function, key, state, data, hyper = epoch("auto", users=users, k_item=2)
    trainer, row = function.__self__, data.shuffle(KEY)[0]
    # The loop takes each stage's own trainer. A pure step has to ask which stage it is in.
    for own in {trainer.after(0), trainer.after(trainer.epochs), trainer}:
        used = set(primitives(jax.make_jaxpr(own.step)(key, state, data, row, hyper).jaxpr))
        assert bool(used & {"cond", "while"}) == bool(own.dense_epochs)


@pytest.mark.long
def test_a_vmapped_sweep_filters_only_where_a_lane_may_and_stops_with_its_last_lane():
    function, _, _, data, hyper = epoch("whole", mask="hard", prototypes="dense")
    filtered = []
    model = function.__self__.model.clone(
        user_prototypes=5, item_prototypes=3, mask=lambda s, *_: filtered.append(s.shape[1]) or s
    )
    trainer = dataclasses.replace(function.__self__, model=model)

    def lanes(keys, values):
        return pm.sweep(trainer, keys, data, hyper, {"k_item": values})

    traced = jax.make_jaxpr(lanes)(jax.random.split(KEY), np.array([-1.0, 2.0]))
    assert set(filtered) == {3}
    assert "scan" in primitives(traced.jaxpr, under="cond")

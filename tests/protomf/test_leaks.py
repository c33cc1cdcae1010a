"""The test part changes neither a model nor a query, and validation is scored without itself."""

import dataclasses

import chex
import numpy as np
import pytest
from scipy import sparse

import protomf_jax as pm
from protomf_jax.data.interactions import Cuts
from protomf_jax.data.splits import GIVEN
from tests.towers import with_times

DATA = with_times(pm.synthetic_dataset(users=200, items=150))
SPLIT = DATA.split()
SIZES = {"dim": 8, "user_prototypes": 6, "item_prototypes": 5, "epochs": 3}
MODELS = {
    "ease": {"model": "ease", "ridge": 50, "recency": 0.5},
    "knn": {"model": "knn", "neighbors": 20, "shrinkage": 1, "recency": 0.5},
    "als": {"model": "als", "dim": 8, "ridge": 1, "confidence": 2, "recency": 0.5, "epochs": 3},
    "popularity": {"model": "popularity", "recency": 0.5},
    "history": {"users": "history", **SIZES},
    "table": {"users": "table", **SIZES},
    "drawn negatives": {"users": "table", "loss": "bpr", **SIZES, "model": "mf"},
}


def with_other(part, has_times):
    """The same split, but for one part, whose items are drawn anew."""
    parts = {name: getattr(SPLIT, name).toarray() for name in ("train", "validation", "test")}
    if part:
        drawn = np.random.default_rng(0).random(SPLIT.train.shape) * ~SPLIT.known().toarray()
        parts[part] = drawn == drawn.max(1, keepdims=True)
    places = DATA.interactions.matrix.toarray()
    last = int(places.max())
    places = places * parts["train"] + (last + 1) * parts["validation"] + (last + 2) * parts["test"]
    log = dataclasses.replace(
        DATA.interactions,
        matrix=sparse.csr_array(places),
        has_times=has_times,
        cuts=Cuts(GIVEN, last + 1, last + 2),
    )
    return dataclasses.replace(DATA, interactions=log)


@pytest.mark.long_after_first
@pytest.mark.filterwarnings("ignore:Inclusion misses")
@pytest.mark.parametrize(
    ("name", "has_times"), [*((name, True) for name in MODELS), ("history", False)]
)
def test_held_out_items_reach_only_what_comes_after_them(name, has_times):
    config = pm.TrainConfig(**MODELS[name], inclusion=0.5)
    usual, tested, validated = (
        pm.train(with_other(part, has_times), config) for part in (None, "test", "validation")
    )
    assert (usual.split.test != tested.split.test).nnz == 400
    chex.assert_trees_all_equal(usual.params, tested.params)
    chex.assert_trees_all_equal(usual.vectors(), tested.vectors())
    assert (usual.history, usual.best_epoch) == (tested.history, tested.best_epoch)
    assert usual.evaluate("validation").full.ndcg == tested.evaluate("validation").full.ndcg

    # Validation chooses the epoch, and changes nothing within one.
    if config.is_baseline:
        chex.assert_trees_all_equal(usual.params, validated.params)
    else:
        assert [row["loss"] for row in usual.history] == [row["loss"] for row in validated.history]

    def scores(run, part):
        return run.plain_model().scores(np.arange(200), run.split.history(part))

    moved = dataclasses.replace(usual, split=validated.split)
    np.testing.assert_array_equal(scores(usual, "validation"), scores(moved, "validation"))
    is_read = not np.array_equal(scores(usual, "test"), scores(moved, "test"))
    assert is_read == (name in ("ease", "knn", "als", "history"))

    unseen = np.where(usual.split.train.toarray(), -np.inf, scores(usual, "validation"))
    ranks = (unseen >= unseen[usual.split.validation.nonzero()][:, None]).sum(1)
    assert usual.history[usual.best_epoch - 1]["validation_ndcg"] == pytest.approx(
        np.mean((ranks <= 10) / np.log2(ranks + 1)), rel=1e-5
    )

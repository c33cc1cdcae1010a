"""A user's own towers, terms and values in training and in sweeps."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import protomf_jax as pm
from consistency_jax import InputError, hard_mask

DATASET = pm.synthetic_dataset(users=60, items=50)
SPLIT = DATASET.split(0)
SMALL = {"model": "mf", "users": "table", "dim": 4, "epochs": 2}


class Stretched(pm.TwoTowers):
    def user_tower(self, rows, hyper):
        return pm.Encoding.plain(rows * hyper.extra["stretch"])

    def item_tower(self, rows, hyper):
        return pm.Encoding.plain(rows)


def small_scores(forward, hyper):
    return jnp.mean(forward.scores**2)


@pytest.mark.long
@pytest.mark.parametrize("name", ["zero_sum", "consistency"])
def test_a_pure_sweep_adds_a_term_that_the_settings_left_out(name):
    off, on = (pm.TrainConfig(**SMALL, **{name: weight}).for_split(SPLIT) for weight in (0, 2))
    data, keys = off.training_data(SPLIT), jnp.repeat(jax.random.key(0)[None], 2)
    states, _ = pm.sweep(off.trainer(), keys, data, off.hyperparameters(), {name: [0, 2]})
    alone, _ = jax.jit(on.trainer().run)(keys[0], data, on.hyperparameters())
    np.testing.assert_allclose(states.params.items[1], alone.params.items, atol=1e-4)
    assert np.abs(states.params.items[0] - states.params.items[1]).max() > 1e-2


@pytest.mark.long
def test_a_sweep_over_a_users_own_weight_equals_training_and_resumes(tmp_path):
    own, rows = {"towers": Stretched(4), "extra": {"stretch": 2}}, []
    grid, terms = pm.Grid.from_cases(SMALL), {small_scores: [0, 5]}
    found = pm.run_sweep(DATASET, grid, tmp_path, terms=terms, on_epoch=rows.append, **own)
    assert found.table["extra.small_scores"].tolist() == [0, 5]
    assert [(row["setting"], row["small_scores"] > 0) for row in rows[1::2]] == [
        *(("setting-1", False), ("setting-2", True))
    ]
    assert set(found.best_extra) == {"small_scores", "stretch"}
    alone = pm.train(DATASET, pm.TrainConfig(**SMALL), terms={small_scores: 5}, **own)
    saved = pm.load_run(tmp_path / "runs" / "setting-2" / "seed-0")
    for ours, theirs in zip(saved.vectors(), alone.vectors(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)

    assert pm.run_sweep(DATASET, grid, tmp_path, terms=terms, **own).resumed == 2
    with pytest.raises(InputError, match=r"other values of extra\.small_scores"):
        pm.run_sweep(DATASET, grid, tmp_path, terms={small_scores: [0, 6]}, **own)
    with pytest.raises(InputError, match="extensions"):
        pm.run_sweep(DATASET, grid, tmp_path, terms=terms, extra=own["extra"])


def broken(change):
    class Broken(pm.MF):
        def item_tower(self, rows, hyper):
            return change(rows)

    return Broken(4)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"towers": broken(lambda x: pm.Encoding.plain(x[:, :3]))}, r"item_tower .* \(3, 3\)"),
        ({"towers": broken(lambda x: pm.Encoding.plain(x * jnp.nan))}, "item_tower gave NaN"),
        ({"towers": broken(lambda x: x)}, "item_tower must return an Encoding"),
        ({"towers": pm.MF}, "must be an instance"),
        ({"terms": [small_scores]}, "must map each function to its weight"),
        ({"terms": {small_scores: np.nan}}, "'small_scores' must be a finite number"),
        ({"terms": {lambda forward, _: forward.positive_scores: 1}}, "must give one number"),
        ({"terms": {pm.zero_sum: 1}}, "'zero_sum' is a setting already"),
        ({"mask": hard_mask}, "no effect unless `k_user`"),
    ],
)
def test_parts_that_cannot_work_are_refused_by_name(own, message):
    with pytest.raises(InputError, match=message):
        pm.train(DATASET, pm.TrainConfig(**SMALL), on_epoch=pytest.fail, **own)


def test_a_baseline_takes_no_parts():
    config = dataclasses.replace(pm.TrainConfig(), model="knn")
    with pytest.raises(InputError, match="baseline knn takes no"):
        pm.train(DATASET, config, terms={small_scores: 1})

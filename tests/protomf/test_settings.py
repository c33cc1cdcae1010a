import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.config.defaults import MODELS, PRESETS
from protomf_jax.config.effects import warn_of_idle_settings
from protomf_jax.config.extensions import NO_EXTENSIONS
from protomf_jax.config.resolution import DataShape, resolve
from protomf_jax.pipeline import planned_stages

DATASET = pm.synthetic_dataset(users=60, items=50)
SPLIT = DATASET.split()
RECIPES = [{"preset": name} for name in PRESETS] + [{"model": name} for name in MODELS]
RECIPES += [{"users": "table"}]


@pytest.mark.parametrize("recipe", [*RECIPES, {"model": "ease"}], ids=str)
def test_equal_settings_resolve_alike_however_they_were_copied(recipe):
    given = pm.TrainConfig(epochs=20, **recipe)
    filled = given.for_split(SPLIT)
    assert dataclasses.replace(pm.TrainConfig(epochs=20), **recipe).for_split(SPLIT) == filled
    for config in (given, filled):
        for copied in (
            copy.deepcopy(config),
            pickle.loads(pickle.dumps(config)),
            pm.TrainConfig(**dataclasses.asdict(config)),
            pm.TrainConfig(**json.loads(json.dumps(vars(config)))),
        ):
            assert copied == config
            assert copied.for_split(SPLIT) == filled
        assert {type(value) for value in vars(config).values()} <= {int, float, str, type(None)}


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_a_refit_keeps_the_recipe_that_validation_saw(recipe, monkeypatch):
    monkeypatch.setattr("protomf_jax.config.resolution._MANY_PAIRS", SPLIT.train.nnz + 1)
    config = pm.TrainConfig(**recipe)
    selection, refit = planned_stages(DATASET, config, 0, True, NO_EXTENSIONS)
    anew = config.for_split(refit.split)
    assert anew != selection.config or "published" in config.preset
    # Only an L2 that is weighed against the number of pairs follows it.
    assert refit.config == dataclasses.replace(selection.config, l2=anew.l2)


@pytest.mark.parametrize("has_times", [False, True])
def test_histories_take_any_k_that_a_table_takes(has_times):
    large = DataShape(np.full(6000, 100), 6000, 6000, has_times)
    given = pm.TrainConfig(k_item=100, prototypes="dense").given()
    for users in ("table", "auto"):
        assert resolve(given | {"users": users}, large)["item_prototypes"] == 128


@pytest.mark.parametrize("users", ["table", "history"])
def test_each_number_changes_no_other_setting(users):
    recipe = {"users": users, "prototypes": "dense"}
    usual = pm.TrainConfig(**recipe).for_split(SPLIT)
    # These are the inputs of other defaults, as the manual says.
    inputs = {"dim", "l2_total", "l2_growth"}
    for field in dataclasses.fields(usual):
        value = getattr(usual, field.name)
        if "range" in field.metadata and value and value > 0 and field.name not in inputs:
            own = {field.name: value + 1 if field.metadata["whole"] else value * 0.975}
            assert pm.TrainConfig(**recipe, **own).for_split(SPLIT) == dataclasses.replace(
                usual, **own
            )


def test_the_number_of_negatives_holds_under_every_loss():
    assert pm.TrainConfig(negatives=7, zero_sum=1).trainer().negatives == 7


@pytest.mark.parametrize(
    ("settings", "users"),
    [
        ({}, "history"),
        ({"preset": "tuned"}, "history"),
        ({"learning_rate": 0.01, "k_item": 8}, "history"),
        ({"preset": "published-ml-1m"}, "table"),
        ({"preset": "plain"}, "table"),
        ({"loss": "bpr"}, "table"),
        ({"l2_total": 200}, "table"),
    ],
)
def test_automatic_users_are_a_history_unless_a_setting_needs_the_table(settings, users):
    assert pm.TrainConfig(**settings).for_split(SPLIT).users == users


def test_a_published_preset_refuses_a_history_by_name():
    with pytest.raises(InputError, match="preset published-lastfm is a recipe for a table"):
        pm.TrainConfig(users="history", preset="published-lastfm")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"negatives": 5}, "under the softmax, which draws none: the setting negatives"),
        (
            {"catalogue": "whole", "row_learning_rate": 0.1},
            "on a whole catalogue: the setting row_l",
        ),
        ({"users": "table", "history_keep": 0.5}, "on a table of users: the setting history_keep"),
        ({"prototypes": "sparse", "centering": 0.5}, "on sparse prototypes: the setting centering"),
        ({"users": "history", "l2": 0.1}, "on histories: the setting l2"),
        ({"model": "ease", "learning_rate": 0.1}, "on the model ease: the setting learning_rate"),
        ({"model": "ease", "dim": 8}, "on the model ease: the setting dim"),
        ({"model": "mf", "ridge": 1}, "on the model mf: the setting ridge"),
    ],
)
def test_a_setting_without_effect_is_named(settings, message):
    with pytest.warns(UserWarning, match=message):
        warn_of_idle_settings(pm.TrainConfig(**settings), SPLIT)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("recipe", [*RECIPES, {"model": "als"}], ids=str)
def test_a_stored_file_of_all_settings_gets_no_warning(recipe):
    stored = dataclasses.asdict(pm.TrainConfig(**recipe, dim=8).for_split(SPLIT))
    warn_of_idle_settings(pm.TrainConfig(**stored), SPLIT)

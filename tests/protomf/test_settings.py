import copy
import dataclasses
import json

import jax
import numpy as np
import pytest

import protomf_jax as pm
from consistency_jax import InputError
from protomf_jax.config.defaults import MODELS, PRESETS
from protomf_jax.config.effects import warn_of_idle_settings
from protomf_jax.config.resolution import DataShape, resolve

SPLIT = pm.leave_one_out(pm.synthetic_dataset(users=60, items=50).interactions)
RECIPES = [{"preset": name} for name in PRESETS] + [{"model": name} for name in MODELS]


@pytest.mark.parametrize("recipe", [*RECIPES, {"users": "history"}, {"model": "ease"}], ids=str)
def test_replacing_the_recipe_equals_giving_it(recipe):
    # 20 is also the default, which must not make it count as open.
    base, direct = pm.TrainConfig(epochs=20), pm.TrainConfig(epochs=20, **recipe)
    assert dataclasses.replace(base, **recipe) == direct
    refilled = dataclasses.replace(base.for_split(SPLIT), **recipe).for_split(SPLIT)
    assert refilled == direct.for_split(SPLIT)


def test_settings_that_wait_for_the_data_stay_open_in_a_copy():
    automatic = pm.TrainConfig(users="auto")
    assert dataclasses.replace(automatic, dim=8) == pm.TrainConfig(users="auto", dim=8)
    assert automatic.on_catalogue_of({}) == pm.TrainConfig(catalogue="whole")
    pooled = pm.TrainConfig(users="history")
    assert pm.TrainConfig(**dataclasses.asdict(pooled)) == pooled


@pytest.mark.parametrize("has_times", [False, True])
def test_histories_take_any_k_that_a_table_takes(has_times):
    large = DataShape(np.full(6000, 100), 6000, 6000, has_times)
    given = {"model": "protomf", "preset": "tuned", "k_item": 100}
    for users in ("table", "auto"):
        assert resolve(given | {"users": users}, large)["item_prototypes"] == 128
    assert pm.TrainConfig(users="auto", k_item=100).k_item == 100


def test_a_default_that_is_passed_on_counts_as_given():
    usual = pm.TrainConfig()
    assert pm.TrainConfig(preset="plain", epochs=usual.epochs).epochs == usual.epochs
    assert dataclasses.replace(usual, preset="plain", patience=usual.epochs).patience == 20
    assert dataclasses.replace(usual, preset="plain", epochs=20).epochs == 20


@pytest.mark.parametrize("users", ["table", "history"])
def test_each_number_changes_no_other_setting(users):
    usual = pm.TrainConfig(users=users).for_split(SPLIT)
    # These are the inputs of other defaults, as the manual says.
    inputs = {"dim", "l2_total", "l2_growth"}
    for field in dataclasses.fields(usual):
        value = getattr(usual, field.name)
        if "range" in field.metadata and value and value > 0 and field.name not in inputs:
            own = {field.name: value + 1 if field.metadata["whole"] else value * 0.975}
            assert pm.TrainConfig(users=users, **own).for_split(SPLIT) == dataclasses.replace(
                usual, **own
            )


def test_settings_are_plain_values():
    config = pm.TrainConfig().for_split(SPLIT)
    stored = dataclasses.asdict(config)
    assert {type(value) for value in stored.values()} == {int, float, str, type(None)}
    assert pm.TrainConfig(**json.loads(json.dumps(vars(config)))) == config == copy.copy(config)
    assert jax.jit(lambda rate: rate * 2)(config.learning_rate) == pytest.approx(0.08)


def test_the_number_of_negatives_holds_under_every_loss():
    assert pm.TrainConfig(negatives=7, zero_sum=1).trainer().negatives == 7


@pytest.mark.parametrize(
    ("settings", "users"),
    [
        ({}, "history"),
        ({"learning_rate": 0.01, "k_item": 8}, "history"),
        ({"preset": "published-ml-1m"}, "table"),
        ({"preset": "plain"}, "table"),
        ({"loss": "bpr"}, "table"),
        ({"l2_total": 200}, "table"),
    ],
)
def test_automatic_users_are_a_history_unless_a_setting_needs_the_table(settings, users):
    assert pm.TrainConfig(users="auto", **settings).for_split(SPLIT).users == users


def test_a_published_preset_refuses_a_history_by_name():
    with pytest.raises(InputError, match="preset published-lastfm is a recipe for a table"):
        pm.TrainConfig(users="history", preset="published-lastfm")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"negatives": 5}, "under the softmax, which draws none: the setting negatives"),
        ({"row_learning_rate": 0.1}, "on a whole catalogue: the setting row_learning_rate"),
        ({"history_keep": 0.5}, "on a table of users: the setting history_keep"),
        ({"users": "history", "l2": 0.1}, "on a sampled catalogue: the setting l2"),
        ({"model": "ease", "learning_rate": 0.1}, "on the model ease: the setting learning_rate"),
        ({"model": "ease", "dim": 8}, "on the model ease: the setting dim"),
        ({"model": "mf", "ridge": 1}, "on the model mf: the setting ridge"),
    ],
)
def test_a_setting_without_effect_is_named(settings, message):
    with pytest.warns(UserWarning, match=message):
        warn_of_idle_settings(pm.TrainConfig(**settings), SPLIT)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("recipe", [*RECIPES, {"users": "history"}, {"model": "als"}], ids=str)
def test_a_stored_file_of_all_settings_gets_no_warning(recipe):
    stored = dataclasses.asdict(pm.TrainConfig(**recipe, dim=8).for_split(SPLIT))
    warn_of_idle_settings(pm.TrainConfig(**stored), SPLIT)

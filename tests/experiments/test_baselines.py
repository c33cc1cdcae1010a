import numpy as np
import pandas as pd
import pytest

from experiments import (
    accuracy,
    fold_in,
    implicit_export,
    tune_models,
)
from experiments.records import RESULTS
from protomf_jax import load_dataset, load_export
from protomf_jax.config.defaults import Situation, defaults


@pytest.mark.parametrize("model", tune_models.STARTS)
def test_the_defaults_are_what_the_recorded_search_chose(model):
    rows = pd.read_csv(RESULTS / tune_models.FILE).query("model == @model")

    def score(settings):
        own = rows[np.isclose(rows[list(settings)], list(settings.values())).all(1)]
        assert sorted(own.data) == sorted(tune_models.DATA)
        return own[list(tune_models.FIGURES)].to_numpy().mean()

    best = tune_models.search(score, tune_models.STARTS[model], tune_models.BUDGET)
    assert best.items() <= defaults(model, "tuned", "table", Situation()).items()


@pytest.mark.long
def test_the_quick_modes_tune_and_score_on_synthetic_data(tmp_path):
    tune_models.main(tmp_path, tmp_path, ["mf"], quick=True)
    assert pd.read_csv(tmp_path / "models.csv").l2_total.nunique() == 2
    accuracy.main(tmp_path, out=tmp_path, work=tmp_path, quick=True)
    table = pd.read_csv(tmp_path / "accuracy-synthetic.csv", index_col=[0, 1, 2]).value
    ndcg = table[:, "test", "sampled_ndcg@10"]
    assert ndcg["ease"] > ndcg["popularity"] > 0.1
    assert set(pd.read_csv(tmp_path / "leads-synthetic.csv").model) == {accuracy.DEFAULT}


@pytest.mark.long
def test_folded_in_users_are_served_almost_as_well_as_trained_ones(tmp_path):
    assert fold_in.main(tmp_path, model="mf", seeds=1, quick=True)["validation"] > 0.8


def test_implicits_export_holds_the_split(tmp_path, save):
    rows = "".join(f"{u},é{(u * i) % 17}\n" for u in range(1, 12) for i in range(6))
    implicit_export.main(log := save("user,item\n" + rows), tmp_path / "als", factors=4)
    assert (
        load_export(tmp_path / "als").split.fingerprint() == load_dataset(log).split().fingerprint()
    )

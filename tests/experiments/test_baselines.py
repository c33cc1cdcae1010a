import numpy as np
import pandas as pd
import pytest

from experiments import (
    accuracy,
    fold_in,
    implicit_export,
    references,
    tune_models,
    tune_references,
)
from experiments.records import RESULTS
from protomf_jax import leave_one_out, load_dataset, load_export, synthetic_dataset
from protomf_jax.config.defaults import defaults


def test_ease_is_the_ridge_regression_of_each_item_on_the_others():
    split = leave_one_out(synthetic_dataset(users=60, items=25).interactions)
    users, items = references.ease(split, l2=3.0)
    history = split.train.toarray().astype(float)
    for item in range(history.shape[1]):
        others = np.delete(history, item, 1)
        gram = others.T @ others + 3 * np.eye(others.shape[1])
        expected = others @ np.linalg.solve(gram, others.T @ history[:, item])
        np.testing.assert_allclose(users @ items[item], expected, atol=1e-4)


@pytest.mark.parametrize("model", tune_models.STARTS)
def test_the_defaults_are_what_the_recorded_search_chose(model):
    rows = pd.read_csv(RESULTS / tune_models.FILE).query("model == @model")

    def score(settings):
        own = rows[np.isclose(rows[list(settings)], list(settings.values())).all(1)]
        assert sorted(own.data) == sorted(tune_models.DATA)
        return own[list(tune_models.FIGURES)].to_numpy().mean()

    best = tune_models.search(score, tune_models.STARTS[model], tune_models.BUDGET)
    assert best.items() <= defaults(model, "tuned", large=False).items()


@pytest.mark.long
def test_the_quick_modes_tune_and_score_on_synthetic_data(tmp_path):
    tune_references.main(tmp_path, tmp_path, quick=True)
    tried = pd.read_csv(tmp_path / "references.csv").query("model == 'ease'")
    best = tune_references.tuned(tmp_path, "synthetic", "ease", "sampled_ndcg@10")
    assert tried.l2.min() <= best["l2"] < tried.l2.max()
    tune_models.main(tmp_path, tmp_path, ["mf"], quick=True)
    assert pd.read_csv(tmp_path / "models.csv").l2_total.nunique() == 2
    accuracy.main(tmp_path, model=["protomf"], out=tmp_path, quick=True)
    table = pd.read_csv(tmp_path / "accuracy-synthetic.csv", index_col=[0, 1, 2]).value
    ndcg = table[:, "test", "sampled_ndcg@10"]
    assert ndcg["ease, best sampled"] > ndcg["popularity"] > 0.1
    assert set(pd.read_csv(tmp_path / "leads-synthetic.csv").model) == {"protomf"}


@pytest.mark.long
def test_folded_in_users_are_served_almost_as_well_as_trained_ones(tmp_path):
    assert fold_in.main(tmp_path, model="mf", seeds=1, quick=True)["validation"] > 0.8


def test_implicits_export_holds_the_split(tmp_path, save):
    rows = "".join(f"{u},é{(u * i) % 17}\n" for u in range(1, 12) for i in range(6))
    implicit_export.main(log := save("user,item\n" + rows), tmp_path / "als", factors=4)
    assert (
        load_export(tmp_path / "als").split.fingerprint() == load_dataset(log).split().fingerprint()
    )

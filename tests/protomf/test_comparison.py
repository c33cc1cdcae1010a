import dataclasses

import numpy as np
import pytest
from scipy import stats

from protomf_jax import Evaluation, TrainConfig, compare, save_run, synthetic_dataset, train
from protomf_jax.cli import app
from tests.commands import refusal, run, run_json


def arm(values, first_seed=0):
    """`values` is seeds × figures × users."""
    return {
        first_seed + seed: Evaluation(None, None, [], {}, dict(zip("abc", own, strict=False)), ())
        for seed, own in enumerate(values)
    }


def test_without_seed_noise_it_is_the_paired_t_interval():
    base, own = np.random.default_rng(0).normal(size=(2, 1, 2, 40))
    table = compare({"base": arm([*base] * 2), "own": arm([*own] * 2)}, level=0.9)
    for row, first, second in zip(table.itertuples(), base[0], own[0], strict=True):
        expected = stats.ttest_rel(second, first).confidence_interval(0.95)
        assert (row.low, row.high) == pytest.approx(tuple(expected))


def test_without_user_noise_it_is_welchs_interval():
    base, own = [0.1, 0.4, 0.2], [0.5, 0.9, 0.6, 1.4]
    arms = {n: arm(np.multiply.outer(v, np.ones((1, 9)))) for n, v in (("b", base), ("o", own))}
    expected = stats.ttest_ind(own, base, equal_var=False).confidence_interval()
    assert tuple(compare(arms).loc[0, ["low", "high"]]) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("seed_sd", "user_sd", "first_seed"), [(0.1, 0, 0), (0.1, 0, 3), (0.01, 1, 3), (0, 0, 3)]
)
@pytest.mark.long
def test_equal_models_are_called_different_about_as_rarely_as_promised(
    seed_sd, user_sd, first_seed
):
    rng = np.random.default_rng(0)

    def model(first):
        noise = seed_sd * rng.normal(size=(3, 3, 1)) + user_sd * rng.normal(size=(3, 200))
        return arm(noise + 0.3 * rng.normal(size=(3, 3, 200)), first)

    claims = [compare({"a": model(0), "b": model(first_seed)}).differs.any() for _ in range(400)]
    # With neither kind of effect the variance is floored, which is cautious.
    assert (0.01 if seed_sd else 0) <= np.mean(claims) <= 0.075


def test_two_seeds_do_not_borrow_the_users_degrees_of_freedom():
    rng = np.random.default_rng(0)

    def model():
        return arm(0.3 * rng.normal(size=(2, 1, 1)) + rng.normal(size=100))

    assert np.mean([compare({"a": model(), "b": model()}).differs[0] for _ in range(400)]) < 0.06


def test_a_real_difference_is_found_and_single_seeds_get_no_verdict():
    base, own = np.random.default_rng(0).normal(size=(2, 5, 2, 400))
    own[:, 1] += 0.3
    assert compare({"a": arm(base), "b": arm(own)}).differs.tolist() == [False, True]
    assert compare({"a": arm(base[:1]), "b": arm(own[:1])}).differs.isna().all()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, dataset = tmp_path_factory.mktemp("runs"), synthetic_dataset(users=300, items=200)
    good = TrainConfig(model="mf", dim=8, epochs=8)
    for name, config in (("poor", dataclasses.replace(good, learning_rate=1e-6)), ("a_|&b", good)):
        for seed in range(3):
            save_run(train(dataset, config, seed=seed), folder / name / str(seed))
    save_run(train(dataset, good, split_seed=1), folder / "other")
    return folder


def test_the_command_groups_seeds_and_reports_accuracy_and_fairness(runs):
    found = run_json(app, "compare", runs / "poor", runs / "a_|&b")
    rows = {row["figure"]: row for row in found["rows"]}
    assert {"full_hr@10", "under_exposure", "mean_rank_gap", "long_tail_mean_rank"} <= set(rows)
    each = [run_json(app, "evaluate", path) for path in (runs / "a_|&b").iterdir()]
    ndcg = rows["sampled_ndcg@10"]
    assert ndcg["value"] == pytest.approx(np.mean([e["test"]["sampled"]["ndcg@10"] for e in each]))
    (alone,) = run_json(
        app, "compare", runs / "poor", runs / "a_|&b", "--figures", "sampled_ndcg@10"
    )["rows"]
    assert alone["differs"]
    assert alone["low"] > max(ndcg["low"], 0)
    loose = run_json(app, "compare", *sorted(runs.glob("poor/*")), *runs.glob("a_*/*"))
    assert [row["low"] for row in loose["rows"]] == [row["low"] for row in found["rows"]]


@pytest.mark.parametrize(
    ("style", "name"),
    [("table", "a_|&b"), ("markdown", r"a\_\|\&b"), ("LaTeX", r"a\_\textbar{}\&b")],
)
def test_names_stay_text_in_every_format(runs, monkeypatch, style, name):
    monkeypatch.chdir(runs)
    shown = run(app, "compare", "poor", "a_|&b", "--format", style, "--figures", "full_ndcg@10")
    assert sum(name in line and "NDCG@10" in line for line in shown.stdout.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("poor other", "different splits"),
        ("poor", "seeds of one model"),
        ("poor nowhere", "nowhere is neither"),
        ("poor a_|&b --level 95", "such as 0.95"),
        ("poor a_|&b --figures ful_hr@10", "Did you mean 'full_hr@10'"),
    ],
)
def test_bad_input_is_named(runs, monkeypatch, arguments, cause):
    monkeypatch.chdir(runs)
    assert cause in refusal(app, "compare", *arguments.split())

import jax
import numpy as np
import pandas as pd
import pytest

import consistency_jax as cj
from consistency_jax.cli import app
from tests import oracles
from tests.commands import refusal, run, run_json


@pytest.mark.long
def test_rows_are_labelled_as_asked_and_saved(tmp_path):
    grid = (
        "--distribution",
        "normal,normal:0.5",
        "--items",
        "1e3,1e12",
        "--dim",
        "32,64",
        "--k",
        "9,2",
    )
    rows = pd.DataFrame(
        run_json(app, "simulate", *grid, "--tolerance", 0.01, "--out", tmp_path)["rows"]
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "simulate.csv"), rows)
    assert (rows.stderr <= 0.01).all()
    row = rows.query("distribution == 'normal' and items == 1000 and dim == 32 and k == 9").iloc[0]
    alone = cj.conditional_consistency(jax.random.key(1), cj.normal(), items=1e3, dim=32, k=9)
    assert abs(row.consistency - alone.value) < 4 * np.hypot(row.stderr, alone.stderr)


@pytest.mark.parametrize(("unknown", "step"), [("dim", -1), ("k", 1), ("items", 1)])
def test_a_plan_is_the_edge_of_what_meets_the_target(unknown, step):
    shape = {"items": 500, "dim": 64, "k": 5}
    given = [f"--{name}={value}" for name, value in shape.items() if name != unknown]
    answer = run_json(app, "plan", "--target", 0.85, "--method", "formula", *given)[unknown]
    inside, outside = (
        cj.formula_consistency(cj.normal(), **{**shape, unknown: value}, max_k=64)
        for value in (answer, answer + step)
    )
    assert inside >= 0.85 > outside


@pytest.mark.long
def test_a_sampled_plan_brackets_its_answer():
    found = cj.plan(jax.random.key(0), cj.uniform(), 0.6, items=100, k=3, tolerance=0.005)
    widths = [found.surely_misses, found.surely_meets]
    assert widths[0] < found.value <= widths[1]
    uniform = lambda rng, shape: rng.uniform(-1, 1, shape)  # noqa: E731
    below, above = (oracles.random_table_consistency(uniform, 100, d, [3], 8000)[0] for d in widths)
    assert below < 0.6 < above


def test_a_plan_says_when_the_search_ends_first():
    options = "--target", 0.5, "--dim", 4096, "--k", 2, "--method", "formula"
    assert "The search ends there" in run(app, "plan", *options).stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("simulate --distribution cauchy", "Valid: normal, uniform"),
        ("simulate --distribution laplace:0:-1", "above 0"),
        ("simulate --items 10,1e6 --k 11", "between 1 and the 10 items"),
        ("simulate --dim 0", "dim must be between 1"),
        ("simulate --items 0", "items must be between 1"),
        ("simulate --k 5000", "4,096"),
        ("simulate --method formula --distribution beta", "mean 0"),
        ("simulate --method catalog --items 2e9 --trials 1e6", "--method conditional"),
        ("simulate --method catalog --items 1e12", "conditional method"),
        ("plan --target 0.9 --k 3", "exactly two"),
        ("plan --target 90 --k 3 --dim 8", "below 1"),
        ("plan --target 0.9 --items 1e6 --dim 2 --method formula", "Even k = 1 falls short"),
    ],
)
def test_bad_input_is_named(line, cause):
    assert cause in refusal(app, *line.split())


def test_a_plan_finds_a_dip_that_lies_between_its_doublings():
    shape = {"items": 40, "dim": 32}
    curve = cj.formula_consistency(cj.normal(), **shape, k=range(1, 41), max_k=64)
    target = float(curve.min() + curve[jax.numpy.array([7, 15])].min()) / 2
    found = cj.plan(jax.random.key(0), cj.normal(), target, **shape, method="formula")
    assert (found.value, found.at_limit) == ((curve < target).argmax(), False)

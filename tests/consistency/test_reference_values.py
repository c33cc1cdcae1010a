"""Against a table of brute-force and exact values, where it is at hand."""

import jax
import numpy as np
import pandas as pd
import pytest

import consistency_jax as cj


@pytest.fixture(params=["normal", "uniform", "rademacher"])
def law_and_table(real_data, request):
    path = real_data.parent / "reference/consistency.csv"
    if not path.is_file():
        pytest.skip(f"There is no {path}")
    table = pd.read_csv(path).query("distribution == @request.param")
    assert len(table) > 10
    return getattr(cj, request.param)(), table


@pytest.mark.long
def test_the_catalogue_method_matches_every_row_up_to_a_million_items(law_and_table):
    law, table = law_and_table
    for (items, dim), rows in table.query("items <= 1e6").groupby(["items", "dim"]):
        shape = {"items": items, "dim": dim, "k": rows.k.to_numpy()}
        found = cj.simulate(
            jax.random.key(0), law, method="catalog", trials=400, **shape
        ).to_frame()
        errors = np.abs(found.consistency - rows.truth.to_numpy())
        assert (errors <= 4 * np.hypot(found.stderr, rows.stderr.to_numpy())).all()


@pytest.mark.long
def test_formula_and_conditional_estimate_match_every_row(law_and_table):
    law, table = law_and_table
    for (items, dim), rows in table.groupby(["items", "dim"]):
        shape = {"items": items, "dim": dim, "k": rows.k.to_numpy()}
        found = cj.simulate(jax.random.key(0), law, tolerance=0.001, **shape).to_frame()
        np.testing.assert_allclose(found.consistency, rows.truth, atol=0.005)
        formula = cj.formula_consistency(law, **shape, max_k=50)
        np.testing.assert_allclose(formula, rows.paper_formula, atol=0.001)

"""Against a table of brute-force and exact values, where it is at hand."""

import jax
import numpy as np
import pandas as pd
import pytest

import consistency_jax as cj


@pytest.mark.long
@pytest.mark.parametrize("name", ["normal", "uniform", "rademacher"])
def test_formula_and_conditional_estimate_match_every_row(real_data, name):
    path = real_data.parent / "reference/consistency.csv"
    if not path.is_file():
        pytest.skip(f"There is no {path}")
    table = pd.read_csv(path).query("distribution == @name")
    assert len(table) > 10
    law = getattr(cj, name)()
    for (items, dim), rows in table.groupby(["items", "dim"]):
        shape = {"items": items, "dim": dim, "k": rows.k.to_numpy()}
        found = cj.simulate(jax.random.key(0), law, tolerance=0.001, **shape).to_frame()
        np.testing.assert_allclose(found.consistency, rows.truth, atol=0.005)
        formula = cj.formula_consistency(law, **shape, max_k=50)
        np.testing.assert_allclose(formula, rows.paper_formula, atol=0.001)

import jax
import numpy as np
import pandas as pd
import pytest

from consistency_jax import InputError, audit, audit_sets
from consistency_jax.cli import app
from tests.commands import refusal, run, run_json

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(120, 8)).astype(np.float32)
SETS = [RNG.choice(120, size, replace=False) for size in (3, 70, 1, 3, 5, 3)]


def precision(rows):
    best = np.argsort(-TABLE.astype(float) @ TABLE[rows].mean(0, dtype=float))[: len(rows)]
    return np.isin(rows, best).mean()


@pytest.mark.long
def test_sets_of_any_size_equal_brute_force_beside_the_usual_audit():
    found = audit_sets(jax.random.key(0), TABLE, SETS, trials=20)
    expected = [precision(rows) if len(rows) > 1 else np.nan for rows in SETS]
    np.testing.assert_allclose(found.precisions, expected, atol=1e-6)
    threes = pd.Series([precision(rows) for rows in SETS if len(rows) == 3])
    first = found.to_frame().iloc[0]
    assert (first.k, first.consistency, first.stderr) == pytest.approx(
        (3, threes.mean(), threes.sem())
    )
    assert found.random.value[-1] == audit(jax.random.key(0), TABLE, [70], trials=20).estimate.value


@pytest.mark.parametrize(
    ("sets", "cause"),
    [([[0, 120]], "from 0 to 119"), ([[1, 1]], "repeats row 1"), ([[1]], "None of")],
)
def test_faulty_sets_are_named(sets, cause):
    with pytest.raises(InputError, match=cause):
        audit_sets(jax.random.key(0), TABLE, sets)


@pytest.mark.long
def test_the_command_matches_ids_and_names_an_unknown_item(tmp_path, save):
    np.save(table := tmp_path / "table.npy", TABLE)
    ids = save("".join(f"song {row}\n" for row in range(120)), "ids.txt")
    rows = "".join(f"p{n},song {row}\n" for n, own in enumerate(SETS) for row in own)
    sets = save(f"playlist_id,track_uri\np0,gone\n{rows}p0,song {SETS[0][0]}\n")
    arguments = "audit", table, "--sets", sets, "--ids", ids, "--k", "3:5", "--trials", 20
    assert "line 2: column 'track_uri' holds 'gone'" in refusal(app, *arguments)
    result = run_json(app, *arguments, "--skip-unknown", "--out", tmp_path / "out")
    assert (result["dropped"]["unknown item"], result["dropped"]["repeated pair"]) == (1, 1)
    assert (result["sets"], result["sets_left_out"]) == (6, 2)
    assert [(row["k"], row["trials"]) for row in result["rows"]] == [(3, 3), (5, 1)]
    assert result["rows"][1]["consistency"] == pytest.approx(precision(SETS[4]))
    assert result["rows"][1]["stderr"] is None
    assert "1 (unknown item)" in run(app, *arguments, "--skip-unknown").stdout

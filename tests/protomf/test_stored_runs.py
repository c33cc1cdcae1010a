"""Runs of each format version, as they were written. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest

from protomf_jax import load_run

STORED = Path(__file__).parent / "saved_runs"
SCORES = json.loads((STORED / "version-4/scores.json").read_text())
"""For each part: the first twelve items' scores, summed over the first three users."""


@pytest.mark.parametrize("name", ["history", "own", "knn"])
def test_a_run_of_format_version_4_opens_whole(name):
    run = load_run(STORED / "version-4" / name)
    for part, expected in SCORES[name].items():
        scores = run.model().scores(np.arange(3), run.split.history(part)[:3])
        np.testing.assert_allclose(scores.sum(0)[:12], expected, atol=1e-3)
    assert not np.allclose(*SCORES[name].values(), atol=1e-2)
    assert run.split.validation_age.max() > 0
    assert run.name == {"history": "protomf", "own": "Gated", "knn": "knn"}[name]
    assert (run.inclusion is not None) == (name == "history")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_users_of_earlier_versions_are_a_table(version):
    run = load_run(STORED / f"version-{version}")
    assert (run.config.users, run.params.history, run.custom) == ("table", None, {})


def test_a_run_of_format_version_5_opens_with_its_weights_and_features():
    run = load_run(STORED / "version-5")
    scores = run.model().scores(np.arange(3), run.split.history()[:3]).sum(0)
    np.testing.assert_allclose(scores[[0, 1, -2, -1]], [1.3858, 0.7467, 1.4092, 0.7471], atol=1e-3)
    assert (run.split.weights.sum(), run.features.values.shape) == (12828, (46, 101))
    assert (run.features.columns, "0:fado" in run.features.terms) == (("style", "title"), True)

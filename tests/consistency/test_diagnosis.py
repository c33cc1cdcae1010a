import jax
import numpy as np
import pytest

from consistency_jax import diagnose
from tests import oracles

KEY, RNG, SHAPE = jax.random.key(0), np.random.default_rng(0), (1200, 32)
NOISE = RNG.normal(size=SHAPE)
TURN = np.linalg.qr(RNG.normal(size=(32, 32)))[0]
PLANTED = [
    (None, NOISE),
    ("mean", NOISE + 0.7),
    ("norms", NOISE * RNG.lognormal(0, 0.6, (1200, 1))),
    ("dimensions", NOISE / np.sqrt(np.arange(1, 33))),
    ("dimensions", NOISE[:, :6] @ TURN[:6]),
    ("dimensions", np.where(np.arange(32) < 20, NOISE, 3)),  # A mean that changes no ranking.
    ("tails", RNG.standard_t(2.5, SHAPE)),
    ("tails", RNG.standard_cauchy(SHAPE)),
    ("clusters", 0.3 * NOISE + NOISE[RNG.integers(12, size=1200)]),
    ("clusters", NOISE[np.arange(1200) // 3]),
]


@pytest.mark.parametrize(("cause", "table"), PLANTED)
def test_a_planted_cause_is_named(cause, table):
    assert diagnose(KEY, table, 3, trials=400).main_cause == cause


def test_a_planted_hub_is_named_and_groups_equal_brute_force():
    table = NOISE.copy()
    table[77] *= 50
    found = diagnose(KEY, table, 3, trials=400, groups={"three": [1, 5, 9], "two": [2, 3]})
    assert found.hubs.iloc[0].tolist() == pytest.approx([77, 0.5, 100], abs=0.1)
    assert found.groups["consistency"].tolist() == pytest.approx(
        [oracles.precision(table, [1, 5, 9]), np.nan], nan_ok=True
    )


def test_a_table_of_zeros_gives_finite_figures():
    found = diagnose(KEY, 0 * NOISE, 3, trials=400)
    assert np.isfinite(found.causes["loss"]).all()
    assert found.main_cause != "mean"

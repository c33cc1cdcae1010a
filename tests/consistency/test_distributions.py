import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import consistency_jax as cj
from consistency_jax.distributions.builtin import parse_distribution
from consistency_jax.simulation.conditional.normal import (
    WIDE,
    chi_square_quantile,
    chi_square_series,
)

TWINS = {
    "normal:0.5:2": stats.norm(0.5, 2),
    "uniform": stats.uniform(-1, 2),
    "uniform:0:1": stats.uniform(0, 1),
    "rademacher:1:3": stats.rv_discrete(values=([-2, 4], [0.5, 0.5]))(),
    "bernoulli:0.2:-1": stats.bernoulli(0.2, loc=-1),
    "beta:2:5:-1:2": stats.beta(2, 5, -1, 2),
    "beta:0.5:0.5": stats.beta(0.5, 0.5),
    "beta:300:40": stats.beta(300, 40),
    "laplace:1:0.5": stats.laplace(1, 0.5),
    "exponential:0.5:-2": stats.expon(-2, 0.5),
}
sample = jax.jit(cj.Distribution.sample, static_argnums=2)


@pytest.mark.parametrize("text", TWINS)
def test_sampler_moments_and_cgf_match_scipy(text):
    law, twin = parse_distribution(text), TWINS[text]
    mean, variance, skewness, excess = twin.stats("mvsk")
    np.testing.assert_allclose(law.moments(), [mean, variance, skewness, excess + 3], atol=1e-6)

    tilts = np.array([-0.9, -1e-3, 0.3, 0.9])
    truth = [np.log(twin.expect(lambda x, t=t: np.exp(np.minimum(t * x, 99)))) for t in tilts]
    np.testing.assert_allclose(jax.jit(cj.Distribution.cgf)(law, tilts), truth, atol=1e-5)

    draws = np.asarray(sample(law, jax.random.key(0), (200_000,)))
    points = twin.ppf([1e-3, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999])
    for point in points:
        below = int((draws <= point).sum())
        assert stats.binomtest(below, len(draws), twin.cdf(point)).pvalue > 1e-4


def test_the_cgfs_hold_far_from_zero():
    t = np.array([1.0, 3.0, 20.0])
    np.testing.assert_allclose(cj.uniform().cgf(t), np.log(np.sinh(t) / t), rtol=1e-5)
    found = jax.jit(cj.Distribution.cgf)(cj.beta(2, 5), t)
    np.testing.assert_allclose(found, np.log(special.hyp1f1(2, 7, t)), rtol=1e-5)


def test_shifting_scaling_and_centring_compose():
    law = cj.exponential().shifted(1).scaled(3)
    assert law.moments() == (6, 9, 2, 9)
    assert law.centered().moments() == (0, 9, 2, 9)


@pytest.mark.parametrize("freedom", [1, 2, 15.5, 127, 500, 60_000])
def test_the_chi_square_draw_matches_scipy(freedom):
    z = np.linspace(-3.5, 3.5, 15)
    found = jax.jit(chi_square_quantile)(z, jnp.float32(freedom))
    np.testing.assert_allclose(stats.chi2.cdf(found, freedom), stats.norm.cdf(z), atol=1e-4)


@pytest.mark.parametrize("freedom", [WIDE - 1, 127, 60_000])
def test_the_series_for_wide_tables_matches_scipy_far_into_the_tails(freedom):
    z = np.linspace(-5.5, 5.5, 23)
    found = jax.jit(chi_square_series)(z, jnp.float32(freedom))
    np.testing.assert_allclose(found, stats.chi2.ppf(stats.norm.cdf(z), freedom), rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gauss", "Valid: normal, uniform, rademacher, bernoulli, beta, laplace, exponential"),
        ("normal:0:-1", "above 0, not -1.0. Valid: normal:mean:sd"),
        ("exponential:0", "above 0"),
        ("uniform:1:0", "high − low"),
        ("bernoulli:1", "below 1"),
        ("normal:nan", "finite"),
        ("beta:x", "Valid: beta:a:b:shift:scale"),
        ("laplace:0:1:2", "Valid: laplace:mean:scale"),
    ],
)
def test_a_bad_law_is_told_what_is_valid(text, cause):
    with pytest.raises(cj.InputError, match=cause):
        parse_distribution(text)

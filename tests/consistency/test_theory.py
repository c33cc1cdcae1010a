import jax
import numpy as np
import pytest
from scipy import integrate, stats

import consistency_jax as cj


def test_the_moments_table_agrees_with_simulation_for_a_skewed_law_off_centre():
    dim, k = 3, 4
    rows = np.random.default_rng(0).exponential(0.5, (k + 1, 400_000, dim)) + 0.3
    member, outsider = ((rows[:k].mean(0) * rows[i]).sum(-1) for i in (0, k))
    simulated = (rows[0] * rows[1]).sum(-1), outsider, member, member - outsider
    table = cj.score_moments(cj.exponential(0.5, 0.3), dim=dim, k=k)
    for scores, (mean, variance) in zip(simulated, table, strict=True):
        assert abs(scores.mean() - mean) < 4 * stats.sem(scores)
        assert abs(scores.var() - variance) < 4 * stats.sem((scores - scores.mean()) ** 2)


def test_proposition_1_is_near_simulation():
    rows = np.random.default_rng(0).random((11, 10_000, 128))
    wins = (rows[:10].mean(0) * (rows[0] - rows[10])).sum(-1) > 0
    found = cj.member_beats_outsider(cj.uniform(0, 1), dim=128, k=10)
    assert abs(found - wins.mean()) < 4 * stats.sem(wins)


def equation_4(kurtosis, items, dim, k):
    """As the paper writes it: a sum over the members' order statistics."""
    inside = stats.norm(dim / k, np.sqrt(dim * (kurtosis + k - 2)) / k)
    x, i = np.linspace(*inside.ppf([1e-10, 1 - 1e-10]), 4001), np.arange(1, k + 1)[:, None]
    density = stats.beta.pdf(inside.sf(x), i, k + 1 - i) * inside.pdf(x)
    retrieved = stats.binom.cdf(k - i, items - k, stats.norm.sf(x / np.sqrt(dim / k)))
    return integrate.trapezoid(density * retrieved, x).mean()


@pytest.mark.parametrize("law", [cj.normal(0, 5), cj.laplace(), cj.beta(2, 5).centered()])
@pytest.mark.long
def test_equation_4_stays_right_in_float32_up_to_a_trillion_items(law):
    items, sizes = [300, 301, 1e6, 1e12], [1, 2, 7, 50, 300]
    found = cj.formula_consistency(law, items=items, dim=700, k=sizes)
    truth = [[equation_4(law.moments().kurtosis, n, 700, k) for k in sizes] for n in items]
    np.testing.assert_allclose(found, truth, atol=3e-4)


def test_equation_4_has_the_gradients_of_its_float64_form():
    def formula(logs):
        items, dim, shape = jax.numpy.exp(logs)
        return cj.formula_consistency(cj.beta(shape, shape, -0.5), items=items, dim=dim, k=3)

    def oracle(logs):
        items, dim, shape = np.exp(logs)
        return equation_4(3 - 6 / (2 * shape + 3), np.round(items), dim, 3)

    at = np.log([1e12, 128, 2])
    slopes = [(oracle(at + step) - oracle(at - step)) / 2e-3 for step in 1e-3 * np.eye(3)]
    np.testing.assert_allclose(jax.jit(jax.grad(formula))(at), slopes, rtol=2e-3)


def test_equation_4_does_not_answer_for_a_law_off_centre():
    def formula(law):
        return cj.formula_consistency(law, items=100, dim=8, k=2)

    with pytest.raises(cj.InputError, match=r"assumes entries of mean 0.*has mean 0\.5"):
        formula(cj.uniform(0, 1))
    assert np.isnan(jax.jit(formula)(cj.uniform(0, 1)))

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import consistency_jax as cj
from consistency_jax.simulation.conditional.premises import checked_law
from tests import oracles

KEY = jax.random.key(0)
TRIANGLE = cj.Family(
    "triangle",
    sample=lambda key, shape: jax.random.uniform(key, (2, *shape), minval=-1).sum(0),
    cgf=lambda t: 2 * cj.uniform().cgf(t),
)
# Two-point laws are scaled to integers, so that the brute force sees their ties exactly.
CASES = {
    "normal off centre": (cj.normal(0.5, 2), lambda rng, s: rng.normal(0.5, 2, s)),
    "uniform off centre": (cj.uniform(0, 1), lambda rng, s: rng.random(s)),
    "exponential": (cj.exponential(), lambda rng, s: rng.exponential(1, s)),
    "exponential, centred": (cj.exponential(1, -1), lambda rng, s: rng.exponential(1, s) - 1),
    "laplace": (cj.laplace(), lambda rng, s: rng.laplace(0, 1, s)),
    "beta": (cj.beta(2, 5, -0.5), lambda rng, s: rng.beta(2, 5, s) - 0.5),
    "bernoulli": (cj.bernoulli(0.2), lambda rng, s: rng.random(s) < 0.2),
    "centred coin": (cj.bernoulli(0.3).centered(), lambda rng, s: 10 * (rng.random(s) < 0.3) - 3),
    "barely shifted": (cj.bernoulli(0.5, -0.499), lambda rng, s: rng.choice([-499, 501], s)),
    "far shifted": (cj.bernoulli(0.5, 5000), lambda rng, s: rng.choice([5000, 5001], s)),
    "a user's own": (TRIANGLE(shift=0.2), lambda rng, s: rng.triangular(-1.8, 0.2, 2.2, s)),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * (n == "far shifted")) for n in CASES]
)
@pytest.mark.long_after_first
def test_equals_brute_force_at_an_odd_width_up_to_k_near_n(name):
    (law, sample), sizes = CASES[name], [1, 2, 5, 18, 20]
    truth, stderr = oracles.random_table_consistency(sample, 20, 7, sizes, 50_000)
    trials = 4000 if name == "far shifted" else 20_000
    found = cj.simulate(KEY, law, items=20, dim=7, k=sizes, trials=trials).to_frame()
    assert (abs(found.consistency - truth) <= 3.5 * np.hypot(stderr, found.stderr) + 0.001).all()


@pytest.mark.long
def test_rademacher_pairs_follow_their_exact_law():
    agree, twins = np.arange(17)[:, None], np.arange(999)
    chances = stats.binom.pmf(agree, 16, 0.5) * stats.binom.pmf(twins, 998, 0.5**agree)
    found = cj.simulate(KEY, cj.rademacher(), items=1000, dim=16, k=2, tolerance=0.001).estimate
    assert abs(found.value - (chances * 2 / (2 + twins)).sum()) < 4 * found.stderr


def test_a_single_member_among_a_trillion_follows_its_integral():
    length = stats.chi(50)
    truth = integrate.quad(lambda r: length.pdf(r) * np.exp(1e12 * stats.norm.logcdf(r)), 3, 12)[0]
    found = cj.conditional_consistency(KEY, cj.normal(), items=1e12, dim=50, k=1, trials=100_000)
    assert 0.2 < truth < 0.8
    assert abs(found.value - truth) < 4 * found.stderr


@pytest.mark.parametrize(
    ("shape", "at"),
    [
        (lambda n, d, mean: (cj.normal(mean), n, d), [1e12, 200, 0.05]),
        pytest.param(
            lambda n, a, b: (cj.beta(a, b, -0.4), n, 9), [100, 2, 3], marks=pytest.mark.long
        ),
        (lambda n: (cj.rademacher(), n, 9), [100]),
    ],
    ids=["normal", "beta", "rademacher"],
)
@pytest.mark.long
def test_gradients_match_finite_differences(shape, at):
    @jax.jit
    @jax.value_and_grad
    def value(logs):
        law, items, dim = shape(*jnp.exp(logs))
        return cj.conditional_consistency(KEY, law, items=items, dim=dim, k=3, trials=300).value

    at = np.log(at)
    # A trial has a kink where two members swap places, so the step must be short.
    slopes = [(value(at + h)[0] - value(at - h)[0]) / 0.004 for h in 0.002 * np.eye(len(at))]
    assert np.abs(slopes).min() > 1e-3
    np.testing.assert_allclose(value(at)[1], slopes, rtol=0.01, atol=2e-4)


@pytest.mark.long
def test_one_jit_sweeps_families_sizes_and_traced_k_with_the_hosts_draws():
    laws, grid = [cj.normal(0.1), cj.uniform()], {"items": [50, 1e12], "dim": [9], "trials": 100}
    jitted = jax.jit(lambda laws, k: cj.sweep(KEY, laws, k=k, max_k=8, **grid))
    frame = jitted(laws, jnp.array([5, 1, 2])).to_frame()
    expected = cj.simulate(KEY, laws, k=[5, 1, 2], **grid).to_frame()
    assert frame.iloc[10, :4].tolist() == ["uniform", 10**12, 9, 1]
    assert frame.iloc[:, :4].equals(expected.iloc[:, :4])
    np.testing.assert_allclose(frame.consistency, expected.consistency, atol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("items", [3, 30, 30_000])
@pytest.mark.parametrize("budget", [{"trials": 300}, {"tolerance": 0.01}], ids=str)
def test_intervals_cover_the_truth_also_near_0_and_1(items, budget):
    """One member's consistency is an integral. Here it is 0.98, 0.80 and 0.04."""
    length = stats.chi(8)
    truth = integrate.quad(lambda r: length.pdf(r) * stats.norm.cdf(r) ** (items - 1), 0, 10)[0]
    covered = 0
    for seed in range(600):
        found = cj.simulate(jax.random.key(seed), cj.normal(), items=items, dim=8, k=1, **budget)
        low, high = found.estimate.interval()
        covered += (low <= truth <= high).item()
    assert 0.92 <= covered / 600 <= 0.98


def test_a_sampler_that_ignores_its_key_is_refused():
    frozen = cj.Family("numpy", sample=lambda key, shape: np.ones(shape), cgf=lambda t: t**2 / 2)
    for estimate in (cj.conditional_consistency, cj.catalog_consistency):
        with pytest.raises(cj.InputError, match="ignores its key"):
            estimate(KEY, frozen(), items=10, dim=4, k=2)


def normal_family(mix):
    """Entries that are each N(0, 1), from a function of independent ones."""
    sample = lambda key, shape: mix(jax.random.normal(key, shape))  # noqa: E731
    return cj.Family("own", sample=sample, cgf=lambda t: t**2 / 2)()


def lengths(x):
    return jnp.linalg.norm(x, axis=-1, keepdims=True) / x.shape[-1] ** 0.5


DIE = cj.Family(
    "die",
    sample=lambda key, shape: jax.random.randint(key, shape, 0, 6),
    cgf=lambda t: jax.nn.logsumexp(t[..., None] * jnp.arange(6), -1, b=1 / 6),
)
MISFITS = {
    "narrow": (cj.uniform(), 2, "width of 3"),
    "piled": (cj.beta(0.1, 5), 32, "pile up"),
    "a lattice": (DIE(), 4096, "100% of these die entries"),
    "a weak common factor": (
        normal_family(lambda x: 0.99**0.5 * x + 0.1 * x.sum(-1, keepdims=True) / 128**0.5),
        128,
        "not independent",
    ),
    "neighbours": (normal_family(lambda x: 0.96 * x + 0.28 * jnp.roll(x, 1, -1)), 3, "independent"),
    "one repeated column": (normal_family(lambda x: x.at[..., 0].set(-x[..., 9])), 64, "independ"),
    "rows of one length": (normal_family(lambda x: x / lengths(x)), 128, "not independent"),
    "a shared offset": (normal_family(lambda x: 0.96 * x + 0.28 * x[:1]), 2048, "not independent"),
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_law_that_the_method_would_get_wrong_is_sent_to_the_catalog(name):
    law, dim, cause = MISFITS[name]
    for estimate in (cj.conditional_consistency, cj.simulate):
        with pytest.raises(cj.InputError, match=f"{cause}.*catalog"):
            estimate(KEY, law, items=9, dim=dim, k=2)


@pytest.mark.long
def test_a_traced_law_is_refused_when_the_program_runs():
    estimate = jax.jit(lambda a: cj.conditional_consistency(KEY, cj.beta(a), items=9, dim=3, k=2))
    assert 0 < estimate(2.0).value < 1
    with pytest.raises(Exception, match="pile up"):
        jax.block_until_ready(estimate(0.05))


@pytest.mark.parametrize("dim", [3, 128, 65_536])
def test_independent_entries_pass_at_any_width_if_they_have_their_cgf(dim):
    assert checked_law(TRIANGLE(), dim).scale == 1
    with pytest.raises(cj.InputError, match="differ in mean or variance"):
        checked_law(normal_family(lambda x: 1.05 * x), dim)


@pytest.mark.parametrize(
    "estimate", [partial(cj.conditional_consistency, KEY), cj.formula_consistency]
)
def test_a_list_of_widths_or_an_uncalled_law_is_refused(estimate):
    with pytest.raises(cj.InputError, match="one number"):
        estimate(cj.normal(), items=10, dim=[8, 64], k=2)
    with pytest.raises(cj.InputError, match="such as normal"):
        estimate(cj.normal, items=10, dim=8, k=2)

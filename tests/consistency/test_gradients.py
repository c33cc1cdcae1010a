"""One contract for every public pure function: its gradient is right, or it is refused."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import consistency_jax as cj
from consistency_jax.simulation.conditional.premises import checked_law

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
NORMAL, STEP = RNG.normal(size=(2, 24, 6))
SETS, QUERIES = np.array([[0, 1, 2], [3, 7, 9], [0, 5, 11]]), RNG.normal(size=(3, 6))
TABLES = {
    "normal": NORMAL,
    "zero rows": NORMAL * ~np.isin(np.arange(24), [0, 20])[:, None],
    "equal norms": NORMAL / np.linalg.norm(NORMAL, axis=1, keepdims=True),
    "two zero columns": NORMAL * (np.arange(6) > 1),
}
# Scores tie here, so there are kinks, and a gradient need only be finite.
TIED_TABLES = {"signs": np.sign(NORMAL), "zeros": 0 * NORMAL}


def each_similarity(function):
    return lambda t, x: [function(t, x, similarity=s) for s in ("dot", "cosine", "euclidean")]


def projected(table, strength):
    return cj.normal_projection(strength).update(0 * table, (), table)[0]


# Of a table, and of a setting near 0.6.
OF_TABLES = {
    "unit_rows": lambda t, x: cj.unit_rows(x * t),
    "top_k_search": each_similarity(lambda t, x, **s: cj.top_k_search(t, x * QUERIES, 4, **s)[0]),
    "top_k_except": lambda t, x: cj.top_k_except(t, x * QUERIES, 4, SETS[:2, :2] % 3).scores,
    "set_precision": lambda t, x: cj.set_precision(t + x, SETS),
    "consistency": lambda t, x: cj.consistency(KEY, t + x, 3, trials=2).value,
    "soft_set_precision": each_similarity(
        lambda t, x, **s: cj.soft_set_precision(t, SETS, temperature=x, **s)
    ),
    "soft_consistency": lambda t, x: cj.soft_consistency(
        KEY, t, 3, temperature=x, trials=8, center=True
    ).interval(),
    "hard_mask": lambda t, x: cj.hard_mask(t, 4 * x),
    "soft_mask": lambda t, x: cj.soft_mask(t, 4 * x, x),
    "centering": lambda t, x: cj.centering(x * t)(t),
    "whitening": lambda t, x: cj.whitening(t, x)(t),
    "tempering": lambda t, x: cj.tempering(t, x)(t),
    "normal_divergence": lambda t, x: cj.normal_divergence(t * x),
    "normal_projection": projected,
    "mean_query": lambda t, x: cj.mean_query(t, SETS, x**SETS),
    "whitened_query": lambda t, x: cj.whitened_query(t, SETS, l2=x),
    "ridge_query": lambda t, x: cj.ridge_query(t, SETS, x**SETS, confidence=x, l2=x),
    "taste_queries": lambda t, x: cj.taste_queries(t, SETS + 1, count=2, blend=x),
    "rarity_weights": lambda t, x: cj.rarity_weights(t**2, x),
    "recency_weights": lambda t, x: cj.recency_weights(t**2, x),
    "leave_out_loss": lambda t, x: cj.leave_out_loss(t, SETS, bias=t[:, 3], temperature=x),
}

GAMMA = cj.Family(
    "gamma",
    sample=lambda key, shape, a: jax.random.gamma(key, a, shape),
    cgf=lambda t, a: -a * jnp.log1p(-t),
    cgf_domain=lambda a: (-jnp.inf, 1.0),
)


def sample_mixture(key, shape, weight, sd):
    choice, noise = jax.random.split(key)
    is_wide = jax.random.uniform(choice, shape) < weight
    return jnp.where(is_wide, sd, 1) * jax.random.normal(noise, shape)


def mixture_cgf(t, weight, sd):
    return jnp.logaddexp(jnp.log(weight) + (sd * t) ** 2 / 2, jnp.log1p(-weight) + t**2 / 2)


MIXTURE = cj.Family("mixture", sample=sample_mixture, cgf=mixture_cgf)


def mixture_of_a_closure(weight):
    return cj.Family(
        "mixture",
        sample=lambda key, shape: sample_mixture(key, shape, weight, 3.0),
        cgf=lambda t: mixture_cgf(t, weight, 3.0),
    )()


def conditional(law, items=50, dim=9, trials=200):
    return cj.conditional_consistency(KEY, law, items=items, dim=dim, k=3, trials=trials).value


# Of a number near 0.6.
OF_NUMBERS = {
    "normal": lambda x: conditional(cj.normal(x, 1 + x), 90 * x, 9 * x),
    "uniform": lambda x: conditional(cj.uniform(-1, x)),
    "laplace": lambda x: conditional(cj.laplace(x)),
    "exponential": lambda x: conditional(cj.exponential(x, -1)),
    "beta": lambda x: cj.beta(4 * x, 1 / x).cgf(2.0),
    "rademacher": lambda x: conditional(cj.rademacher(), 7.5 * x),
    "bernoulli": lambda x: cj.bernoulli(x).moments(),
    "conditional_consistency": lambda x: conditional(MIXTURE(0.3, 5 * x)),
    "formula_consistency": lambda x: cj.formula_consistency(
        cj.bernoulli(x / 3).centered(), items=90 * x, dim=20 * x, k=3
    ),
    "score_moments": lambda x: cj.score_moments(cj.exponential(x), dim=9 * x, k=5 * x),
    "member_beats_outsider": lambda x: cj.member_beats_outsider(cj.beta(x), dim=9 * x, k=5 * x),
    "sweep": lambda x: (
        cj.sweep(KEY, cj.normal(x), items=90 * x, dim=9, k=3, trials=20).estimate.stderr
    ),
}
REFUSED = {
    "catalog_consistency": lambda x: cj.catalog_consistency(KEY, cj.normal(x), items=9, dim=4, k=2),
    "a catalog sweep": lambda x: cj.sweep(KEY, GAMMA(x), items=9, dim=4, k=2, method="catalog"),
    "a coin's chance": lambda x: conditional(cj.bernoulli(x)),
    "a coin's shift": lambda x: conditional(cj.rademacher(x)),
    "learned_repair": lambda x: cj.learned_repair(KEY, x * NORMAL, 3)(NORMAL),
    "a mixture's weight": lambda x: conditional(MIXTURE(x, 3.0)),
    "a weight from a closure": lambda x: conditional(mixture_of_a_closure(x)),
}
ON_THE_HOST = """audit audit_sets compare_queries diagnose find_repair held_out_recall plan
progress_bar query_method simulate load_embeddings load_query_method load_repair load_table
save_query_method save_repair"""


def test_every_public_function_has_a_case():
    public = {
        name
        for name in cj.__all__
        if not inspect.isclass(value := getattr(cj, name)) and callable(value)
    }
    others = {*ON_THE_HOST.split(), "sample_set", "straight_through_mask"}
    assert public <= {*OF_TABLES, *OF_NUMBERS, *REFUSED, *others}


def summed(function, inputs=1):
    """A fixed mix of all its outputs, with the gradient."""

    def total(*values):
        outputs = ravel_pytree(function(*values))[0]
        return outputs @ np.random.default_rng(1).normal(1, 1, len(outputs))

    compiled = jax.jit(jax.value_and_grad(total, range(inputs)))
    return lambda *values: jax.tree.map(np.float64, compiled(*values))


@pytest.mark.long_after_first
@pytest.mark.parametrize("name", OF_TABLES)
def test_a_gradient_in_a_table_is_finite_and_equals_differences(name, subtests):
    function, h = summed(OF_TABLES[name], 2), 1e-3
    for kind, table in (TABLES | TIED_TABLES).items():
        with subtests.test(kind):
            in_table, in_setting = function(table, 0.6)[1]
            assert np.isfinite(in_table).all()
            assert np.isfinite(in_setting)
            # A direction jumps where a zero row leaves zero, so the zeros stay.
            moves = [(STEP * (table != 0), 0), (0 * STEP, 1)] if kind in TABLES else []
            for step, turn in moves:
                up, down = (function(table + d * step, 0.6 + d * turn)[0] for d in (h, -h))
                slope = np.vdot(in_table, step) + in_setting * turn
                assert slope == pytest.approx((up - down) / 2 / h, rel=0.01, abs=0.005)


@pytest.mark.long
@pytest.mark.parametrize("name", OF_NUMBERS)
def test_a_gradient_in_a_law_or_a_size_equals_differences(name):
    function = summed(OF_NUMBERS[name])
    difference = (function(0.602)[0] - function(0.598)[0]) / 0.004
    assert abs(difference) > 1e-3
    assert function(0.6)[1][0] == pytest.approx(difference, rel=0.02)


@pytest.mark.long
def test_a_sampler_that_rejects_draws_has_the_gradient_of_the_mean():
    """Its draws jump, but JAX differentiates their quantiles. So the step must be long."""
    function = summed(lambda a: conditional(GAMMA(a, shift=-3.0), trials=20_000))
    difference = (function(4.3)[0] - function(3.7)[0]) / 0.6
    assert function(4.0)[1][0] == pytest.approx(difference, rel=0.1)


@pytest.mark.long_after_first
@pytest.mark.parametrize("function", [cj.leave_out_loss, cj.soft_set_precision])
def test_a_member_that_the_table_lacks_spoils_the_value_and_the_gradient(function):
    run = jax.jit(jax.value_and_grad(lambda t, sets, where: function(t, sets, where=where).sum()))
    for row in (-1, len(NORMAL)):
        for is_member in (False, True):
            value, slope = run(NORMAL, np.array([[1, 2, row]]), np.array([True, True, is_member]))
            assert np.isnan(value) == np.isnan(slope).any() == is_member


def test_the_straight_through_mask_has_the_soft_masks_gradient():
    found, soft = (
        summed(mask, 2)(NORMAL, 2.4) for mask in (cj.straight_through_mask, cj.soft_mask)
    )
    np.testing.assert_allclose(*(ravel_pytree(own[1])[0] for own in (found, soft)), atol=1e-6)


@pytest.mark.long_after_first
@pytest.mark.parametrize("name", REFUSED)
def test_a_gradient_that_would_be_wrong_is_refused(name):
    with pytest.raises(cj.InputError, match="no gradient"):
        jax.grad(lambda x: jax.tree.leaves(REFUSED[name](x))[0].sum())(0.3)


@pytest.mark.long
def test_under_jit_only_the_parameter_that_jumps_is_refused():
    value = jax.jit(lambda weight, sd: checked_law(MIXTURE(weight, sd), 9).moments().variance)
    assert jax.jit(jax.grad(value, 1))(0.3, 3.0) == pytest.approx(2 * 0.3 * 3)
    with pytest.raises(Exception, match="no gradient"):
        jax.jit(jax.grad(value))(0.3, 3.0).block_until_ready()

import json
import re

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from consistency_jax import InputError
from consistency_jax.common.margins import rate_interval
from experiments.intervals import least_coverage
from protomf_jax import Groups, Interactions, evaluate, leave_one_out, ndcg, rank_of

USERS, ITEMS, HISTORY = 80, 111, 12


@pytest.fixture(scope="module")
def case():
    """Every user leaves exactly 99 items untouched, so the candidates are known."""
    rng = np.random.default_rng(0)
    items = np.concatenate([rng.choice(ITEMS, HISTORY, replace=False) for _ in range(USERS)])
    split = leave_one_out(Interactions.from_events(np.repeat(np.arange(USERS), HISTORY), items))
    labels = {i: [g for g in "abc" if rng.random() < 0.3] for i in split.item_ids}
    groups = Groups.from_labels(split.item_ids, labels).compared(under=["A", "b"], over=["c"])
    vectors = [rng.integers(-9, 10, (n, 4)).astype(float) for n in (USERS, ITEMS)]
    return split, groups, vectors


def gains(ranks):
    return (ranks < 10) / np.log2(ranks + 2)


@pytest.mark.parametrize("part", ["validation", "test"])
def test_accuracy_equals_brute_force(case, part):
    split, _, (users, items) = case
    scores, held_out = users @ items.T, getattr(split, part).toarray()
    untouched = ~(split.train + split.validation + split.test).toarray()
    later = split.test.toarray() & (part == "validation")
    found = evaluate(users, items, split, part=part)
    for accuracy, rivals in ((found.sampled, untouched), (found.full, untouched | later)):
        ranks = ((scores >= scores[held_out][:, None]) & rivals).sum(1)
        assert accuracy.hit_rate == pytest.approx((ranks < 10).mean())
        assert accuracy.ndcg == pytest.approx(gains(ranks).mean())
        assert accuracy.ndcg_stderr == pytest.approx(stats.sem(gains(ranks)))


def test_group_figures_equal_brute_force_and_their_errors_a_bootstrap(case):
    split, groups, (users, items) = case
    found = evaluate(users, items, split, groups=groups)
    train, test, member = (m.toarray() for m in (split.train, split.test, groups.membership))
    unseen = ~train & ~split.validation.toarray()
    scores = np.where(unseen, users @ items.T, -np.inf)
    ranks, top = stats.rankdata(-scores, axis=1) - 1, np.argsort(-scores, kind="stable")[:, :10]
    hits = (scores >= scores[test][:, None]).sum(1) <= 10
    tail = np.isin(np.arange(ITEMS), np.argsort(train.sum(0), kind="stable")[:12])
    draws = np.random.default_rng(1).multinomial(USERS, np.full(USERS, 1 / USERS), 4000)
    weights = np.vstack([np.ones(USERS), draws])

    def mean_rank(inside):
        return weights @ (ranks * (unseen & inside)).sum(1) / (weights @ (unseen & inside).sum(1))

    expected = [
        (found.groups[0], [member[:, 0]]),
        (found.pooled["over"], [member[:, 2]]),
        (found.pooled["under"], [member[:, 0], member[:, 1]]),
        (found.pooled["long_tail"], [tail]),
    ]
    for figures, parts in expected:
        inside = np.any(parts, 0)
        ranked, exposure = (
            np.mean([*map(mean_rank, parts)], 0),
            weights @ inside[top].mean(1) / USERS,
        )
        assert (figures.mean_rank, figures.exposure) == pytest.approx((ranked[0], exposure[0]))
        assert figures.mean_rank_stderr == pytest.approx(ranked.std(), rel=0.06)
        assert figures.exposure_stderr == pytest.approx(exposure.std(), rel=0.06)
        assert figures.demand == pytest.approx(train[:, inside].sum() / train.sum())
        assert figures.catalogue == pytest.approx(inside.mean())
        assert figures.hit_rate == pytest.approx(hits[test[:, inside].any(1)].mean())


def test_a_constant_model_scores_nothing_and_favours_no_group(case):
    split, groups, (users, items) = case
    found = evaluate(0 * users, items, split, groups=groups)
    assert found.sampled.hit_rate == found.full.hit_rate == 0
    assert [group.mean_rank for group in found.groups] == pytest.approx([49.5] * 3)


def test_a_hit_rate_from_one_user_has_no_standard_error(case):
    split, _, vectors = case
    counts = split.test.sum(0)
    labels = {split.item_ids[np.argmax(counts == n)]: str(n) for n in (1, 2)}
    one, two = evaluate(*vectors, split, groups=Groups.from_labels(split.item_ids, labels)).groups
    assert (one.held_out, two.held_out) == (1, 2)
    assert np.isnan([one.hit_rate, one.hit_rate_stderr, two.hit_rate_stderr]).tolist() == [0, 1, 0]


@pytest.mark.parametrize("users", [5, 30, 100, 1000])
def test_a_hit_rates_interval_covers_at_every_true_rate(users):
    # The symmetric interval of large counts may fall half a point short.
    assert least_coverage(users) >= (0.95 if users <= 100 else 0.94)


def test_a_hit_rates_interval_covers_when_a_users_hits_come_together():
    rng, users, items, truth = np.random.default_rng(0), 12, 6, 0.08
    rates = rng.binomial(items, rng.beta(0.2, 0.2 / truth - 0.2, (2000, users))) / items
    low, high = np.transpose([rate_interval(r.mean(), stats.sem(r), users) for r in rates])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.94


def test_a_group_without_hits_gets_the_exact_interval(case):
    split, groups, (users, items) = case
    evaluation = evaluate(0 * users, items, split, groups=groups)
    group = evaluation.to_dict()["groups"][0]
    exact = stats.binomtest(0, group["held_out"]).proportion_ci()
    assert (group["hr@10"], group["hr@10_low"], group["hr@10_high"]) == pytest.approx((0, *exact))
    assert f"0.0% (0.0–{100 * exact.high:.1f})" in repr(evaluation)
    assert not re.search(r"\b0\.0+%? ± 0\.0+\b", evaluation._repr_html_())
    assert "Sampled" in repr(evaluation.sampled) and "Sampled" not in repr(evaluation.full)


def test_nan_is_refused_or_ranks_last(case):
    split, _, (users, items) = case
    with pytest.raises(InputError, match="item '0' is not finite"):
        evaluate(users, items * np.nan, split)
    assert rank_of(jnp.array([jnp.nan, 1.0, 2.0]), 0) == 2


def test_a_small_catalogue_skips_sampling_and_lists_only_unseen_items():
    split = leave_one_out(Interactions.from_events([0] * 5, range(5), range(5)))
    groups = Groups.from_labels(split.item_ids, {"4": "last"})
    found = evaluate(np.ones((1, 1)), -np.arange(5.0)[:, None], split, groups=groups)
    assert (found.sampled.users, found.full.users, found.groups[0].exposure) == (0, 1, 1)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["sampled"]["hr@10"] is None


@pytest.mark.parametrize(("ranks", "expected"), [([0, 7], 0.6131), ([0, 2], 0.9197)])
def test_ndcg_with_two_relevant_items(ranks, expected):
    assert ndcg(jnp.array(ranks), cutoff=3) == pytest.approx(expected, abs=1e-4)

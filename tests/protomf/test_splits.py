import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from consistency_jax import InputError
from protomf_jax import Interactions, leave_one_out
from protomf_jax.data.candidates import draw_candidates
from protomf_jax.data.order import stable_order

EVENTS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7), st.integers(0, 3)), max_size=50)


def pairs(split, part):
    users, items = getattr(split, part).nonzero()
    return {
        (int(split.user_ids[u]), int(split.item_ids[i])) for u, i in zip(users, items, strict=True)
    }


@given(EVENTS)
def test_the_last_two_new_items_are_held_out_whatever_the_order_of_the_rows(events):
    events = [*events, (9, 0, 0), (9, 1, 0), (9, 2, 1)]
    split, turned = (
        leave_one_out(Interactions.from_events(*zip(*own, strict=True)))
        for own in (events, events[::-1])
    )
    assert split.fingerprint() == turned.fingerprint()
    firsts = {event[:2]: event[2] for event in sorted(events, key=lambda event: -event[2])}
    parts = [pairs(split, part) for part in ("train", "validation", "test")]
    assert set.union(*parts) == set(firsts)
    for user in {event[0] for event in events}:
        times = [sorted(firsts[pair] for pair in part if pair[0] == user) for part in parts]
        assert sum(times, []) == sorted(sum(times, []))  # noqa: RUF017
        assert len(times[1]) == len(times[2]) == (sum(map(len, times)) >= 3)


def test_equal_times_teach_nothing_of_how_ids_sort():
    users, items = np.divmod(np.arange(6000), 6)
    split = leave_one_out(Interactions.from_events(users, items, items > 0))
    assert stats.chisquare(split.test.sum(0)[1:]).pvalue > 0.01
    ages = split.history("validation").toarray()
    assert abs(np.mean(np.sign(ages[:, 1] - ages[:, 2])[ages[:, 1:3].all(1)])) < 0.2


def test_a_single_time_is_no_time():
    events = np.divmod(np.arange(300), 10)
    timed, untimed = Interactions.from_events(*events, [5] * 300), Interactions.from_events(*events)
    assert leave_one_out(timed).fingerprint() == leave_one_out(untimed).fingerprint()


def test_a_repeat_is_recent_and_counts_only_before_the_held_out_item():
    log = Interactions.from_events([1] * 8, "abacdaba", range(8), count_repeats=True)
    split = leave_one_out(log)
    assert split.history("validation").toarray().tolist() == [[1, 2, 0, 0]]
    assert split.weights.toarray().tolist() == [[2, 1, 1, 1]]
    assert split.whole_history().toarray().tolist() == [[1, 2, 4, 3]]
    assert split.log.weights.tolist() == [4, 2, 1, 1]


def test_without_times_the_seed_draws_the_split():
    interactions = Interactions.from_events(*np.divmod(np.arange(300), 10))
    first, again, other = (pairs(leave_one_out(interactions, seed=s), "test") for s in (0, 0, 1))
    assert first == again != other


def test_data_with_nothing_to_hold_out_is_refused():
    with pytest.raises(InputError, match="the most is 2"):
        leave_one_out(Interactions.from_events([1, 1], [1, 2]))


def test_the_filter_repeats_until_it_is_stable():
    users, items = "aabbccd", "xyxyyzz"
    kept = Interactions.from_events(users, items).filtered(min_user=2, min_item=2)
    assert (kept.user_ids, kept.item_ids) == (("a", "b"), ("x", "y"))


def test_negatives_are_distinct_untouched_and_as_many_as_exist():
    rng = np.random.default_rng(0)
    touched = rng.random((60, 150)) < np.linspace(0, 1, 60)[:, None]
    touched[:, 0] = True
    held_out = sparse.csr_array(touched & (np.arange(150) == 0))
    candidates = draw_candidates(rng, held_out, sparse.csr_array(touched))
    for own, row in zip(touched, candidates.items, strict=True):
        negatives = row[1:][row[1:] >= 0]
        assert len(set(negatives)) == len(negatives) == min(99, (~own).sum())
        assert not own[negatives].any()


def test_negatives_are_uniform():
    touched = sparse.csr_array(np.tile(np.arange(1000) == 500, (2000, 1)))
    negatives = draw_candidates(np.random.default_rng(0), touched, touched).items[:, 1:]
    assert stats.chisquare(np.delete(np.bincount(negatives.ravel()), 500)).pvalue > 0.01


@given(
    st.lists(st.integers(-3, 3) | st.integers(-(2**62), 2**62))
    | st.lists(st.floats(allow_nan=False))
)
def test_the_fast_order_is_the_stable_one(keys):
    keys = np.array(keys)
    np.testing.assert_array_equal(stable_order(keys), np.argsort(keys, kind="stable"))


@pytest.mark.parametrize("unit", [1, 0.5, 2**54])
def test_a_split_in_blocks_equals_one_made_user_by_user(monkeypatch, unit):
    for module in ("order", "splits"):
        monkeypatch.setattr(f"protomf_jax.data.{module}.BLOCK", 16)
    rng = np.random.default_rng(0)
    drawn = (60 * rng.random(500) ** 4).astype(int), rng.integers(40, size=500)
    users, items = rng.permutation(np.unique(drawn, axis=1), axis=1)
    times = rng.permutation(len(users)) - 100
    split = leave_one_out(Interactions.from_events(users, items, times * unit))
    history = split.history().toarray()
    for row, user in enumerate(split.user_ids):
        own = sorted(np.flatnonzero(users == int(user)), key=times.__getitem__)
        met = [split.item_ids.index(str(item)) for item in dict.fromkeys(items[own])]
        assert split.test[[row]].indices.tolist() == ([met.pop()] if len(met) > 2 else [])
        assert history[row, met].tolist() == list(range(len(met), 0, -1))

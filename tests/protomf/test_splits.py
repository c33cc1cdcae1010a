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
def test_the_last_two_new_items_are_held_out_with_ties_in_input_order(events):
    events = [*events, (9, 0, 0), (9, 1, 0), (9, 2, 0)]
    split = leave_one_out(Interactions.from_events(*zip(*events, strict=True)))
    expected = {"train": set(), "validation": set(), "test": set()}
    by_time = sorted(events, key=lambda event: event[2])
    for user in {event[0] for event in events}:
        history = list(dict.fromkeys(event[:2] for event in by_time if event[0] == user))
        if len(history) >= 3:
            expected["test"].add(history.pop())
            expected["validation"].add(history.pop())
        expected["train"].update(history)
    assert {part: pairs(split, part) for part in expected} == expected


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


@pytest.mark.parametrize("unit", [1, 0.5, 2**55])
def test_a_split_in_blocks_equals_one_made_user_by_user(monkeypatch, unit):
    for module in ("order", "splits"):
        monkeypatch.setattr(f"protomf_jax.data.{module}.BLOCK", 16)
    rng = np.random.default_rng(0)
    users, (items, times) = (60 * rng.random(500) ** 4).astype(int), rng.integers(40, size=(2, 500))
    split = leave_one_out(Interactions.from_events(users, items, (times - 20) * unit))
    history = split.history().toarray()
    for row, user in enumerate(split.user_ids):
        own = sorted(np.flatnonzero(users == int(user)), key=times.__getitem__)
        met = [split.item_ids.index(str(item)) for item in dict.fromkeys(items[own])]
        assert split.test[[row]].indices.tolist() == ([met.pop()] if len(met) > 2 else [])
        assert history[row, met].tolist() == list(range(len(met), 0, -1))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from consistency_jax import InputError
from protomf_jax import Interactions, load_dataset, random_split
from tests.logs import pairs

RNG = np.random.default_rng(0)
LOG = {"user": RNG.integers(40, size=900), "item": RNG.integers(200, size=900)}
LOG["time"] = 1_700_000_000 + 1000 * RNG.integers(300, size=900)


def parts(split):
    return [set(pairs(split, part)) for part in (split.train, split.validation, split.test)]


@given(st.floats(0.1, 0.7), st.integers(0, 99))
def test_a_random_share_is_met_by_every_user_to_within_one(share, seed):
    interactions = Interactions.from_events(LOG["user"], LOG["item"])
    split = random_split(interactions, share, seed=seed)
    counts = sum(part.astype(int) for part in (split.train, split.validation, split.test))
    assert (counts != interactions.matrix).nnz == 0
    assert (abs(split.test.sum(1) - share * counts.sum(1)) < 1).all()
    assert split.train.sum(1).min() >= 1 == split.validation.sum(1).max()


@pytest.mark.parametrize(("at", "scale"), [("1700200000", 1), ("2023-11-17T05:46:40", 1000)])
def test_no_training_event_is_later_than_a_test_event(at, scale):
    dataset = load_dataset(LOG | {"time": scale * LOG["time"]}, split=f"time:{at}")
    first = {}
    for user, item, time in sorted(zip(*LOG.values(), strict=True), key=lambda row: row[2]):
        first.setdefault((str(user), str(item)), time)
    train, validation, test = parts(dataset.split())
    early = {pair for pair, time in first.items() if time < 1_700_200_000}
    users, items = map(set, zip(*early, strict=True))
    assert train | validation == early
    assert test == {(u, i) for u, i in set(first) - early if u in users and i in items}
    assert max(map(first.get, train)) < min(map(first.get, validation))
    assert len(early | test) + sum(dataset.interactions.dropped.values()) == 900


def test_own_files_keep_their_parts_and_the_test_file_shapes_nothing_else(save):
    train = save("1 10 11 12\n2 10 11 13\n3 12\n", "train.txt")
    save("1 13 99\n2 12 10\n9 10\n", "test.txt")
    dataset = load_dataset(train.parent)
    one = parts(dataset.split())
    assert one[2] == {("1", "13"), ("2", "12")}
    assert len(one[1]) == 2
    dropped = dataset.interactions.dropped
    assert (dropped["held out, but new to training"], dropped["repeated pair"]) == (2, 1)
    other = parts(load_dataset(train, test_file={"user": [3, 3], "item": [10, 11]}).split())
    assert other[:2] == one[:2]

    save("3 10\n", "valid.txt")
    assert list(map(len, parts(load_dataset(train.parent).split()))) == [7, 1, 2]
    assert load_dataset(train.parent, split="leave-one-out").split().interactions == 12


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"split": "random:20"}, "a share between 0 and 1"),
        ({"split": "time:2030-01-01"}, "no events for the test part"),
        ({"split": "time:June"}, "neither a number nor a date"),
        ({"split": "time:5", "time_column": "none"}, "needs times"),
        ({"split": "random:0.2", "test_file": LOG}, "Give one of them"),
        ({"validation_file": LOG}, "needs a `test_file`"),
        ({"test_file": LOG}, "nothing in the test part"),
    ],
)
def test_a_split_that_cannot_be_made_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(LOG, **options).split()

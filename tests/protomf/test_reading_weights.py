import collections

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from consistency_jax import InputError
from protomf_jax import Interactions, load_dataset
from protomf_jax.data.splits import whole

RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": RNG.integers(40, size=600),
        "item": (60 * RNG.random(600) ** 2).astype(int),
        "time": RNG.permutation(600),
        "plays": RNG.integers(0, 9, size=600) / 2,
    }
)


def strengths(split, matrix):
    pairs = matrix.tocoo()
    return {
        (int(split.user_ids[user]), int(split.item_ids[item])): value
        for user, item, value in zip(pairs.row, pairs.col, pairs.data, strict=True)
    }


@pytest.mark.filterwarnings("ignore:.*rows repeat a pair")
@pytest.mark.parametrize("rule", [None, "random:0.3", "time:300,400", "given"])
@pytest.mark.parametrize(("column", "adds"), [("plays", False), ("plays", True), (None, True)])
def test_each_pair_has_the_weight_that_it_had_when_the_next_part_began(rule, column, adds):
    met = collections.defaultdict(list)
    for row in LOG.sort_values("time").itertuples():
        if weight := row.plays if column else 1:
            met[row.user, row.item].append((row.time, weight))

    def weight_of(pair, until=np.inf):
        return sum(w for time, w in met[pair] if time < until) if adds else met[pair][0][1]

    options = {"path": LOG, "split": rule}
    if rule == "given":
        options = {"path": LOG[LOG.time < 400], "test_file": LOG[LOG.time >= 400]}
    options["events"] = None if column else "all"
    dataset = load_dataset(**options, min_item=6, weight_column=column, count_repeats=adds)
    assert 200 < dataset.interactions.matrix.nnz < len(met)
    split, all_train = dataset.split(), whole(dataset.interactions)
    parts = [strengths(split, part) for part in (split.train, split.validation, split.test)]
    validation, test = ({u: met[u, i][0][0] for u, i in part} for part in parts[1:])
    expected = {}
    for number, part in enumerate(parts):
        for user, item in part:
            ends = {
                None: (validation.get(user, np.inf), test.get(user, np.inf)),
                "random:0.3": (np.inf, np.inf),
                "time:300,400": (300, 400),
                "given": (validation.get(user, 400), 400),
            }
            expected[user, item] = weight_of((user, item), (*ends[rule], np.inf)[number])
    assert split.weights.dtype == np.float32
    assert strengths(split, split.weights) == expected
    assert strengths(all_train, all_train.weights) == {pair: weight_of(pair) for pair in expected}
    for part in (split.train, split.test, split.history()):
        found = split.weights_of(part)
        assert np.array_equal(found.indices, part.indices)
        assert strengths(split, found).items() <= expected.items()


def test_weights_are_read_only_on_request_and_then_change_the_fingerprint():
    log = LOG[LOG.plays > 0].drop_duplicates(["user", "item"])
    plain, weighted = (load_dataset(log, weight_column=name) for name in (None, "Plays"))
    assert plain.interactions.weights is None
    assert plain.split().weights is None
    assert set(plain.split().weights_of(plain.split().train).data) == {1}
    assert weighted.sources[0]["columns"]["weight"] == "plays"
    assert (plain.split().history() != weighted.split().history()).nnz == 0
    assert plain.split().fingerprint() != weighted.split().fingerprint()


def test_zeros_are_counted_and_repeats_that_do_not_add_up_are_named(save):
    log = save("user,item,plays\na,x,2\na,y,0\na,x,3\nb,x,1\n")
    with pytest.warns(UserWarning, match="1 rows repeat a pair.*`count_repeats=True`"):
        found = load_dataset(log, weight_column="plays").interactions
    assert (found.weights.tolist(), found.dropped["zero weight"]) == ([2, 1], 1)


@pytest.mark.parametrize("value", ["-1", "nan", "inf", "1e39", "many", ""])
def test_a_bad_weight_is_refused_with_its_line_and_value(save, value):
    log = save(f"user,item,plays\na,x,2\nb,y,{value}\n")
    with pytest.raises(InputError, match=f"{log.name}, line 3: column 'plays' holds '{value}'"):
        load_dataset(log, weight_column="plays")
    kept = load_dataset(log, weight_column="plays", skip_bad_rows=True).interactions
    assert (kept.weights.tolist(), kept.dropped["bad row"]) == ([2], 1)


@pytest.mark.parametrize(
    ("plays", "name", "cause"),
    [
        ([1, 2], "play", "Did you mean 'plays'"),
        ([1, 2], "item", "both the item and the weight"),
        ([0, 0], "plays", "No row .* 2 .zero weight"),
        ([1, None], "plays", "row 1 .*not a weight"),
        ([[1], [2]], "plays", "row 0 .*not a weight"),
        (pd.to_datetime([1, 2]), "plays", "row 0 .*not a weight"),
        ([3e38, 3e38], "plays", "add up to 6e"),
    ],
)
def test_a_column_that_holds_no_weights_is_refused(plays, name, cause):
    log = {"user": [1, 1], "item": [2, 2], "plays": plays}
    with pytest.raises(InputError, match=cause):
        load_dataset(log, weight_column=name, count_repeats=True, time_column="none")


def test_a_point_that_may_group_thousands_is_refused(save):
    log = "user;item;plays\na;x;532\nb;x;{}\nc;x;1.513\n".format
    with pytest.raises(InputError, match=r"line 3: .*'2.400'.*decimal or group"):
        load_dataset(save(log("2.400")), weight_column="plays")
    for clear, weights in (("2.4", [532, 2.4, 1.513]), ("2.400.000", [532, 2.4e6, 1513])):
        found = load_dataset(save(log(clear)), weight_column="plays").interactions
        assert found.weights.tolist() == pytest.approx(weights)


def test_matrices_lists_and_events_give_weights():
    counts = np.array([[0, 3, 0.5], [7, 0, 0]])
    lists = {"user": [0, 1], "items": [[2, 1], [0]], "values": [[0.5, 3], [7]]}
    for source in (sparse.csr_array(counts), lists):
        found = load_dataset(source, weight_column="values").interactions
        assert np.array_equal(found.weight_matrix().toarray(), counts)
    with pytest.raises(InputError, match=r"holds -3\.0 in row 0, column 1"):
        load_dataset(sparse.csr_array(-counts), weight_column="values")
    assert Interactions.from_events("aab", "xxy", count_repeats=True).weights.tolist() == [2, 1]
    with pytest.raises(InputError, match="Event 1 has the weight nan"):
        Interactions.from_events("ab", "xy", weights=[1, np.nan])


def test_the_play_counts_of_last_fm(real_data):
    file = real_data / "lastfm-2k" / "user_artists.dat"
    split = load_dataset(file.parent, weight_column="weight").split()
    plays = pd.read_csv(file, sep="\t").set_index(["userID", "artistID"])["weight"]
    assert strengths(split, split.weights) == plays.to_dict()

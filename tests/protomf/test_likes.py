"""Which rows of a log are likes, when they happened, and what is remembered of the others."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from consistency_jax import InputError
from consistency_jax.common.tabular.events import read_events
from consistency_jax.common.tabular.options import ReadOptions
from protomf_jax import load_dataset
from tests.logs import events, pairs

LOG = {"user": list("aaa"), "item": [1, 2, 3]}
NOW = 1_700_000_000


def items(dataset):
    return "".join(item for _, item in events(dataset))


@pytest.mark.parametrize(
    ("name", "values", "shown", "kinds"),
    [
        ("event_type", ["listen", "dislike", "Listen"], r"listen \(2\), dislike \(1\)", "LISTEN"),
        ("Action", ["play", "impression", "buy"], "impression", "play,buy"),
        ("behavior_type", [1, 4, 2], "4", "1,2"),
        ("type", ["cart", "remove_from_cart", "view"], "remove_from_cart", "cart,view"),
        ("order_status", ["sent", "returned", "sent"], "returned", "sent"),
        ("Quantity", [6, -6, 1], r"positive \(2\), negative \(1\)", "positive"),
        ("rating", [5, -1, 2], "negative", "rating=positive"),
        ("target", [1, 0, 1], "zero", "1"),
        ("label", ["pos", "neg", "pos"], "neg", "pos"),
        ("user_action", ["play", "dislike", "play"], r"play \(2\), dislike \(1\)", "play"),
        ("what", ["listen", "search", "listen"], "search", "listen"),
        ("vote", ["up", "down", "up"], "down", "up"),
        ("is_recommended", [True, False, True], "false", "true"),
        ("is_read", [1, 0, 1], "zero", "1"),
        ("Purchased", [True, False, True], "false", "true"),
        ("opinion", ["positive", "negative", "positive"], "negative", "positive"),
        ("thumb", ["", "dislike", ""], "dislike", "empty"),
        *(("Amount", ["2", n, "2"], "negative", "positive") for n in ("(2)", "2-", "-$1,200.50")),
        ("is_return", [False, True, False], "true", "false"),
    ],
)
def test_kinds_that_may_be_no_like_need_a_choice(name, values, shown, kinds):
    with pytest.raises(InputError, match=f"{name!r} tells kinds.*{shown}.*`events="):
        load_dataset(log := LOG | {name: values})
    chosen = load_dataset(log, events=kinds)
    assert (items(chosen), chosen.interactions.dropped["kind of event"]) == ("13", 1)
    assert items(load_dataset(log, events="all")) == "123"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "columns",
    [
        {"event": ["view", "addtocart", "transaction"], "quantity": [1, 2, 3]},
        {"type": ["movie", "tv", "tv"], "label": ["EMI", "Sony", ""], "target": [0, 17, 4]},
        {"title": ["Love", "Heat", "Up"], "explicit": [True, False, True]},
        {"interaction": ["rating"] * 3, "skipped": [0, 0, 0], "rating": [1, None, 5]},
    ],
)
def test_plain_choices_all_count(columns):
    assert items(load_dataset(LOG | columns)) == "123"


def test_kinds_are_known_by_their_values_in_every_format(tmp_path):
    log = pd.DataFrame({"user": "a", "item": range(300), "x": ["listen"] * 299 + ["dislike"]})
    log.to_csv(tmp_path / "log.csv")
    log.to_parquet(tmp_path / "log.parquet")
    log.to_json(tmp_path / "log.json", orient="records")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"listen \(299\), dislike \(1\)"):
            load_dataset(path)


@pytest.mark.parametrize(
    ("log", "options"),
    [
        ({"items": [[1, 2]], "what": [["play", "dislike"]]}, {}),
        ({"items": ["[1, 2]"], "ratings": ["[5, -1]"]}, {}),
        ({"e": [[{"id": 1, "type": "a"}, {"id": 2, "type": "skip"}]]}, {"item_column": "e.id"}),
    ],
)
def test_kinds_inside_lists_and_records_need_a_choice_too(log, options):
    with pytest.raises(InputError, match="tells kinds"):
        load_dataset(log | {"user": ["a"]}, **options)
    assert items(load_dataset(log | {"user": ["a"]}, **options, events="all")) == "12"


def test_labels_beside_a_list_of_items_choose_among_them():
    log = {"user": ["a"], "items": [[1, 2, 3]]}
    assert items(load_dataset(log | {"labels": [[1, 0, 1]]})) == "13"
    with pytest.raises(InputError, match=r"as long as.*`events='all'`"):
        load_dataset(log | {"labels": [["EMI"]]})


def test_any_column_can_choose_and_a_mistyped_choice_is_refused():
    log = LOG | {"how": ["x", "y", "x"], "qty": [1, 1, -1]}
    with pytest.raises(InputError, match="`events='how=x,qty=positive'`"):
        load_dataset(log, events="how=x")
    assert items(load_dataset(log, events=["how=x", "qty=positive"])) == "1"
    for asked, cause in (("how=x,z", "Unknown kind of event 'z'"), ("who=x", "column 'who'")):
        with pytest.raises(InputError, match=cause):
            load_dataset(log, events=asked)


@given(st.lists(st.tuples(*map(st.integers, (0, 0, 1, 0), (2, 3, 5, 9))), max_size=25))
def test_the_latest_rating_stands_and_every_other_pair_is_remembered(rows):
    rows = [(8, 8, 5, 0), (9, 8, 5, 0), *rows]
    log = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    latest = {(str(u), str(i)): r for u, i, r, _ in sorted(rows, key=lambda row: row[3])}
    liked = [pair for pair, rating in latest.items() if rating >= 4]
    kept = {pair for pair in liked if sum(item == pair[1] for _, item in liked) > 1}
    dataset = load_dataset(log, min_rating=4, min_item=2)
    left_out = dataset.left_out
    assert set(events(dataset)) == kept
    assert set(pairs(left_out, left_out.matrix)) == latest.keys() - kept
    assert set(pairs(left_out, left_out.low_rated)) == latest.keys() - set(liked)
    assert len(kept) + sum(dataset.interactions.dropped.values()) == len(rows)


def test_pairs_are_remembered_whatever_left_them_out():
    rows = [("a", 1, "buy", 1), ("a", 1, "return", 1), ("a", 2, "return", 1), ("a", 3, "buy", 0)]
    log = pd.DataFrame([*rows, ("a", 4, "buy", "x")], columns=["user", "item", "event", "n"])
    options = {"events": "buy", "weight_column": "n", "skip_bad_rows": True}
    left_out = load_dataset(log, test_file=log[:1].assign(user="b"), **options).left_out
    assert pairs(left_out, left_out.matrix) == [("a", "2"), ("a", "3"), ("a", "4"), ("b", "1")]


def test_a_rating_after_the_split_does_not_change_what_trains():
    log = {"user": list("aaa"), "item": [1, 2, 1], "rating": [5, 5, 1], "time": [1, 2, 9]}
    assert items(load_dataset(log, min_rating=4)) == "2"
    assert items(load_dataset(log, min_rating=4, split="time:5")) == "12"


@pytest.mark.parametrize("null", ["NULL", "NaN", "None", "none", "NaT", "#REF!"])
def test_a_null_is_missing_or_a_name(save, null):
    log = save(f"user,item\na,1\n{null},2\nb,3\n")
    with pytest.raises(InputError, match=f"line 3: .*'{null}'.*nulls='missing'.*nulls='name'"):
        load_dataset(log)
    assert events(load_dataset(log, nulls="missing")) == [("a", "1"), ("b", "3")]
    assert (null, "2") in events(load_dataset(log, nulls="name"))
    groups = {"item": [1, 2], "group": ["A", null]}
    with pytest.raises(InputError, match=f"row 1 .*'{null}'.*`nulls="):
        load_dataset(LOG, item_file=groups)
    assert load_dataset(LOG, item_file=groups, nulls="missing").groups.names == ("A",)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        *((NOW, NOW * 1000), (NOW * 1000, NOW), (NOW * 10**9, NOW * 1000), (NOW, 9_999_999_999)),
        *(("2024-01-01", "9999-12-31"), ("2024-01-01", "1900-01-01")),
        ("13/01/2024", "31/12/9999"),
    ],
)
def test_times_unlike_the_others_are_refused(usual, odd):
    log = {"user": "a", "item": range(10), "time": [usual] * 9 + [odd]}
    with pytest.raises(InputError, match=f"row 9 .*'{odd}', which is not a time like"):
        load_dataset(log)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["20240101", "99991231", "20240102"], "'99991231', which is not a time"),
        (["1700000000123", "1.7E+12", "1.70001E+12"], "spreadsheet has rounded"),
    ],
)
def test_a_number_that_has_lost_its_time_is_refused(times, cause):
    with pytest.raises(InputError, match=f"row 1 .*{cause}"):
        load_dataset(LOG | {"time": times})


@pytest.mark.parametrize(
    "times",
    [
        *(scale * np.array([NOW, NOW + 86_400]) for scale in (1, 10**3, 10**6, 10**9)),
        pd.to_datetime([NOW, NOW + 86_400], unit="s"),
        ["14 Nov 2023 10:13:20 PM", "15 Nov 2023 23:13:20+01:00"],
        [20231114221320, 20231115221320],
    ],
)
def test_real_times_are_seconds(times):
    read = read_events({"user": "a", "item": [1, 2], "time": times}, ReadOptions())
    assert read.source["times"] == "seconds"
    assert (read.ticks / read.per_second).tolist() == [NOW, NOW + 86_400]


def test_other_times_say_what_they_are():
    log = {"user": "a", "item": 1}
    for column, kind in (("time", "numbers"), ("order", "places"), ("none", None)):
        counted = log | {"time": np.arange(500) * 10**7}
        assert read_events(counted, ReadOptions(time_column=column)).source["times"] == kind


def test_the_shop_without_its_returns(real_data):
    rows = pd.read_parquet(path := real_data / "online-retail/transactions.parquet")
    with pytest.raises(InputError, match="`events='Quantity=positive'`"):
        load_dataset(path)
    dataset = load_dataset(path, events="Quantity=positive")
    best = rows.astype({"CustomerID": str}).groupby(["CustomerID", "StockCode"])["Quantity"].max()
    assert set(events(dataset)) == set(best.index[best > 0])
    assert set(pairs(dataset.left_out, dataset.left_out.matrix)) == set(best.index[best < 0])

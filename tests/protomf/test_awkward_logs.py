"""Logs and item files that were once misread. Each is read right, or refused for its cause."""

import gzip
import itertools
import json
import re
import sys
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import sparse

from consistency_jax import InputError
from protomf_jax import load_dataset
from tests.logs import EVENTS, HEADER, ROWS, events, labels, text

FRAME = pd.DataFrame(ROWS, columns=HEADER).astype({"timestamp": int})
PAIR = {"user": ["a", "a"], "item": [1, 2]}
LIMITS = "consistency_jax.common.tabular.limits"


@pytest.mark.parametrize("form", ["{}:7 8", "{}: 7 8 9", "{} 7:5 8:4", "{} [7, 8]", "{}|7 8 9"])
def test_marks_on_a_users_line_are_refused(save, form):
    with pytest.raises(InputError, match="`columns"):
        load_dataset(save("\n".join(form.format(n) + " 11" * n for n in range(1, 6))))


def test_addresses_on_a_users_line_are_ids(save):
    found = load_dataset(save("u1 a:track:7 a:track:8\nu2 a:track:9\n"))
    assert events(found)[-1] == ("u2", "a:track:9")


@pytest.mark.parametrize("name", ["item_ids", "item"])
@pytest.mark.parametrize(
    "field",
    [
        *("[np.int64(7), np.int64(8)]", "[np.str_('7'), np.str_('8')]", "c(7, 8)", "{7,8}"),
        *("array([7, 8], dtype=int32)", "tensor([7, 8])", "[tensor(7), tensor(8)]"),
        "WrappedArray(7, 8)",
    ],
)
def test_lists_as_libraries_print_them(name, field):
    log = {"user": list("abcde"), name: [field, field, field, "123", "None"]}
    found = load_dataset(log)
    assert found.interactions.item_ids == ("7", "8", "123")
    assert found.sources[0]["skipped"] == {"empty list": 1}


@pytest.mark.parametrize(
    "field",
    [
        *("[(7, 5.0), (8, 4.0)]", "{7: 5.0, 8: 4.0}", "{'a': 5}", "[[7, 8], [9]]"),
        *("[{'id': 1, 'name': 'Jazz'}]", '[{"id":1}]', "[Row(id=1, n=2)]"),
        [[7, 8]],
    ],
)
def test_lists_of_records_are_refused(field):
    with pytest.raises(InputError, match="records or lists"):
        load_dataset({"user": ["a"], "items": [field]})
    with pytest.raises(InputError, match="records or lists"):
        load_dataset(PAIR, item_file={"item": [1], "genres": [field]})


@pytest.mark.parametrize(("field", "cause"), [("4.29497E+12", "rounded"), ("1|2|3", "For lists")])
def test_what_is_no_id_is_refused(field, cause):
    with pytest.raises(InputError, match=f"row 1 .*{cause}"):
        load_dataset({"user": ["a", "a"], "item": ["5", field]})


TICKS = 1_700_000_000_000_000_000 + np.array([3, 1, 2])


@pytest.mark.parametrize(
    "times",
    [
        TICKS,
        TICKS.astype(str),
        pd.to_datetime(TICKS),
        pd.to_datetime(TICKS, utc=True),
        pd.to_datetime(TICKS, utc=True).astype(str),
        [f"1700000000.00000000{n}" for n in (3, 1, 2)],
    ],
)
def test_nanoseconds_do_not_tie(times):
    log = {"user": ["a"] * 3, "item": [3, 1, 2], "time": times}
    assert [item for _, item in events(load_dataset(log))] == ["1", "2", "3"]


def test_a_split_falls_between_two_nanoseconds():
    log = {"user": ["a"] * 3, "item": [3, 1, 2], "time": TICKS}
    assert load_dataset(log, split=f"time:{TICKS[0]}").interactions.cuts.test == 3


def test_a_history_beside_an_event_is_not_its_item():
    log = {"user_id": ["a", "a"], "history": ["8", "8 1"]}
    assert events(load_dataset(log | {"parent_asin": [1, 2]})) == [("a", "1"), ("a", "2")]
    for other in ("target", "thing"):
        with pytest.raises(InputError, match="`item_column`"):
            load_dataset(log | {other: [1, 2]})


def test_a_day_does_not_displace_a_finer_time(tmp_path):
    (part := tmp_path / "date=2024-01-01/0.parquet").parent.mkdir()
    FRAME.rename(columns={"timestamp": "event_ts"}).to_parquet(part)
    with pytest.raises(InputError, match="'event_ts' and 'date' could each be the time"):
        load_dataset(tmp_path)
    FRAME.rename(columns={"timestamp": "ts"}).to_parquet(part)
    assert events(load_dataset(tmp_path)) == EVENTS
    assert events(load_dataset(FRAME.rename(columns={"timestamp": "t_dat"}))) == EVENTS


@pytest.mark.parametrize("sign", ["_delta_log/0.json", ".hoodie/x", "metadata/v1.metadata.json"])
def test_table_formats_are_refused(tmp_path, sign):
    for path in (tmp_path / sign, tmp_path / "data/0.parquet"):
        path.parent.mkdir()
        FRAME.to_parquet(path)
    for folder in (tmp_path, tmp_path / "data"):
        with pytest.raises(InputError, match="keeps deleted rows"):
            load_dataset(folder)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("part-0000{}-c000.csv", lambda rows, path: rows.to_csv(path, index=False)),
        ("{}.part.csv.gz", lambda rows, path: rows.to_csv(path, index=False, sep="\t")),
        ("part-{}.json", lambda rows, path: rows.to_json(path, orient="records", lines=True)),
        ("2024_x{}", pd.DataFrame.to_parquet),
    ],
)
def test_a_folder_of_parts(tmp_path, name, write):
    for number in range(3):
        write(FRAME[number : number + 1], tmp_path / name.format(number))
    (tmp_path / "_SUCCESS").touch()
    assert events(load_dataset(tmp_path)) == EVENTS


def test_parts_follow_their_numbers(save):
    save("user,item\na,1\n", "part-2.csv")
    found = load_dataset(save("user,item\na,0\n", "part-10.csv").parent, time_column="order")
    assert events(found) == [("a", "1"), ("a", "0")]


def test_a_clock_is_not_taken_without_its_date():
    with pytest.raises(InputError, match="`time_column`"):
        load_dataset(PAIR | {"Date": ["2024-01-01", "2024-01-02"], "Time": [1230, 915]})


def test_parts_must_agree_on_their_header(save):
    save("user,item\na,1\n", "part-0.csv")
    with pytest.raises(InputError, match="unlike the first part"):
        load_dataset(save("item,user\n2,a\n", "part-1.csv").parent)


def test_binary_ids(tmp_path):
    ids = [uuid.UUID(int=5), uuid.UUID(int=2**127 + 255)]
    log = pd.DataFrame({"user": [n.bytes for n in ids], "item": ["é".encode(), b"x" * 16]})
    log.to_parquet(tmp_path / "log.parquet")
    for source in (log, tmp_path / "log.parquet"):
        assert events(load_dataset(source)) == [(str(ids[0]), "é"), (str(ids[1]), "x" * 16)]


@pytest.mark.parametrize("name", ["label:float", "Clicked", "is_clicked"])
@pytest.mark.parametrize("values", [[0, 1], [-1.0, 1.0], [False, True]])
def test_a_negative_label_is_no_like(name, values):
    found = load_dataset(PAIR | {name: values})
    assert (events(found), found.interactions.dropped["marked as no like"]) == ([("a", "2")], 1)
    assert len(events(load_dataset(PAIR | {name: values}, min_rating=-np.inf))) == 2


def test_a_negative_entry_is_no_like(tmp_path):
    sparse.save_npz(tmp_path / "log.npz", matrix := sparse.csr_array([[2.5, -1e-9], [0, 1e-9]]))
    for source in (matrix, tmp_path / "log.npz"):
        found = load_dataset(source)
        assert events(found) == [("0", "0"), ("1", "1")]
        assert found.interactions.dropped["marked as no like"] == 1
    with pytest.raises(InputError, match="nan in row 0, column 1"):
        load_dataset(sparse.csr_array([[1, np.nan]]))


@pytest.mark.parametrize(
    ("name", "content"), [("ratings.csv", text()), ("ratings.dat", "1::2::3::4\n1::3::9::5\n")]
)
def test_only_movielens_is_filtered(save, name, content):
    assert events(load_dataset(save(content, name).parent)) == events(
        load_dataset(save(content, name))
    )


def test_a_json_array_may_be_one_long_line(save, monkeypatch):
    monkeypatch.setattr("consistency_jax.common.tabular.files.LONGEST_LINE", 50)
    assert events(load_dataset(save(FRAME.to_json(orient="records"), "log.txt"))) == EVENTS


@pytest.mark.parametrize(
    ("content", "title"),
    [
        ('item\tx\ttitle\tgroup\n1\t\t"Open\tA\n2\tx\t7"\tB\n', '"Open'),
        ('item,title,group\n1,"A \\"b\\", c",A\n2,x,B\n', 'A "b", c'),
        ('item,title,group\n1,"A 12\\"",A\n2,"x",B\n', 'A 12"'),
        ('item\ttitle\tgroup\n1\t"A \\"b\\" c"\tA\n2\tx\tB\n', 'A "b" c'),
    ],
)
def test_quotes_in_an_item_file(save, content, title):
    found = load_dataset(PAIR, item_file=save(content))
    assert (found.titles[0], found.groups.names) == (title, ("A", "B"))


def test_an_entity_is_no_separator():
    items = {"item": [1, 2], "genres": ["R&B;Soul", "Rhythm &amp; Blues|Rock &#39;n"]}
    assert labels("12", load_dataset(PAIR, item_file=items).groups) == {
        "1": ["R&B", "Soul"],
        "2": ["Rhythm &amp; Blues", "Rock &#39;n"],
    }


def test_no_entity_of_html_ends_a_group():
    names = ["Bj&oslash;rn", "A&ndash;B", "Gro&szlig;e"]
    groups = load_dataset(PAIR, item_file={"item": [1, 2], "genres": ";".join(names)}).groups
    assert groups.names == tuple(sorted(names))


def test_an_item_file_adds_to_a_folders_titles(save):
    save("item_id:token\ttitle:token\n1\tHeat\n2\tUp\n", "x.item")
    folder = save("user_id:token\titem_id:token\n5\t1\n5\t2\n", "x.inter").parent
    items = {"item": [1, 2], "group": ["A", "B"]}
    assert load_dataset(folder, item_file=items).titles == ("Heat", "Up")
    assert load_dataset(folder, item_file=items | {"title": ["", "Oben"]}).titles == (
        "Heat",
        "Oben",
    )


@pytest.mark.parametrize(
    "options",
    [
        *({"rating_column": "rating"}, {"time_format": "day-first"}, {"item_file_id": "x"}),
        *({"user_file_id": "x"}, {"group_separator": ","}, {"artist_column": "x"}),
        *({"encoding": "other.csv=cp1252"}, {"time_format": "%Y", "time_column": "none"}),
    ],
)
def test_an_option_without_effect_is_named(save, options):
    with pytest.warns(UserWarning, match=f"`{next(iter(options))}` has no effect"):
        assert len(events(load_dataset(save(text()), **options))) == 3


def test_dates_under_an_unusual_name_need_a_choice():
    dates = pd.to_datetime(["2024-02-01", "2024-01-01"])
    with pytest.raises(InputError, match=r"`time_column='seen'`.*`time_column='none'`"):
        load_dataset(log := PAIR | {"seen": dates})
    assert events(load_dataset(log, time_column="seen")) == [("a", "2"), ("a", "1")]
    assert not load_dataset(PAIR | {"released": dates}).interactions.has_times


@pytest.mark.parametrize("cell", ["XFD1", "XFD3", "XFD200000"])
def test_a_stray_cell_is_harmless(tmp_path, cell):
    book = openpyxl.Workbook()
    for row in (HEADER, *ROWS):
        book.active.append(row)
    book.active[cell] = "x"
    book.save(tmp_path / "log.xlsx")
    assert events(load_dataset(tmp_path / "log.xlsx")) == EVENTS


def test_tfds_says_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "protomf_jax.data.tfds.loader", None)
    with pytest.raises(InputError, match="only for Linux"):
        load_dataset("tfds:movielens/1m")


def test_a_packed_file_is_judged_past_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(f"{LIMITS}.host_bytes", lambda: 10**7)
    monkeypatch.setattr("consistency_jax.common.tabular.files._CHUNK", 2**14)
    start = f"user,item\n1,{np.random.default_rng(0).bytes(2**15).hex()}\n"
    (tmp_path / "a.gz").write_bytes(gzip.compress((start + f"1,{'x' * 999}\n" * 10**4).encode()))
    with pytest.raises(InputError, match="grows over 100 times"):
        load_dataset(tmp_path / "a.gz")


def test_an_endless_line_is_named(save, monkeypatch):
    for name in ("LONGEST_LINE", "_CHUNK"):
        monkeypatch.setattr(f"consistency_jax.common.tabular.files.{name}", 50)
    with pytest.raises(InputError, match="line 3 is over 50 characters"):
        load_dataset(save(f"user,item\n1,2\n1,{'x' * 100}\n"))


def test_deep_json_is_refused(save):
    with pytest.raises(InputError, match=r"log\.json.*depth"):
        load_dataset(save('[{"user":' + "[" * 10**5 + "]" * 10**5 + "}]", "log.json"))


def test_a_file_that_unpacks_past_a_limit_is_refused_before_it_is_copied(tmp_path, monkeypatch):
    for module in (LIMITS, "consistency_jax.common.tabular.workbooks"):
        monkeypatch.setattr(f"{module}.host_bytes", lambda: 10**7)
    monkeypatch.setattr("consistency_jax.common.tabular.table.Table._count", None)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"user,item\n" + b"1,2\n" * 10**6))
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps([" " * 10**7]).encode()))
    for name in ("a.zip", "a.xlsx"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x", b" " * 10**7)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="limit is"):
            load_dataset(path)


_DRAWN = np.random.default_rng(0).random((2, 12, 9))
STARS = pd.DataFrame(np.ceil(10 * _DRAWN[0]) / 2).where(_DRAWN[1] > 0.5).rename_axis("userId")
VECTORS = pd.DataFrame(_DRAWN[0] - 0.5)


@pytest.mark.parametrize(
    "content",
    [
        *(STARS.to_csv(), STARS.fillna(0).to_csv(), STARS.to_csv(sep=";", decimal=",")),
        STARS.add_prefix("Film ").to_csv(sep="\t", na_rep="NA"),
        (STARS * 50).astype("Int64").to_csv(),
        STARS.fillna(3).astype(int).to_csv(header=False, sep=" "),
        STARS.notna().astype(int).to_csv(),
        STARS.notna().astype(int).set_axis(list("abcdefghijkl")).to_csv(),
        *(VECTORS.to_csv(), VECTORS.abs().to_csv(header=False, index=False)),
        "12 9\n" + VECTORS.to_csv(header=False, sep=" "),
    ],
    ids=itertools.count(),
)
def test_a_matrix_is_not_one_line_per_user(save, content):
    with pytest.raises(InputError, match="looks like a matrix"):
        load_dataset(save(content))


@pytest.mark.parametrize(
    ("content", "pairs"),
    [
        ("1 1 2 3 4 5 6\n2 2 3 4 5 6 7\n", 12),
        ("1 70 70 70 81 81 92\n2 70 70 81 81 81 81\n", 5),
        ("1,7,8,9,,\n2,7,,,,\n3,5,6,7,8,9\n", 9),
        ("u1 1706.03762 1810.04805\nu2 1706.03762 1409.0473 1512.03385\n", 5),
    ],
)
def test_lines_that_only_resemble_a_matrix(save, content, pairs):
    assert load_dataset(save(content)).interactions.matrix.nnz == pairs


@pytest.mark.filterwarnings("error")
def test_what_raises_no_doubt():
    log = PAIR | {"user": ["NA", "NA"], "target": [0, 17], "time": [0, 1_700_000_000_000]}
    found = load_dataset(log, item_file={"item": [1, 2], "group": ["NA", r"\N"]})
    assert (len(events(found)), found.groups.names) == (2, ("NA",))


def test_a_databases_null_is_no_id():
    log = PAIR | {"item": ["1", r"\N"]}
    with pytest.raises(InputError, match="not an id"):
        load_dataset(log)
    assert events(load_dataset(log, skip_bad_rows=True)) == [("a", "1")]


@pytest.mark.parametrize(
    ("known", "respelled"),
    [
        ("1000", "1.0e3"),
        *(("007", "7"), ("007", "'007"), ("007", '="007"')),
        ("1000", "1,000"),
        ("1234567890123456789", "1234567890123450000"),
    ],
)
def test_a_respelled_id_in_an_item_file_is_refused(known, respelled):
    log = {"user": "a", "item": ["1", "2", known]}
    with pytest.raises(InputError, match=re.escape(f"{respelled!r} for {known!r}")):
        load_dataset(log, item_file={"item": ["1", "2", respelled], "group": "A"})
    both = {"item": [known, respelled], "group": ["A", "B"]}
    assert load_dataset(log, item_file=both).groups.names == ("A",)


def test_a_held_out_file_that_respells_the_ids_is_refused():
    with pytest.raises(InputError, match=r"'2\.0' for '2'"):
        load_dataset(PAIR, test_file={"user": ["a"], "item": ["2.0"]})


def test_an_id_is_one_however_its_accents_are_composed_but_keeps_other_marks(save):
    log = save("\ufeffuser,item\na,\u00e9\nb,e\u0301\nc,x\ufeffy\nc,xy\n")
    for spelling in ("\u00e9", "e\u0301"):
        dataset = load_dataset(log, item_file={"item": [spelling, "xy"], "group": "A"})
        assert dataset.interactions.matrix.shape == (3, 3)
        assert dataset.groups.items_without_group == 1
    assert "x\ufeffy" in dataset.interactions.item_ids


@pytest.mark.parametrize("name", ["log.parquet", "log.xlsx", "log.csv"])
def test_long_ids_as_floats_are_refused(tmp_path, name):
    log = pd.DataFrame({"user": "a", "item": [7.0, 123456789012345678.0]})
    getattr(log, f"to_{name[4:]}".replace("xlsx", "excel"))(tmp_path / name)
    with pytest.raises(InputError, match=r"(row 2|line 3): .*rounded"):
        load_dataset(tmp_path / name)
    with pytest.raises(InputError, match="rounded"):
        load_dataset({"user": "a", "item": np.float32([7, 2**24 + 1])})


@pytest.mark.parametrize(
    ("fields", "separator"),
    [
        (["a b c", "d e", "f"], " "),
        (["oak elm ash", "elm ash", "oak ash"], " "),
        (["oak|elm", "ash|fir", "yew"], "|"),
        (["i1", "i2;i3", "i4"], ";"),
        (["1 2", "3 4", "5"], " "),
    ],
)
def test_several_ids_in_a_field_need_a_separator(fields, separator):
    log = {"user": list("uvw"), "item": fields}
    with pytest.raises(InputError, match=r"not plainly one id.*`item_separator="):
        load_dataset(log)
    expected = [(u, i) for u, own in zip("uvw", fields, strict=True) for i in own.split(separator)]
    assert sorted(events(load_dataset(log, item_separator=separator))) == sorted(expected)
    assert len(events(load_dataset(log, item_separator="none"))) == 3


def test_titles_are_no_lists():
    titles = ["Let It Be", "Let It Go", "Route 66", "Yesterday"]
    assert len(load_dataset({"user": "a", "song": titles}).interactions.item_ids) == 4


def test_joined_groups_need_a_separator():
    items = {"item": [1, 2], "group": ["A", "A, A"]}
    with pytest.raises(InputError, match="`group_separator=','`"):
        load_dataset(PAIR, item_file=items)
    assert load_dataset(PAIR, item_file=items, group_separator=",").groups.names == ("A",)


def test_a_line_break_in_the_first_title(save):
    items = save('item,title,country\n1,"Two\nlines",BR\n2,x,NL\n')
    dataset = load_dataset(PAIR, item_file=items, group_by="country")
    assert (dataset.titles, dataset.groups.names) == (("Two\nlines", "x"), ("BR", "NL"))


def test_the_events_of_lfm_2b(save):
    rows = "1\t7\t3\t2020-01-02 10:00:00\n1\t8\t3\t2020-01-01 10:00:00\n"
    log = save("user_id\ttrack_id\talbum_id\ttimestamp\n" + rows, "listening-events.tsv")
    assert events(load_dataset(log)) == [("1", "8"), ("1", "7")]


def test_slices_of_the_million_playlists(save):
    for pid, tracks in enumerate(("ab", "c")):
        playlists = [{"pid": pid, "tracks": [{"track_uri": f"s:track:{t}"} for t in tracks]}]
        content = {"info": {"slice": "0-1"}, "playlists": [*playlists, {"pid": 9, "tracks": []}]}
        path = save(json.dumps(content, indent=4), f"mpd.slice.{pid}.json")
    names = {"user_column": "playlists.pid", "item_column": "playlists.tracks.track_uri"}
    expected = [("0", "s:track:a"), ("0", "s:track:b"), ("1", "s:track:c")]
    assert events(load_dataset(path, **names)) == expected[2:]
    assert events(load_dataset(path.parent, **names)) == expected

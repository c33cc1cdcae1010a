import bz2
import datetime
import gzip
import json
import lzma
import pickle
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from consistency_jax import InputError
from protomf_jax import load_dataset
from tests.logs import EVENTS, HEADER, ROWS, events, text

FRAME = pd.DataFrame(ROWS, columns=HEADER).astype({"rating": float, "timestamp": int})
DATED = FRAME.assign(timestamp=pd.to_datetime(FRAME.timestamp, unit="D", utc=True))
LISTS = pd.DataFrame(
    {"user": ["007", "7", "8"], "items": [["NA"], ["NA", "4294967301"], []]}
).assign(time=[[30], [10, 20], []])


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("log.csv", text())


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Notes"]]).to_excel(book, sheet_name="About")
        DATED.assign(timestamp=DATED.timestamp.dt.date).to_excel(book, startrow=2, index=False)


def nested(path):
    rows = ({"User": {"id": u}, "a/b": 1, "item_id": i, "ts": int(t)} for u, i, _, t in ROWS)
    path.write_text("\n\n".join(map(json.dumps, rows)).replace("0}", "0,}"))


WRITERS = {
    "log.csv.gz": lambda path: path.write_bytes(gzip.compress(text().encode())),
    "log.TSV.bz2": lambda path: path.write_bytes(bz2.compress(text("\t").encode())),
    "log.xz": lambda path: path.write_bytes(lzma.compress(text().encode())),
    "log.zst": lambda path: path.write_bytes(pa.compress(text().encode(), "zstd")),
    "log.zip": zipped,
    "log.parquet": FRAME.to_parquet,
    "no-suffix": DATED.to_parquet,
    "by-rating": lambda path: FRAME.to_parquet(path, partition_cols=["user_id"]),
    "lists.parquet": LISTS.to_parquet,
    "lists.csv": LISTS.to_csv,
    "lists.jsonl": lambda path: LISTS.to_json(path, orient="records", lines=True),
    "log.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "log.json": lambda path: DATED.to_json(path, orient="records", date_format="iso", indent=2),
    "nested.txt": nested,
    "log.xlsx": workbook,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_events(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert events(load_dataset(tmp_path / name)) == EVENTS


@pytest.mark.parametrize(
    "name",
    [
        "log.csv.gz",
        "log.TSV.bz2",
        "log.xz",
        "log.zst",
        "log.zip",
        "log.parquet",
        "nested.txt",
        "log.xlsx",
    ],
)
def test_a_cut_file_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match=f"{name}.*(cut|cannot be unpacked)"):
        load_dataset(path)


@pytest.mark.parametrize("name", ["log.pkl", "log.csv"])
def test_a_pickle_is_refused_with_the_way_to_convert_it(tmp_path, name):
    (tmp_path / name).write_bytes(pickle.dumps(FRAME))
    with pytest.raises(InputError, match=r"pickle.*to_parquet"):
        load_dataset(tmp_path / name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(save, encoding):
    log = save("user,item\nZoé,1\n", encoding=encoding)
    with pytest.raises(InputError, match="`encoding="):
        load_dataset(log)
    assert events(load_dataset(log, encoding=encoding)) == [("Zoé", "1")]
    users = save("user,group\nZoé,é\n", "users.csv")
    assert load_dataset(log, encoding=f"log.csv={encoding}", user_file=users).user_groups.names == (
        "é",
    )


@pytest.mark.parametrize(
    "field",
    ["['Let It Be', 'A, b']", "['Let It Be' \"A, b\"]", "('Let It Be', 'A, b')", "Let It Be|A, b"],
)
def test_a_list_keeps_its_names_whole(field):
    assert load_dataset({"user": [1], "songs": [field]}).interactions.item_ids == (
        "A, b",
        "Let It Be",
    )


def test_skipping_keeps_the_good_records_of_a_json_array(save):
    log = save(
        '[\n{"user": 1, "item": 2},\n{"user": null, "item": 2},\n{"user": 3, "item": 2}\n]',
        "a.json",
    )
    assert events(load_dataset(log, skip_bad_rows=True)) == [("1", "2"), ("3", "2")]


def test_json_names_its_bad_record_and_takes_keys_that_differ_in_case(save):
    record = '{"user": 1, "item": 2, "details": {"Size": 1, "size": 2}}\n'
    log = save(record + '{"user": 1, "it\n' + record, "a.jsonl")
    with pytest.raises(InputError, match="in record 2:"):
        load_dataset(log)
    for found in (load_dataset(log, skip_bad_rows=True), load_dataset(save(record, "b.jsonl"))):
        assert events(found) == [("1", "2")]


def test_unfinished_parts_of_a_parquet_folder_are_left_alone(tmp_path):
    (tmp_path / "_temporary").mkdir()
    FRAME.to_parquet(tmp_path / "part-0.parquet")
    FRAME.assign(user_id="x").to_parquet(tmp_path / "_temporary/part-1.parquet")
    assert events(load_dataset(tmp_path)) == EVENTS


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        DATED.set_index("user_id"),
        FRAME.astype({"item_id": "category"}),
        LISTS,
        FRAME.assign(band=pd.cut(FRAME.rating, 2), month=pd.Period("2024-01")),
        FRAME.to_dict("list"),
        (["007", 7, 7], FRAME.item_id.to_numpy(), FRAME.timestamp),
    ],
)
def test_frames_and_arrays(source):
    assert events(load_dataset(source)) == EVENTS


def test_matrices():
    matrix = sparse.csr_matrix(([5, 0, 1], ([0, 0, 2], [3, 1, 0])))
    assert events(load_dataset(matrix)) == [("0", "3"), ("2", "0")]
    assert events(load_dataset(matrix, min_rating=2)) == [("0", "3")]
    rows = np.array([[1, 20, 4.5], [3, 40, 1]])
    assert events(load_dataset(rows, columns="user,item,rating", min_rating=2)) == [("1", "20")]
    with pytest.raises(InputError, match="Name these 3 columns"):
        load_dataset(rows)
    with pytest.raises(InputError, match=r"row 1 .* 'item' holds ''"):
        load_dataset({"user": [1, 2], "item": [1, None]})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1 7 8\n2 9\n3\n", {}),
        ("Train part\r\n1\t7 8 \r\n\r\n2\t9\r\n", {}),
        ("1,7,8\n2,9\n", {}),
        ("user items\n1 7 8\n2 9\n", {}),
        ("user_id:token\titem_id_list:token_seq\n1\t7 8\n2\t9\n", {}),
        ("1 7\n2 9\n1 8\n", {"columns": "user,item..."}),
        ("7;1\n8;1\n9;2\n", {"columns": "item,user"}),
    ],
)
def test_lines_of_items_and_files_without_a_header(save, content, options):
    assert events(load_dataset(save(content), **options)) == [("1", "7"), ("1", "8"), ("2", "9")]


def test_rows_of_ratings_are_not_taken_for_lines_of_items(save):
    rows = "".join(f"{user}\t7\n" for user in [*range(200), 0])
    with pytest.raises(InputError, match=r"line 201: .*'0', which is not a new user.*`columns="):
        load_dataset(save(rows))


MOMENTS = [
    datetime.datetime(*parts)
    for parts in [
        (2023, 12, 31, 23, 0),
        (2024, 1, 2, 0, 5),
        (2024, 1, 2, 12, 1),
        (2024, 2, 1, 9, 0),
    ]
]


def dated(save, times):
    rows = [("u", str(item), time) for item, time in enumerate(times)]
    return save(text("\t", ("user", "item", "when_at"), rows[::-1]))


@pytest.mark.parametrize(
    "pattern",
    [
        *(
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y%m%dT%H%M%SZ",
            "%d/%b/%Y:%H:%M:%S +0000",
            "%Y/%m/%d %H:%M",
            "%Y%m%d%H%M%S",
            "%d.%m.%Y %H:%M:%S,000",
        ),
        *("%m/%d/%y %I:%M %p", "%d/%m/%Y %H:%M", "%d-%b-%y %H:%M", "%B %d, %Y at %I:%M%p"),
        *("%a %b %d %H:%M:%S +0000 %Y", "%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%d %I:%M:%S %p"),
    ],
)
def test_dates_in_any_spelling_give_the_same_order_and_split(save, pattern):
    log = dated(save, [moment.strftime(pattern) for moment in MOMENTS])
    found = load_dataset(log)
    assert [item for _, item in events(found)] == list("0123")
    assert load_dataset(log, split="time:2024-01-02T12:00").interactions.cuts.test == 3


@pytest.mark.parametrize("day", ["2024-01-20", "20 Jan 2024"])
def test_zones_count(save, day):
    log = dated(save, [f"{day} {clock}" for clock in ("12:00:00+05:30", "07:00:00", "03:00:00-05")])
    assert [item for _, item in events(load_dataset(log))] == list("012")


@pytest.mark.parametrize(
    ("times", "form"), [(["15012024", "01022024"], None), (["23/01/14", "24/02/13"], "year-first")]
)
def test_short_dates(save, times, form):
    assert [item for _, item in events(load_dataset(dated(save, times), time_format=form))] == [
        "0",
        "1",
    ]


def test_day_against_month_needs_an_answer(save):
    log = dated(save, ["02/01/2024", "01/02/2024"])
    with pytest.raises(InputError, match=r"line 2: .*'01/02/2024'.*`time_format='day-first'`"):
        load_dataset(log)
    for form, order in {"day-first": "01", "month-first": "10", "%m/%d/%Y": "10"}.items():
        assert [item for _, item in events(load_dataset(log, time_format=form))] == list(order)

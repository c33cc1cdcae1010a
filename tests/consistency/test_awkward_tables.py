"""Tables that were once misread. Each is read right, or refused for its cause."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from consistency_jax import InputError, load_embeddings
from consistency_jax.cli.tables import read_table

TABLE = np.float32([[-0.5, 0, -1.25], [-2.5, 0.75, -3], [1.5, 0, 0], [0.25, -1, 2.125]])
IDS = ("50", "53", "56", "59")
SHOP = {"item_id": IDS, "price": [1.5, 2.5, 3.5, 4.5], "score": [0.1, 0.2, 0.3, 0.4]}


def lines(*columns, mark=","):
    rows = zip(*columns, strict=True)
    return "".join(mark.join(map(str, row)) + "\n" for row in rows)


def assert_reads(path, expected=IDS, **options):
    vectors, ids = load_embeddings(path, **options)
    assert (vectors.tolist(), ids) == (TABLE.tolist(), expected)


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        (lines(*TABLE.T).replace("-", "−"), None),
        (lines(*TABLE.T).replace("\n", ",\n"), None),
        (lines(IDS, *TABLE.T, mark=" ").replace("-", "−"), IDS),
        (lines(range(4), IDS, *TABLE.T), IDS),
        (lines(range(1, 5), *TABLE.T, IDS), IDS),
        (pd.DataFrame(np.c_[np.int_(IDS), TABLE]).to_csv(), IDS),
        (json.dumps(TABLE.tolist()), None),
    ],
)
def test_tables_without_names(save, content, ids):
    assert_reads(save(content, "t.json" if content[0] == "[" else "t.csv"), ids)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines(*TABLE.T).replace("-", "–"), "line 1: .*'–0.5'"),
        ("NA,NA,NA\n" + lines(*TABLE.T), "line 1: .*'NA'"),
        ("x,?,0.5\n" + lines(*TABLE.T), "line 1"),
        (lines(IDS, "abcd", *TABLE.T), "Choose with `ids`"),
    ],
)
def test_no_row_or_column_is_lost_for_a_bad_cell(save, content, cause):
    with pytest.raises(InputError, match=cause):
        load_embeddings(save(content))


def test_a_count_among_the_dimensions_is_pointed_out(tmp_path):
    np.save(tmp_path / "t.npy", np.c_[TABLE, [1999, 2001, 2001, 2020]])
    with pytest.warns(UserWarning, match="dimension 3 .* whole numbers"):
        load_embeddings(tmp_path / "t.npy")


@pytest.mark.parametrize(
    "form",
    [
        *(lambda row: str(list(row)), repr, lambda row: f"tensor({row.tolist()})"),
        lambda row: f"c{tuple(row.tolist())}",
    ],
)
def test_printed_vectors_win_over_prices(save, form):
    assert_reads(save(pd.DataFrame(SHOP | {"v": map(form, TABLE)}).to_csv(index=False)))


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ({"v": [None, *TABLE[1:].tolist()]}, "(line 2|row 1): column 'v'"),
        ({"v": [[], *TABLE[1:].tolist()]}, "(line 2|row 1): column 'v'"),
        ({"v": ["(3,[0,2],[1.5,2.5])"] * 4}, "column 'v'"),
        ({"v": [{"a": 0.5, "b": 1.5}] * 4}, "'v' seems to hold the vectors"),
        ({"embedding": [row.tobytes().hex() for row in TABLE]}, "seems to hold the vectors"),
        ({"embedding_bytes": [row.tobytes() for row in TABLE]}, "hold the vectors.*`column"),
        ({"v": [row.tobytes().hex() * 8 for row in TABLE]}, "hold the vectors.*`column"),
        ({"v": ["tensor([0.5, 1.5], grad_fn=<SelectBackward0>)"] * 4}, "hold the vectors.*`column"),
    ],
)
def test_prices_are_never_audited_in_place_of_vectors(tmp_path, column, cause):
    for write in (pd.DataFrame.to_csv, pd.DataFrame.to_parquet):
        write(pd.DataFrame(SHOP | column), tmp_path / "t")
        with pytest.raises(InputError, match=cause):
            load_embeddings(tmp_path / "t")


def test_numbered_fields_do_not_displace_fractions(save):
    frame = pd.DataFrame(TABLE, columns=list("abc")).assign(id=IDS, address1=1, address2=range(4))
    with pytest.raises(InputError, match=r"'address\*', 'a,b,c'. Choose with `column`"):
        load_embeddings(path := save(frame.to_csv(index=False)))
    assert_reads(path, column="a,b,c")
    assert load_embeddings(path, column="address*").vectors.shape == (4, 2)
    quantized = pd.DataFrame(SHOP | {"dim_0": 1, "dim_1": range(4)})
    assert load_embeddings(save(quantized.to_csv(index=False))).vectors[3].tolist() == [1, 3]


@pytest.mark.parametrize("header", ["id,dim,value\n", "thing,axis,value\n", ""])
def test_one_entry_a_row_is_refused(save, header):
    path = save(header + lines(np.repeat(list("abcd"), 3), [0, 1, 2] * 4, TABLE.ravel()))
    with pytest.raises(InputError, match=r"one entry of a vector.*`column"):
        load_embeddings(path)


def test_sparks_vectors_are_read_if_dense(tmp_path):
    vectors = [{"type": 1, "size": None, "indices": None, "values": r} for r in TABLE.tolist()]
    pq.write_table(pa.table(SHOP | {"features": vectors}), tmp_path / "t.parquet")
    assert_reads(tmp_path / "t.parquet")
    vectors[0] = {"type": 0, "size": 3, "indices": [0, 2], "values": [-0.5, -1.25]}
    pq.write_table(pa.table(SHOP | {"features": vectors}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"several tables: 'features\.indices'"):
        load_embeddings(tmp_path / "t.parquet")


@pytest.mark.parametrize("sizes", ["4 3\n", ""])
def test_words_with_numbers_in_them_also_zipped(save, tmp_path, sizes):
    words = ("Route 9", "up", "Web 2.0", "down")
    words = words if sizes else ("Route 9", "up", "left", "down")
    path = save(sizes + lines(words, *TABLE.T, mark=" "), "t.vec")
    with zipfile.ZipFile(tmp_path / "t.vec.zip", "w") as archive:
        archive.write(path, path.name)
    assert_reads(path, words)
    assert_reads(tmp_path / "t.vec.zip", words)


@pytest.mark.parametrize(
    "content", ["name\tgenre\n{}\tjazz\n", "genre,item_id\njazz,{}\n", "item_id\n{}\n"]
)
def test_a_file_of_ids_may_have_a_header(save, content):
    header, row = content.splitlines(keepends=True)
    path = save(lines(*TABLE.T, mark="\t"), "tensors.tsv")
    assert_reads(path, ids=save(header + "".join(map(row.format, IDS))))
    if "," not in header:
        with pytest.raises(InputError, match="which is no id"):
            load_embeddings(path, ids=save(header + "".join(map(row.format, IDS[1:]))))


@pytest.mark.parametrize(
    "content", ["0,a 1,b 2,c 3,d", "a;7 b;5 c;9 d;2", "id a b c", "movieId a b c", "name i1 i2 i3"]
)
def test_a_file_of_ids_holds_nothing_else(save, content):
    path = save(lines(*TABLE.T), "t.csv")
    with pytest.raises(InputError, match="which is no id"):
        load_embeddings(path, ids=save(content.replace(" ", "\n")))
    for ids in (("name", "of", "the", "rose"), ("1,a", "1,b", "2,a", "2,b")):
        assert_reads(path, ids, ids=save("\n".join(ids)))


def test_fvecs(tmp_path):
    content = b"".join((3).to_bytes(4, "little") + row.tobytes() for row in TABLE)
    (path := tmp_path / "t.fvecs").write_bytes(content)
    assert_reads(path, None)
    for broken, cause in ((content[:-4], "is cut"), (content + bytes(16), "vector 4")):
        path.write_bytes(broken)
        with pytest.raises(InputError, match=cause):
            load_embeddings(path)


def test_sharded_safetensors(tmp_path):
    shards = {"users": "m-1-of-2.safetensors", "items": "m-2-of-2.safetensors"}
    for (name, shard), table in zip(shards.items(), (-TABLE, TABLE), strict=True):
        safetensors.numpy.save_file({name: table}, tmp_path / shard)
    (index := tmp_path / "m.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_reads(index, None)
    assert_reads(tmp_path, None)
    (tmp_path / shards["items"]).unlink()
    with pytest.raises(InputError, match=r"no file .*m-2-of-2"):
        load_embeddings(index)


def test_a_command_says_what_it_took(save, capsys):
    path = save(pd.DataFrame(SHOP | {"v": TABLE.tolist()}).to_csv(index=False), "t.csv")
    read_table(path, None, None, None)
    assert capsys.readouterr().err == (
        "Read t.csv: 4 × 3; comma-separated; vectors from 'v'; ids from 'item_id'; "
        "not used: 'price', 'score'\n"
    )


@pytest.mark.parametrize("name", ["map.csv", "map.parquet"])
def test_a_map_of_ids_is_read_by_its_row_numbers(save, tmp_path, name):
    def saved(frame):
        getattr(frame, f"to_{name[4:]}")(tmp_path / name)
        return tmp_path / name

    path = save(lines(*TABLE.T), "t.csv")
    shuffled = pd.DataFrame({"item_id": IDS, "item_idx": range(4)}).iloc[[2, 0, 3, 1]]
    for frame in (shuffled, shuffled.reset_index(drop=True), pd.DataFrame({"item_id": IDS})):
        assert_reads(path, ids=saved(frame))
    with pytest.raises(InputError, match="'7', which is not the number of one of the vectors"):
        load_embeddings(path, ids=saved(frame.assign(item_idx=[0, 1, 7, 2])))
    with pytest.raises(InputError, match="'rank' may say which vector"):
        load_embeddings(path, ids=saved(frame.assign(rank=[0, 1, 3, 2])))


@pytest.mark.parametrize("numbers", [[2, 0, 3, 1], [3, 1, 4, 2]])
@pytest.mark.parametrize("header", ["asin,item_id\n", "item_id,code\n"])
def test_row_numbers_under_another_name_are_not_passed_over(save, header, numbers):
    with pytest.raises(InputError, match="may say which vector"):
        load_embeddings(save(lines(*TABLE.T), "t.csv"), ids=save(header + lines(IDS, numbers)))


def test_ids_in_arrays_may_be_floats_that_are_exact(tmp_path):
    np.savez(path := tmp_path / "t.npz", t=TABLE, ids=np.float32(IDS))
    np.save(ids := tmp_path / "ids.npy", IDS[::-1])
    assert_reads(path)
    assert_reads(path, IDS[::-1], ids=ids)
    for wrong, cause in ((np.float32([1, 2, 3, 2**24 + 1]), "rounded"), (IDS[1:], "4 vectors")):
        np.save(ids, wrong)
        with pytest.raises(InputError, match=cause):
            load_embeddings(path, ids=ids)


@pytest.mark.long
def test_arrays_and_synthetic_data_need_no_parser(save, tmp_path):
    np.save(tmp_path / "t.npy", TABLE)
    program = (
        "import sys; sys.modules['duckdb'] = None; import consistency_jax, protomf_jax;"
        "consistency_jax.load_embeddings(sys.argv[1], ids=sys.argv[2]);"
        "protomf_jax.Recommender, protomf_jax.synthetic_dataset(users=200, items=150).split()"
    )
    paths = tmp_path / "t.npy", save("\n".join(IDS))
    subprocess.run([sys.executable, "-c", program, *paths], check=True)


def test_a_total_and_a_missing_id_are_refused_and_a_sparse_dimension_is_kept(save):
    frame = pd.DataFrame(TABLE, IDS, list("abc")).rename_axis("id")
    for content, cause in (
        (frame.to_csv() + lines(["Total"], *TABLE.sum(0)[:, None]), "line 6: .*total"),
        (frame.to_csv().replace("53", ""), "line 3: .*not an id"),
    ):
        with pytest.raises(InputError, match=cause):
            load_embeddings(save(content))
    sparse = pd.DataFrame({"a": 0.5, "b": 1.5, "c": [0] * 200 + [0.25]})
    assert load_embeddings(save(sparse.to_csv(index=False))).vectors.shape == (201, 3)

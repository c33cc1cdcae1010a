import gzip
import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from consistency_jax import InputError, load_embeddings, load_table

TABLE = np.random.default_rng(0).integers(-40, 40, (4, 12)) / 8
IDS = ("007", "7", "NA", "4294967301")
WIDE, LISTS = pd.DataFrame(TABLE), pd.DataFrame({"id": IDS, "vector": list(TABLE)})
NAMED = WIDE.add_prefix("dim_").sort_index(axis=1).assign(year=2001, **{"Item ID": IDS})


def words(ids=IDS):
    return "".join(f"{n} {' '.join(map(str, row))} \n" for n, row in zip(ids, TABLE, strict=True))


WITH_IDS = {
    "t.npz": lambda p: np.savez(p, user_factors=TABLE[:3], item_factors=TABLE, item_ids=IDS, l2=1),
    "wide.parquet": NAMED.to_parquet,
    "lists.parquet": LISTS.to_parquet,
    "wide.csv": lambda p: NAMED.to_csv(p, index=False),
    "indexed.csv": WIDE.set_axis(IDS).to_csv,
    "bare.tsv": lambda p: WIDE.set_axis(IDS).to_csv(p, sep="\t", header=False),
    "german.csv": lambda p: p.write_text(
        "Vektoren;;\n\n" + NAMED.to_csv(sep=";", decimal=",", index=False)
    ),
    "printed.csv": lambda p: LISTS.to_csv(p, index=False),
    "lists.csv": lambda p: LISTS.assign(vector=TABLE.tolist()).to_csv(p, index=False),
    "lists.jsonl": lambda p: LISTS.to_json(p, orient="records", lines=True),
    "tabbed.txt": lambda p: p.write_text(
        "".join(n.replace(" ", "\t", 1) for n in words().splitlines(True))
    ),
    "bare-lists.csv": lambda p: LISTS.assign(vector=TABLE.tolist()).to_csv(
        p, index=False, header=False
    ),
    "item2vec.csv": WIDE.add_prefix("item2vec_").assign(genre1=1, genre2=0, id=IDS).to_csv,
    "wide.xlsx": lambda p: NAMED.to_excel(p, index=False),
    "glove.txt": lambda p: p.write_text(words()),
    "word2vec.vec.gz": lambda p: p.write_bytes(gzip.compress(f"4 12\n{words()}".encode())),
}
WITHOUT_IDS = {
    "half.npy": lambda p: np.save(p, np.asfortranarray(TABLE, ">f2")),
    "brain.npy": lambda p: np.save(p, TABLE.astype(ml_dtypes.bfloat16)),
    "t.safetensors": lambda p: safetensors.numpy.save_file(
        {"w": TABLE.astype(ml_dtypes.bfloat16), "b": TABLE[0]}, p
    ),
    "savetxt.txt": lambda p: np.savetxt(p, TABLE),
    "headed.csv": lambda p: np.savetxt(
        p, TABLE, delimiter=",", header=",".join(f"d{n}" for n in range(12))
    ),
    "plain.csv": lambda p: WIDE.to_csv(p, index=False),
    "letters.csv": lambda p: WIDE.set_axis(list("abcdefghijkl"), axis=1).to_csv(p, index=False),
}


@pytest.mark.parametrize("name", WITH_IDS | WITHOUT_IDS)
def test_every_format_gives_the_same_table(tmp_path, name):
    (WITH_IDS | WITHOUT_IDS)[name](tmp_path / name)
    vectors, ids = load_embeddings(tmp_path / name)
    np.testing.assert_array_equal(vectors.astype(float), TABLE)
    assert ids == (IDS if name in WITH_IDS else None)


@pytest.mark.parametrize(
    "write",
    [
        lambda p: WIDE.assign(movieid=range(1, 5)).to_csv(p, index=False),
        lambda p: WIDE.assign(movieid=range(1, 5)).to_csv(p, index=False, header=False),
        lambda p: np.savetxt(p, np.c_[1:5, TABLE]),
        WIDE.set_axis(pd.RangeIndex(1, 5, name="item_id")).to_parquet,
    ],
)
def test_a_numeric_id_is_never_a_dimension(tmp_path, write):
    write(tmp_path / "table")
    vectors, ids = load_embeddings(tmp_path / "table")
    assert (vectors.tolist(), ids) == (TABLE.tolist(), tuple("1234"))


def test_a_table_of_users_takes_their_ids(tmp_path):
    np.savez(tmp_path / "t.npz", users=TABLE, items=TABLE, user_ids=list("abcd"), item_ids=IDS)
    assert load_embeddings(tmp_path / "t.npz", column="users").ids == tuple("abcd")


def test_deezers_layout_needs_a_column(tmp_path):
    columns = {"song_index": range(4), "features_svd": list(TABLE), "features_mf": list(-TABLE)}
    pd.DataFrame(columns).to_parquet(path := tmp_path / "song_embeddings.parquet")
    with pytest.raises(InputError, match=r"'features_svd', 'features_mf'\. Choose with `column`"):
        load_table(path)
    vectors, ids = load_embeddings(path, column="features_mf")
    assert (vectors.tolist(), ids) == ((-TABLE).tolist(), tuple("0123"))


def test_glove_has_words_with_spaces(save):
    ids = ("the", ". . .", '"', "#")
    assert load_embeddings(save(words(ids), "glove.txt")).ids == ids


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("t.pt", lambda p: p.write_bytes(pickle.dumps(TABLE)), "pickle.*numpy.save"),
        ("t.npz", lambda p: np.savez(p, t=TABLE, ids=np.array(IDS, object)), "pickled.*astype"),
        ("t.npz", lambda p: np.savez(p, a=TABLE, b=TABLE), "`column`"),
        ("t.csv", lambda p: p.write_text("id,d0,d1\n1,0.5\n2,0.5,1\n3,0.5,1\n"), "line 2 has 2"),
        ("t.npz", lambda p: p.write_text("text"), "no .npz file"),
        ("t.safetensors", lambda p: p.write_text("text"), "no safetensors file"),
        ("t.vec", lambda p: p.write_text(f"5 12\n{words()}"), "announces 5 words"),
        ("t.txt", lambda p: p.write_text(words()[:-20]), "line 4: .* 12 numbers"),
        ("t.txt", lambda p: p.write_text(words() + "x" + " y" * 12), "line 5: .*'x y y"),
        ("t.csv", lambda p: WIDE.replace(TABLE[2, 0], None).to_csv(p), r"line \d: .* holds ''"),
        ("t.parquet", LISTS.assign(vector=[*TABLE[:3], [1]]).to_parquet, "row 4: .* 12 numbers"),
        ("t.csv", lambda p: p.write_text("user,item\n1,2\n3,4\n"), "no table of numbers"),
    ],
)
def test_a_faulty_table_is_named(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        load_embeddings(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "shape", "first"),
    [
        ("ml1m_wide.parquet", (3883, 32), "1"),
        ("lee_fasttext.vec", (1762, 10), "the"),
        ("test_glove.txt", (76, 50), "the"),
        ("gowalla_als.npy", (40_981, 128), None),
    ],
)
def test_real_tables(real_data, name, shape, first):
    vectors, ids = load_embeddings(real_data / "embeddings" / name)
    assert (vectors.shape, ids and ids[0]) == (shape, first)

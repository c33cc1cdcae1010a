"""One log or table in random dialects, and seeded damage to every format."""

import csv
import gzip
import io
import json
import warnings
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from consistency_jax import InputError, load_embeddings
from protomf_jax import load_dataset
from tests.logs import events

NAMES = st.text("ab07é歌 ,;|\"'#=\\-.", min_size=1, max_size=5).filter(lambda n: n == n.strip())
TIMES = {
    "seconds": lambda t: str(t),
    "nanoseconds": lambda t: str(1_700_000_000 * 10**9 + t),
    "iso": lambda t: pd.Timestamp(t, unit="s").isoformat(),
    "worded": lambda t: pd.Timestamp(t, unit="s").strftime("%d %b %Y %I:%M:%S %p"),
}
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",\t;|"),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)
FILES = st.tuples(st.sampled_from(["", "\ufeff", "Export\n\n"]), st.booleans())


def written(folders, rows, dialect, file):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    content, path = (file[0] + text.getvalue()).encode(), folders.mktemp("dialect") / "data"
    path.write_bytes(gzip.compress(content) if file[1] else content)
    return path


@given(
    st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=8, unique=True),
    st.permutations(range(4)),
    st.sampled_from(list(TIMES)),
    DIALECTS,
    FILES,
)
def test_a_log_reads_back(tmp_path_factory, pairs, order, form, dialect, file):
    rows = [(*pair, TIMES[form](10**9 + 40_000 * n), "x, y") for n, pair in enumerate(pairs)]
    rows = [[row[c] for c in order] for row in [("User ID", "item", "time", "note"), *rows[::-1]]]
    path = written(tmp_path_factory, rows, dialect, file)
    assert events(load_dataset(path, item_separator="none")) == pairs


@given(
    st.integers(0, 999),
    st.sampled_from(["named", "bare", "lists", "printed"]),
    st.sampled_from(["{:.4f}", "{:.4e}", "{:+.4f}"]),
    DIALECTS,
    FILES,
)
def test_a_table_reads_back(tmp_path_factory, seed, layout, form, dialect, file):
    rng = np.random.default_rng(seed)
    table = (2 * rng.integers(-20, 20, rng.integers(2, 6, 2)) + 1) / 16
    ids = tuple(map(str, rng.permutation(100)[: len(table)] + 10))
    rows = [[form.format(value) for value in row] for row in table]
    header = [f"dim_{n}" for n in range(table.shape[1])]
    if layout in ("lists", "printed"):
        header, mark = ["vector"], ", " if layout == "lists" else " "
        rows = [[f"[{mark.join(row)}]"] for row in rows]
    rows = [[name, *row] for name, row in zip(("id", *ids), (header, *rows), strict=True)]
    found = load_embeddings(written(tmp_path_factory, rows[layout == "bare" :], dialect, file))
    assert (found.vectors.tolist(), found.ids) == (table.tolist(), ids)


LOG = pd.DataFrame(
    {"user": list("aabb"), "item": ["1", '2,"', "3", "4"], "time": "2 May 2024 1:00"}
)
TABLE = np.float32([[0.5, -1.25], [2.5, 0.75], [1.5, 3]])
LISTS = pd.DataFrame({"id": list("abc"), "v": TABLE.tolist()})


def zipped(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", LOG.to_csv())


def sharded(path):
    safetensors.numpy.save_file({"t": TABLE}, path.with_name("a.safetensors"))
    path.write_text(json.dumps({"weight_map": {"t": "a.safetensors"}}))


WRITERS = {
    "log.csv": LOG.to_csv,
    "log.tsv.gz": lambda p: LOG.to_csv(p, sep="\t"),
    "log.zst": lambda p: p.write_bytes(pa.compress(LOG.to_csv().encode(), "zstd")),
    "log.zip": zipped,
    "log.txt": lambda p: p.write_text("1 7 8 9\n2 9\n3 7 8\n"),
    "log-lists.csv": lambda p: p.write_text('user,items,time\na,"[1, 2]","[3, 4]"\nb,[5],[6]\n'),
    "log.json": lambda p: LOG.to_json(p, orient="records"),
    "log.parquet": LOG.to_parquet,
    "log.xlsx": LOG.to_excel,
    "log.npz": lambda p: sparse.save_npz(p, sparse.csr_array(TABLE), compressed=False),
    "t.csv": lambda p: np.savetxt(p, np.c_[1:4, TABLE], "%g", ","),
    "t-lists.csv": LISTS.to_csv,
    "t.jsonl": lambda p: LISTS.to_json(p, orient="records", lines=True),
    "t.vec": lambda p: p.write_text("3 2\na 0.5 1.5\nb c 2.5 1\nd -1 0.25\n"),
    "t.npy": lambda p: np.save(p, TABLE),
    "t.npz": lambda p: np.savez(p, t=TABLE, ids=list("abc")),
    "t.fvecs": lambda p: np.c_[[2] * 3, TABLE.view("i4")].astype("<i4").tofile(p),
    "t.safetensors": lambda p: safetensors.numpy.save_file({"t": TABLE}, p),
    "t.safetensors.index.json": sharded,
}
MARKS = list(b"\0\t\n\r \"',-.019:;[\\]e{|}\xff")


def damaged(content, rng):
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        gone = rng.choice([0, 1, 1, 1, 5, len(content)])
        new = bytes(rng.choice(MARKS, rng.choice([0, 1, 1, 1, 3])).tolist())
        content = content[:start] + new + content[start + gone :]
    return content


@pytest.mark.parametrize("rounds", [4, pytest.param(50, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", WRITERS)
def test_damage_ends_in_a_reading_or_a_refusal_that_names_the_file(tmp_path, name, rounds):
    read = load_dataset if name.startswith("log") else load_embeddings
    WRITERS[name](path := tmp_path / name)
    read(path)
    content, rng = path.read_bytes(), np.random.default_rng(rounds)
    for _ in range(rounds):
        path.write_bytes(damaged(content, rng))
        try:
            with warnings.catch_warnings(action="ignore"):
                read(path)
        except InputError as error:
            assert str(tmp_path) in str(error) or "matrix" in str(error)

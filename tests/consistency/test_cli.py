import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from consistency_jax.cli import app
from consistency_jax.common.files import staged
from tests.commands import refusal, run, run_json

TABLE = np.random.default_rng(0).normal(size=(60, 8)).astype(np.float32)
QUICK = "--k", "2:4,10", "--trials", "1e2"


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "table.npy", TABLE)
    return tmp_path / "table.npy"


def test_json_csv_and_terminal_agree(path, tmp_path):
    rows = run_json(app, "audit", path, *QUICK, "--out", tmp_path / "out")["rows"]
    assert [(row["k"], row["trials"]) for row in rows] == [(2, 100), (3, 100), (4, 100), (10, 100)]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out/audit.csv"), pd.DataFrame(rows))
    assert (tmp_path / "out/audit.png").read_bytes().startswith(b"\x89PNG")
    assert f"{rows[-1]['consistency']:.4f}" in run(app, "audit", path, *QUICK).stdout


@pytest.mark.parametrize(
    "saved", [TABLE.astype(float), TABLE.astype(">f4"), np.asfortranarray(TABLE)]
)
def test_the_way_of_saving_does_not_matter(path, saved):
    expected = run_json(app, "audit", path, *QUICK)["rows"]
    np.save(path, saved)
    assert run_json(app, "audit", path, *QUICK)["rows"] == expected


@pytest.mark.parametrize("name", ["[bold]x", "$\\frac$", "\x1b[2Jx"])
def test_a_file_name_stays_text(path, name):
    odd = path.rename(path.with_name(name))
    shown = run(app, "audit", odd, *QUICK, "--out", path.parent / "out").stdout
    assert shown.startswith(name.replace("\x1b", "\\x1b"))


def test_earlier_results_are_replaced_only_when_asked(path):
    (path.parent / "audit.csv").write_text("mine")
    assert "--overwrite" in refusal(app, "audit", path, "--out", path.parent)
    assert (path.parent / "audit.csv").read_text() == "mine"
    run(app, "audit", path, *QUICK, "--out", path.parent, "--overwrite")
    assert (path.parent / "audit.csv").read_text().startswith("k,consistency,stderr")


def test_a_failed_write_leaves_the_earlier_files(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(FileNotFoundError), staged(tmp_path, ["a", "b"], overwrite=True) as scratch:
        (scratch / "a").write_text("new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "old"}


def with_entry(value):
    table = TABLE.astype(float)
    table[17, 3] = value
    return table


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (with_entry(np.nan), "Row 17, column 3 holds nan"),
        (with_entry(-np.inf), "Row 17, column 3 holds -inf"),
        (with_entry(1e300), "Row 17, column 3 holds 1e+300"),
        (TABLE[:1], "has 1"),
        (TABLE[:0], "has 0"),
        (TABLE[0], "(8,)"),
        (TABLE[None], "(1, 60, 8)"),
        (TABLE.astype(complex), "complex"),
        (TABLE.astype(str), "real numbers"),
        (TABLE.astype(object), "pickled"),
    ],
)
def test_a_bad_table_is_named(path, table, cause):
    np.save(path, table)
    message = refusal(app, "audit", path)
    assert cause in message
    assert "table.npy" in message


@pytest.mark.parametrize(("size", "cause"), [(0, "empty"), (50, "is cut"), (500, "is cut")])
def test_a_cut_file_is_named(path, size, cause):
    path.write_bytes(path.read_bytes()[:size])
    assert cause in refusal(app, "audit", path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--k 61", "60 items, not 61"),
        ("--k 5:2", "low:high"),
        ("--k 2.5", "'2.5'"),
        ("--k 1:1e9", "at most"),
        ("--k 1e15", "60 items"),
        ("--trials 1", "between 2"),
        ("--tolerance 0", "not 0"),
        ("--tolerance nan", "not nan"),
        ("--trials 9 --tolerance 0.1", "not both"),
        ("--similarity l1", "cosine"),
    ],
)
def test_a_bad_option_is_named(path, options, cause):
    assert cause in refusal(app, "audit", path, *options.split())


@pytest.mark.parametrize(
    ("package", "name"), [("consistency_jax", "audit"), ("protomf_jax", "train")]
)
def test_help_does_not_import_jax(package, name):
    code = f"import sys; sys.modules['jax'] = None; from {package}.cli import app; app()"
    shown = subprocess.run([sys.executable, "-c", code, name, "--help"], capture_output=True)
    assert b"--json" in shown.stdout


@pytest.mark.parametrize("options", [(), ("--similarity", "cosine")])
@pytest.mark.long
def test_a_normal_table_scores_what_its_reference_says(path, options):
    for row in run_json(app, "audit", path, *QUICK, *options)["rows"]:
        # Two tables of 60 rows differ by about 0.02 themselves.
        error = np.linalg.norm([row["stderr"], row["normal_stderr"], 0.02])
        assert abs(row["consistency"] - row["normal"]) < 3 * error

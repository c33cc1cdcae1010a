"""What every command gets from the wrapper, shown on a small command of the test's own."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from consistency_jax.cli import app as consistency
from consistency_jax.common.claims import claim_inputs, claims
from consistency_jax.common.cli.commands import command, new_app
from consistency_jax.common.devices import memory
from consistency_jax.common.errors import InputError
from consistency_jax.common.files import check_free, staged
from consistency_jax.common.tabular.files import check_file
from tests.commands import refusal, run

NOBODY = 65534


def copy(
    source: Path, out: Path, named_inside: str = "", size: int = 1, wait: bool = False
) -> None:
    check_free(out.parent, [out.name], overwrite=True)
    if named_inside:
        check_file(Path(named_inside), "")
    with staged(out.parent, [out.name], overwrite=True) as scratch:
        (scratch / out.name).write_text("new" * size)
        if wait:
            print("writing", flush=True)
            while True:
                time.sleep(0.01)


app = new_app("")
command(app, copy, "")


def start(*arguments, program="from tests.common.test_safety import app; app()", **options):
    line = [sys.executable, "-c", program, "copy", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(line, cwd=Path(__file__).parents[2], **pipes, **options)


@pytest.mark.parametrize("out", ["in/x", "./in/../in/x", "new/../in/x", "soft", "hard", "via/x"])
def test_no_spelling_of_an_input_is_replaced(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("in/x").write_text("mine")
    Path("soft").symlink_to("in/x")
    Path("hard").hardlink_to("in/x")
    Path("via").symlink_to("in")
    before = set(tmp_path.rglob("*"))
    for arguments in (["in/x"], ["soft"], ["other", "--named-inside", "in/x"]):
        assert "would replace an input" in refusal(app, "copy", *arguments, out)
    assert (Path("in/x").read_text(), set(tmp_path.rglob("*"))) == ("mine", before)


def test_a_run_is_an_input_but_takes_other_files(save, tmp_path):
    assert "an input" in refusal(app, "copy", tmp_path, save("mine", "run.json"))
    run(app, "copy", tmp_path, page := save("old", "report.html"))
    assert page.read_text() == "new"


def test_an_audit_keeps_its_sets_file(save, tmp_path):
    from consistency_jax.cli.audit import FILES

    np.save(table := tmp_path / "table.npy", np.eye(4))
    sets = save("user,item\na,1\na,2\n", FILES[0])
    flags = "--sets", sets, "--out", tmp_path, "--overwrite"
    assert "would replace an input" in refusal(consistency, "audit", table, *flags)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_second_writer_is_refused_until_the_first_is_stopped(save, tmp_path, sent, status):
    out = save("old")
    # As a shell starts a background job.
    deaf = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)}
    with start("x", out, "--wait", **deaf) as first:
        try:
            assert first.stdout.readline() == "writing\n"
            assert f"Another command is writing {out}" in refusal(app, "copy", "x", out)
            run(app, "copy", "x", beside := tmp_path / "beside")
            assert len(list(tmp_path.glob(".writing-*/*"))) == 1
        finally:
            first.send_signal(sent)
        assert (first.wait(60), first.stderr.read(), out.read_text()) == (status, "", "old")
    assert (set(tmp_path.iterdir()) == {out, beside}) == (sent == signal.SIGTERM)
    run(app, "copy", "x", out)
    assert (out.read_text(), set(tmp_path.iterdir())) == ("new", {out, beside})


RUN, AUDIT = ["run.json"], ["audit.csv", "audit.png", "audit.html"]
EXPORT = ["user_vectors.npy", "item_vectors.npy", "user_ids.txt", "item_ids.txt", "split.parquet"]
QUERIES = ["item_vectors.npy", "item_ids.txt", "query_vectors.npy", "set_ids.txt"]
REPAIR = ["item.npy", "item.repair.safetensors", "item_ids.txt"]


@pytest.mark.parametrize(
    ("before", "written", "reads_it", "kept"),
    [
        (EXPORT, QUERIES, True, None),
        (QUERIES, EXPORT, True, None),
        (EXPORT, REPAIR, True, None),
        (EXPORT, ["split.parquet"], True, None),
        (REPAIR, REPAIR[1:2], True, None),
        (EXPORT, RUN, True, None),
        (RUN + EXPORT, RUN, False, None),
        (AUDIT, RUN, False, None),
        (RUN, AUDIT, False, None),
        (RUN, AUDIT, True, RUN),
        (RUN + AUDIT + EXPORT, EXPORT, True, RUN + AUDIT),
        (AUDIT, QUERIES, False, AUDIT),
        ([*RUN, *AUDIT, "report.html", "notes.txt"], RUN, False, ["notes.txt"]),
        ([*EXPORT, "validation_user_vectors.npy", "report.html"], EXPORT, False, []),
    ],
)
def test_no_folder_mixes_two_results(tmp_path, before, written, reads_it, kept):
    """`kept` is what stays of the earlier files, or None for a refusal."""
    for name in before:
        (tmp_path / name).write_text("old")
    outcome = pytest.raises(InputError, match="mix two") if kept is None else nullcontext()
    with claims(), outcome:
        claim_inputs([tmp_path if reads_it else Path("elsewhere")])
        with staged(tmp_path, written, overwrite=True) as scratch:
            for name in written:
                with (scratch / name).open("wb") as file:
                    np.save(file, 0)
    old = {path.name for path in tmp_path.iterdir() if path.read_bytes() == b"old"}
    assert old == set(before if kept is None else kept)


def test_queries_leave_an_export_whole(save, tmp_path):
    export = shutil.copytree(
        Path(__file__).parents[1] / "compatibility/d4777bd/export", tmp_path / "e"
    )
    np.save(table := tmp_path / "table.npy", np.eye(30))
    flags = "--sets", save("user,item\na,1\n"), "--out", export, "--overwrite"
    assert "holds an export" in refusal(consistency, "queries", table, *flags)


def test_a_name_that_was_taken_meanwhile_is_kept(tmp_path):
    with (
        pytest.raises(InputError, match="already exists"),
        staged(tmp_path, ["x"], overwrite=False) as scratch,
    ):
        (scratch / "x").write_text("late")
        (tmp_path / "x").write_text("early")
    assert (tmp_path / "x").read_text() == "early"


def test_a_write_that_fails_names_the_file_and_keeps_the_earlier_one(save, tmp_path):
    out, limits = save("old"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        message = refusal(app, "copy", "x", out, "--size", 2**20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message == f"Error: {out}: {os.strerror(errno.EFBIG)}."
    assert (out.read_text(), list(tmp_path.iterdir())) == ("old", [out])


def lose_the_folder(step: str, out: Path) -> None:
    """Run `copy`, then again, with the folder turning read-only before a step."""
    # The first run also makes the imports, which another user may not be able to read.
    app(["copy", "x", str(out)], standalone_mode=False)
    own = globals()[step]

    def without_rights(*arguments, **options):
        out.parent.chmod(0o555)
        # Root may write anywhere.
        if os.getuid() == 0:
            os.setuid(NOBODY)
        return own(*arguments, **options)

    globals()[step] = without_rights
    app(["copy", "x", str(out), "--size", "2"])


@pytest.mark.parametrize("step", ["check_free", "staged"])
def test_a_read_only_folder_is_named_and_keeps_the_earlier_result(step):
    # The folders of pytest are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        out = Path(name) / "x"
        call = f"lose_the_folder({step!r}, Path({str(out)!r}))"
        with start(program=f"from tests.common.test_safety import *; {call}") as child:
            message = child.stderr.read()
        assert (
            message == f"Error: Cannot write into {name}: no permission, or {name} is read-only.\n"
        )
        assert (child.returncode, out.read_text()) == (2, "new")


def test_an_array_that_numpy_cut_without_a_word_replaces_nothing(save, tmp_path):
    out = save("old", "x.npy")
    with (
        pytest.raises(OSError, match=r"x\.npy"),
        staged(tmp_path, [out.name], overwrite=True) as new,
    ):
        np.save(new / out.name, np.ones(9))
        os.truncate(new / out.name, 150)
    assert out.read_text() == "old"


@pytest.mark.parametrize(
    "error",
    [OSError("90 requested and 4 written"), ValueError(f"IO: {os.strerror(errno.ENOSPC)} [x]")],
)
def test_a_librarys_own_words_for_a_full_disk_are_understood(tmp_path, error):
    with pytest.raises(OSError) as caught, staged(tmp_path, ["x"], overwrite=False):
        raise error
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(tmp_path / "x"))


@pytest.mark.parametrize(
    ("own", "files", "variables"),
    [
        ("0::/job/step", {"job/memory.max": 2**20, "job/step/memory.max": "max"}, {}),
        ("0::/", {"memory.max": 2**20}, {}),
        ("5:cpu:/\n4:memory:/slurm/job", {"memory/slurm/memory.limit_in_bytes": 2**20}, {}),
        ("4:memory:/docker/outside", {"memory/memory.limit_in_bytes": 2**20}, {}),
        ("", {}, {"SLURM_MEM_PER_NODE": "1"}),
        ("", {}, {"SLURM_MEM_PER_NODE": "0", "SLURM_MEM_PER_CPU": "1", "SLURM_CPUS_ON_NODE": "1"}),
    ],
)
def test_the_memory_guard_sees_each_kind_of_limit(tmp_path, monkeypatch, own, files, variables):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.host_bytes() == 2**20

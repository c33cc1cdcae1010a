import os
import subprocess
import sys

import jax
import pytest

from consistency_jax.common.devices.compilations import compile_quickly, trim


def test_a_process_that_has_jax_hands_its_own_flags_to_its_children():
    jax.devices()
    before = os.environ.get("XLA_FLAGS")
    compile_quickly()
    assert os.environ.get("XLA_FLAGS") == before


def test_the_cache_keeps_the_programs_used_last_and_leaves_other_files(tmp_path):
    for name, read, written in (
        ("a-cache", 9, 1),
        ("b-cache", 2, 2),
        ("c-cache", 0, 3),
        ("d", 0, 0),
    ):
        (tmp_path / name).write_bytes(bytes(40))
        os.utime(tmp_path / name, (read, written))
    trim(tmp_path, 100)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-cache", "c-cache", "d"]


@pytest.mark.long
def test_a_cached_program_that_was_cut_off_is_replaced(tmp_path):
    def simulate():
        settings = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        settings |= {"XDG_CACHE_HOME": tmp_path, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        line = [sys.executable, "-c", "from consistency_jax.cli import app; app()", "simulate"]
        done = subprocess.run([*line, "--method=formula"], env=settings, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")

    simulate()
    (entry,) = tmp_path.glob("*/jit__formula-*-cache")
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    simulate()
    assert entry.stat().st_size == pytest.approx(size, rel=0.1)

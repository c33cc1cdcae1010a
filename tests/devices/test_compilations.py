import os

from consistency_jax.common.devices.compilations import trim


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

import functools
import hashlib
import http.server
import struct
import threading
import zipfile

import numpy as np
import pytest
import tensorflow_datasets as tfds

from consistency_jax import InputError
from protomf_jax import load_dataset
from protomf_jax.data.tfds import movielens
from tests.logs import events


@pytest.fixture(autouse=True)
def data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A small archive in the layout of MovieLens-1M, in place of the official one."""
    (tmp_path / "site").mkdir()
    path, rng = tmp_path / "site/ml-1m.zip", np.random.default_rng(0)
    rows = [
        f"{u}::{i}::{rng.integers(3, 6)}::{rng.integers(3)}\n" for i in range(12) for u in range(15)
    ]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ml-1m/ratings.dat", "".join(rows))
        movies = "".join(f"{i}::Amélie: {i}::War|G{i % 2}\n" for i in range(12))
        archive.writestr("ml-1m/movies.dat", movies.encode("latin-1"))
        archive.writestr("ml-1m/users.dat", "1::F::18::4::0\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, content = f"http://127.0.0.1:{server.server_port}/ml-1m.zip", path.read_bytes()
        known = movielens.Archive(url, len(content), hashlib.sha256(content).hexdigest())
        monkeypatch.setitem(movielens.ARCHIVES, "1m", known)
        yield path
        server.shutdown()


def test_a_download_equals_the_archive_and_is_kept(served, capsys):
    direct = load_dataset(served, user_group_by="gender")
    for _ in range(2):
        found = load_dataset("tfds:movielens/1m", user_group_by="gender")
        assert found.split().fingerprint() == direct.split().fingerprint()
        assert found.groups.fingerprint() == direct.groups.fingerprint()
        assert (found.titles, found.user_groups.names) == (direct.titles, ("F",))
        served.unlink(missing_ok=True)
    assert not capsys.readouterr().out


def test_a_bad_checksum_is_refused_and_not_kept(served):
    content = served.read_bytes()
    served.write_bytes(content[:-1] + b"!")
    with pytest.raises(InputError, match="checksum"):
        load_dataset("tfds:movielens/1m")
    served.write_bytes(content)
    assert len(load_dataset("tfds:movielens/1m").interactions.item_ids) == 12


def test_a_failed_download_names_the_address(served):
    served.unlink()
    with pytest.raises(InputError, match=r"Cannot download http://127\.0\.0\.1"):
        load_dataset("tfds:movielens/1m")


def test_a_data_set_that_is_not_prepared_is_named():
    with pytest.raises(InputError, match=r"No prepared TFDS data set 'plays/big'.*movielens/1m"):
        load_dataset("tfds:plays/big")


PLAYS = [{"user_id": "Zoé", "track_id": 7, "ts": 2}, {"user_id": "007", "track_id": 9, "ts": 1}]
FEATURES = tfds.features.FeaturesDict({"user_id": np.str_, "track_id": np.int64, "ts": np.int64})


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_any_prepared_data_set_loads(tmp_path, file_format):
    from array_record.python.array_record_module import ArrayRecordWriter

    folder = tmp_path / "tfds/plays/1.0.0"
    folder.mkdir(parents=True)
    path = folder / f"plays-train.{file_format}-00000-of-00001"
    records = list(map(FEATURES.serialize_example, PLAYS))
    if file_format == "tfrecord":
        path.write_bytes(b"".join(struct.pack("<Q4x", len(r)) + r + bytes(4) for r in records))
    else:
        writer = ArrayRecordWriter(str(path), "group_size:1")
        for record in records:
            writer.write(record)
        writer.close()
    splits = [tfds.core.SplitInfo(name="train", shard_lengths=[2], num_bytes=1)]
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=FEATURES, split_infos=splits, check_data=False
    )
    for name in ("plays", folder):
        assert events(load_dataset(f"tfds:{name}")) == [("007", "9"), ("Zoé", "7")]

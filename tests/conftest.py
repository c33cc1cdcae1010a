import gc
import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# Workers, and the commands that they start, share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Tracing makes millions of objects, and each full collection walks all that JAX has cached.
gc.set_threshold(100_000, 20, 100)
# test_release.py runs it, since its last output rests on what a seed trains.
collect_ignore = ["compatibility/5bb8a98/example-extending.md"]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Run the long tests too.")
    parser.addoption("--optimized", action="store_true", help="The same, compiled as for users.")


def pytest_configure(config):
    """Most of the tests' time is compilation, which these flags cut to a third."""
    if config.getoption("--optimized"):
        return
    flags = ["--xla_backend_optimization_level=1", "--xla_llvm_disable_expensive_passes=true"]
    # XLA aborts on a flag that it does not know.
    if version("jaxlib").startswith("0.10."):
        flags += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each case of a test marked `long_after_first` takes a compilation of its own."""
    seen = set()
    runs_long = config.getoption("--long") or config.getoption("--optimized")
    for item in items:
        if item.path.name == "extending.md" or item.path.name.startswith("example-"):
            item.add_marker(pytest.mark.long)
        if item.get_closest_marker("long_after_first"):
            if (item.path, item.originalname) in seen:
                item.add_marker(pytest.mark.long)
            seen.add((item.path, item.originalname))
        if item.get_closest_marker("long") and not runs_long:
            item.add_marker(pytest.mark.skip("make test-long runs it"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the commands' compilation cache out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("RECOMMENDER_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("RECOMMENDER_DATA does not name a folder")
    return Path(folder)


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return save

"""The software and hardware behind a run."""

import functools
import platform
from importlib.metadata import PackageNotFoundError, version

import jax

_PACKAGES = ("embedding-recommenders-jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy")


@functools.cache
def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def versions() -> dict[str, str]:
    machine = {"python": platform.python_version(), "device": jax.devices()[0].device_kind}
    return {name: _version(name) for name in _PACKAGES} | machine

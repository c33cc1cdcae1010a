"""The software and hardware behind a run."""

import platform
from importlib.metadata import version

import jax

_PACKAGES = ("embedding-recommenders-jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy")


def versions() -> dict[str, str]:
    packages = {name: version(name) for name in _PACKAGES}
    return packages | {"python": platform.python_version(), "device": jax.devices()[0].device_kind}

"""A pytest plugin with which a CPU multiplies as a GPU does: pytest -p tests.devices.tf32.

Unless a product asks for more precision, its float32 factors keep ten bits of their mantissas.
"""

import jax
import numpy as np
from jax._src.lax.lax import _dot_general_lower
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir


def lower_rounded(context, *factors, precision, **options):
    if precision is None or precision == (jax.lax.Precision.DEFAULT,) * 2:
        factors = [
            stablehlo.reduce_precision(factor, 8, 10) if shape.dtype == np.float32 else factor
            for factor, shape in zip(factors, context.avals_in, strict=True)
        ]
    return _dot_general_lower(context, *factors, precision=precision, platform="cpu", **options)


def pytest_sessionstart():
    mlir.register_lowering(jax.lax.dot_general_p, lower_rounded, platform="cpu")
    factor = np.full((2, 2), 1 + 2**-12, np.float32)
    assert jax.default_backend() != "cpu" or jax.numpy.matmul(factor, factor)[0, 0] == 2

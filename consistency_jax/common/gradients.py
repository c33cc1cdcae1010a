"""An error, where JAX would give a gradient that is wrong."""

import functools
from typing import Any

import jax

from .errors import InputError


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _refused(leaf: Any, reason: str) -> Any:
    return leaf


@_refused.defjvp
def _(reason: str, *_: Any) -> Any:
    raise InputError(reason)


def without_gradient(inputs: Any, reason: str) -> Any:
    """The inputs. Differentiating through them raises an error that gives the reason."""
    return jax.tree.map(
        lambda leaf: _refused(leaf, reason) if isinstance(leaf, jax.core.Tracer) else leaf, inputs
    )

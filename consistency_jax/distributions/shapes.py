"""Check N, d and k, as far as they are known before tracing."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..common.errors import InputError
from ..measure.random_sets import largest_k
from .distribution import Distribution

MOST_ITEMS, MOST_DIM, MOST_K = 1e15, 2**16, 4096


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def as_floats(value: Any) -> Array:
    """Counts as floats, since a trillion fits no int32."""
    return jnp.asarray(value if is_traced(value) else np.asarray(value, float), float)


def check_shapes(items: Any, dim: Any, k: Any, max_k: int | None) -> int:
    """Refuse what is out of range, and return the static bound on k."""
    for name, value, most in (("items", items, MOST_ITEMS), ("dim", dim, MOST_DIM)):
        if not is_traced(value):
            values = np.ravel(value).astype(float)
            wrong = values[~((values >= 1) & (values <= most))]
            if wrong.size or not values.size:
                found = f"{wrong[0]:g}" if wrong.size else "nothing"
                raise InputError(f"{name} must be between 1 and {most:g}, not {found}.")
    fewest = MOST_ITEMS if is_traced(items) else float(np.min(items))
    max_k = largest_k(jnp.asarray(k) if is_traced(k) else k, max_k, fewest)
    if max_k > MOST_K:
        raise InputError(f"k must be between 1 and {MOST_K:,} for a random table, not {max_k:,}.")
    return max_k


def check_point(law: Any, dim: Any) -> None:
    """The functions under a sweep take one law and one width."""
    if not isinstance(law, Distribution):
        raise InputError(f"Expected a Distribution, such as normal(), not a {type(law).__name__}.")
    if np.ndim(dim):
        raise InputError("dim must be one number here. sweep and simulate take a list.")


def whole_number(name: str, value: Any, reason: str) -> int:
    """A value that sets an array's shape."""
    if is_traced(value) or np.ndim(value) or value != int(value):
        raise InputError(f"{name} must be one whole number that is not traced: {reason}.")
    return int(value)

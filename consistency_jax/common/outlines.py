"""What an object holds, told by shapes and counts. It reads no array, so tracers serve too."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from .grids import shortened

_MOST_ENTRIES, _LONGEST_TEXT = 4, 40


def outline(value: Any, depth: int = 2) -> str:
    """
    >>> outline({"rows": np.zeros((100, 8), np.float32), "ids": ["a"] * 100})
    '{rows=float32[100, 8], ids=[100 entries]}'
    """
    if (inner := parts(value)) is None:
        return _leaf(value)
    is_record = _is_record(value)
    left, right = "{}" if isinstance(value, Mapping) else "[]"
    if is_record:
        left, right = f"{type(value).__name__}(", ")"
    if inner and (not depth or (len(inner) > _MOST_ENTRIES and not is_record)):
        return left + ("…" if is_record else f"{len(inner):,} entries") + right
    entries = (
        f"{shortened(name, _LONGEST_TEXT)}=" * (left != "[") + outline(own, depth - 1)
        for name, own in inner.items()
        if own is not None
    )
    return left + ", ".join(entries) + right


def parts(value: Any) -> dict[str, Any] | None:
    """The fields or entries by name, or None for what has neither."""
    if _is_record(value):
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        return {name: getattr(value, name, None) for name in names}
    if isinstance(value, Mapping):
        return {str(name): own for name, own in value.items()}
    if isinstance(value, list | tuple):
        return {str(place): own for place, own in enumerate(value)}
    return None


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each innermost part with its dotted path. A sequence of ids counts as one."""
    is_ids = isinstance(value, list | tuple) and value and isinstance(value[0], str)
    if (is_ids and not _is_record(value)) or (inner := parts(value)) is None:
        yield path, value
        return
    for name, own in inner.items():
        if own is not None:
            yield from leaves(own, f"{path}.{name}" if path else name)


def _is_record(value: Any) -> bool:
    is_named_tuple = isinstance(value, tuple) and bool(getattr(value, "_fields", None))
    return is_named_tuple or dataclasses.is_dataclass(type(value))


def _leaf(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.shape == ():
        is_readable = not isinstance(value, jax.core.Tracer) and isinstance(value.dtype, np.dtype)
        if is_readable and not (isinstance(value, jax.Array) and value.is_deleted()):
            value = value.item()
    if hasattr(value, "shape"):
        kind = getattr(value, "dtype", type(value).__name__)
        state = "traced " * isinstance(value, jax.core.Tracer) + "sparse " * hasattr(value, "nnz")
        return f"{state}{kind}[{', '.join(map(str, value.shape))}]"
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{value:.4g}"
    return shortened(getattr(value, "__name__", None) or repr(value), _LONGEST_TEXT)

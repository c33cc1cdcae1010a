"""A stable order of millions of numbers."""

import numpy as np

BLOCK = 2**16
"""So many numbers stay in the cache while they are worked on."""
THREADS = 2
"""For NumPy's work on blocks. More would wait for the interpreter."""


def stable_order(keys: np.ndarray) -> np.ndarray:
    """As a stable `argsort`."""
    if (packed := _sorted_with_positions(keys)) is None:
        return np.argsort(keys, kind="stable")
    packed &= (1 << len(keys).bit_length()) - 1
    return packed


def stable_sort(keys: np.ndarray) -> np.ndarray:
    """Sort int64 keys in place, and return `stable_order` of what they were."""
    if (packed := _sorted_with_positions(keys)) is None:
        keys[:] = keys[order := np.argsort(keys, kind="stable")]
        return order
    least, bits = keys.min(), len(keys).bit_length()
    np.right_shift(packed, bits, out=keys)
    keys += least
    packed &= (1 << bits) - 1
    return packed


def _sorted_with_positions(keys: np.ndarray) -> np.ndarray | None:
    """Each key above its position in one integer, if they fit. These sort ten times as fast."""
    if keys.dtype.kind not in "iuf" or not len(keys):
        return None
    least, bits = keys.min(), len(keys).bit_length()
    if not (
        float(keys.max()) - float(least) < 2 ** min(52, 62 - bits) and abs(float(least)) < 2**62
    ):
        return None
    packed = np.empty(len(keys), np.int64)
    for start in range(0, len(keys), BLOCK):
        block, own = packed[start : start + BLOCK], keys[start : start + BLOCK]
        block[:] = own
        if keys.dtype.kind == "f" and (block != own).any():
            return None
        block -= int(least)
        block <<= bits
        block |= np.arange(start, start + len(block))
    packed.sort()
    return packed

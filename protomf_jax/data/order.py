"""A stable order of millions of numbers."""

import numpy as np

# Positions are added in blocks that stay in the cache.
_BLOCK = 2**16


def stable_order(keys: np.ndarray) -> np.ndarray:
    """As a stable `argsort`. Sorting each key with its position in one integer is much faster."""
    bits = len(keys).bit_length()
    if keys.dtype.kind in "iuf" and len(keys):
        least = keys.min()
        if float(keys.max()) - float(least) < 2 ** min(52, 62 - bits) and abs(float(least)) < 2**62:
            packed = keys.astype(np.int64)
            if keys.dtype.kind != "f" or (packed == keys).all():
                for start in range(0, len(keys), _BLOCK):
                    block = packed[start : start + _BLOCK]
                    block[:] = (block - int(least)) << bits | np.arange(start, start + len(block))
                packed.sort()
                packed &= (1 << bits) - 1
                return packed
    return np.argsort(keys, kind="stable")

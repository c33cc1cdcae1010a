"""A stable order of millions of numbers."""

import numpy as np


def stable_order(keys: np.ndarray) -> np.ndarray:
    """As a stable `argsort`. Sorting each key with its position in one integer is much faster."""
    bits = len(keys).bit_length()
    if keys.dtype.kind in "iuf" and len(keys):
        span = float(keys.max()) - float(keys.min())
        if span < 2 ** min(52, 62 - bits) and abs(float(keys.min())) < 2**62:
            whole = keys.astype(np.int64)
            if (whole == keys).all():
                packed = (whole - whole.min()) << bits | np.arange(len(keys))
                packed.sort()
                return packed & (1 << bits) - 1
    return np.argsort(keys, kind="stable")

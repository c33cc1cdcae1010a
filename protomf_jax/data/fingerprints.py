"""A digest of labels and sparse patterns that is the same on every machine."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse


def fingerprint(labels: Any, matrices: Iterable[sparse.csr_array], *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps(labels).encode())
    patterns = [part for matrix in matrices for part in (matrix.indptr, matrix.indices)]
    for array in (*patterns, *arrays):
        digest.update(array.astype("<i8").tobytes())
    return digest.hexdigest()

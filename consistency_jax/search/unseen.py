"""The search past each user's own, in shapes that compile once."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from scipy import sparse

from ..common.arrays import ceil_div, power_of_two
from ..common.devices.sizes import sizes
from ..common.progress import Progress
from .neighbors import top_k_except

_LEAST_PAIRS = 1024
# A second chunk keeps the cores busy while the first is in one of its serial steps.
_CHUNKS_IN_FLIGHT = 2


def best_unseen(
    user_vectors: np.ndarray,
    item_vectors: jax.Array,
    seen: sparse.csr_array,
    top: int,
    progress: Progress | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Scores and items, one row per user. Items are padded with −1."""
    users = len(user_vectors)
    size = min(sizes().screen_sets, power_of_two(users))
    bounds = np.minimum(size * np.arange(ceil_div(users, size) + 1), users)
    room = power_of_two(max(_LEAST_PAIRS, np.diff(seen.indptr[bounds]).max()))

    def search(ends: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        start, stop = ends
        queries = np.zeros((size, user_vectors.shape[1]), np.float32)
        queries[: stop - start] = user_vectors[start:stop]
        marks, pairs = seen.indptr[start : stop + 1], np.full((room, 2), -1, np.int32)
        own = pairs[: marks[-1] - marks[0]]
        own[:, 0] = np.repeat(np.arange(stop - start), np.diff(marks))
        own[:, 1] = seen.indices[marks[0] : marks[-1]]
        scores, items = top_k_except(item_vectors, queries, top, pairs)
        return np.asarray(scores), np.asarray(items)

    found = []
    with ThreadPoolExecutor(_CHUNKS_IN_FLIGHT) as pool:
        for stop, chunk in zip(
            bounds[1:], pool.map(search, itertools.pairwise(bounds)), strict=True
        ):
            found.append(chunk)
            if progress:
                progress(int(stop), users)
    scores, items = (np.concatenate(parts)[:users] for parts in zip(*found, strict=True))
    return scores, items

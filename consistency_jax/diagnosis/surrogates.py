"""Random tables that each keep one property of a given table, and are normal otherwise.

Properties imply one another: heavy tails make norms unequal, and a few clusters make dimensions
unequal. So a surrogate keeps only the part of its property that the others do not explain.
"""

import numpy as np

from ..common.arrays import directions

_QUERIES, _BINS = 512, 200
_COSINES_AT_ONCE = 2**23
# Clusters must hold twice the pairs that chance gives, and this many standard errors more.
_SIGNIFICANCE = 4


def surrogates(rng: np.random.Generator, table: np.ndarray) -> dict[str, np.ndarray]:
    """By the property that each keeps, and `normal`. All share one table of noise."""
    noise = rng.standard_normal(table.shape, np.float32)
    mean = table.mean(0, dtype=float).astype(np.float32)
    centred = table - mean
    lengths = _excess_lengths(rng, centred, noise)
    evened = centred / lengths
    evened -= evened.mean(0)
    clusters = _clustered(rng, evened, noise)
    return {
        "normal": noise,
        "mean": _shifted(noise, mean, centred) if table.any() else noise,
        "norms": noise * lengths,
        "dimensions": noise * _excess_scales(evened, clusters),
        "tails": _shuffled(rng, evened),
        "clusters": clusters,
    }


def _shifted(noise: np.ndarray, mean: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """A mean harms only as far as the rows vary along it, so it shrinks where they vary little."""
    usual = centred.std() * np.linalg.norm(mean)
    return noise * centred.std() + mean * (min(1, (centred @ mean).std() / usual) if usual else 1)


def _shuffled(rng: np.random.Generator, centred: np.ndarray) -> np.ndarray:
    """Each column's values at unit variance, in an order of its own."""
    scales = centred.std(0)
    is_flat = scales <= 1e-6 * scales.max()
    columns = np.ascontiguousarray((centred / np.where(is_flat, 1, scales)).T)
    columns[is_flat] = rng.standard_normal((is_flat.sum(), len(centred)), np.float32)
    return np.ascontiguousarray(rng.permuted(columns, axis=1).T)


def _spectrum(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(float))
    variances = np.maximum(variances, 1e-30)
    return variances / variances.mean(), axes


def _with_covariance_of(centred: np.ndarray, noise: np.ndarray) -> np.ndarray:
    variances, axes = _spectrum(centred)
    return noise @ (axes * np.sqrt(variances)).T.astype(np.float32)


def _log_lengths(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.log(np.maximum(lengths, 1e-3 * lengths.mean() + 1e-30))


def _excess_lengths(rng: np.random.Generator, centred: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The rows' lengths, with the scatter that tails and unequal dimensions cause taken out."""
    own = _log_lengths(centred)
    of_tails, of_dimensions, of_chance = (
        _log_lengths(rows).var()
        for rows in (_shuffled(rng, centred), _with_covariance_of(centred, noise), noise)
    )
    return np.exp((own - own.mean()) * _excess(own.var(), of_tails + of_dimensions - of_chance))


def _excess_scales(centred: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Standard deviations along the principal axes, less the scatter that clusters cause."""
    # A few huge entries would give their columns a variance of their own.
    trimmed = np.clip(centred, *np.quantile(centred, [0.02, 0.98], axis=0).astype(np.float32))
    own, explained = (_spectrum(rows)[0] for rows in (trimmed - trimmed.mean(0), clusters))
    return np.sqrt(1 + (own - 1) * _excess(own.var(), explained.var())).astype(np.float32)


def _excess(variance: float, explained: float) -> float:
    """The factor on deviations that leaves the unexplained part of their variance."""
    return float(np.sqrt(np.clip(1 - explained / max(variance, 1e-30), 0, 1)))


def _clustered(rng: np.random.Generator, centred: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Clusters at random places, as large and as tight as the rows' excess of near neighbours."""
    chosen = rng.permutation(len(centred))[:_QUERIES]
    queries = directions(centred[chosen])
    unclustered = _with_covariance_of(centred, noise), _shuffled(rng, centred) * centred.std(0)
    own, *chances = (
        _cosine_counts(queries, directions(rows), chosen) for rows in (centred, *unclustered)
    )
    chance = np.where(chances[0].sum(0) >= chances[1].sum(0), *chances)
    above, expected = (np.cumsum(counts.sum(0)[::-1])[::-1] for counts in (own, chance))
    surplus = above - 2 * expected - _SIGNIFICANCE * np.sqrt(above + 1)
    if surplus[start := surplus.argmax()] <= 0:
        return noise
    own, cosines = own[:, start:], (np.arange(start, _BINS) + 1) / _BINS
    sizes = 1 + np.maximum(own.sum(1) - chance[:, start:].sum(1), 0)
    tightness = own @ cosines / np.maximum(own.sum(1), 1)

    # A cluster of n rows is n times as likely to hold a query.
    kinds = rng.choice(len(sizes), len(noise), p=1 / sizes / (1 / sizes).sum())
    labels = np.searchsorted(np.cumsum(sizes[kinds]), np.arange(len(noise)), "right")
    shared = tightness[kinds[labels], None].astype(np.float32)
    centres = rng.standard_normal((labels[-1] + 1, noise.shape[1]), np.float32)
    return np.sqrt(shared) * centres[labels] + np.sqrt(1 - shared) * noise


def _cosine_counts(queries: np.ndarray, rows: np.ndarray, own: np.ndarray) -> np.ndarray:
    """For each query, a histogram of its positive cosines to all rows but its own."""
    counts, size = [], max(1, _COSINES_AT_ONCE // len(rows))
    for start in range(0, len(queries), size):
        for cosines, row in zip(queries[start : start + size] @ rows.T, own[start:], strict=False):
            cosines[row] = 0
            bins = np.minimum(cosines[cosines > 0] * _BINS, _BINS - 1).astype(int)
            counts.append(np.bincount(bins, minlength=_BINS))
    return np.array(counts)

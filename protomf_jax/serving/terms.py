"""A score as a sum with one term per prototype, and the items that stand for each."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import item_counts

from ..data.splits import Split, pair_matrix
from ..models.fitted import VectorModel

TYPICAL_ITEMS = 20
_WITH_PROTOTYPES = ("protomf", "u-protomf", "i-protomf", "uprotomf", "iprotomf", "acf")
# Enough users to know the average one.
_AVERAGED_USERS = 2**12


@dataclasses.dataclass(frozen=True)
class Terms:
    """Term l of a score is `(basis @ user vector)[l] * weights[item, l]`. Biases are apart."""

    kinds: list[str]
    """`user prototype` or `item prototype`; `anchor` in ACF, and `factor` elsewhere."""
    numbers: list[int]
    basis: np.ndarray
    weights: Any
    """Items × terms. It is sparse if the model's prototypes are."""
    typical: list[np.ndarray]
    """Each term's most typical items, the most typical first."""
    mean_user: np.ndarray
    mean_item: np.ndarray
    length: float | None
    """Of every user's vector within a visit, if that is fixed. A pause shortens it."""

    @classmethod
    def of_model(cls, model: VectorModel, name: str, params: Any, split: Split) -> "Terms":
        width = model.item_vectors().shape[1] - has_bias(params)
        if (weights := getattr(model, "memberships", lambda: None)()) is not None:
            counts, basis = {"item prototype": weights.shape[1]}, params.towers["prototypes"]
            # A rare item's weights are mostly noise.
            columns = (weights * np.sqrt(item_counts(split.train) + 1e-6)[:, None]).tocsc()
            parts = (np.split(x, columns.indptr[1:-1]) for x in (columns.indices, columns.data))
            typical = [items[_largest(values)] for items, values in zip(*parts, strict=True)]
        else:
            counts, basis, weights, nearness = _dense(model, name.lower(), params, width)
            typical = [_largest(column) for column in nearness.T]
        users = np.arange(0, len(split.user_ids), -(-len(split.user_ids) // _AVERAGED_USERS))
        vectors = model.user_vectors(users, split.history()[users])[:, :width]
        means = vectors.mean(0), weights.mean(0)
        length = float(_lengths(vectors).max()) if has_bias(params) else None
        kinds = [kind for kind, count in counts.items() for _ in range(count)]
        numbers = [number for count in counts.values() for number in range(count)]
        return cls(kinds, numbers, np.asarray(basis), weights, typical, *means, length)

    def of_pair(self, user: np.ndarray, item: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The item's terms, the best reasons first. For each: its value, its part beyond an average
        user and item, and whether it is a reason."""
        if sparse.issparse(row := self.weights[[item]]):
            terms, weights = row.indices, row.data
        else:
            terms, weights = np.arange(row.shape[1]), row[0]
        basis, user = self.basis[terms].astype(float), user[: len(self.mean_user)]
        usual = self.mean_user * (np.linalg.norm(user) / self.length if self.length else 1)
        user_lean, item_lean = basis @ (user - usual), weights - self.mean_item[terms]
        adds, specific = basis @ user * weights, user_lean * item_lean
        # Sparse weights are never negative, so a term is a reason as far as it adds to the score.
        is_sparse = sparse.issparse(row)
        is_shared = adds > 0 if is_sparse else (user_lean > 0) & (item_lean > 0)
        order = np.lexsort((-adds if is_sparse else -specific, ~is_shared))
        columns = {"contribution": adds, "specific": specific, "shared": is_shared}
        return terms[order], {name: values[order] for name, values in columns.items()}


def has_bias(params: Any) -> bool:
    """Whether the last entry of an item's vector is its bias."""
    return getattr(params, "history", None) is not None


def typical_matrix(typical: Sequence[np.ndarray], items: int) -> sparse.csr_array:
    """Terms × items, true for each term's typical items."""
    owners = np.repeat(np.arange(len(typical)), list(map(len, typical)))
    return pair_matrix(owners, np.concatenate(typical), (len(typical), items))


def _dense(model: Any, name: str, params: Any, width: int) -> tuple:
    """The count of each kind of term, the basis, the items' weights and their nearness."""
    weights = model.item_vectors()[:, :width]
    factors = {"factor": width}, np.eye(width), weights, weights
    if name not in _WITH_PROTOTYPES or not hasattr(model, "encodings"):
        return factors
    users, items = model.encodings()
    prototypes = np.asarray(items.prototypes)
    counts = len(users.prototypes), len(prototypes)
    if name == "acf" and counts[1]:
        mixtures = nearness = np.asarray(items.similarities)
        if has_bias(params):
            # Such a model mixes by how far the coefficients are from even, at unit length.
            mixtures = nearness * len(prototypes) - 1
            mixtures *= _lengths(weights) / _lengths(mixtures @ prototypes)
        return {"anchor": len(prototypes)}, prototypes, mixtures, nearness
    if sum(counts) != width:
        return factors
    nearness = weights.copy()
    if counts[1]:
        # The served similarities may be filtered, so nearness is taken afresh.
        nearness[:, counts[0] :] = params.items @ prototypes.T / _lengths(params.items)
    kinds = dict(zip(("user prototype", "item prototype"), counts, strict=True))
    return kinds, np.eye(width), weights, nearness


def _largest(values: np.ndarray) -> np.ndarray:
    return np.argsort(-values, kind="stable")[:TYPICAL_ITEMS]


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)

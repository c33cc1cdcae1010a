"""The candidates, each fitted to a table and its sets so that it applies to new ones."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from scipy import sparse

from ..common.arrays import directions, item_counts, product
from ..common.errors import InputError, unknown_name
from ..common.results import Result
from ..holdout.ridge import ridge_of_sets
from ..holdout.sets import Ragged, incidence, map_sets, seed_of, with_entries
from ..repair.network import Network
from ..repair.recipes import Recipe
from ..repair.transforms import Repair, scaling, whitening
from ..search.similarity import unit_rows
from .learned import decoded, encoded, learn_corrections, learn_network
from .pooling import mean_query, rarity_weights, recency_weights, taste_queries, white_basis

Change = Literal["nothing", "query", "table"]
CHANGES: tuple[Change, ...] = ("nothing", "query", "table")
Settings = Mapping[str, float]


class Ladder(NamedTuple):
    start: float
    values: tuple[float, ...]


class Kind(NamedTuple):
    changes: Change
    meaning: str
    ladders: Mapping[str, Ladder] = {}


_L2 = Ladder(0.4, (0.003, 0.1, 0.4, 1.5, 6))
_TEMPERATURE = Ladder(0.14, (0.05, 0.07, 0.1, 0.14, 0.2, 0.28))
KINDS = {
    "mean": Kind("nothing", "the plain mean"),
    "cosine": Kind("table", "the mean, searched by cosine"),
    "unit": Kind("query", "the mean of the rows at unit length"),
    "rarity": Kind(
        "query", "a mean that weighs rare items more", {"power": Ladder(0.5, (0.25, 0.5, 1))}
    ),
    "recency": Kind(
        "query", "a mean that weighs recent items more", {"recency": Ladder(1, (0.5, 1, 1.5, 2))}
    ),
    "whitened": Kind("query", "the whitened mean", {"l2": _L2}),
    "ridge": Kind(
        "query",
        "the ridge query that ALS would solve",
        {"confidence": Ladder(10, (1, 3, 10, 30, 100)), "l2": _L2},
    ),
    "tastes": Kind(
        "query", "three queries for each set, merged", {"blend": Ladder(0.75, (0.25, 0.5, 0.75))}
    ),
    "repaired": Kind(
        "table",
        "the mean of a repaired table",
        {
            "center": Ladder(1, (0, 1)),
            "whiten": Ladder(0.3, (0, 0.3, 0.6, 1)),
            "temper": Ladder(0.3, (0, 0.15, 0.3, 0.5, 0.65)),
        },
    ),
    "learned": Kind("table", "the mean of a learned repair", {"temperature": _TEMPERATURE}),
    "tuned": Kind(
        "table",
        "the mean of a learned repair with a correction for each item",
        {"temperature": _TEMPERATURE},
    ),
}
# The power at which the network's rows are whitened, chosen on validation parts.
_WHITENING = 0.5


@dataclasses.dataclass(frozen=True)
class QueryMethod(Result):
    """A way to turn sets into queries. Rank its `item_vectors` by inner product with them."""

    name: str = "mean"
    settings: Settings = dataclasses.field(default_factory=dict)
    repair: Repair = dataclasses.field(default_factory=Repair)
    basis: jax.Array | None = None
    """In which sets are pooled, or which the encoder reads."""
    encoder: Network | None = None
    by_item: np.ndarray | None = None
    """Counts, or corrections, for the first rows of the table. Later rows are new items."""

    @property
    def changes(self) -> Change:
        """What must change in an index of the table by inner product."""
        return KINDS[self.name].changes

    def item_vectors(self, table: Float[ArrayLike, "items d"]) -> jax.Array:
        """The learned methods add one column, for a bias."""
        return self.sides(table)[1]

    def query_vectors(
        self, table: Float[ArrayLike, "items d"], sets: Ragged, times: Sequence | None = None
    ) -> np.ndarray:
        """One row for each set. `tastes` has a further axis, of its three queries."""
        if self.settings.get("recency") and times is None:
            raise InputError("This method weighs recent items more, so the sets need times.")
        members = self.sides(table)[0]
        queries = self.pooled(members, incidence(sets, len(members), times))
        return queries if self.name == "tastes" else queries[:, 0]

    def sides(self, table: Float[ArrayLike, "items d"]) -> tuple[jax.Array, jax.Array]:
        """The rows that are pooled, and those that are searched."""
        rows, matrix = self.repair(table), self.basis
        if matrix is not None and rows.shape[1:] != (len(matrix),):
            raise InputError(f"This method is for rows of width {len(matrix)}, not {rows.shape}.")
        if self.encoder is not None:
            return _learned_sides(_codes(self.encoder, matrix, rows) + self._of_items(len(rows)))
        if self.basis is not None:
            return product(rows, self.basis), rows
        if self.name == "rarity":
            return rows * rarity_weights(self._of_items(len(rows)), self.settings["power"]), rows
        members = unit_rows(rows) if self.name == "unit" else rows
        return members, unit_rows(rows) if self.name == "cosine" else rows

    def pooled(self, members: jax.Array, sets: sparse.csr_array) -> np.ndarray:
        """Sets × queries × d, from the first of `sides`."""
        sets, settings = _weighted(sets, self.settings), self.settings
        if self.name == "tastes":
            pool = functools.partial(taste_queries, members, blend=settings["blend"])
            return map_sets(pool, sets)
        if self.name == "ridge":
            rows = ridge_of_sets(members, sets, settings["confidence"])
        else:
            rows = map_sets(functools.partial(mean_query, members), sets)
        if self.encoder is not None:
            rows = np.column_stack([directions(rows) / settings["temperature"], np.ones(len(rows))])
        elif self.basis is not None:
            rows = rows @ np.asarray(self.basis).T
        return rows[:, None].astype(np.float32)

    def _of_items(self, items: int) -> np.ndarray | float:
        if self.by_item is None:
            return 0.0
        if items < len(self.by_item):
            raise InputError(
                f"This method keeps figures for {len(self.by_item):,} items, so the table must "
                f"start with those. It has {items:,} rows."
            )
        return np.pad(self.by_item, ((0, items - len(self.by_item)), (0, 0)))


def query_method(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    sets: Ragged,
    name: str,
    *,
    times: Sequence | None = None,
    **settings: float,
) -> QueryMethod:
    """Fit one method by name. `compare_queries` chooses the name and the settings for you.

    >>> table = np.array([[1.0, 0.0], [0.0, 4.0], [2.0, 2.0]])
    >>> method = query_method(jax.random.key(0), table, [[0, 1]], "unit")
    >>> method.query_vectors(table, [[0, 1]]).tolist()
    [[0.5, 0.5]]
    """
    if name not in KINDS:
        raise unknown_name("method", name, KINDS)
    for setting in settings.keys() - {*KINDS[name].ladders, "recency"}:
        raise unknown_name(f"setting of {name}", setting, {*KINDS[name].ladders, "recency"})
    table = np.asarray(table)
    fitter = Fitter(seed_of(key), table, incidence(sets, len(table), times))
    return fitter.fit(name, first_settings(name) | settings)


def first_settings(name: str) -> dict[str, float]:
    return {setting: float(ladder.start) for setting, ladder in KINDS[name].ladders.items()}


class Fitter:
    """Fits methods to one table and its sets, and shares what they learn."""

    def __init__(self, seed: int, table: np.ndarray, sets: sparse.csr_array) -> None:
        self.seed, self.sets, self.scaling = seed, sets, scaling(table)
        self.rows = self.scaling(table)
        self._encoders: dict[tuple, Network] = {}

    def fit(self, name: str, settings: Settings) -> QueryMethod:
        plain = QueryMethod(name, dict(settings), self.scaling)
        with_parts = functools.partial(dataclasses.replace, plain)
        if name == "rarity":
            return with_parts(by_item=item_counts(self.sets).astype(np.float32)[:, None])
        if name in ("whitened", "ridge"):
            return with_parts(basis=white_basis(self.rows, float(settings["l2"])))
        if name == "repaired":
            recipe = Recipe(bool(settings["center"]), settings["whiten"], settings["temper"])
            return with_parts(repair=self.scaling.then(recipe.fitted(self.rows)))
        if name not in ("learned", "tuned"):
            return plain
        sets, temperature = _weighted(self.sets, settings), settings["temperature"]
        basis = whitening(self.rows, _WHITENING).steps[0][0]
        if (at := (temperature, settings.get("recency", 0))) not in self._encoders:
            white = product(self.rows, basis)
            self._encoders[at] = learn_network(self.seed, white, sets, temperature)
        encoder, corrections = self._encoders[at], None
        if name == "tuned":
            codes = _codes(encoder, basis, self.rows)
            corrections = learn_corrections(self.seed, codes, sets, temperature)
        return with_parts(basis=basis, encoder=encoder, by_item=corrections)


def _weighted(sets: sparse.csr_array, settings: Settings) -> sparse.csr_array:
    if not (power := settings.get("recency", 0)):
        return with_entries(sets)
    by_age = np.asarray(recency_weights(np.arange(sets.data.max(initial=1)), power))
    return with_entries(sets, by_age[sets.data.astype(int) - 1])


@jax.jit
def _codes(encoder: Network, basis: jax.Array, rows: jax.Array) -> jax.Array:
    return encoded(encoder, encoder.features(product(rows, basis)))


@jax.jit
def _learned_sides(codes: jax.Array) -> tuple[jax.Array, jax.Array]:
    units, biases, weights = decoded(codes)
    return units * weights[:, None], jnp.column_stack([units, biases])

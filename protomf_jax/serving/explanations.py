"""A run's prototypes by name, and a score split among them and among a history's items."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from consistency_jax.common.arrays import item_counts
from consistency_jax.common.errors import InputError
from consistency_jax.common.results import PlottedResult

from ..data.groups import Groups
from ..models.baselines.ease import EASE
from ..models.baselines.knn import ItemKNN
from ..models.fitted import VectorModel
from .diagnostics import diagnose_prototypes
from .moments import AtMoment
from .names import commonest, named_prototype, prototype_names
from .reasons import additive_contributions
from .steering import Wish
from .terms import Terms, has_bias
from .vectors import encodings_of

if TYPE_CHECKING:
    from ..evaluation.lists import Request

_SHOWN_ITEMS, _THROUGH = 5, 3


class _ScoreAndRows(NamedTuple):
    score: float
    rows: pd.DataFrame
    """One for each of the item's prototypes, and one each for its bias, the trend, inclusion and
    steering. `contribution` sums to the score; `shared` ones are reasons, and lead. `through` has
    the items of the history that do most for a leading prototype."""


class Explanation(_ScoreAndRows, PlottedResult):
    """It unpacks as `score, rows`."""

    because: pd.DataFrame | None = None
    """For a model that adds up a history: each `item` of it, with its `contribution`, largest
    first. With `bias`, they sum to the score."""
    bias: float | None = None
    """All that the item gets beside those."""


class Explainer:
    def __init__(self, run: Any) -> None:
        self._run, self._model = run, run.plain_model()
        self._ids = np.array(run.split.item_ids, object)
        self._titles = None if run.titles is None else np.array(run.titles, object)

    @functools.cached_property
    def terms(self) -> Terms | None:
        if not isinstance(self._model, VectorModel):
            return None
        return Terms.of_model(self._model, self._run.name, self._run.params, self._run.split)

    @functools.cached_property
    def names(self) -> list[str]:
        assert self.terms is not None
        titles = (
            self._ids if self._titles is None else np.where(self._titles, self._titles, self._ids)
        )
        return prototype_names(self.terms.typical, [*titles], self._run.groups, self._run.artists)

    def prototypes(self) -> pd.DataFrame:
        if (terms := self.terms) is None:
            return self._described([]).assign(size=[], demand=[], listeners=[])
        frame, run = self._described(np.arange(len(terms.kinds)), None), self._run
        is_sparse = sparse.issparse(terms.weights)
        listeners: list[list[str]] = [[] for _ in terms.kinds]
        if run.user_groups is not None:
            shares = (self.listeners(run.user_groups.membership)).toarray().T
            listeners = [commonest(row, run.user_groups.names) for row in shares]
        counts, sizes = (
            item_counts(run.split.train),
            (terms.weights > 0).sum(0) if is_sparse else None,
        )
        demand = [counts[items].sum() for items in terms.typical]
        return frame.assign(size=sizes, demand=demand, listeners=listeners)

    def positions(self) -> np.ndarray:
        """The mean vector of each prototype's typical items."""
        assert self.terms is not None
        items = self._model.item_vectors()[:, : len(self.terms.mean_user)]
        return np.stack([items[own].sum(0) / max(len(own), 1) for own in self.terms.typical])

    def listeners(self, groups: sparse.csr_array) -> sparse.csr_array:
        """Groups of users × prototypes: their pairs with each one's typical items."""
        assert self.terms is not None
        typical = self.terms.typical
        owners = np.repeat(np.arange(len(typical)), list(map(len, typical)))
        entries = np.ones(len(owners)), (np.concatenate(typical), owners)
        items = sparse.csr_array(entries, (len(self._ids), len(typical)))
        return groups.T.astype(float) @ self._run.split.train @ items

    def diagnosis(self) -> pd.DataFrame:
        run, terms = self._run, self.terms
        if terms is None:
            return diagnose_prototypes([])
        if sparse.issparse(terms.weights):
            return diagnose_prototypes([("item prototype", terms.basis, terms.weights, run.groups)])
        users, items = encodings_of(self._model, run.split)
        sides = [("user prototype", users, run.user_groups), ("item prototype", items, run.groups)]
        sides = [("anchor", items, run.groups)] if terms.kinds[0] == "anchor" else sides
        return diagnose_prototypes(
            [(n, side.prototypes, side.similarities, g) for n, side, g in sides]
        )

    def wishes(self, asked: Any, usual: float, sign: int) -> list[Wish]:
        """`asked` is one prototype, several that count as one, or a mapping to strengths."""
        if asked is None:
            return []
        if self.terms is None or not sparse.issparse(self.terms.weights):
            raise InputError("`more_of` and `less_of` need the default model's sparse prototypes.")
        wishes = []
        for names, strength in asked.items() if isinstance(asked, Mapping) else [(asked, usual)]:
            if not 0 <= strength <= 1:
                raise InputError(f"A strength of steering is from 0 to 1, not {strength}.")
            names = [names] if isinstance(names, str | int | np.integer) else list(names)
            chosen = np.zeros(len(self.names), np.float32)
            chosen[[named_prototype(name, self.names) for name in names]] = 1
            weights = self.terms.weights @ chosen
            # Every member counts at least half, or the faintest would need a boundless push.
            weights = (weights > 0) * (1 + weights / max(weights.max(), 1e-30)) / 2
            wishes += [Wish(weights, sign * strength)] if weights.any() else []
        return wishes

    def explain(self, request: "Request", item: int, added: Mapping[str, float]) -> Explanation:
        """For a request of one user. `added` are the terms that come from outside the model."""
        model, users, history, *_ = request
        terms, because = self.terms, self._contributions(request, item)
        if terms is None or not isinstance(model, VectorModel):
            score = float(np.asarray(model.scores(users, history))[0, item])
            rows, added = self._described([]), {"history": score, **added}
        else:
            (user,), vector = model.user_vectors(users, history), model.item_vectors()[item]
            numbers, columns = terms.of_pair(user, item)
            leading = numbers[: _THROUGH * (because is not None)]
            through = [self._through(request, term) if term in leading else [] for term in numbers]
            rows = self._described(numbers).assign(**columns, through=through)
            beyond = (user * vector.astype(float))[len(terms.mean_user) :]
            added = {**dict(zip(("bias", "trend"), beyond.tolist(), strict=False)), **added}
        lists = [name for name in rows if name in ("items", "titles", "groups")]
        others: list[dict[Any, Any]] = [
            {"kind": kind, "prototype": None, "name": kind, **{n: [] for n in (*lists, "through")}}
            | {"contribution": value, "specific": value, "shared": value > 0 and kind != "bias"}
            for kind, value in added.items()
        ]
        rows = pd.DataFrame([*rows.to_dict("records"), *others], dtype=object)
        rows = rows.astype({"contribution": float, "specific": float, "shared": bool})
        explanation = Explanation(float(rows["contribution"].sum()), rows)
        if because is not None:
            reasons = pd.DataFrame(self.named(history.indices) | {"contribution": because})
            explanation.because = reasons.sort_values(
                "contribution", ascending=False, kind="stable", ignore_index=True
            )
            explanation.bias = sum(value for kind, value in added.items() if kind != "history")
        return explanation

    def named(self, items: np.ndarray) -> dict[str, Any]:
        titles = {} if self._titles is None else {"title": self._titles[items]}
        return {"item": self._ids[items]} | titles

    def _contributions(self, request: "Request", item: int) -> np.ndarray | None:
        model, users, history, *_ = request
        if isinstance(model, EASE | ItemKNN):
            return additive_contributions(model, history, item, model.recency)
        if not (has_bias(self._run.params) and hasattr(model, "contributions")):
            return None
        vector = model.item_vectors()[item, : -2 if isinstance(model, AtMoment) else -1]  # type: ignore[attr-defined]
        return model.contributions(users, history, vector)

    def _through(self, request: "Request", term: int) -> list[str]:
        assert self.terms is not None
        model: Any = request.model
        shares = model.contributions(request.users, request.histories, self.terms.basis[term])
        leading = np.argsort(-shares, kind="stable")[:_THROUGH]
        named = self.named(request.histories.indices[leading[shares[leading] > 0]])
        return item_names({"items": named["item"], "titles": named.get("title", named["item"])})

    def _described(self, numbers: Any, shown: int | None = _SHOWN_ITEMS) -> pd.DataFrame:
        terms: Any = self.terms
        groups = self._run.groups or Groups((), sparse.csr_array((len(self._ids), 0)))
        labels = {"items": self._ids}
        labels |= {} if self._titles is None else {"titles": self._titles}
        rows = [
            (
                *(terms.kinds[n], terms.numbers[n], self.names[n]),
                *(list(values[terms.typical[n][:shown]]) for values in labels.values()),
                commonest(groups.membership[terms.typical[n]].sum(0), groups.names),
            )
            for n in numbers
        ]
        frame = pd.DataFrame(rows, columns=["kind", "prototype", "name", *labels, "groups"])
        return frame.astype({"prototype": object})


def item_names(row: Mapping[Any, Any]) -> list[str]:
    """The typical items in a row of `prototypes` or `explain`, by title where they have one."""
    named = zip(row.get("titles", row["items"]), row["items"], strict=True)
    return [title or item for title, item in named]

"""A run's prototypes by name, and a score split among them and among a history's items."""

import functools
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from consistency_jax.common.errors import InputError
from consistency_jax.common.results import PlottedResult

from ..data.groups import Groups
from ..evaluation.lists import Request
from ..models.baselines.ease import EASE
from ..models.baselines.knn import ItemKNN
from ..models.baselines.recency import recency_weights
from ..models.fitted import VectorModel
from .catalogue import Catalogue, as_list
from .diagnostics import diagnose_prototypes
from .moments import AtMoment
from .names import commonest, named_prototype, prototype_names
from .steering import Wish
from .terms import Terms, has_bias, typical_matrix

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
        self.catalogue = Catalogue(run.split.user_ids, run.split.item_ids, run.titles)

    @functools.cached_property
    def terms(self) -> Any:
        """None for a model that only scores."""
        if not isinstance(self._model, VectorModel):
            return None
        return Terms.of_model(self._model, self._run.name, self._run.params, self._run.split)

    @functools.cached_property
    def names(self) -> list[str]:
        titles = self.catalogue.shown(slice(None))
        return prototype_names(self.terms.typical, titles, self._run.groups, self._run.artists)

    def prototypes(self) -> pd.DataFrame:
        if (terms := self.terms) is None:
            return self._described([]).assign(size=[], demand=[], listeners=[])
        train, groups = self._run.split.train, self._run.user_groups
        typical = typical_matrix(terms.typical, train.shape[1])
        listeners: list[list[str]] = [[] for _ in terms.kinds]
        if groups is not None:
            pairs = typical @ (groups.membership.T.astype(float) @ train).T
            listeners = [commonest(row, groups.names) for row in pairs.toarray()]
        return self._described(range(len(terms.kinds)), None).assign(
            size=(terms.weights > 0).sum(0) if sparse.issparse(terms.weights) else None,
            demand=typical @ self._run.split.demand(),
            listeners=listeners,
        )

    def positions(self) -> np.ndarray:
        """The mean vector of each prototype's typical items."""
        items = self._model.item_vectors()[:, : len(self.terms.mean_user)]
        return np.stack([items[own].sum(0) / max(len(own), 1) for own in self.terms.typical])

    def diagnosis(self) -> pd.DataFrame:
        run, terms = self._run, self.terms
        if not hasattr(self._model, "encodings"):
            return diagnose_prototypes([])
        if sparse.issparse(terms.weights):
            return diagnose_prototypes([("item prototype", terms.basis, terms.weights, run.groups)])
        users, items = self._model.encodings()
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
            if not (isinstance(strength, numbers.Real) and 0 <= float(strength) <= 1):
                raise InputError(f"A strength of steering is from 0 to 1, not {strength!r}.")
            chosen = np.zeros(len(self.names), np.float32)
            chosen[[named_prototype(name, self.names) for name in as_list(names)]] = 1
            weights = self.terms.weights @ chosen
            # Every member counts at least half, or the faintest would need a boundless push.
            weights = (weights > 0) * (1 + weights / max(weights.max(), 1e-30)) / 2
            wishes += [Wish(weights, sign * float(strength))] if weights.any() else []
        return wishes

    def explain(self, request: Request, item: int, added: Mapping[str, float]) -> Explanation:
        """For a request of one user. `added` are the terms that come from outside the model."""
        model, users, history, *_ = request
        terms, because = self.terms, self._contributions(request, item)
        if terms is None or not isinstance(model, VectorModel):
            score = float(np.asarray(model.scores(users, history))[0, item])
            rows, added = self._described([]), {"history": score, **added}
        else:
            (user,), vector = model.user_vectors(users, history), model.item_vectors()[item]
            own, columns = terms.of_pair(user, item)
            leading = own[: _THROUGH * (because is not None)]
            through = [self._through(request, term) if term in leading else [] for term in own]
            rows = self._described(own).assign(**columns, through=through)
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
            reasons = pd.DataFrame(
                self.catalogue.named(history.indices) | {"contribution": because}
            )
            explanation.because = reasons.sort_values(
                "contribution", ascending=False, kind="stable", ignore_index=True
            )
            explanation.bias = sum(value for kind, value in added.items() if kind != "history")
        return explanation

    def _contributions(self, request: Request, item: int) -> np.ndarray | None:
        model, users, history, *_ = request
        if isinstance(model, EASE | ItemKNN):
            if isinstance(model, EASE):
                votes = model.weights[history.indices, item]
            else:
                is_near = model.neighbors[history.indices] == item
                votes = model.similarities[history.indices].sum(1, where=is_near)
            return votes.astype(float) * recency_weights(history, model.recency).data
        if not (has_bias(self._run.params) and hasattr(model, "contributions")):
            return None
        vector = model.item_vectors()[item, : -2 if isinstance(model, AtMoment) else -1]  # type: ignore[attr-defined]
        return model.contributions(users, history, vector)

    def _through(self, request: Request, term: int) -> list[str]:
        model: Any = request.model
        shares = model.contributions(request.users, request.histories, self.terms.basis[term])
        leading = np.argsort(-shares, kind="stable")[:_THROUGH]
        return self.catalogue.shown(request.histories.indices[leading[shares[leading] > 0]])

    def _described(self, chosen: Any, shown: int | None = _SHOWN_ITEMS) -> pd.DataFrame:
        terms, named = self.terms, self.catalogue.named
        groups = self._run.groups or Groups(
            (), sparse.csr_array((len(self._run.split.item_ids), 0))
        )
        rows = [
            (
                *(terms.kinds[n], terms.numbers[n], self.names[n]),
                *map(list, named(terms.typical[n][:shown]).values()),
                commonest(groups.membership[terms.typical[n]].sum(0), groups.names),
            )
            for n in chosen
        ]
        columns = "kind", "prototype", "name", *(f"{label}s" for label in named([])), "groups"
        return pd.DataFrame(rows, columns=columns).astype({"prototype": object})


def item_names(row: Mapping[Any, Any]) -> list[str]:
    """The typical items in a row of `prototypes` or `explain`, by title where they have one."""
    named = zip(row.get("titles", row["items"]), row["items"], strict=True)
    return [title or item for title, item in named]

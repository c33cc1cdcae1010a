"""The front door: fit, recommend, explain, save and load, in the user's own ids."""

import dataclasses
import functools
import numbers
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from consistency_jax.common.arrays import padded_rows, power_of_two
from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import Progress
from consistency_jax.search.unseen import best_unseen

from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.interactions import item_counts
from .data.readers.loader import load_dataset
from .data.splits import pair_matrix
from .inclusion.targets import aimed_groups
from .io.settings import SETTINGS, with_known_names
from .io.storage import load_run, save_run
from .run import Run
from .serving.diagnostics import diagnose_prototypes
from .serving.new_users import fold_in
from .serving.terms import Terms
from .stages import train

_SHOWN_ITEMS = 5
_ANY = -np.inf
_FOLDED_AT_ONCE = 256


class Explanation(NamedTuple):
    score: float
    rows: pd.DataFrame
    """One per prototype, and one for inclusion. `contribution` sums to the score; `shared` ones
    lead, by `specific`."""


class Recommender:
    """A trained run, ready to serve. Ids are text, and numbers are taken as their text.

    >>> from protomf_jax import synthetic_dataset
    >>> model = Recommender.fit(synthetic_dataset(users=200, items=150), model="mf", dim=8)
    >>> list(model.recommend("user-0", top=3))
    ['user', 'rank', 'item', 'score']
    """

    def __init__(self, run: Run) -> None:
        self.run, split = run, run.split
        self._encodings = run.encodings()
        self._users, self._items = (
            np.asarray(self._encodings[0].vectors),
            self._encodings[1].vectors,
        )
        self._known = split.known()
        self._ids = {"user": pd.Index(split.user_ids), "item": pd.Index(split.item_ids)}
        self._titles = None if run.titles is None else pd.Index(run.titles)

    @classmethod
    def fit(
        cls, data: Any, *, seed: int = 0, refit: bool = False, **settings: Any
    ) -> "Recommender":
        """Train on a `Dataset`, or on what `load_dataset` reads, with `TrainConfig`'s settings."""
        config = TrainConfig(**with_known_names(settings, SETTINGS, "the settings"))
        dataset = data if isinstance(data, Dataset) else load_dataset(data)
        return cls(train(dataset, config, seed=seed, refit=refit))

    @classmethod
    def load(cls, folder: str | Path) -> "Recommender":
        return cls(load_run(folder))

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        save_run(self.run, folder, overwrite=overwrite)

    def recommend(
        self,
        users: Any = None,
        *,
        history: Any = None,
        top: int = 10,
        exclude: Any = None,
        progress: Progress | None = None,
    ) -> pd.DataFrame:
        """The best items that a user does not have yet, for one user, several, or by default all.

        `history` instead lists a new user's items, oldest first, or maps names to such lists.
        `exclude` is a `Dataset`, or a log, of further pairs to leave out.
        """
        if history is None:
            rows = np.arange(len(self._users)) if users is None else self._rows("user", users)
            names, vectors, seen = self._ids["user"][rows], self._users[rows], self._known[rows]
        elif users is not None:
            raise InputError("Give a user or a history, not both.")
        else:
            lists = history if isinstance(history, Mapping) else {None: history}
            names, (vectors, seen) = pd.Index(list(lists), object), self._folded(lists.values())
        if exclude is not None:
            seen += self._pairs_in(exclude, names)
        found = best_unseen(vectors, self._items, seen, self._checked(top), progress)
        return self._frame("user", names, *found)

    def similar_items(self, items: Any, *, top: int = 10) -> pd.DataFrame:
        """By the cosine of the served vectors, less their mean."""
        rows, shape = self._rows("item", items), self._items.shape[0]
        own = pair_matrix(np.arange(len(rows)), rows, (len(rows), shape))
        found = best_unseen(
            np.asarray(self._directions[rows]), self._directions, own, self._checked(top)
        )
        return self._frame("query", self._ids["item"][rows], *found)

    def explain(self, user: Any = None, item: Any = None, *, history: Any = None) -> Explanation:
        """The served score of one item, term by term, for a known user or a new one's history."""
        if (user is None) == (history is None) or item is None or _is_many(user) or _is_many(item):
            raise InputError("An explanation needs one item, and one user or a history.")
        (row,) = self._rows("item", item)
        (vector,) = (
            self._folded([history])[0] if user is None else self._users[self._rows("user", user)]
        )
        rows = self.prototypes()
        if self.run.inclusion:
            empty: dict[str, list] = {name: [] for name in rows if name in ("items", "titles")}
            own = {"kind": "inclusion", "prototype": 0, "groups": self._aimed_groups(row)}
            rows = pd.concat([rows, pd.DataFrame([own | empty])], ignore_index=True)
        rows = rows.assign(**self._terms.columns(vector, row))
        rows = rows.sort_values(["shared", "specific"], ascending=False, ignore_index=True)
        return Explanation(float(vector.astype(float) @ np.asarray(self._items)[row]), rows)

    def prototypes(self) -> pd.DataFrame:
        """Each prototype's nearest items, their titles, and the commonest groups near it."""
        labels = {"items": self._ids["item"], "titles": self._titles}
        return pd.DataFrame(
            {"kind": kind, "prototype": number}
            | {n: list(own[items[:_SHOWN_ITEMS]]) for n, own in labels.items() if own is not None}
            | {"groups": groups}
            for kind, number, items, groups in self._terms.prototypes
        )

    def diagnose_prototypes(self) -> pd.DataFrame:
        """For each prototype: its use, the one closest to it, and the groups that it serves.

        docs/inclusion.md defines the columns. MF has no prototypes, and so no rows.
        """
        return diagnose_prototypes(self.run, *self._encodings)

    def _aimed_groups(self, item: int) -> list[str]:
        run = self.run
        groups = aimed_groups(item_counts(run.split.train), run.groups, run.config.inclusion_by)
        return [groups.names[group] for group in groups.membership[[item]].indices]

    @functools.cached_property
    def _terms(self) -> Terms:
        return Terms.of(self.run, *self._encodings)

    @functools.cached_property
    def _directions(self) -> jax.Array:
        items = np.asarray(self._items)[:, : -1 if self.run.inclusion else None]
        centred = items - items.mean(0)
        return jax.device_put(centred / np.maximum(np.linalg.norm(centred, axis=1), 1e-30)[:, None])

    def _rows(self, kind: str, ids: Any) -> np.ndarray:
        names = [str(name) for name in (ids if _is_many(ids) else [ids])]
        if not names:
            raise InputError(f"The list of {kind}s is empty.")
        if (rows := self._ids[kind].get_indexer(names)).min() < 0:
            remedy = " For a new user, give their items as a history." * (kind == "user")
            raise InputError(
                f"Unknown {kind} {names[rows.argmin()]!r}: the filtered training data had no "
                f"such id. Its ids look like {self._ids[kind][0]!r}.{remedy}"
            )
        return rows

    def _pairs_in(self, log: Any, users: pd.Index) -> Any:
        """A log's pairs in the rows of these users. Other users and items need no leaving out."""
        if not isinstance(log, Dataset):
            log = load_dataset(log, time_column="none", min_user=1, min_item=1, min_rating=_ANY)
        pairs = log.interactions
        rows = pd.Index(pairs.user_ids).get_indexer(users.map(str))
        own = pairs.matrix[rows].tocoo()
        items = self._ids["item"].get_indexer(pairs.item_ids)[own.col]
        is_known = (rows[own.row] >= 0) & (items >= 0)
        return pair_matrix(own.row[is_known], items[is_known], (len(users), len(self._items)))

    def _checked(self, top: int) -> int:
        if not isinstance(top, numbers.Integral) or top < 1:
            raise InputError(f"top must be a whole number from 1, not {top!r}.")
        return min(int(top), len(self._items))

    def _folded(self, histories: Iterable[Any]) -> tuple[np.ndarray, Any]:
        """New users' vectors, and the matrix of their items."""
        if not (lists := [pd.unique(self._rows("item", own)) for own in histories]):
            raise InputError("There is no history.")
        run, sizes, vectors = self.run, list(map(len, lists)), []
        hyper = run.config.hyperparameters()
        hyper = dataclasses.replace(hyper, recency=0.0) if run.split.train_age is None else hyper
        shape = min(_FOLDED_AT_ONCE, power_of_two(len(lists))), power_of_two(max(64, *sizes))
        model, total = run.config.trainer().model, float(run.split.train.nnz)
        for start in range(0, len(lists), shape[0]):
            padded = padded_rows(lists[start : start + shape[0]], shape)
            vectors.append(fold_in(model, run.params, hyper, padded, interactions=total).vectors)
        owners = np.repeat(np.arange(len(lists)), sizes)
        seen = pair_matrix(owners, np.concatenate(lists), (len(lists), len(self._items)))
        folded = np.concatenate(vectors)[: len(lists)]
        return np.pad(folded, ((0, 0), (0, bool(run.inclusion) * 1)), constant_values=1), seen

    def _frame(
        self, key: str, names: pd.Index, scores: np.ndarray, items: np.ndarray
    ) -> pd.DataFrame:
        owners, places = np.nonzero(items >= 0)
        rows = items[owners, places]
        columns = {key: names[owners], "rank": places + 1, "item": self._ids["item"][rows]}
        titles = {} if self._titles is None else {"title": self._titles[rows]}
        return pd.DataFrame(columns | titles | {"score": scores[owners, places]})


def item_names(row: Mapping[Any, Any]) -> list[str]:
    """The nearest items in a row of `prototypes` or `explain`, by title where they have one."""
    named = zip(row.get("titles", row["items"]), row["items"], strict=True)
    return [title or item for title, item in named]


def term_name(row: Mapping[Any, Any]) -> str:
    return row["kind"] + f" {row['prototype']}" * (row["kind"] != "inclusion")


def _is_many(ids: Any) -> bool:
    return isinstance(ids, Iterable) and not isinstance(ids, str)

"""The front door: fit, recommend, explain, save and load, in the user's own ids."""

import functools
import itertools
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.progress import REMARKS, Progress
from consistency_jax.common.results import PlottedResult
from consistency_jax.masks import Mask

from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.interactions import item_counts
from .data.readers.exclusions import excluded_pairs
from .data.readers.loader import load_dataset
from .data.splits import pair_matrix
from .data.strengths import weighted
from .inclusion.offsets import with_offsets
from .inclusion.targets import aimed_groups
from .io.later_files import update_run
from .io.requests import Histories, holds_counts, one_history, read_counts, read_histories, read_ids
from .io.settings import SETTINGS, with_known_names
from .io.storage import load_run, save_run
from .losses import Term
from .models.fitted import Tables, VectorModel
from .models.towers import Encoding, TwoTowers
from .run import Run
from .serving.catalogue import Catalogue, as_list, is_many
from .serving.diagnostics import diagnose_prototypes
from .serving.reasons import additive_contributions
from .serving.search import Search
from .serving.terms import Terms
from .serving.towers import TowerModel
from .serving.vectors import encodings_of
from .stages import train

_SHOWN_ITEMS = 5
_UNNUMBERED = ("inclusion", "bias", "history")


class _ScoreAndRows(NamedTuple):
    score: float
    rows: pd.DataFrame
    """One per prototype, and one each for a bias and inclusion. `contribution` sums to the score;
    `shared` ones lead, by `specific`."""


class Explanation(_ScoreAndRows, PlottedResult):
    """It unpacks as `score, rows`."""

    because: pd.DataFrame | None = None
    """For a model that adds up a history: each `item` of it, with its `contribution`, largest
    first. With `bias`, they sum to the score."""
    bias: float | None = None
    """What the item gets from any history, inclusion's offset included."""


class Recommender(PlottedResult):
    """A run, ready to serve. Ids are text, and numbers are taken as their text.

    >>> from protomf_jax import synthetic_dataset
    >>> model = Recommender.fit(synthetic_dataset(users=200, items=150), model="mf", dim=8)
    >>> list(model.recommend("user-0", top=3))
    ['user', 'rank', 'item', 'score']
    """

    def __init__(self, run: Run) -> None:
        self.run, split = run, run.split
        self._plain = run.plain_model()
        self._search = Search(with_offsets(self._plain, run.offsets))
        self._catalogue = Catalogue(split.user_ids, split.item_ids)
        self._known, self._histories = split.known(), split.history()
        self._ids = {"user": pd.Index(split.user_ids), "item": pd.Index(split.item_ids)}
        self._titles = None if run.titles is None else pd.Index(run.titles)

    @classmethod
    def fit(
        cls,
        data: Any,
        *,
        seed: int = 0,
        refit: bool = False,
        towers: TwoTowers | None = None,
        terms: Mapping[Term, float] | None = None,
        extra: Mapping[str, Any] | None = None,
        on_epoch: Callable[[dict[str, float]], None] | None = None,
        **settings: Any,
    ) -> "Recommender":
        """Train on a `Dataset`, or on what `load_dataset` reads, with `TrainConfig`'s settings.

        `users` is `auto` unless given. `towers`, `terms`, `extra`, `on_epoch` and a `mask` that
        is a function are as in `train`.
        """
        mask = settings.pop("mask") if callable(settings.get("mask")) else None
        known = with_known_names(settings, SETTINGS, "the settings")
        config = TrainConfig(**{"users": "auto", **known})
        dataset = data if isinstance(data, Dataset) else load_dataset(data)
        run = train(
            dataset,
            config,
            seed=seed,
            refit=refit,
            towers=towers,
            terms=terms,
            mask=mask,
            extra=extra,
            on_epoch=on_epoch,
        )
        return cls(run)

    @classmethod
    def load(
        cls, folder: str | Path, *, towers: TwoTowers | None = None, mask: Mask | None = None
    ) -> "Recommender":
        """A saved run or an export. Only new users need a run's own `towers` or `mask` again."""
        return cls(load_run(folder, towers=towers, mask=mask))

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        save_run(self.run, folder, overwrite=overwrite)

    def update(self, log: Any = None, **options: Any) -> "Recommender":
        """A recommender that also knows a later log, or new items. See `update_run`."""
        return type(self)(update_run(self.run, log, **options))

    def recommend(
        self,
        users: Any = None,
        *,
        history: Any = None,
        top: int = 10,
        exclude: Any = None,
        skip_unknown: bool = False,
        only: Any = None,
        block: Any = None,
        allow_seen: bool = False,
        progress: Progress | None = None,
    ) -> pd.DataFrame:
        """The best items that a user does not have yet, for one user, several, or by default all.

        `history` instead lists a new user's items, oldest first, or maps names to such lists, or
        is a log of many: a `Path`, a data frame or a `Dataset`. `skip_unknown` drops unknown items.
        In place of a list, a `Counter` or another mapping from item to count gives each its weight.
        An empty history gets the most popular items, which the column `source` then says.
        The result's `attrs` count the `skipped` items and the `popular` lists. Of a log, they also
        hold the `sources` and the `dropped` rows.

        `only` and `block` are item ids, or the `Path` of a file with one a line. `exclude` is a
        `Dataset`, or a log, of further pairs to leave out. `allow_seen` lists a user's own too.
        """
        if users is not None and history is not None:
            raise InputError("Give a user or a history, not both.")
        top, allowed = self._catalogue.length(top), self._allowed(only, block)
        if history is None:
            _warn_if_idle(skip_unknown)
            rows = np.arange(self._known.shape[0]) if users is None else self._rows("user", users)
            names, histories = self._ids["user"][rows], self._histories[rows]
            seen = self._unlisted(names, self._known[rows], exclude, allow_seen)
            found = self._search.best(rows, histories, seen, top, allowed, progress)
            return self._frame("user", names, *found)

        asked = self._asked(history)
        histories, skipped = self._new(asked, skip_unknown)
        names = pd.Index(list(asked.items), object)
        seen = self._unlisted(names, histories.astype(bool), exclude, allow_seen)
        scores, items = self._search.best(None, histories, seen, top, allowed, progress)
        if len(empty := np.flatnonzero(np.diff(histories.indptr) == 0)):
            warnings.warn(
                f"{len(empty):,} of the histories had no known item, and got the most popular.",
                stacklevel=2,
            )
            scores[empty], items[empty] = self._popular.best(
                0 * empty, histories[empty], seen[empty], top, allowed
            )
        frame = self._frame("user", names, scores, items)
        if len(empty) or asked.source:
            frame["source"] = np.where(
                np.isin(np.nonzero(items >= 0)[0], empty), "popular", "model"
            )
        frame.attrs = {"skipped": skipped, "popular": len(empty), **(asked.read or {})}
        return frame

    def similar_items(
        self, items: Any, *, top: int = 10, only: Any = None, block: Any = None
    ) -> pd.DataFrame:
        """By the cosine of the served vectors, less their mean.

        A model that only scores gives its list for a history of that one item.
        """
        rows, top = self._rows("item", items), self._catalogue.length(top)
        own = pair_matrix(np.arange(len(rows)), rows, (len(rows), self._known.shape[1]))
        queries = rows if isinstance(self._plain, VectorModel) else None
        found = self._similar.best(
            queries, own.astype(np.int32), own, top, self._allowed(only, block)
        )
        return self._frame("query", self._ids["item"][rows], *found)

    def explain(
        self, user: Any = None, item: Any = None, *, history: Any = None, skip_unknown: bool = False
    ) -> Explanation:
        """The served score of one item, term by term, for a known user or a new one's history."""
        if (user is None) == (history is None) or item is None or is_many(user) or is_many(item):
            raise InputError("An explanation needs one item, and one user or a history.")
        (row,), users = self._rows("item", item), None if user is None else self._rows("user", user)
        if users is None:
            histories = self._new(Histories(None, {None: history}), skip_unknown)[0]
        else:
            _warn_if_idle(skip_unknown)
            histories = self._histories[users]
        if users is None and not histories.nnz:
            raise InputError("The history has no known item, so there is nothing to explain.")
        if self._terms is not None and isinstance(self._plain, VectorModel):
            (vector,) = self._plain.user_vectors(users, histories)
            score = float(vector.astype(float) @ self._plain.item_vectors()[row])
            rows = self._described(self._terms.prototypes).assign(
                **self._terms.columns(vector, row)
            )
        else:
            score = float(np.asarray(self._plain.scores(users, histories))[0, row])
            rows = self._single_term("history", score, [])
        offset = 0.0 if self.run.offsets is None else float(self.run.offsets[row])
        if self.run.inclusion:
            lift = self._single_term("inclusion", offset, self._aimed_groups(row))
            rows = pd.concat([rows, lift], ignore_index=True)
        rows = rows.sort_values(["shared", "specific"], ascending=False, ignore_index=True)
        found = Explanation(score + offset, rows)
        if reasons := self._by_history(histories, row):
            named = self._named(histories.indices) | {"contribution": reasons[0]}
            found.because = pd.DataFrame(named).sort_values(
                "contribution", ascending=False, kind="stable", ignore_index=True
            )
            found.bias = reasons[1] + offset
        return found

    def prototypes(self) -> pd.DataFrame:
        """Each prototype's nearest items, their titles, and the commonest groups near it."""
        own = self._terms.prototypes if self._terms else []
        return self._described([row for row in own if row.kind not in _UNNUMBERED])

    def diagnose_prototypes(self) -> pd.DataFrame:
        """For each prototype: its use, the one closest to it, and the groups that it serves.

        docs/guide/inclusion.md defines the columns. A model without prototypes has no rows.
        """
        if self._terms is None:
            return diagnose_prototypes([])
        run, (users, items) = self.run, self._encodings
        if self._terms.basis is not None:
            return diagnose_prototypes([("anchor", items, run.groups)])
        return diagnose_prototypes(
            [("user prototype", users, run.user_groups), ("item prototype", items, run.groups)]
        )

    def _by_history(self, history: sparse.csr_array, item: int) -> tuple[np.ndarray, float] | None:
        if isinstance(self._plain, TowerModel) and self.run.params.history is not None:
            return self._plain.contributions(history, item)
        config = self.run.config
        if not config.is_baseline or isinstance(self._plain, VectorModel):
            return None
        return additive_contributions(self._plain, history, item, config.recency), 0.0

    def _described(self, prototypes: list[Any]) -> pd.DataFrame:
        both = {"items": self._ids["item"], "titles": self._titles}
        labels = {name: own for name, own in both.items() if own is not None}
        rows = [
            (kind, number, *(list(own[items[:_SHOWN_ITEMS]]) for own in labels.values()), groups)
            for kind, number, items, groups in prototypes
        ]
        return pd.DataFrame(rows, columns=["kind", "prototype", *labels, "groups"])

    def _single_term(self, kind: str, value: float, groups: list[str]) -> pd.DataFrame:
        """No user leans towards it, but one that lifts the item is a reason to name."""
        row = self._described([(kind, 0, np.zeros(0, int), groups)])
        return row.assign(contribution=value, specific=value, shared=value > 0)

    def _aimed_groups(self, item: int) -> list[str]:
        run = self.run
        groups = aimed_groups(item_counts(run.split.train), run.groups, run.config.inclusion_by)
        return [groups.names[group] for group in groups.membership[[item]].indices]

    @functools.cached_property
    def _encodings(self) -> tuple[Encoding, Encoding]:
        return encodings_of(self._plain, self.run.split)

    @functools.cached_property
    def _terms(self) -> Terms | None:
        if not isinstance(self._plain, VectorModel):
            return None
        run = self.run
        return Terms.from_encodings(run.name, *self._encodings, run.params, run.groups)

    @functools.cached_property
    def _similar(self) -> Search:
        if not isinstance(self._plain, VectorModel):
            return Search(self._plain)
        items = self._plain.item_vectors()[:, : None if self.run.params.history is None else -1]
        centred = items - items.mean(0)
        centred /= np.maximum(np.linalg.norm(centred, axis=1), 1e-30)[:, None]
        return Search(Tables(centred, centred))

    @functools.cached_property
    def _popular(self) -> Search:
        """One user, whose score of an item is the share of users who have it."""
        shares = item_counts(self._histories)[:, None] / self._histories.shape[0]
        return Search(Tables(np.ones((1, 1), np.float32), shares.astype(np.float32)))

    def _rows(self, kind: str, ids: Any) -> np.ndarray:
        return self._catalogue.rows(kind, ids)

    def _allowed(self, only: Any, block: Any) -> np.ndarray | None:
        return self._catalogue.allowed(read_ids(only), read_ids(block))

    def _unlisted(
        self, names: pd.Index, seen: sparse.csr_array, exclude: Any, allow_seen: bool
    ) -> sparse.csr_array:
        seen = sparse.csr_array(seen.shape, dtype=bool) if allow_seen else seen
        if exclude is None:
            return seen
        ids = self._ids["user"], self._ids["item"]
        return seen + excluded_pairs(exclude, names, *ids, self.run.sources)

    def _asked(self, history: Any) -> Histories:
        if isinstance(history, Histories):
            return history
        if isinstance(history, Path | Dataset | pd.DataFrame):
            return read_histories(history, self.run)
        is_one = not isinstance(history, Mapping) or holds_counts(history)
        return Histories(None, {None: history} if is_one else history)

    def _new(self, asked: Histories, skip_unknown: bool) -> tuple[sparse.csr_array, int]:
        """Rows as of `Split.history`, and how many items were skipped.

        A repeated item keeps its first place, as in training.
        """
        own_items = {user: one_history(own) for user, own in asked.items.items()}
        asked = asked._replace(items=own_items)
        if not (lists := [as_list(own) for own in asked.items.values()]):
            raise InputError("There is no history.")
        names, shape = list(itertools.chain(*lists)), (len(lists), self._known.shape[1])
        owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        items = self._catalogue.find("item", names)
        if skipped := int((items < 0).sum()):
            name, user = names[items.argmin()], list(asked.items)[owners[items.argmin()]]
            count = f"{skipped:,} of the {len(names):,} items in {asked.source or 'the history'}"
            first = f"the first is {str(name)!r}" + (f", of {user!r}" if user is not None else "")
            if not skip_unknown:
                raise InputError(
                    f"{self._catalogue.unknown('item', name)} The run lacks {count}; {first}. "
                    "`skip_unknown=True` drops such items."
                )
            REMARKS.info(f"Skipped {count}, which the run lacks; {first}.")
        kept = np.flatnonzero(items >= 0)
        kept = np.sort(kept[np.unique((owners * shape[1] + items)[kept], return_index=True)[1]])
        owners, items = owners[kept], items[kept]
        places = np.searchsorted(owners, owners, "right") - np.arange(len(owners))
        if self.run.split.train_age is None:
            places = np.ones_like(places)
        histories = sparse.csr_array((places.astype(np.int32), (owners, items)), shape=shape)
        if (counts := read_counts(asked)) is not None:
            histories = weighted(
                histories, sparse.csr_array((counts[kept], (owners, items)), shape)
            )
        return histories, skipped

    def _named(self, items: np.ndarray) -> dict[str, Any]:
        titles = {} if self._titles is None else {"title": self._titles[items]}
        return {"item": self._ids["item"][items]} | titles

    def _frame(
        self, key: str, names: pd.Index, scores: np.ndarray, items: np.ndarray
    ) -> pd.DataFrame:
        owners, places = np.nonzero(items >= 0)
        columns = {key: names[owners], "rank": places + 1} | self._named(items[owners, places])
        return pd.DataFrame(columns | {"score": scores[owners, places]})


def _warn_if_idle(skip_unknown: bool) -> None:
    if skip_unknown:
        warn("`skip_unknown` has no effect without a history: it drops unknown items, not users.")


def item_names(row: Mapping[Any, Any]) -> list[str]:
    """The nearest items in a row of `prototypes` or `explain`, by title where they have one."""
    named = zip(row.get("titles", row["items"]), row["items"], strict=True)
    return [title or item for title, item in named]


def term_name(row: Mapping[Any, Any]) -> str:
    return row["kind"] + f" {row['prototype']}" * (row["kind"] not in _UNNUMBERED)

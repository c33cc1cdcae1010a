"""The front door: fit, recommend, explain, save and load, in the user's own ids."""

import functools
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from consistency_jax.common.arrays import ceil_div, item_counts
from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.progress import Progress
from consistency_jax.common.results import PlottedResult
from consistency_jax.masks import Mask

from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.readers.exclusions import excluded_pairs
from .data.readers.loader import load_dataset
from .data.splits import pair_matrix
from .evaluation.lists import MANY_LISTS, Request
from .evaluation.metrics import CUTOFF
from .io.later_files import update_run
from .io.requests import Histories, asked_histories, read_ids, read_moment
from .io.settings import SETTINGS, with_known_names
from .io.storage import load_run, save_run
from .losses import Term
from .models.fitted import Tables, VectorModel
from .models.towers import TwoTowers
from .pipeline import train
from .run import Run
from .serving.catalogue import is_many
from .serving.explanations import Explainer, Explanation
from .serving.moments import AtMoment
from .serving.neighbors import similarity_model
from .serving.steering import LESS, MORE, steer

_WARM_LENGTHS = 1, 2**10 + 1, 2**12 + 1


class _Audience(NamedTuple):
    """Whom a request is for."""

    names: pd.Index
    request: Request
    offsets: np.ndarray | None
    asked: Histories | None = None
    """None for known users."""
    skipped: int = 0


class Recommender(PlottedResult):
    """A run, ready to serve. Ids are text, and numbers are taken as their text.

    >>> from protomf_jax import synthetic_dataset
    >>> model = Recommender.fit(synthetic_dataset(users=200, items=150), model="mf", dim=8)
    >>> list(model.recommend("user-0", top=3))
    ['user', 'rank', 'item', 'score']
    """

    def __init__(self, run: Run) -> None:
        self.run, split = run, run.split
        self._explainer = Explainer(run)
        self._catalogue = self._explainer.catalogue
        self._seen, self._histories = run.not_to_list(), split.whole_history()
        self._users, self._items = (pd.Index(i, object) for i in (split.user_ids, split.item_ids))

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

        `towers`, `terms`, `extra`, `on_epoch` and a `mask` that is a function are as in `train`.
        """
        mask = settings.pop("mask") if callable(settings.get("mask")) else None
        config = TrainConfig(**with_known_names(settings, SETTINGS, "the settings"))
        dataset = data if isinstance(data, Dataset) else load_dataset(data)
        own: dict[str, Any] = {"towers": towers, "terms": terms, "mask": mask, "extra": extra}
        return cls(train(dataset, config, seed=seed, refit=refit, on_epoch=on_epoch, **own))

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

    def warm_up(self) -> "Recommender":
        """Do now what first requests would wait for. No list for up to 32 users then compiles, if
        their histories hold 16,384 items at most. The first steering and explanations still do."""
        for count, length in itertools.product((1, 2), _WARM_LENGTHS):
            # Several users together can have more items than the catalogue.
            users = max(count, ceil_div(length, len(self._items)))
            if self.run.given is None and users <= 32:
                history = self._items[: ceil_div(length, users)]
                self.recommend(history=dict.fromkeys(range(users), history))
            self.recommend(np.resize(self._users, count))
        return self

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
        at: Any = None,
        more_of: Any = None,
        less_of: Any = None,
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

        `at` is the moment that the lists are for: a date, or seconds since 1970. `more_of` and
        `less_of` are prototypes, by number or name, or a mapping from those to strengths. A
        strength is the share of the other places that they take, or of their own that they lose.
        """
        names, request, offsets, asked, skipped = self._audience(users, history, skip_unknown, at)
        seen = sparse.csr_array(request.seen.shape, dtype=bool) if allow_seen else request.seen
        if exclude is not None:
            seen = seen + excluded_pairs(exclude, names, self._users, self._items, self.run.sources)
        length, allowed = self._catalogue.length(top), self._allowed(only, block)
        request = request._replace(seen=seen, top=length, allowed=allowed)

        given = {"only": only, "block": block, "exclude": exclude, "at": at}
        rules = [name for name, value in given.items() if value is not None]
        rules += ["top"] * bool(top != CUTOFF) + ["allow_seen"] * bool(allow_seen)
        is_usual = users is None and asked is None and not rules
        if offsets is not None and len(names) >= MANY_LISTS and not is_usual:
            offsets, rules = self.run.offsets_for(request), []
        rules += ["more_of"] * (more_of is not None) + ["less_of"] * (less_of is not None)
        if offsets is not None and rules:
            warn(f"Inclusion was solved for lists without this `{rules[0]}`, and may not hold.")
        scores, items = self._steered(request, more_of, less_of).lists(offsets, progress)

        empty = np.flatnonzero((np.diff(request.histories.indptr) == 0) & (asked is not None))
        if len(empty):
            warn(f"{len(empty):,} of the histories had no known item, and got the most popular.")
            popular = request.rows(empty)._replace(model=self._popular, users=0 * empty)
            # One list for all can pass a floor, though it cannot meet an exact share.
            offsets = self.run.offsets_for(popular) if self.run.aims.inclusion_floors else None
            scores[empty], items[empty] = popular.lists(offsets)
        frame = pd.DataFrame(self._catalogue.listed("user", names, scores, items))
        if asked and (len(empty) or asked.source):
            is_popular = np.isin(np.nonzero(items >= 0)[0], empty)
            frame["source"] = np.where(is_popular, "popular", "model")
        if asked:
            frame.attrs = {"skipped": skipped, "popular": len(empty), **(asked.read or {})}
        return frame

    def query_vectors(
        self, users: Any = None, *, history: Any = None, skip_unknown: bool = False, at: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For an index of your own: these users' queries, and the items' vectors to search.

        Their inner product is the score of `recommend`. The items' vectors differ between known
        and new users only by inclusion, and between moments only in a run with dates.
        """
        _, request, offsets, *_ = self._audience(users, history, skip_unknown, at)
        model = self.run.finished(request.model, offsets)
        if not isinstance(model, VectorModel):
            raise InputError(f"The model {self.run.name} only scores, so it has no vectors.")
        return model.user_vectors(request.users, request.histories), model.item_vectors()

    def similar_items(
        self, items: Any, *, top: int = 10, only: Any = None, block: Any = None
    ) -> pd.DataFrame:
        """By the cosine of the served vectors, less their mean, which counts less for a rare item.

        A model that only scores gives its list for a history of that one item.
        """
        rows, top = self._catalogue.rows("item", items), self._catalogue.length(top)
        alone = pair_matrix(np.arange(len(rows)), rows, (len(rows), len(self._items)))
        queries = rows if isinstance(self._similar, Tables) else None
        allowed = self._allowed(only, block)
        request = Request(self._similar, queries, alone.astype(np.int32), alone, top, allowed)
        return pd.DataFrame(self._catalogue.listed("query", self._items[rows], *request.lists()))

    def explain(
        self,
        user: Any = None,
        item: Any = None,
        *,
        history: Any = None,
        skip_unknown: bool = False,
        at: Any = None,
        more_of: Any = None,
        less_of: Any = None,
    ) -> Explanation:
        """The served score of one item, term by term, for a known user or a new one's history.

        `at`, `more_of` and `less_of` are as in `recommend`, for a list of ten.
        """
        if (user is None) == (history is None) or item is None or is_many(item):
            raise InputError("An explanation needs one item, and one user or a history.")
        (row,) = self._catalogue.rows("item", item)
        names, request, offsets, *_ = self._audience(user, history, skip_unknown, at)
        if len(names) > 1:
            raise InputError(f"An explanation needs one user, not {len(names):,}.")
        if user is None and not request.histories.nnz:
            raise InputError("The history has no known item, so there is nothing to explain.")
        added = {} if offsets is None else {"inclusion": float(offsets[row])}
        if adjust := self._steered(request, more_of, less_of).adjust:
            added["steering"] = float(adjust(request.scores(offsets))[0, row])
        return self._explainer.explain(request, row, added)

    def prototypes(self) -> pd.DataFrame:
        """Each prototype's `name`, its typical `items`, their `titles` and commonest `groups`,
        its `size` in items, the typical items' `demand` in pairs, and the commonest groups among
        their `listeners`."""
        return self._explainer.prototypes()

    def diagnose_prototypes(self) -> pd.DataFrame:
        """For each prototype: its use, the one closest to it, and the groups that it serves.

        docs/guide/prototypes.md defines the columns. A model without prototypes has no rows.
        """
        return self._explainer.diagnosis()

    def _audience(self, users: Any, history: Any, skip_unknown: bool, at: Any) -> _Audience:
        if users is not None and history is not None:
            raise InputError("Give a user or a history, not both.")
        moment, top = read_moment(at, self.run), self._catalogue.length(CUTOFF)
        model, split = self.run.served_model(moment), self.run.split
        if history is None:
            if skip_unknown:
                warn("`skip_unknown` has no effect without a history: it drops items, not users.")
            rows = np.arange(len(self._users))
            rows = rows if users is None else self._catalogue.rows("user", users)
            histories = self._histories if moment is None else split.whole_history(moment)
            request = Request(model, rows, histories[rows], self._seen[rows], top)
            return _Audience(self._users[rows], request, self.run.offsets_for("known"))
        asked = asked_histories(history, self.run)
        if moment is not None and asked.last_seen is not None and asked.last_seen.max() > moment:
            raise InputError(f"{asked.source} has events after `at`. Leave them out.")
        histories, skipped = asked.rows(self._catalogue, split.train_age is not None, skip_unknown)
        names, seen = pd.Index(asked.users, object), histories.astype(bool)
        if asked.left_out is not None:
            seen = seen + asked.left_out.among(names, split.item_ids)
        request = Request(model, None, histories, seen, top)
        if asked.last_seen is not None and isinstance(model, AtMoment):
            model = model.changed(last_seen=asked.last_seen)
            request = request._replace(model=model, users=np.arange(len(names)))
        return _Audience(names, request, self.run.offsets_for("visitors"), asked, skipped)

    def _steered(self, request: Request, more_of: Any, less_of: Any) -> Request:
        wished = self._explainer.wishes
        wishes = wished(less_of, LESS, -1) + wished(more_of, MORE, 1)
        adjust = functools.partial(steer, wishes=wishes, top=request.top)
        return request._replace(adjust=adjust) if wishes else request

    @functools.cached_property
    def _similar(self) -> Any:
        return similarity_model(self.run.plain_model(), self.run.params, self._histories)

    @functools.cached_property
    def _popular(self) -> Tables:
        """One user, whose score of an item is the share of users who have it."""
        shares = item_counts(self._histories)[:, None] / self._histories.shape[0]
        return Tables(np.ones((1, 1), np.float32), shares.astype(np.float32))

    def _allowed(self, only: Any, block: Any) -> np.ndarray | None:
        return self._catalogue.allowed(read_ids(only, "only"), read_ids(block, "block"))

"""The files that a request for lists names: ids of items, and new users' histories.

The readers are imported on use, since most requests name no file.
"""

import collections
import itertools
import math
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.progress import REMARKS

from ..data.dataset import Dataset
from ..data.growth import places_in
from ..data.interactions import entry_rows
from ..data.left_out import LeftOut
from ..data.splits import PairLog, pair_log_of
from ..data.strengths import weighted
from ..serving.catalogue import Catalogue, Ids, as_list

if TYPE_CHECKING:
    from ..run import Run


class Histories(NamedTuple):
    """New users, with an entry for each of their items: user by user, and oldest first."""

    users: list[Any]
    owners: np.ndarray
    items: list[Any]
    counts: np.ndarray | None
    source: str | None = None
    """The log that they were read from, if any."""
    read: Mapping[str, Any] | None = None
    """Of a log: its `sources`, and the rows that were `dropped`."""
    last_seen: np.ndarray | None = None
    """When each user's last event was, if a log has dates."""
    left_out: LeftOut | None = None

    def rows(
        self, catalogue: Catalogue, has_times: bool, skip_unknown: bool
    ) -> tuple[sparse.csr_array, int]:
        """As of `Split.history`, and how many items were skipped.

        A repeated item takes its last place, as in training.
        """
        if not self.users:
            raise InputError("There is no history.")
        names, owners = self.items, self.owners
        items, shape = catalogue.find("item", names), (len(self.users), len(catalogue.ids["item"]))
        if skipped := int((items < 0).sum()):
            name, user = names[items.argmin()], self.users[owners[items.argmin()]]
            count = f"{skipped:,} of the {len(names):,} items in {self.source or 'the history'}"
            first = f"the first is {str(name)!r}" + (f", of {user!r}" if user is not None else "")
            if not skip_unknown:
                raise InputError(
                    f"{catalogue.unknown('item', name)} The run lacks {count}; {first}. "
                    "`skip_unknown=True` drops such items."
                )
            REMARKS.info(f"Skipped {count}, which the run lacks; {first}.")
        kept = np.flatnonzero(items >= 0)[::-1]
        kept = np.sort(kept[np.unique((owners * shape[1] + items)[kept], return_index=True)[1]])
        owners, items = owners[kept], items[kept]
        ages = np.searchsorted(owners, owners, "right") - np.arange(len(owners)) - 1
        rows = sparse.csr_array(((1 + ages * has_times).astype(np.int32), (owners, items)), shape)
        if self.counts is not None:
            rows = weighted(rows, sparse.csr_array((self.counts[kept], (owners, items)), shape))
        return rows, skipped


def asked_histories(history: Any, run: "Run") -> Histories:
    """A mapping to numbers is one history with counts. Any other maps names to histories."""
    if isinstance(history, Histories):
        return history
    if isinstance(history, Path | Dataset) or hasattr(history, "columns"):
        return read_histories(history, run)
    is_one = not isinstance(history, Mapping) or isinstance(history, collections.Counter)
    is_one = is_one or (history and all(isinstance(n, numbers.Real) for n in history.values()))
    named = {None: history} if is_one else history
    histories = list(map(_one_history, named.values()))
    lists = list(map(as_list, histories))
    owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    counts = None
    if any(isinstance(own, Mapping) for own in histories):
        entries = zip(histories, lists, strict=True)
        counts = np.array([_count(own, item) for own, items in entries for item in items], float)
    return Histories([*named], owners, [*itertools.chain(*lists)], counts)


def read_ids(ids: Any, argument: str) -> Ids | None:
    """From one id, several, or the `Path` of a file with one a line."""
    if ids is None:
        return None
    if not isinstance(ids, Path):
        return Ids([*map(str, as_list(ids))], f"`{argument}`")
    from consistency_jax.common.tabular.files import WrongEncoding, check_file, lines_of

    check_file(ids, "save its ids as text, one a line")
    try:
        lines = [line.strip() for line in lines_of(ids)]
    except WrongEncoding as error:
        # No flag names the encoding of these files.
        cause = error.__context__
        raise InputError(f"{ids} is not UTF-8 text ({cause}). Save it as UTF-8.") from None
    return Ids([*filter(None, lines)], f"`{argument}` {ids}", lines)


def read_moment(at: Any, run: "Run") -> float | None:
    """A date, or a number of seconds since 1970, as seconds."""
    if at is None:
        return None
    from consistency_jax.common.tabular.times import moment

    if (log := run.split.log) is None or not log.is_dated or log.first is None:
        raise InputError("`at` needs a run that has kept its log's dates, and this one has none.")
    if not log.first.min() <= (seconds := float(moment(str(at), 1))) < math.inf:
        start = np.datetime64(int(log.first.min()), "s")
        raise InputError(f"`at` is {at}, and the run's log only starts at {start}.")
    return seconds


def _one_history(history: Any) -> Any:
    """A pandas series lists items, unless it comes from `value_counts`."""
    if not hasattr(history, "value_counts") or history.ndim != 1 or history.dtype.kind not in "iuf":
        return history
    if history.name in ("count", "proportion"):
        return history[history != 0].to_dict()
    # A column of a filtered frame has a name, and its index is unnamed row numbers.
    index = history.index
    is_column = history.name is not None and index.name is None and index.dtype.kind in "iu"
    if not is_column and index.is_unique and list(index) != list(range(len(index))):
        raise InputError(
            "This series could list items, or count those of its index. Pass its tolist() for "
            "items, or its to_dict() for counts."
        )
    return history


def _count(history: Any, item: Any) -> float:
    count = history[item] if isinstance(history, Mapping) else 1
    if not (isinstance(count, numbers.Real) and 0 < float(count) < math.inf):
        raise InputError(
            f"The history gives the item {str(item)!r} the count {count!r}, which is not a finite "
            "number above 0."
        )
    return float(count)


def read_histories(log: Any, run: "Run", **options: Any) -> Histories:
    """From a `Dataset`, or a log, which is read as the run's. Without times, rows are in order."""
    from consistency_jax.common.tabular.spellings import spelled_as

    from ..data.readers.later import later_log
    from ..data.readers.recorded import LOG, completed, recorded

    earlier = recorded(completed(run.sources, run.dropped), LOG)
    data = later_log(log, run.split, earlier, options | {"is_lenient": True})
    if data is log and run.split.train_age is not None and not data.interactions.has_times:
        warn("The run weighs recent items more, and these histories have no times.")
    pairs = data.interactions
    if pairs.weights is None and run.split.weights is not None and pairs.matrix.nnz:
        warn("The run has weights, and these histories have none. `weight_column` names them.")
    # A user who lost every row still gets a list.
    users = data.left_out.user_ids if data is not log and data.left_out else pairs.user_ids
    owners = places_in(users, pairs.user_ids)[entry_rows(pairs.matrix)]
    times = pair_log_of(pairs) if pairs.matrix.nnz else PairLog(None, None)
    order = np.lexsort((pairs.matrix.data if times.ages is None else -times.ages, owners))
    ids = np.array(spelled_as(run.split.item_ids, pairs.item_ids), object)
    items, last_seen = ids[pairs.matrix.indices[order]].tolist(), None
    if times.is_dated:
        np.maximum.at(last_seen := np.zeros(len(users)), owners, times.last)  # type: ignore[arg-type]
    counts = None if pairs.weights is None else pairs.weights[order].astype(float)
    source = data.sources[0]["file"] if data.sources else "the histories"
    dropped = {why: count for why, count in pairs.dropped.items() if count}
    read = {"sources": list(data.sources), "dropped": dropped}
    return Histories([*users], owners[order], items, counts, source, read, last_seen, data.left_out)

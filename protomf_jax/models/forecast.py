"""A list is for a moment: it follows the visit in progress, or else lasting taste and the trend.

A history model learns to guess the very next item, which mostly comes within the same visit. After
a pause that guess counts for little. The trend and the length of a visit come from the log alone.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import optimize, sparse, special

from consistency_jax.common.arrays import entry_rows

from ..data.interactions import BY_DATE
from ..data.splits import GIVEN, PARTS, WHOLE, Split

# After a pause, the latest items and the whole history each have this share of a query's length.
_RECENT, _LASTING = 1 / 6, 1 / 6
# The trend blends counts that fade, with half-lives of these shares of the log's span.
_HALF_LIVES = np.array([np.inf, 1 / 4, 1 / 16, 1 / 64, 1 / 256])
# Their weights are fitted on the last three tenths of the events, a tenth at a time.
_FITTED_FROM, _RIDGE = (0.7, 0.8, 0.9, 1.0), 0.01
# A user with n new pairs counts n to this power, so that no few users set the weights.
_ACTIVITY_POWER = 0.25
# Seconds. Whatever the log says, a visit survives the first, and ends within the second.
_VISIT_GAPS = 600.0, 6 * 3600.0


class Forecast(NamedTuple):
    """What the log up to a moment says. It is a pytree, and its methods take any kind of array."""

    moment: float
    last_seen: Float[np.ndarray, " users"]
    visit_gap: float
    """The pause at which a visit is as likely over as not."""
    within_visits: float
    """The share of the training pairs that follow another one closely."""
    counts: Float[np.ndarray, " items"]
    trend: Float[np.ndarray, " items"]
    """The logarithm of how often each item is about to be chosen."""

    @classmethod
    def from_times(
        cls, pairs: sparse.csr_array, first: np.ndarray, last: np.ndarray, moment: float
    ) -> "Forecast":
        """`first` and `last` are the times of each stored pair. Later ones are ignored."""
        users, items, is_past = entry_rows(pairs), pairs.indices, first <= moment
        latest = np.where(last <= moment, last, first)[is_past]
        users, items, times = users[is_past], items[is_past], first[is_past]
        last_seen = np.full(pairs.shape[0], -np.inf)
        np.maximum.at(last_seen, users, latest)
        order = np.lexsort((times, users))
        gaps = np.diff(times[order])[np.diff(users[order]) == 0]
        gap, counts = _visit_gap(gaps), np.bincount(items, minlength=pairs.shape[1])
        within = float(np.mean(gaps < gap)) if len(gaps) else 1.0
        trend = _trend(users, items, times, pairs.shape)
        return cls(
            moment, last_seen, gap, within, counts.astype(np.float32), trend.astype(np.float32)
        )

    def pauses(self, last_seen: np.ndarray) -> np.ndarray:
        """For users who were last seen then: 0 within a visit, rising to 1 once it is over."""
        lengths = np.clip((self.moment - last_seen) / self.visit_gap, 0, 1e6)
        return (lengths**2 / (1 + lengths**2)).astype(np.float32)

    def tastes(self, items: Any) -> Any:
        """What each item says of its users: its vector, less the bias and the usual item's."""
        return items[:, :-1] - self.counts @ items[:, :-1] / self.counts.sum()

    def fashion(self, items: Any, xp: Any = np) -> Any:
        """What a pause adds to each item's score. The trend takes the place of its bias."""
        usual = self.within_visits * items[:, -1] + (1 - self.within_visits) * xp.log1p(self.counts)
        return self.trend - usual - self.counts @ (self.trend - usual) / self.counts.sum()

    def blend(self, queries: Any, sums: Any, pauses: Any) -> tuple[Any, Any]:
        """The factors of a model's own queries, less their last entry, and of the `sums` of the
        users' `tastes`. A model whose pairs mostly follow pauses has learnt those already."""
        lengths, totals = ((x**2).sum(1, keepdims=True) ** 0.5 for x in (queries, sums))
        shares = self.within_visits * pauses[:, None]
        return 1 - shares * (1 - _RECENT), shares * _LASTING * lengths / (totals + 1e-12)

    def user_vectors(self, users: Any, sums: Any, pauses: Any, xp: Any = np) -> Any:
        recent, lasting = self.blend(users[:, :-1], sums, pauses)
        return xp.column_stack([recent * users[:, :-1] + lasting * sums, users[:, -1], pauses])

    def item_vectors(self, items: Any, xp: Any = np) -> Any:
        return xp.column_stack([items, self.fashion(items, xp)])


def forecast_for_lists(split: Split, moment: float | None = None) -> Forecast | None:
    """From all that the split knows, by default at the end of its log. None without dates."""
    if (log := split.log) is None or not log.is_dated:
        return None
    assert log.first is not None and log.last is not None
    moment = float(log.last.max()) if moment is None else moment
    return Forecast.from_times(split.known(), log.first, log.last, moment)


def forecast_for_part(split: Split, part: str) -> Forecast | None:
    """At the end of the parts before `part`, if that part lies in their future."""
    if split.kind == WHOLE:
        return forecast_for_lists(split)
    if (log := split.log) is None or not log.is_dated or split.kind not in (BY_DATE, GIVEN):
        return None
    assert log.first is not None
    parts, number = split.parts(), PARTS.index(part)
    earlier, held_out = log.first[parts < number], log.first[parts == number]
    if split.kind == GIVEN and not (len(held_out) and held_out.min() >= earlier.max()):
        return None
    return Forecast.from_times(split.history(part), earlier, earlier, float(earlier.max()))


def _visit_gap(gaps: np.ndarray) -> float:
    """Where the logarithms of the gaps fall into two groups best (Otsu's method)."""
    logs = np.log(np.sort(gaps[gaps > 0]))
    if len(logs) < 2:
        return _VISIT_GAPS[0]
    sizes, sums = np.arange(1, len(logs)), np.cumsum(logs - logs.mean())[:-1]
    cut = np.argmax(sums**2 / sizes / (len(logs) - sizes))
    return float(np.clip(np.exp(logs[cut : cut + 2].mean()), *_VISIT_GAPS))


def _trend(users: np.ndarray, items: np.ndarray, times: np.ndarray, shape: tuple) -> np.ndarray:
    """Regress what known users chose in each late window on the counts at its start."""
    span, edges, windows = max(np.ptp(times), 1), np.quantile(times, _FITTED_FROM), []

    def log_counts(is_past: np.ndarray) -> np.ndarray:
        ages, past = (times[is_past].max() - times[is_past]) / span, items[is_past]
        counts = [np.bincount(past, np.exp2(-ages / life), shape[1]) for life in _HALF_LIVES]
        return np.log1p(np.column_stack(counts))

    for start, end in itertools.pairwise(edges):
        is_past = times <= start
        is_user, is_item = (
            np.isin(np.arange(n), x[is_past]) for n, x in zip(shape, (users, items), strict=True)
        )
        is_new = ~is_past & (times <= end) & is_user[users] & is_item[items]
        activity = np.bincount(users[is_new], minlength=shape[0])
        shares = activity**_ACTIVITY_POWER
        chosen = np.bincount(items[is_new], (shares / activity.clip(1))[users[is_new]], shape[1])
        # A user who has an item cannot choose it again.
        open_to = shares.sum() - np.bincount(items[is_past], shares[users[is_past]], shape[1])
        windows.append(
            (log_counts(is_past)[is_item], np.log(open_to[is_item].clip(1e-6)), chosen[is_item])
        )
    even = np.full(len(_HALF_LIVES), 1 / len(_HALF_LIVES))
    total = max(sum(chosen.sum() for *_, chosen in windows), 1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = _RIDGE * np.sum((weights - even) ** 2), 2 * _RIDGE * (weights - even)
        for features, offsets, chosen in windows:
            log_shares = special.log_softmax(features @ weights + offsets)
            value -= chosen @ log_shares / total
            slope += (np.exp(log_shares) * chosen.sum() - chosen) @ features / total
        return value, slope

    return log_counts(np.ones(len(times), bool)) @ optimize.minimize(loss, even, jac=True).x

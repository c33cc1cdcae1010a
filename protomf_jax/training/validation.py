"""The validation figures of an epoch, computed on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from consistency_jax.common.arrays import entry_rows, map_chunks, take_rows
from consistency_jax.common.devices.sizes import sizes
from consistency_jax.search.neighbors import top_k_except

from ..data.batches import Histories
from ..data.candidates import draw_candidates
from ..data.splits import Split
from ..evaluation.metrics import CUTOFF, hit_rate, ndcg
from ..evaluation.ranks import candidate_scores, rank_of
from ..hyperparameters import Hyperparameters
from ..models.encoding import encode_items, encode_users
from ..models.forecast import Forecast, forecast_for_part
from ..models.towers import Parameters, TwoTowers, map_items

_STREAM = 3  # Apart from the streams of `evaluate`.
# A full ranking costs users × items, so a large catalogue is judged by a sample of its users.
_SCORES, _LEAST_USERS, _MOST_USERS = 2**25, 2048, 2**14
# Adam's bounded steps can keep an exploded run finite, so its size gives it away.
_EXPLODED_SCORE = 1e4


class Validation(NamedTuple):
    """The users who judge each epoch."""

    users: Int[Array, " n"]
    histories: Histories
    seen: Int[Array, "entries 2"]
    held_out: Int[Array, "pairs 2"]
    """Like `seen`, each row is a place in `users` and an item."""
    candidates: Int[Array, "n candidates"]
    """One held-out item, and then the negatives of the sampled figures."""
    forecast: Forecast | None
    """If the held-out items lie in the future of the training part."""
    pauses: Float[ArrayLike, " n"] | None

    @classmethod
    def from_split(cls, split: Split, seed: int) -> "Validation":
        rng = np.random.default_rng([seed, _STREAM])
        most = np.clip(_SCORES // len(split.item_ids), _LEAST_USERS, _MOST_USERS)
        users = np.sort(rng.permutation(np.flatnonzero(np.diff(split.validation.indptr)))[:most])
        histories, held_out = split.history("validation")[users], split.validation[users]
        drawn = draw_candidates(rng, held_out, split.train[users] + held_out).items
        pairs = (np.column_stack([entry_rows(m), m.indices]) for m in (histories, held_out))
        places, seen, wanted, candidates = (
            jnp.asarray(a, jnp.int32) for a in (users, *pairs, drawn)
        )
        forecast, pauses = forecast_for_part(split, "validation"), None
        if forecast is not None:
            pauses = forecast.pauses(forecast.last_seen[users])
            forecast = forecast._replace(moment=0.0, last_seen=pauses[:0])  # Not float32's to hold.
        return cls(
            places, Histories.from_matrix(histories), seen, wanted, candidates, forecast, pauses
        )

    def vectors(
        self, towers: TwoTowers, params: Parameters, hyper: Hyperparameters, items: int
    ) -> tuple[Array, Array]:
        """Of these users, and of the first `items` rows: devices may have padded the table."""

        def encoded(rows: Array) -> Array:
            piece = map_items(lambda table: take_rows(table, rows), params)
            return encode_items(towers, piece, hyper).vectors

        users = encode_users(towers, params, hyper, self.users, self.histories).vectors
        table = map_chunks(encoded, jnp.arange(items), 8 * sizes().gathered_rows)
        if (forecast := self.forecast) is None or params.history is None:
            return users, table
        tastes, strengths = (
            take_rows(forecast.tastes(table), self.seen[:, 1]),
            self.histories.strengths,
        )
        tastes = tastes if strengths is None else tastes * strengths[:, None]
        sums = jax.ops.segment_sum(tastes, self.seen[:, 0], len(users), indices_are_sorted=True)
        return forecast.user_vectors(users, sums, self.pauses, jnp), forecast.item_vectors(
            table, jnp
        )

    def sampled_scores(self, users: Array, items: Array) -> Float[Array, "n candidates"]:
        return candidate_scores(users, items, jnp.arange(len(users)), self.candidates)

    def figures(self, users: Array, items: Array) -> tuple[dict[str, Array], Bool[Array, ""]]:
        """NDCG and hit rate at 10, full and sampled, and whether the scores are sane."""
        scores, count = self.sampled_scores(users, items), len(users)
        ranks = rank_of(scores, jnp.array(0), where=self.candidates >= 0)[:, None]
        lists = top_k_except(items, users, min(CUTOFF, len(items)), self.seen).indices
        (owners, wanted), discounts = self.held_out.T, 1 / jnp.log2(jnp.arange(lists.shape[1]) + 2)
        hits = take_rows(lists, owners) == wanted[:, None]
        gains = jax.ops.segment_sum(jnp.sum(hits * discounts, -1), owners, count)
        ideals = take_rows(jnp.cumsum(discounts), jnp.bincount(owners, length=count) - 1)
        figures = {
            "validation_ndcg": gains / ideals,
            "validation_hr": gains > 0,
            "validation_sampled_ndcg": ndcg(ranks),
            "validation_sampled_hr": hit_rate(ranks),
        }
        return jax.tree.map(jnp.mean, figures), (jnp.abs(scores) < _EXPLODED_SCORE).all()

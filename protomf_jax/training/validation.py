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
from ..evaluation.metrics import CUTOFF, hit_rate, list_ndcg, ndcg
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
        seen, wanted = (
            jnp.asarray(np.column_stack([entry_rows(pairs), pairs.indices]), jnp.int32)
            for pairs in (histories, held_out)
        )
        places, candidates = jnp.asarray(users, jnp.int32), jnp.asarray(drawn, jnp.int32)
        forecast, pauses = forecast_for_part(split, "validation"), None
        if forecast is not None:
            pauses = forecast.pauses(forecast.last_seen[users])
            forecast = forecast._replace(moment=0.0, last_seen=pauses[:0])  # Not float32's to hold.
        entries = Histories.from_matrix(histories)
        return cls(places, entries, seen, wanted, candidates, forecast, pauses)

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
        tastes = take_rows(forecast.tastes(table), self.seen[:, 1])
        if self.histories.strengths is not None:
            tastes *= self.histories.strengths[:, None]
        sums = jax.ops.segment_sum(tastes, self.seen[:, 0], len(users), indices_are_sorted=True)
        users = forecast.user_vectors(users, sums, self.pauses, jnp)
        return users, forecast.item_vectors(table, jnp)

    def sampled_scores(self, users: Array, items: Array) -> Float[Array, "n candidates"]:
        return candidate_scores(users, items, jnp.arange(len(users)), self.candidates)

    def figures(self, users: Array, items: Array) -> tuple[dict[str, Array], Bool[Array, ""]]:
        """NDCG and hit rate at 10, full and sampled, and whether the scores are sane."""
        scores, count = self.sampled_scores(users, items), len(users)
        ranks = rank_of(scores, jnp.array(0), where=self.candidates >= 0)[:, None]
        lists = top_k_except(items, users, min(CUTOFF, len(items)), self.seen).indices
        owners, wanted = self.held_out.T
        is_hit = take_rows(lists, owners) == wanted[:, None]
        hits = jax.ops.segment_sum(is_hit.astype(scores.dtype), owners, count)
        figures = {
            "validation_ndcg": list_ndcg(hits, jnp.bincount(owners, length=count)),
            "validation_hr": hits.any(1),
            "validation_sampled_ndcg": ndcg(ranks),
            "validation_sampled_hr": hit_rate(ranks),
        }
        return jax.tree.map(jnp.mean, figures), (jnp.abs(scores) < _EXPLODED_SCORE).all()

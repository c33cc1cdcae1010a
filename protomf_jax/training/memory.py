"""What a training run needs of the machine, known before it starts."""

from typing import NamedTuple

import jax
import numpy as np

from consistency_jax.common.devices.sizes import check_fits, device_bytes, host_bytes, is_cpu

from ..config.extensions import Extensions
from ..config.settings import TrainConfig
from ..data.splits import Split
from ..models.encoding import ENCODERS

# An epoch holds the best parameters, its first and its own, and a checkpoint may hold older ones.
# Adam adds two moments to all but the best, and a gradient.
_SAMPLED_COPIES, _WHOLE_COPIES = 4, 10
_TOWER_COPIES, _SCORE_COPIES, _BYTES_PER_INTERACTION = 6, 4, 60


class Needs(NamedTuple):
    """In bytes."""

    state: int
    step: int
    serving: int

    @classmethod
    def estimate(cls, split: Split, config: TrainConfig, extensions: Extensions) -> "Needs":
        """`config` is after `for_split`."""
        towers, hyper = extensions.trainer(config).model, extensions.hyperparameters(config)
        encoder, key, shape = ENCODERS[config.users], jax.random.key(0), split.train.shape
        is_sampled, has_times = config.catalogue == "sampled", split.train_age is not None
        params = jax.eval_shape(lambda: encoder.init(key, towers, hyper, shape, has_times, 1.0))
        tables = 4 * sum(leaf.size for leaf in jax.tree.leaves(params))
        rows = [jax.ShapeDtypeStruct((1, width), np.float32) for width in towers.row_widths]
        width = jax.eval_shape(towers.init_with_output, key, *rows, hyper)[0][1].vectors.shape[1]

        activity, batch = np.diff(split.train.indptr), config.filled("batch_size")
        cut = encoder.cut(activity, has_times, is_sampled)
        pieces = int(cut.pieces(activity).sum())
        # Strata even the batches out, so one holds about its share of the pairs.
        pairs = min(batch * cut.longest, 2 * batch * split.train.nnz // pieces + cut.longest)
        scored = min(config.filled("shared_negatives"), shape[1]) if is_sampled else shape[1]
        queries, each = min(pairs, split.train.nnz) if cut.in_time else min(batch, pieces), scored
        if config.batch == "interactions":
            queries, each = batch, config.filled("negatives") * width
        encoded = scored + min(pairs, split.train.nnz) * (is_sampled or params.users is None)
        return cls(
            tables * (_SAMPLED_COPIES if is_sampled else _WHOLE_COPIES),
            4 * (_TOWER_COPIES * encoded * width + _SCORE_COPIES * queries * each),
            tables + 4 * width * (shape[0] + 2 * shape[1]),
        )


def check_training_fits(split: Split, config: TrainConfig, extensions: Extensions) -> None:
    state, step, serving = Needs.estimate(split, config, extensions)
    users, items = split.train.shape
    job = f"Training on {users:,} users and {items:,} items at dim = {config.dim}"
    remedy = "Lower `dim`, or drop rare items with `min_item`."
    if step > state:
        remedy = "Lower the setting batch_size, or `dim`."
    if config.catalogue == "sampled":
        state //= jax.device_count()
    else:
        remedy += " `catalogue='sampled'` needs less."
    data = _BYTES_PER_INTERACTION * split.interactions
    if is_cpu():
        training = (state + step) * jax.local_device_count()
        check_fits(job, data + max(training, serving), host_bytes(), remedy)
    else:
        check_fits(job, max(state + step, serving), device_bytes(), remedy)
        check_fits(job, data + serving, host_bytes(), remedy)

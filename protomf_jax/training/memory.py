"""What a training run needs of the machine, known before it starts."""

import jax
import numpy as np

from consistency_jax.common.devices.sizes import check_fits, device_bytes, host_bytes, is_cpu

from ..config.extensions import Extensions
from ..config.settings import TrainConfig
from ..data.splits import Split
from .layouts import longest_slot, slot_count

# An epoch holds the best parameters, its first and its own, and a checkpoint may hold older ones.
# Adam adds two moments to all but the best, and a gradient.
_SAMPLED_COPIES, _WHOLE_COPIES = 4, 10
_TOWER_COPIES, _SCORE_COPIES, _BYTES_PER_INTERACTION = 6, 4, 60


def check_training_fits(split: Split, config: TrainConfig, own: Extensions) -> None:
    """`config` is after `for_split`."""
    model, (users, items) = own.trainer(config).model, split.train.shape
    rows = [jax.ShapeDtypeStruct((1, width), np.float32) for width in model.row_widths]
    encodings, _ = jax.eval_shape(
        model.init_with_output, jax.random.key(0), *rows, own.hyperparameters(config)
    )
    width, batch = encodings[1].vectors.shape[1], config.batch_size or 1
    is_pooled, is_sampled = config.users == "history", config.catalogue == "sampled"
    user_table = 4 * users * model.row_widths[0]
    tables = 4 * items * model.row_widths[1] + (not is_pooled) * user_table
    has_windows = is_pooled and split.train_age is not None
    longest = longest_slot(np.diff(split.train.indptr), is_pooled, is_sampled, has_windows)
    # Strata even the batches out, so one holds about its share of the pairs.
    slots = slot_count(np.diff(split.train.indptr), is_pooled, is_sampled, has_windows)
    pairs = min(batch * longest, 2 * batch * split.train.nnz // slots + longest, split.train.nnz)
    if is_sampled:
        state = _SAMPLED_COPIES * tables // jax.device_count()
        scored = min(config.shared_negatives, items)
        encoded = scored + pairs
    else:
        state, encoded = _WHOLE_COPIES * tables, items + is_pooled * pairs
        scored = items if config.batch == "users" else config.negatives * width
    slots = pairs if has_windows else min(batch, slots if config.batch == "users" else batch)
    step = 4 * (_TOWER_COPIES * encoded * width + _SCORE_COPIES * slots * scored)
    data = _BYTES_PER_INTERACTION * split.interactions
    serving = tables + is_pooled * user_table + 2 * 4 * ((not is_pooled) * users + items) * width

    job = f"Training on {users:,} users and {items:,} items at dim = {config.dim}"
    remedy = "Lower `dim`, or drop rare items with `min_item`."
    if step > state:
        remedy = "Lower the setting batch_size, or `dim`."
    if not is_sampled:
        remedy += " `catalogue='sampled'` needs less."
    if is_cpu():
        training = (state + step) * jax.local_device_count()
        check_fits(job, data + max(training, serving), host_bytes(), remedy)
    else:
        check_fits(job, max(state + step, serving), device_bytes(), remedy)
        check_fits(job, data + serving, host_bytes(), remedy)

"""From a run and a later log to a run that knows both, without training anew."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import directions
from consistency_jax.common.devices.programs import limit_programs
from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.progress import RemarkedProgress

from .config.settings import TrainConfig
from .data.dataset import Dataset
from .data.features import ItemFeatures
from .data.growth import grown, grown_groups, places_in
from .data.interactions import REPEATED, Interactions, item_counts
from .data.left_out import all_left_out
from .data.splits import Split, training_subset
from .models.baselines import baseline_arrays
from .models.baselines.ease import check_ease_fits
from .models.sparse import SparseProtoMF, with_memberships
from .models.towers import Parameters, map_items, widened
from .provenance import versions
from .run import Run, inclusion_targets
from .serving.new_items import check_takes_features, with_modest_biases
from .serving.towers import TowerModel
from .training.loop import fit
from .training.trainer import LATER_PACE

# Of the first training's epochs and learning rates. Both grow with the new pairs' share.
_LEAST_EPOCHS, _LEAST_RATE = 0.2, 0.1
# Other users' pairs for each of the active users', so that the rest is not forgotten.
_REPLAY, _LEAST_REPLAYED = 0.25, 20_000


def updated(
    run: Run,
    later: Dataset,
    test: Interactions | None = None,
    *,
    refit: bool = False,
    forgotten: Sequence[str] = (),
    count_repeats: bool = False,
    seed: int = 0,
    progress: RemarkedProgress | None = None,
) -> Run:
    """The run after `later`'s pairs, users and items. `data.growth.grown` makes its split."""
    config = check_updatable(run)
    limit_programs()
    run, log = without_users(run, forgotten), later.interactions.without_users(forgotten)
    known, test = (run.split.user_ids, run.split.item_ids), test and test.without_users(forgotten)
    revoked = later.left_out and later.left_out.among(*known, low_rated=True)
    split, active, added, dropped = grown(
        run.split, log, test, refit=refit, count_repeats=count_repeats, revoked=revoked
    )
    ids = later.interactions.user_ids, later.interactions.item_ids
    users, items = places_in(split.user_ids, ids[0]), places_in(split.item_ids, ids[1])
    counts = collections.Counter(run.dropped)
    counts.update(log.dropped)
    counts.update(dropped)
    new = dataclasses.replace(
        run,
        split=split,
        groups=grown_groups(run.groups, later.groups, items, len(split.item_ids)),
        user_groups=grown_groups(run.user_groups, later.user_groups, users, len(split.user_ids)),
        artists=grown_groups(run.artists, later.artists, items, len(split.item_ids)),
        left_out=all_left_out(run.left_out, later.left_out, without=forgotten),
        recorded={},
        titles=_titles(run, later, split),
        features=_features(run, later, split),
        dropped=dict(counts),
        sources=run.sources + later.sources,
        versions=versions(),
        inclusion=None,
    )
    if run.groups is None and new.groups and config.inclusion_by == "auto" and run.inclusion:
        # New groups must not change what inclusion aims at.
        config = dataclasses.replace(config, inclusion_by="popularity")
        new = dataclasses.replace(new, config=config)
    _check_described(run, new)
    _warn_of_repeats(run.split, log, dropped[REPEATED], added, count_repeats)
    if test is None and not refit:
        _warn_of_test_part(run.split, split)
    params = widened(run.params, np.arange(len(split.item_ids)) < len(run.split.item_ids))
    if config.is_baseline and (len(active) or refit or forgotten):
        params = baseline_arrays(config, split, seed, start=params)
    elif not config.is_baseline:
        params = _started(run, new, params, config)
        if len(active):
            share = min(1.0, 2 * added / split.train.nnz)
            params = _trained(new, params, config, active, share, seed, progress)
        params = with_modest_biases(_model(new, params), _counts_before(run, new))
    return dataclasses.replace(new, params=params).with_new_items().with_inclusion(config.inclusion)


def without_users(run: Run, names: Sequence[str]) -> Run:
    """Their ids, pairs, groups and rows go. The items' vectors stay as they are."""
    if not (is_gone := np.isin(run.split.user_ids, names)).any():
        return run
    if is_gone.all():
        raise InputError("`forget_users` holds all of the run's users.")
    users, params = np.flatnonzero(~is_gone), run.params
    split = training_subset(run.split.as_trained(), users, np.ones(len(run.split.item_ids), bool))
    if isinstance(params, Parameters) and params.users is not None:
        params = dataclasses.replace(params, users=params.users[users])
    groups = run.user_groups and run.user_groups.rows(users)
    return dataclasses.replace(run, split=split, params=params, user_groups=groups)


def check_updatable(run: Run) -> TrainConfig:
    if run.config is None:
        raise InputError(f"This {run.name} was fitted elsewhere. Update it there.")
    if run.given is not None:
        raise InputError(
            "This run was trained with your own `towers` or `mask`. To update it, pass them to "
            "load_run in Python."
        )
    if (terms := run.custom.get("terms")) and not run.own.terms:
        raise InputError(
            f"This run was trained with your own terms ({', '.join(terms)}), which are not stored. "
            "Update it in the program that trains it, or train anew."
        )
    return run.config


def _check_described(run: Run, new: Run) -> None:
    inclusion_targets(new.split, new.groups, new.aims)
    if new.features is not None:
        check_takes_features(new.name, new.features, new.split)
    if new.name == "ease":
        check_ease_fits(len(new.split.item_ids))
    if new.groups is not None:
        sizes = np.diff(new.groups.membership.indptr)[len(run.split.item_ids) :]
        if ungrouped := int((sizes == 0).sum()):
            warn(f"{ungrouped:,} of the {len(sizes):,} new items have no group: see `item_file`.")


def _warn_of_repeats(
    split: Split, log: Interactions, repeats: int, added: int, count_repeats: bool
) -> None:
    said = f"The run already has {repeats:,} of the new log's {log.matrix.nnz:,} pairs"
    if count_repeats and 2 * repeats > log.matrix.nnz:
        warn(
            f"{said}, and their weights are added again. If the run has read these events "
            "before, give only the later ones."
        )
    elif not count_repeats and repeats and split.weights is not None:
        warn(f"{said}, which keep their first weight. `count_repeats=True` adds the new ones.")
    elif 2 * added < log.matrix.nnz:
        warn(f"{said}, which add nothing.")


def _warn_of_test_part(before: Split, now: Split) -> None:
    had, has = (np.count_nonzero(np.diff(own.test.indptr)) for own in (before, now))
    if has < had:
        left = (
            f"Figures cover only {has:,} of the {had:,} users who were tested before"
            if has
            else "No test part is left"
        )
        warn(
            f"{left}: a user's held-out pairs train once later ones arrive. `test_file` gives a "
            "new test part."
        )


def _counts_before(run: Run, new: Run) -> np.ndarray:
    added = len(new.split.item_ids) - len(run.split.item_ids)
    return np.pad(run.split.demand(), (0, added))


def _titles(run: Run, later: Dataset, split: Split) -> tuple[str, ...] | None:
    if run.titles is None and later.titles is None:
        return None
    before = zip(run.split.item_ids, run.titles or (), strict=False)
    since = zip(later.interactions.item_ids, later.titles or (), strict=False)
    named = {item: title for item, title in (*before, *since) if title}
    return tuple(named.get(item, "") for item in split.item_ids)


def _features(run: Run, later: Dataset, split: Split) -> ItemFeatures | None:
    """An item that is described again takes the new features."""
    count, places = len(run.split.item_ids), np.arange(len(split.item_ids))
    places[count:] = -1
    if later.features is None:
        return run.features and run.features.rows(places)
    own = places_in(later.interactions.item_ids, split.item_ids)
    if run.features is None:
        return later.features.rows(own)
    is_anew = (own >= 0) & later.features.is_described[own]
    return run.features.followed_by(later.features).rows(np.where(is_anew, count + own, places))


def _model(run: Run, params: Parameters) -> TowerModel:
    model = dataclasses.replace(run, params=params).plain_model()
    assert isinstance(model, TowerModel)
    return model


def _started(run: Run, new: Run, params: Parameters, config: TrainConfig) -> Parameters:
    """With a first guess at each row that the run lacks."""
    (known_users, known_items), before = run.split.train.shape, _counts_before(run, new)
    is_fresh = (before == 0) & (item_counts(new.split.train) > 0)
    if run.features is not None:
        # An item that was listed from its features goes on from there.
        is_fresh[:known_items] &= ~run.features.is_described
    std = config.filled("embedding_std")
    params = _among_neighbors(params, new.split.train, before, is_fresh, std)
    if params.users is None or not (added := len(new.split.user_ids) - known_users):
        return params
    table: Any = np.pad(params.users, ((0, added), (0, 0)))
    params = dataclasses.replace(params, users=table)
    table[known_users:] = _model(new, params).user_rows(
        new.split.history("validation")[known_users:]
    )
    return params


def _among_neighbors(
    params: Parameters,
    pairs: sparse.csr_array,
    before: np.ndarray,
    is_fresh: np.ndarray,
    std: float,
) -> Parameters:
    """A fresh item starts as an average rare one, moved towards its users' other items."""
    if not is_fresh.any():
        return params
    is_trained = before > 0
    is_rare = is_trained & (before <= np.median(before[is_trained]))
    rows: Any = directions(params.items) if params.history else np.asarray(params.items)
    owners = pairs[:, np.flatnonzero(is_fresh)].T.tocsr()
    users = np.unique(owners.indices)
    theirs = _means(
        pairs[users].multiply(is_trained[None]).tocsr(), rows - before @ rows / before.sum()
    )
    guesses = rows[is_rare].mean(0) + _means(owners[:, users], theirs)
    if params.history:
        # Only a row's direction counts, and a short row turns as quickly as in a first training.
        guesses = directions(guesses) * std * math.sqrt(rows.shape[1])

    def started(table: Any) -> np.ndarray:
        filled = np.array(table)
        filled[is_fresh] = guesses if table is params.items else filled[is_rare].mean(0)
        return filled

    return with_memberships(map_items(started, params), np.flatnonzero(is_fresh))


def _means(sets: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
    return sets.astype(np.float32) @ rows / np.maximum(sets.sum(1), 1)[:, None]


def _trained(
    run: Run,
    params: Parameters,
    config: TrainConfig,
    active: np.ndarray,
    share: float,
    seed: int,
    progress: RemarkedProgress | None,
) -> Parameters:
    """A short training of the rows. The towers stay, and so does the meaning of each entry."""
    split, rate = run.split, max(share, _LEAST_RATE)
    epochs = math.ceil(config.filled("epochs") * max(share, _LEAST_EPOCHS))
    # A table's L2 was weighed against the whole log, so all its users train.
    users = np.arange(len(split.user_ids))
    if params.users is None:
        users = _with_replayed(np.diff(split.train.indptr), active, seed)
        config = dataclasses.replace(config, batch_size=None)
    is_read = item_counts(split.train[users]) > 0
    subset = training_subset(split, users, is_read)
    subset = dataclasses.replace(
        subset, validation=sparse.csr_array(subset.train.shape, dtype=bool)
    )
    config = dataclasses.replace(
        config,
        epochs=epochs,
        learning_rate=rate * config.filled("learning_rate"),
        row_learning_rate=rate * config.filled("row_learning_rate"),
        tower_rate_factor=0.0,
    ).for_split(subset)

    def report(row: dict[str, float]) -> None:
        if progress:
            progress(int(row["epoch"]), epochs, f"(loss {row['loss']:.4g})")

    trainer = run.own.trainer(config)
    if isinstance(trainer.model, SparseProtoMF):
        trainer = dataclasses.replace(trainer, model=trainer.model.clone(dense_share=0))
    data, count = config.training_data(subset, padded=params.users is None), int(is_read.sum())
    start = _with_weights_times(1 / LATER_PACE, map_items(lambda t: np.asarray(t)[is_read], params))
    state, _ = fit(
        jax.random.key(seed),
        trainer,
        data,
        dataclasses.replace(config.hyperparameters(), extra=run.custom.get("extra", {})),
        start=widened(start, np.arange(data.items) < count),
        on_epoch=report,
    )

    def merged(moved: Any, table: Any) -> np.ndarray:
        table = np.array(table)
        table[is_read] = np.asarray(moved)[:count]
        return table

    return map_items(merged, _with_weights_times(LATER_PACE, jax.device_get(state.params)), params)


def _with_weights_times(factor: float, params: Parameters) -> Parameters:
    """Only their ratios count, so longer weights move as slowly as they did in training."""
    weights = None if params.weights is None else factor * params.weights
    return dataclasses.replace(params, weights=weights)


def _with_replayed(activity: np.ndarray, active: np.ndarray, seed: int) -> np.ndarray:
    others = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(activity)), active))
    wanted = max(_REPLAY * activity[active].sum(), _LEAST_REPLAYED)
    return np.union1d(active, others[np.cumsum(activity[others]) <= wanted])

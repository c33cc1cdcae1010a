"""Saved runs: `run.json` beside one safetensors file. docs/reference/formats.md describes them."""

import dataclasses
import functools
import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from consistency_jax.common.devices.cluster import has_peers, is_leader
from consistency_jax.common.errors import InputError
from consistency_jax.common.files import check_free, scratch_folder, staged, writing
from consistency_jax.masks import Mask

from ..config.extensions import Extensions
from ..config.fields import InclusionSettings
from ..data.features import ItemFeatures
from ..data.groups import Groups
from ..data.interactions import with_values
from ..data.splits import PARTS, PairLog, Split
from ..inclusion.offsets import Inclusion
from ..models.fitted import FittedModel, VectorModel
from ..models.towers import Encoding, Parameters, TwoTowers
from ..names import MANIFEST, is_export
from ..run import Run
from ..serving.vectors import FixedVectors, all_vectors, snapshot
from . import run_files
from .imported import exported_run
from .migrations import config_of, current_run

# Stored vectors spare a short command the model. In a larger run, reading takes most of its time.
_MOST_KNOWN_ENTRIES = 2**24
_MAPPINGS = ("dropped", "versions", "custom", "recorded")
_PLAIN = ("seed", "split_seed", "best_epoch", "history", *_MAPPINGS)
_GROUPS = ("groups", "user_groups", "artists")


def save_run(run: Run, folder: str | Path, *, overwrite: bool = False) -> None:
    """Save a run. If this is interrupted, an earlier run in `folder` stays whole."""
    if not is_leader():
        return
    folder = Path(folder)
    check_free(folder, [MANIFEST], overwrite=overwrite)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run.params)):
        raise InputError("The parameters are not finite, so the run was not saved.")
    # safetensors scrambles an array that is not contiguous.
    arrays = {name: np.asarray(array, order="C") for name, array in _arrays_of(run).items()}
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder) as scratch:
            # Straight to the file: as bytes, the tables would be in memory three times.
            safetensors.numpy.save_file(arrays, scratch / "arrays")
            _commit(run, arrays, scratch / "arrays", folder)


def _commit(run: Run, arrays: dict[str, np.ndarray], written: Path, folder: Path) -> None:
    with written.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    manifest = {
        "format": run_files.FORMAT,
        "version": run_files.VERSION,
        "arrays_sha256": digest,
        "config": run.config and dataclasses.asdict(run.config),
        "aims": None if run.config else vars(run.aims),
        "seed": int(run.seed),
        "split_seed": int(run.split_seed),
        "best_epoch": run.best_epoch,
        "data_fingerprint": run.split.fingerprint(),
        "sources": run.sources,
        "split": run.split.kind,
        "history": run.history,
        "inclusion": run.inclusion.rows if run.inclusion else None,
        **{name: dict(getattr(run, name)) for name in _MAPPINGS},
        "is_validation_trained": run.split.is_validation_trained,
        "is_dated": bool(run.split.log and run.split.log.is_dated),
        "vectors": next((n for n in ("served", "known") if f"{n}/users/vectors" in arrays), None),
    }
    manifest[run_files.SEAL] = run_files.seal(json.loads(json.dumps(manifest)))
    name = run_files.arrays_name(digest)
    # With those of a save that was killed, since they may hold users who are to be forgotten.
    earlier = set(folder.glob(f"arrays-{'[0-9a-f]' * 16}.safetensors")) - {folder / name}
    # The arrays are named after their content, so the manifest's move is the only switch.
    with staged(folder, [name, MANIFEST], overwrite=True) as scratch:
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        shutil.copymode(scratch / MANIFEST, written.replace(scratch / name))
    for path in earlier:
        path.unlink(missing_ok=True)


def load_run(
    folder: str | Path, *, towers: TwoTowers | None = None, mask: Mask | None = None
) -> Run:
    """Open a run that this or any earlier release saved, or an export.

    A run that was trained with your own `towers` or `mask` needs them only to embed new users.
    """
    folder = Path(folder)
    run = exported_run(folder) if is_export(folder) else _saved_run(folder)
    return run if towers is None and mask is None else _with_code(run, folder, towers, mask)


def _saved_run(folder: Path) -> Run:
    with run_files.damage_named(folder / MANIFEST):
        manifest = run_files.read_manifest(folder)
        run = _run_of(manifest, run_files.read_arrays(folder, manifest))
        return run if run_files.SEAL in manifest else _checked(run)


def _with_code(run: Run, folder: Path, towers: TwoTowers | None, mask: Mask | None) -> Run:
    if run.given is None or run.is_imported:
        raise InputError(f"{folder} was not trained with `towers` or a `mask` of your own.")
    own = Extensions(towers=towers, mask=mask, extra=run.custom.get("extra"))
    revived = dataclasses.replace(run, own=own, given=None)
    stored, found = (all_vectors(r.timed_model(), run.split) for r in (run, revived))
    for before, now in zip(stored, found, strict=True):
        # A hard mask can flip in a few rows, where another device rounds otherwise.
        gaps = np.abs(before - now).max(1) if before.shape == now.shape else np.inf
        if not np.mean(gaps <= 1e-3 * np.abs(before).max()) >= 0.99:
            raise InputError(
                f"The code that you passed does not give the vectors that {folder} stores. "
                f"It was trained with {json.dumps(run.custom)}."
            )
    return revived


def _checked(run: Run) -> Run:
    """Before manifests had a checksum, only what does not fit the arrays shows damage."""
    counts = run.seed, run.split_seed, run.best_epoch, *run.dropped.values()
    if not all(isinstance(count, int) and count >= 0 for count in counts):
        raise ValueError("a seed or a count is not a whole number")
    if not run.history or not all(
        {"epoch", "loss", "validation_sampled_ndcg"} <= set(e) for e in run.history
    ):
        raise ValueError("the history is incomplete")
    if bool(run.config and run.config.inclusion) != bool(run.inclusion):
        raise ValueError("the setting inclusion does not fit the offsets")
    try:
        run.plain_model()
    except InputError:
        raise ValueError("the settings do not fit the parameters") from None
    return run


def _arrays_of(run: Run) -> dict[str, Any]:
    split = run.split
    labels: dict[str, Any] = {
        "users": split.user_ids,
        "items": split.item_ids,
        "titles": run.titles,
    }
    matrices = {part: getattr(split, part) for part in PARTS}
    for side in _GROUPS:
        if (groups := getattr(run, side)) is not None:
            labels[side] = {"names": groups.names, "under": groups.under, "over": groups.over}
            matrices[side] = groups.membership
    if (left_out := run.left_out) is not None:
        labels["left_out"] = {"users": left_out.user_ids, "items": left_out.item_ids}
        matrices["left_out"] = left_out.matrix
    if (features := run.features) is not None:
        labels["features"] = {"columns": features.columns, "terms": features.terms}
        if features.columns:
            matrices["features"] = features.values
    tree: dict[str, Any] = {
        "params": _present(run.params) if isinstance(run.params, Parameters) else run.params or {},
        "labels": np.frombuffer(json.dumps(labels).encode(), np.uint8),
        **{name: {"indptr": m.indptr, "indices": m.indices} for name, m in matrices.items()},
    }
    for part, age in (("train", split.train_age), ("validation", split.validation_age)):
        if age is not None:
            tree[part]["age"] = age
    if features is not None:
        values = features.values.data if features.columns else features.values
        tree.setdefault("features", {})["values"] = values
    if split.weights is not None:
        tree["weights"] = split.weights_of(split.known().sorted_indices()).data
    if split.log is not None:
        columns = split.log._asdict() | {
            "last": None if split.log.last is split.log.first else split.log.last
        }
        tree["log"] = {n: values for n, values in columns.items() if isinstance(values, np.ndarray)}
    has_code = run.given is not None or run.own.towers is not None or run.own.mask
    if has_code:
        fixed = snapshot(run.timed_model(), split)
        tree["served"] = {"users": _present(fixed.users), "items": _present(fixed.items)}
        if fixed.validation_users is not None:
            tree["served"]["validation_users"] = fixed.validation_users
    if not run.is_imported and (has_code or _has_room_for_vectors(run.plain_model(), split)):
        served: Any = run.served_model()
        users = served.user_vectors(np.arange(len(split.user_ids)), split.whole_history())
        tree["known"] = {"users": {"vectors": users}, "items": {"vectors": served.item_vectors()}}
    if run.inclusion:
        if run.given is None and not has_peers():
            for lists in ("known", "visitors"):
                run.offsets_for(lists)
        tree |= {"offsets": run.inclusion.offsets, "other_offsets": run.inclusion.others}
    return flatten_dict(tree, sep="/")


def _has_room_for_vectors(model: FittedModel, split: Split) -> bool:
    """Of several processes only the leader saves, and it cannot compute alone."""
    if has_peers() or not isinstance(model, VectorModel):
        return False
    return sum(split.train.shape) * model.item_vectors().shape[1] <= _MOST_KNOWN_ENTRIES


def _present(owner: Parameters | Encoding) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if value is not None}


def _run_of(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> Run:
    tree = unflatten_dict(arrays, sep="/")
    current_run(manifest, tree)
    labels = json.loads(tree["labels"].tobytes())
    matrix = functools.partial(run_files.stored_matrix, arrays)

    def groups(side: str) -> Groups | None:
        if side not in labels:
            return None
        names, under, over = (tuple(labels[side][key]) for key in ("names", "under", "over"))
        return Groups(names, matrix(side, len(names)), under, over)

    users, items = tuple(labels["users"]), tuple(labels["items"])
    train, validation, test = (matrix(part, len(items)) for part in PARTS)
    try:
        config = manifest["config"] and config_of(manifest["config"])
        aims = config or InclusionSettings(**manifest["aims"])
    except InputError as error:
        raise ValueError(str(error)) from None
    params, given = tree.get("params"), None
    if config and not config.is_baseline:
        params = Parameters(**{"users": None, "towers": {}, **tree["params"]})
    if served := tree.get("served"):
        sides = Encoding(**served["users"]), Encoding(**served["items"])
        given = FixedVectors(*sides, served.get("validation_users"), np.diff(train.indptr))
        if known := tree.get("known"):
            first, second = (Encoding.plain(known[side]["vectors"]) for side in ("users", "items"))
            given = dataclasses.replace(given, for_lists=FixedVectors(first, second))
    train_age, validation_age = (tree[part].get("age") for part in PARTS[:2])
    split = Split(
        users,
        items,
        train,
        validation,
        test,
        train_age,
        manifest["split"],
        validation_age,
        is_validation_trained=manifest["is_validation_trained"],
    )
    if "log" in tree:
        log = dict.fromkeys(("ages", "weights", "first")) | tree["log"]
        log = PairLog(**{"last": log["first"], **log}, is_dated=manifest["is_dated"])
        split = dataclasses.replace(split, log=log)
    if "weights" in tree:
        weights = with_values(split.known().sorted_indices(), tree["weights"])
        split = dataclasses.replace(split, weights=weights)
    features = None
    if "features" in labels:
        columns, terms = (tuple(labels["features"][key]) for key in ("columns", "terms"))
        values = tree["features"]["values"]
        if columns:
            values = with_values(matrix("features", len(terms)), values)
        features = ItemFeatures(values, columns, terms)
    grouped: dict[str, Any] = {side: groups(side) for side in _GROUPS}
    inclusion = None
    if "offsets" in tree:
        rows, others = tuple(manifest["inclusion"]), tree.get("other_offsets", {})
        inclusion = Inclusion(tree["offsets"], rows, aims, grouped["groups"], others)
    return Run(
        split=split,
        config=config,
        params=params,
        given=given,
        inclusion=inclusion,
        features=features,
        left_out=run_files.stored_left_out(arrays, labels),
        sources=tuple(manifest["sources"]),
        titles=None if labels["titles"] is None else tuple(labels["titles"]),
        **grouped | {name: manifest[name] for name in _PLAIN},
    )

"""Lists for a saved run's known users, from the vectors stored with it.

Most of a short command's time goes into importing and compiling the model, which this spares.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ..data.left_out import LeftOut
from ..data.splits import PARTS
from ..evaluation.lists import MANY_LISTS, Request
from ..models.fitted import Tables
from ..names import MANIFEST
from ..serving.catalogue import Catalogue, IdFile
from .run_files import VERSION, damage_named, read_arrays, read_manifest, stored_matrix


def stored_lists(
    folder: Path,
    users: Sequence[str],
    *,
    top: int,
    only: IdFile | None,
    block: IdFile | None,
    allow_seen: bool,
) -> list[dict[str, Any]] | None:
    """The rows of `Recommender.recommend`, or None if the folder holds no such vectors."""
    if not (folder / MANIFEST).is_file():
        return None
    with damage_named(folder):
        manifest = read_manifest(folder)
        # Earlier releases stored the vectors that evaluation sees.
        if manifest["version"] < VERSION or manifest["vectors"] != "known":
            return None
        arrays = read_arrays(folder, manifest)
        labels = json.loads(arrays["labels"].tobytes())
        tables = Tables(*(arrays[f"known/{side}/vectors"] for side in ("users", "items")))
    offsets, has_rules = arrays.get("other_offsets/known"), only or block or allow_seen or top != 10
    if "offsets" in arrays and (offsets is None or has_rules or len(users) >= MANY_LISTS):
        return None
    catalogue, titles = Catalogue(labels["users"], labels["items"]), labels["titles"]
    top, rows = catalogue.length(top), catalogue.rows("user", users)
    train, *held_out = (stored_matrix(arrays, part, len(tables.items))[rows] for part in PARTS)
    seen = sum(held_out, train)
    if ids := labels.get("left_out"):
        pairs = stored_matrix(arrays, "left_out", len(ids["items"]))
        seen += LeftOut(ids["users"], ids["items"], pairs).among(users, labels["items"])
    seen = sparse.csr_array(train.shape, dtype=bool) if allow_seen else seen
    request = Request(tables, rows, train, seen, top, catalogue.allowed(only, block))
    scores, items = request.lists(offsets)
    return [
        {"user": users[owner], "rank": int(rank) + 1, "item": labels["items"][item]}
        | ({} if titles is None else {"title": titles[item]})
        | {"score": float(scores[owner, rank])}
        for (owner, rank), item in np.ndenumerate(items)
        if item >= 0
    ]

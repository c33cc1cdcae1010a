"""Lists for a saved run's known users, from the vectors stored with it.

Most of a short command's time goes into importing and compiling the model, which this spares.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ..data.splits import PARTS
from ..inclusion.offsets import with_offsets
from ..models.fitted import Tables
from ..names import MANIFEST
from ..serving.catalogue import Catalogue, IdFile
from ..serving.search import Search
from .run_files import damage_named, read_arrays, read_manifest, stored_matrix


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
        if not (place := (manifest := read_manifest(folder)).get("vectors")):
            return None
        arrays = read_arrays(folder, manifest)
        labels = json.loads(arrays["labels"].tobytes())
        tables = Tables(*(arrays[f"{place}/{side}/vectors"] for side in ("users", "items")))
    catalogue, titles = Catalogue(labels["users"], labels["items"]), labels["titles"]
    top, rows = catalogue.length(top), catalogue.rows("user", users)
    train, *held_out = (stored_matrix(arrays, part, len(tables.items))[rows] for part in PARTS)
    seen = sparse.csr_array(train.shape, dtype=bool) if allow_seen else sum(held_out, train)
    search = Search(with_offsets(tables, arrays.get("offsets")))
    scores, items = search.best(rows, train, seen, top, catalogue.allowed(only, block))
    return [
        {"user": users[owner], "rank": int(rank) + 1, "item": labels["items"][item]}
        | ({} if titles is None else {"title": titles[item]})
        | {"score": float(scores[owner, rank])}
        for (owner, rank), item in np.ndenumerate(items)
        if item >= 0
    ]

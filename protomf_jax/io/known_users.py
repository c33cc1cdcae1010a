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
from ..evaluation.lists import MANY_LISTS, Request
from ..models.fitted import Tables
from ..names import MANIFEST
from ..serving.catalogue import Catalogue
from . import run_files
from .requests import read_ids


def stored_lists(
    folder: Path, users: Sequence[str], *, top: int, only: Any, block: Any, allow_seen: bool
) -> list[dict[str, Any]] | None:
    """The rows of `Recommender.recommend`, or None if the folder holds no such vectors."""
    if not (folder / MANIFEST).is_file():
        return None
    with run_files.damage_named(folder / MANIFEST):
        manifest = run_files.read_manifest(folder)
        # Earlier releases stored the vectors that evaluation sees.
        if manifest["version"] < run_files.VERSION or manifest["vectors"] != "known":
            return None
        arrays = run_files.read_arrays(folder, manifest)
        labels = json.loads(arrays["labels"].tobytes())
        tables = Tables(*(arrays[f"known/{side}/vectors"] for side in ("users", "items")))
    offsets, has_rules = arrays.get("other_offsets/known"), only or block or allow_seen or top != 10
    if "offsets" in arrays and (offsets is None or has_rules or len(users) >= MANY_LISTS):
        return None
    catalogue = Catalogue(labels["users"], labels["items"], labels["titles"])
    top, rows = catalogue.length(top), catalogue.rows("user", users)
    train, *held_out = (run_files.stored_matrix(arrays, n, len(tables.items))[rows] for n in PARTS)
    seen = sum(held_out, train)
    if left_out := run_files.stored_left_out(arrays, labels):
        seen += left_out.among(users, labels["items"])
    seen = sparse.csr_array(train.shape, dtype=bool) if allow_seen else seen
    allowed = catalogue.allowed(read_ids(only, "only"), read_ids(block, "block"))
    lists = Request(tables, rows, train, seen, top, allowed).lists(offsets)
    columns = catalogue.listed("user", np.array(users, object), *lists)
    places = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, place, strict=True)) for place in places]

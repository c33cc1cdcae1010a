"""Saved query methods: one safetensors file. docs/guide/queries.md describes it."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..common.errors import InputError
from ..common.files import write_files
from ..queries.methods import KINDS, QueryMethod
from ..repair.network import Network
from .embeddings.base import positions
from .repairs import opened, repair_from, repair_parts

FORMAT, VERSION = "consistency-query-method", 1
_NEEDS = {
    "basis": ("whitened", "ridge"),
    "by_item": ("rarity", "tuned"),
    "encoder": ("learned", "tuned"),
}


def method_bytes(method: QueryMethod, ids: Sequence[str] | None) -> bytes:
    arrays, about = repair_parts(method.repair)
    parts = {"basis": method.basis, "by_item": method.by_item}
    if method.encoder is not None:
        encoder = method.encoder._asdict() | {"basis": parts.pop("basis")}
        parts |= {f"encoder/{name}": array for name, array in encoder.items()}
    arrays |= {
        n: np.array(own, np.float32, order="C") for n, own in parts.items() if own is not None
    }
    if ids is not None and method.by_item is not None:
        if len(ids) != len(method.by_item):
            raise InputError(f"`ids` has {len(ids):,} entries for {len(method.by_item):,} items.")
        arrays["ids"] = np.frombuffer(json.dumps(list(map(str, ids))).encode(), np.uint8)
    about |= {"name": method.name, "settings": json.dumps(dict(method.settings))}
    return safetensors.numpy.save(arrays, about | {"format": FORMAT, "version": str(VERSION)})


def save_query_method(
    method: QueryMethod,
    path: str | Path,
    *,
    ids: Sequence[str] | None = None,
    overwrite: bool = False,
) -> None:
    """With the table's `ids`, it can later serve a table of other rows, in any order."""
    write_files(
        Path(path).parent, {Path(path).name: method_bytes(method, ids)}, overwrite=overwrite
    )


def load_query_method(path: str | Path, *, ids: Sequence[str] | None = None) -> QueryMethod:
    """`ids` are those of the table that it is to serve. Those that it never saw are new items."""
    with opened(path, "query method", FORMAT, VERSION) as (arrays, about):
        name, stored = about["name"], json.loads(about["settings"])
        settings = {n: float(stored[n]) for n in (*KINDS[name].ladders, *stored)}
        parts: dict[str, Any] = {n: arrays[n] for n in ("basis", "by_item") if name in _NEEDS[n]}
        if name in _NEEDS["encoder"]:
            parts["basis"], *layers = (arrays[f"encoder/{n}"] for n in ("basis", *Network._fields))
            parts["encoder"] = Network._make(layers)
        method = QueryMethod(name, settings, repair_from(arrays, about), **parts)
        if ids is None or method.by_item is None:
            return method
        if "ids" not in arrays:
            known = list(map(str, range(len(method.by_item))))
        else:
            known = json.loads(arrays["ids"].tobytes())
        row_of, ids = positions(known, path), list(map(str, ids))
        if 2 * (shared := len(row_of.keys() & ids)) < min(len(ids), len(known)):
            raise InputError(
                f"The table has only {shared:,} of the {len(known):,} ids in {path}, such as "
                f"{known[0]!r}. Give the whole table, with the same `ids` as then."
            )
        with_new = np.pad(method.by_item, ((0, 1), (0, 0)))
        return dataclasses.replace(method, by_item=with_new[[row_of.get(n, -1) for n in ids]])

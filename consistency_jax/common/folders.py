"""Which results may share a folder.

A result is replaced whole, and only by one of its kind. A folder with a model, which is a run or an
export, holds only results that were made from that model.
"""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from .claims import inputs
from .errors import InputError

_REPAIR = ".repair.safetensors"


class _Kind(NamedTuple):
    name: str
    marks: set[str]
    """Files that every result of this kind has."""
    extras: tuple[str, ...] = ()


_MODELS = (
    _Kind("a run", {"run.json"}),
    _Kind(
        "an export",
        {"user_vectors.npy", "item_vectors.npy"},
        (
            *("user_ids.txt", "item_ids.txt", "split.parquet", "validation_user_vectors.npy"),
            *("item_prototypes.npz", "new_users.npz"),
        ),
    ),
)
_QUERIES = _Kind(
    "queries",
    {"query_vectors.npy", "item_vectors.npy"},
    ("set_ids.txt", "item_ids.txt", "method.safetensors", "queries.html"),
)
# These only describe a model, so they go when it is replaced. Vectors may be in use, and never do.
_PAGES = (
    _Kind("a report", {"report.html"}),
    _Kind("a page of prototypes", {"prototypes.html"}),
    _Kind("an audit", {"audit.html"}, ("audit.csv", "audit.png")),
    _Kind("a frontier", {"frontier.csv"}, ("frontier-groups.csv", "frontier.png")),
    _Kind("a comparison", {"compare.html"}, ("compare.csv", "compare.tex")),
)


def repair_files(stem: str) -> tuple[str, ...]:
    """The table, the repair, the ids, and the matrix and offset for queries."""
    ids = f"{stem.removesuffix('_vectors')}_ids.txt"
    for_queries = f"{stem}.query-matrix.npy", f"{stem}.query-offset.npy"
    return f"{stem}.npy", stem + _REPAIR, ids, *for_queries


def outdated_by(folder: Path, names: Collection[str]) -> list[str]:
    """The files that must go when `names` are written. Refuses to mix two results."""
    real, written, read = folder.resolve(), set(names), inputs()
    present, kinds = {path.name for path in real.glob("*")}, [*_MODELS, _QUERIES, *_PAGES]
    for name in (name for name in present | written if name.endswith(_REPAIR)):
        files = repair_files(name.removesuffix(_REPAIR))
        kinds.append(_Kind("a repair", set(files[:2]), files[2:]))
    new = next((kind for kind in kinds if kind.marks <= written), None)
    if new is None and not read:
        return []  # A program may save one part of a result anew.
    earlier = [kind for kind in kinds if kind.marks <= present]
    model = next((kind for kind in _MODELS if kind is new or kind in earlier), None)
    is_new_model = new is not None and new is model
    is_foreign = new and read and real not in {*read, *(path.parent for path in read)}
    outdated = set(new.extras if new else ())
    for kind in (kind for kind in earlier if kind is not new):
        if is_new_model and new in earlier and kind in _PAGES:
            outdated |= {*kind.marks, *kind.extras}
        elif (
            is_new_model or (kind is model and is_foreign) or written & {*kind.marks, *kind.extras}
        ):
            raise InputError(
                f"{folder} holds {kind.name} ({', '.join(sorted(kind.marks))}), and writing "
                f"{', '.join(names)} there would mix two results. Choose another place."
            )
    # Ids may be the user's only copy, and any that stay would be read as the new table's.
    for name in (outdated & present) - (written if new in earlier else set()):
        if name.endswith("_ids.txt"):
            raise InputError(f"{folder / name} holds ids that may be your own. Move it first.")
    return sorted(name for name in (outdated & present) - written if real / name not in read)

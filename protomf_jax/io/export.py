"""A run's vectors, ids and split, in files that other tools read."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from consistency_jax.common.errors import InputError
from consistency_jax.common.files import write_files
from consistency_jax.io.embeddings.base import Embeddings, id_lines

from ..data.interactions import entry_rows
from ..data.splits import PARTS, Split
from ..models.fitted import VectorModel
from ..names import EXPORTED, NEW_USERS, PROTOTYPES, VALIDATION_USERS
from ..run import Run
from ..serving.explanations import Explainer
from ..serving.towers import TowerModel
from ..serving.vectors import all_vectors, validation_vectors
from .storage import load_run


def export_run(run: Run, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write `{user,item}_vectors.npy`, `{user,item}_ids.txt` and `split.parquet`.

    docs/reference/formats.md describes them, and the files that some models add.
    """
    model, split = run.model(), run.split
    ids = id_lines(split.user_ids, "user"), id_lines(split.item_ids, "item")
    users, items = all_vectors(model, split)
    contents = users, items, *ids, functools.partial(_write_split, split)
    files: dict[str, Any] = dict(zip(EXPORTED, contents, strict=True))
    if (earlier := validation_vectors(model, split, users)) is not None:
        files[VALIDATION_USERS] = earlier
    for name, arrays in {PROTOTYPES: _prototypes(run), NEW_USERS: _for_new_users(run)}.items():
        files |= {name: functools.partial(np.savez, **arrays)} if arrays else {}
    write_files(Path(folder), files, overwrite=overwrite)


def _prototypes(run: Run) -> dict[str, Any]:
    """`scipy.sparse.load_npz` reads the weights from these."""
    if getattr(run.params, "members", None) is None or run.given is not None:
        return {}
    terms, names = (explainer := Explainer(run)).terms, explainer.names
    parts = {name: getattr(terms.weights, name) for name in ("data", "indices", "indptr", "shape")}
    return parts | {"format": b"csr", "vectors": terms.basis, "names": names}


def _for_new_users(run: Run) -> dict[str, Any]:
    """What turns a history into a query, where that is averages and a linear map."""
    model = run.plain_model()
    if not isinstance(model, TowerModel) or run.own or not (arrays := model.linear_pooling()):
        return {}
    offsets, items = run.offsets_for("visitors"), model.item_vectors()
    return arrays | {
        "items": items[:, :-1],
        "bias": items[:, -1] + (0 if offsets is None else offsets),
    }


def run_embeddings(folder: Path, side: str) -> Embeddings:
    """A saved run's served vectors for `user` or `item`, as `consistency audit` asks for them."""
    run = load_run(folder)
    if not isinstance(run.model(), VectorModel):
        raise InputError(f"The {run.name} in {folder} only scores, so it has no table of vectors.")
    return Embeddings(run.vectors()[side == "item"], getattr(run.split, f"{side}_ids"))


def _write_split(split: Split, path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    pairs, parts, coded = split.known(), split.parts(), pa.DictionaryArray.from_arrays
    columns = {
        "user": coded(entry_rows(pairs), pa.array(split.user_ids)),
        "item": coded(pairs.indices, pa.array(split.item_ids)),
        "part": coded(parts, pa.array(PARTS)),
    }
    table = pa.table(columns).take(np.argsort(parts, kind="stable"))
    # Without Arrow's own schema, every reader sees plain text.
    parquet.write_table(table, path, store_schema=False)

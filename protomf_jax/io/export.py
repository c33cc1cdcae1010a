"""A run's vectors, ids and split, in files that other tools read."""

from pathlib import Path
from typing import Any

import numpy as np

from consistency_jax.common.errors import InputError
from consistency_jax.common.files import staged
from consistency_jax.io.embeddings.base import Embeddings, id_lines

from ..data.interactions import entry_rows
from ..data.splits import PARTS, Split
from ..models.fitted import VectorModel
from ..names import EXPORTED, NEW_USERS, PROTOTYPES, VALIDATION_USERS
from ..run import Run
from ..serving.explanations import Explainer
from ..serving.moments import AtMoment
from ..serving.towers import TowerModel
from ..serving.vectors import all_vectors, validation_vectors
from .storage import load_run


def export_run(run: Run, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write `{user,item}_vectors.npy`, `{user,item}_ids.txt` and `split.parquet`.

    docs/reference/formats.md describes them, and the files that some models add.
    """
    model, split = run.model(), run.split
    sides = {side: id_lines(getattr(split, f"{side}_ids"), side) for side in ("user", "item")}
    tables = all_vectors(model, split)
    earlier = validation_vectors(model, split, tables[0])
    if split.validation.nnz and (run.inclusion or isinstance(run.timed_model(), AtMoment)):
        earlier = tables[0][:0]  # The items' offsets or trend have seen that part.
    archives = {PROTOTYPES: _prototypes(run), NEW_USERS: _for_new_users(run)}
    archives = {name: arrays for name, arrays in archives.items() if arrays}
    names = [*EXPORTED, *[VALIDATION_USERS] * (earlier is not None), *archives]
    with staged(Path(folder), names, overwrite=overwrite) as scratch:
        for (side, ids), vectors in zip(sides.items(), tables, strict=True):
            np.save(scratch / f"{side}_vectors.npy", vectors)
            (scratch / f"{side}_ids.txt").write_bytes(ids)
        _write_split(split, scratch / "split.parquet")
        if earlier is not None:
            np.save(scratch / VALIDATION_USERS, earlier)
        for name, arrays in archives.items():
            np.savez(scratch / name, **arrays)


def _prototypes(run: Run) -> dict[str, Any]:
    """`scipy.sparse.load_npz` reads the weights from these."""
    if getattr(run.params, "members", None) is None or run.given is not None:
        return {}
    terms, names = (explainer := Explainer(run)).terms, explainer.names
    assert terms is not None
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
    import duckdb
    import pandas as pd

    matrices = [getattr(split, part) for part in PARTS]
    columns = {
        "user": ([entry_rows(matrix) for matrix in matrices], split.user_ids),
        "item": ([matrix.indices for matrix in matrices], split.item_ids),
        "part": ([np.full(m.nnz, number) for number, m in enumerate(matrices)], PARTS),
    }
    frame = pd.DataFrame(
        {
            name: pd.Categorical.from_codes(np.concatenate(codes), labels)
            for name, (codes, labels) in columns.items()
        }
    )
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false")
        as_text = ", ".join(f'"{name}"::VARCHAR AS "{name}"' for name in columns)
        database.from_df(frame).project(as_text).write_parquet(str(path.resolve()))

"""A run's vectors, ids and split, in files that other tools read."""

from pathlib import Path

import numpy as np

from consistency_jax.common.files import staged
from consistency_jax.io.embeddings.base import Embeddings, id_lines

from ..data.interactions import entry_rows
from ..data.splits import PARTS, Split
from ..names import EXPORTED
from ..run import Run
from .storage import load_run


def export_run(run: Run, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write `{user,item}_vectors.npy`, `{user,item}_ids.txt` and `split.parquet`."""
    sides = {side: id_lines(getattr(run.split, f"{side}_ids"), side) for side in ("user", "item")}
    with staged(Path(folder), EXPORTED, overwrite=overwrite) as scratch:
        for (side, ids), vectors in zip(sides.items(), run.vectors(), strict=True):
            np.save(scratch / f"{side}_vectors.npy", vectors)
            (scratch / f"{side}_ids.txt").write_bytes(ids)
        _write_split(run.split, scratch / "split.parquet")


def run_embeddings(folder: Path, side: str) -> Embeddings:
    """A saved run's served vectors for `user` or `item`, as `consistency audit` asks for them."""
    run = load_run(folder)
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

"""Train implicit's ALS, and write it in the layout that `protomf evaluate` reads."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from protomf_jax import load_dataset

from .references import als


def main(
    data: Path, out: Path = Path("runs/als"), factors: int = 128, l2: float = 60, alpha: float = 10
) -> None:
    """Only the split comes from this library; the files need NumPy and pandas alone."""
    split = load_dataset(data).split()
    vectors = als(split, factors=factors, l2=l2, alpha=alpha)
    ids = {"user": np.array(split.user_ids), "item": np.array(split.item_ids)}
    out.mkdir(parents=True)
    for side, table in zip(ids, vectors, strict=True):
        np.save(out / f"{side}_vectors.npy", table)
        np.savetxt(out / f"{side}_ids.txt", ids[side], "%s", encoding="utf-8")
    parts = []
    for part in ("train", "validation", "test"):
        users, items = getattr(split, part).nonzero()
        parts.append(
            pd.DataFrame({"user": ids["user"][users], "item": ids["item"][items], "part": part})
        )
    pd.concat(parts).to_parquet(out / "split.parquet", index=False)


if __name__ == "__main__":
    typer.run(main)

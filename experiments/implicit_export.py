"""Train implicit's ALS, and write it in the layout that `protomf evaluate` reads."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from scipy import sparse

from protomf_jax import Split, load_dataset


def implicit_als(
    split: Split, *, factors: int, l2: float, alpha: float, iterations: int = 12, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """User and item vectors from the training part. A confidence is `alpha` × the strength."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    confidences = sparse.csr_matrix(split.train, dtype=np.float32)
    if split.weights is not None:
        confidences.data = split.history("validation").strengths
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            factors, l2, alpha, iterations=iterations, random_state=seed
        )
        model.fit(confidences, show_progress=False)
    return model.user_factors, model.item_factors


def main(
    data: Path, out: Path = Path("runs/als"), factors: int = 128, l2: float = 60, alpha: float = 10
) -> None:
    """Only the split comes from this library; the files need NumPy and pandas alone."""
    split = load_dataset(data).split()
    vectors = implicit_als(split, factors=factors, l2=l2, alpha=alpha)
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

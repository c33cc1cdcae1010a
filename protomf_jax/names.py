"""The names of files and data sources. A command checks these before it imports JAX."""

from pathlib import Path

MANIFEST, CHECKPOINTS, REPORT = "run.json", "training-state", "report.html"
IDENTITY = "training.json"
SYNTHETIC, TFDS = "synthetic", "tfds:"
EXPORTED = ("user_vectors.npy", "item_vectors.npy", "user_ids.txt", "item_ids.txt", "split.parquet")
VALIDATION_USERS = "validation_user_vectors.npy"


def is_export(folder: Path) -> bool:
    """Whether it has some file of an export, and is no saved run."""
    return not (folder / MANIFEST).exists() and any((folder / name).exists() for name in EXPORTED)

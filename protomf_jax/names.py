"""The names of files, data sources and options. A command checks these before it imports JAX."""

from pathlib import Path

MANIFEST, CHECKPOINTS, REPORT = "run.json", "training-state", "report.html"
IDENTITY = "training.json"
SYNTHETIC, TFDS = "synthetic", "tfds:"
EXPORTED = ("user_vectors.npy", "item_vectors.npy", "user_ids.txt", "item_ids.txt", "split.parquet")
VALIDATION_USERS = "validation_user_vectors.npy"
PROTOTYPES, NEW_USERS = "item_prototypes.npz", "new_users.npz"
FILES = ("item_file", "user_file", "artist_file", "test_file", "validation_file")
READING: dict[str, type] = {
    **dict.fromkeys(("min_user", "min_item"), int),
    "min_rating": float,
    **dict.fromkeys(("skip_bad_rows", "count_repeats"), bool),
    **dict.fromkeys((*FILES, "split", "columns", "encoding", "time_format"), str),
    **dict.fromkeys(("group_by", "user_group_by", "item_file_id", "user_file_id"), str),
    **dict.fromkeys(("user_column", "item_column", "time_column", "rating_column"), str),
    **dict.fromkeys(("artist_column", "group_separator", "weight_column", "item_features"), str),
    **dict.fromkeys(("events", "nulls", "item_separator"), str),
}
"""The options of `load_dataset` that flags and grid files give."""


def is_export(folder: Path) -> bool:
    """Whether it has some file of an export, and is no saved run."""
    return not (folder / MANIFEST).exists() and any((folder / name).exists() for name in EXPORTED)

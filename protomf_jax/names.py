"""The names of files and data sources. A command checks these before it imports JAX."""

MANIFEST, CHECKPOINTS, REPORT = "run.json", "training-state", "report.html"
IDENTITY = "training.json"
SYNTHETIC, TFDS = "synthetic", "tfds:"
EXPORTED = ("user_vectors.npy", "item_vectors.npy", "user_ids.txt", "item_ids.txt", "split.parquet")

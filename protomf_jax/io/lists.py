"""Recommendations as a file."""

from pathlib import Path

import pandas as pd

from consistency_jax.io.files import staged

# A spreadsheet runs a cell that starts so, unless it is a plain number.
_FORMULA = r"^(?![-+]\d+\.?\d*$)([-=+@\t\r])"


def save_lists(frame: pd.DataFrame, path: Path, *, overwrite: bool) -> None:
    """Parquet keeps all text as it is. In CSV, an apostrophe guards what could be a formula."""
    with staged(path.parent, [path.name], overwrite=overwrite) as scratch:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(scratch / path.name, index=False)
            return
        guarded = {
            name: frame[name].astype(object).str.replace(_FORMULA, r"'\1", regex=True)
            for name in frame.columns.intersection(["user", "item", "title"])
        }
        separator = "\t" if path.suffix.lower() == ".tsv" else ","
        frame.assign(**guarded).to_csv(scratch / path.name, sep=separator, index=False)

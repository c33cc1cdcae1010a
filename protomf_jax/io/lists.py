"""Recommendations as a file."""

from pathlib import Path

import pandas as pd

from consistency_jax.common.files import staged

# A spreadsheet runs a cell that starts so, unless it is a plain number.
_FORMULA = r"^(?![-+]\d+\.?\d*$)([-=+@\t\r])"


def save_lists(frame: pd.DataFrame, path: Path, *, overwrite: bool) -> None:
    """Parquet keeps all text as it is."""
    with staged(path.parent, [path.name], overwrite=overwrite) as scratch:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(scratch / path.name, index=False)
            return
        separator = "\t" if path.suffix.lower() == ".tsv" else ","
        as_plain_text(frame).to_csv(scratch / path.name, sep=separator, index=False)


def as_plain_text(frame: pd.DataFrame) -> pd.DataFrame:
    """With an apostrophe before each id, title or group that could be a formula."""
    names = frame.columns.intersection(["user", "item", "title", "group", "model"])
    return frame.assign(
        **{n: frame[n].astype(object).str.replace(_FORMULA, r"'\1", regex=True) for n in names}
    )

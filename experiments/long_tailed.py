"""Write a synthetic log of any size: python -m experiments.long_tailed OUT."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from protomf_jax import synthetic_dataset

_COUNTRIES = np.array(["US", "GB", "BR", "NL", "PL"])


def main(
    out: Path, users: int = 15_258, items: int = 4_082_530, interactions: int = 30_000_000
) -> None:
    """By default of LFM-2b's shape. OUT is a .parquet file, or a folder in LFM-2b's layout."""
    dataset = synthetic_dataset(users=users, items=items, interactions=interactions)
    pairs = dataset.interactions.matrix.tocoo()
    log = pd.DataFrame({"user_id": pairs.row, "track_id": pairs.col}, dtype=np.int32)
    if out.suffix == ".parquet":
        log.to_parquet(out, index=False)
        return
    assert dataset.groups is not None
    cultures, tracks = dataset.groups.membership.indices, np.arange(items)
    artists = pd.Series(cultures).astype(str) + "-" + pd.Series(tracks // 50).astype(str)
    tables = {
        "listening-counts.tsv": log.assign(count=1),
        "tracks.tsv": pd.DataFrame(
            {"track_id": tracks, "artist_name": artists, "track_name": tracks}
        ),
        "artist_countries.tsv": pd.DataFrame(
            {"artist_name": artists, "country": _COUNTRIES[cultures]}
        ).drop_duplicates(),
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(out / name, sep="\t", index=False)


if __name__ == "__main__":
    typer.run(main)

"""Does the advice of `consistency queries` hold? python -m experiments.queries DATA.

The comparison gets no test sets. Its winners are then scored by `protomf_jax.evaluate`.
"""

from pathlib import Path

import jax
import numpy as np
import typer

import consistency_jax as cj
import protomf_jax as pm

from .records import RESULTS, Records
from .set_tables import recalls, sets_of, tables


def _row(table: np.ndarray, split: pm.Split) -> dict[str, object]:
    key, sets = jax.random.key(0), sets_of(split)
    found, plain = cj.compare_queries(key, table, sets), recalls(table, split)
    name, printed = found.best_query, found.rows.set_index("method")
    query = cj.query_method(key, table, sets, name, **found.settings[name])  # type: ignore[arg-type]
    row: dict[str, object] = {"origin": found.origin, "mean": plain.mean()}
    for label, method in (("best", found.advised), ("query", query)):
        vectors = method.query_vectors(table, sets), np.asarray(method.item_vectors(table))
        gains = pm.evaluate(*vectors, split).by_user["full_recall@20"] - plain
        row |= {label: method.name, f"{label}_printed": printed["gain"][method.name]}
        row[f"{label}_printed_stderr"] = printed["gain_stderr"][method.name]
        row[f"{label}_gain"] = gains.mean()
        row[f"{label}_stderr"] = gains.std(ddof=1) / len(gains) ** 0.5
    return row


def main(data: Path, out: Path = RESULTS / "queries.csv") -> None:
    """Add the tables that OUT lacks."""
    records = Records(out)
    for name, table, split in tables(data, skipped={row["table"] for row in records.rows}):
        print(records.add({"table": name} | _row(table, split)), flush=True)


if __name__ == "__main__":
    typer.run(main)

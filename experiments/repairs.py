"""The default repair on real tables: python -m experiments.repairs DATA."""

from pathlib import Path

import jax
import numpy as np
import typer

import consistency_jax as cj
import protomf_jax as pm

from .records import RESULTS, Records
from .set_tables import recalls, sets_of, tables


def _row(name: str, table: np.ndarray, split: pm.Split) -> dict[str, object]:
    # The default leaves a table of unknown origin as it is. This shows why.
    keep = 1 if name.endswith("BPR") else None
    found = cj.find_repair(jax.random.key(0), table, sets=sets_of(split), keep=keep)
    row: dict[str, object] = {"table": name, "recipe": found.recipe}
    row |= {"printed": found.gain, "printed_stderr": found.gain_stderr}
    repaired = np.asarray(found.repair(table))
    for when, own in (("before", table), ("after", repaired)):
        estimate = cj.consistency(jax.random.key(1), own, np.array([5, 20]), trials=4000)
        row |= dict(zip((f"k5_{when}", f"k20_{when}"), estimate.value.tolist(), strict=True))
    row["k_stderr"] = float(estimate.stderr.max())
    old, new = (recalls(own, split) for own in (table, repaired))
    stderr = (new - old).std(ddof=1) / len(old) ** 0.5
    return row | {"use_before": old.mean(), "use_after": new.mean(), "use_stderr": stderr}


def main(data: Path, out: Path = RESULTS / "repairs.csv") -> None:
    """Add the tables that OUT lacks."""
    records = Records(out)
    for name, table, split in tables(data, skipped={row["table"] for row in records.rows}):
        print(records.add(_row(name, table, split)), flush=True)


if __name__ == "__main__":
    typer.run(main)

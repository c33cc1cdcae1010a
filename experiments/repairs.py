"""The default repair on real tables: python -m experiments.repairs DATA [--words FILE]."""

from pathlib import Path

import jax
import numpy as np
import typer

import consistency_jax as cj
import protomf_jax as pm

from .records import RESULTS, Records
from .set_tables import recalls, sets_of, tables

_WORD_TABLE = "embeddings.word_embeddings.weight"


def _row(name: str, table: np.ndarray, split: pm.Split | None) -> dict[str, object]:
    sets = None if split is None else sets_of(split)
    # The default leaves a table of unknown origin as it is. This shows why.
    keep = 1 if name.endswith("BPR") else None
    found = cj.find_repair(jax.random.key(0), table, sets=sets, keep=keep)
    row: dict[str, object] = {"table": name, "recipe": found.recipe}
    row |= {"printed": found.gain, "printed_stderr": found.gain_stderr}
    repaired = np.asarray(found.repair(table))
    for when, own in (("before", table), ("after", repaired)):
        estimate = cj.consistency(jax.random.key(1), own, np.array([5, 20]), trials=4000)
        row |= dict(zip((f"k5_{when}", f"k20_{when}"), estimate.value.tolist(), strict=True))
    row["k_stderr"] = float(estimate.stderr.max())
    if split is None:
        before, after, stderr = found.figures.iloc[-1][["before", "after", "after_stderr"]]
    else:
        old, new = (recalls(own, split) for own in (table, repaired))
        before, after, stderr = old.mean(), new.mean(), (new - old).std(ddof=1) / len(old) ** 0.5
    return row | {"use_before": before, "use_after": after, "use_stderr": stderr}


def main(data: Path, words: Path | None = None, out: Path = RESULTS / "repairs.csv") -> None:
    """WORDS is model.safetensors of sentence-transformers/all-MiniLM-L6-v2."""
    records = Records(out)
    for name, table, split in tables(data, skipped={row["table"] for row in records.rows}):
        print(records.add(_row(name, table, split)), flush=True)
    if words and not records.find(table="MiniLM words"):
        print(records.add(_row("MiniLM words", cj.load_table(words, column=_WORD_TABLE), None)))


if __name__ == "__main__":
    typer.run(main)

"""Results as CSV files that a script adds to as it goes, so that it can resume."""

from pathlib import Path
from typing import Any

import pandas as pd

RESULTS = Path(__file__).parent / "results"


class Records:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = pd.read_csv(path).to_dict("records") if path.exists() else []

    def find(self, **keys: Any) -> dict[str, Any] | None:
        return next((r for r in self.rows if all(r.get(n) == v for n, v in keys.items())), None)

    def add(self, row: dict[str, Any]) -> dict[str, Any]:
        self.rows.append(row)
        write_table(self.path, self.frame())
        return row

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(index=False, float_format="%.6g"))


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)

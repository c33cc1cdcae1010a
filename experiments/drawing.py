"""What the figure scripts share."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def panels(rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, np.ndarray]:
    """A grid of panels, each of `size` in inches."""
    figure = Figure(figsize=(columns * size[0], rows * size[1]), dpi=110, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}")
    figure.savefig(partial)
    partial.replace(path)
    print(f"Wrote {path}")

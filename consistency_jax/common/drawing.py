"""What all charts share. Matplotlib is imported only once something is drawn."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from rich.cells import cell_len

from .grids import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

Place: TypeAlias = "Axes | Figure | None"
"""Where to draw: on given axes, on an empty figure, or on a figure of the chart's own."""

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#8A949D"
# At this many inches, text is still legible when a phone shrinks the chart to its width.
_WIDTH, _HEIGHT_OF_ROW = 4.8, 0.24
# In ems: the rest of the width is left to the plot.
_WIDEST_LABEL = 14


def canvas(on: Place, height: float = 3.2, *, rows: int = 0) -> tuple["Figure", "Axes"]:
    """Given axes keep their size. Otherwise each of the `rows` adds to the `height` in inches."""
    from matplotlib.figure import Figure

    on = Figure(layout="constrained") if on is None else on
    if isinstance(on, Figure):
        on.set_size_inches(_WIDTH, height + _HEIGHT_OF_ROW * rows)
        on = on.subplots()
    on.grid(alpha=0.3)
    on.set_axisbelow(True)
    on.spines[["top", "right"]].set_visible(False)
    figure: Any = on.figure
    return figure, on


def label(name: str) -> str:
    """Shortened by a guess at its drawn width, since a browser may use other fonts."""

    def ems(text: str) -> float:
        return sum(
            1 if c in "MWmw@…" else 0.72 if c.isupper() else 0.56 * cell_len(c) for c in text
        )

    ever_shorter = (shortened(name, most) for most in range(2 * _WIDEST_LABEL, 0, -1))
    return next(text for text in ever_shorter if ems(text) <= _WIDEST_LABEL)


def as_written(*texts: str) -> dict[str, Any]:
    """Options for a user's text: no mathematics, and installed fonts that have its letters."""
    from matplotlib import rcParams

    letters = frozenset(char for text in texts for char in text if not char.isascii())
    return {"parse_math": False, "fontfamily": [*rcParams["font.family"], *_fonts_for(letters)]}


def name_rows(axes: "Axes", names: Sequence[str]) -> np.ndarray:
    """Label one row for each name, from the top, and return their places."""
    places, labels = np.arange(len(names)), [label(name) for name in names]
    axes.set_yticks(places, labels, **as_written(*labels))
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    return places


def dots(axes: "Axes", places: Any, values: Any, margins: Any, **style: Any) -> None:
    """A dot in its interval on each row. An unknown margin draws no line."""
    reach = np.nan_to_num(np.asarray(margins, float))
    style.setdefault("color", BLUE)
    axes.errorbar(values, places, xerr=reach, fmt="o", markersize=5, **style)


def dot_chart(names: Any, values: Any, margins: Any, text: str, on: Place = None) -> "Figure":
    """A named row for each value, above an axis that `text` describes."""
    figure, axes = canvas(on, 1.2, rows=len(names))
    dots(axes, name_rows(axes, list(names)), values, margins)
    axes.set_xlabel(text, **as_written(text))
    return figure


def in_percent(axis: "Axis") -> None:
    """Few ticks, with the digits that tell them apart, and no minus before a zero."""
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda share, _: f"{round(100 * share, 9):zg}%".replace("-", "−"))


@functools.cache
def _fonts_for(letters: frozenset[str]) -> list[str]:
    from matplotlib import font_manager

    def lacking(path: str, wanted: frozenset[str]) -> frozenset[str]:
        font = font_manager.get_font(path)
        return frozenset(char for char in wanted if not font.get_char_index(ord(char)))

    fonts: list[str] = []
    missing = lacking(font_manager.findfont(font_manager.FontProperties()), letters)
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        # The font of last resort has a box for every letter.
        is_plain = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        if missing and is_plain and (rest := lacking(font.fname, missing)) != missing:
            fonts, missing = [*fonts, font.name], rest
    return fonts

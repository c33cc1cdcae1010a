"""The forms of a result. Each package registers its own with `view`, `frame` and `chart`."""

import functools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from . import grids
from .errors import InputError
from .grids import Grid
from .outlines import leaves, outline
from .page import render_view

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .drawing import Place

WIDTH, HEIGHT = 100, 40
"""The screen that a `repr` fits, in characters."""
# A notebook stores what it shows, hidden or not.
_MOST_ROWS_IN_HTML = 300


class View(NamedTuple):
    findings: Sequence[str]
    tables: Sequence[Grid] = ()
    notes: Sequence[str] = ()


@functools.singledispatch
def view(result: Any) -> View | None:
    """The result in words and tables. None leaves it to an outline of its parts."""
    return None


@functools.singledispatch
def frame(result: Any) -> pd.DataFrame:
    """By default, one row of a result's figures; or, if it holds arrays, one row for each part."""
    found = dict(leaves(result))
    if all(np.isscalar(own) or getattr(own, "shape", None) == () for own in found.values()):
        return pd.DataFrame([{name: np.asarray(own).item() for name, own in found.items()}])
    return pd.DataFrame({"part": list(found), "holds": [outline(own) for own in found.values()]})


@functools.singledispatch
def chart(result: Any, on: "Place" = None) -> "Figure":
    raise NotImplementedError(f"No chart is registered for {type(result).__name__}.")


def as_text(result: Any) -> str:
    if (found := _readable(result)) is None:
        return _outlined(result)
    first, *findings = found.findings
    lines = _wrapped([f"{type(result).__name__}: {first}", *findings])
    for table in map(_led, found.tables):
        lines += ["", *grids.as_text(shown := table.filled().folded(), WIDTH)]
        if hidden := len(table.rows) - len(shown.rows):
            lines.append(f"… and {hidden:,} more rows")
    notes = _wrapped(found.notes)
    if len(lines) + len(notes) > HEIGHT:
        lines = [*lines[: HEIGHT - len(notes) - 1], "…"]
    return "\n".join([*lines, *notes])


def as_html(result: Any) -> str:
    name = type(result).__name__
    if (found := _readable(result)) is None:
        return render_view(name, outline=_outlined(result))
    tables = [_led(table) for table in found.tables]
    return render_view(name, **found._replace(tables=tables)._asdict(), most=_MOST_ROWS_IN_HTML)


def as_frame(result: Any) -> pd.DataFrame:
    return frame(_concrete(result)).copy()


def as_plot(result: Any, ax: "Axes | None") -> "Axes":
    _concrete(result)
    if ax is not None:
        chart(result, ax)
        return ax
    from matplotlib import pyplot

    figure = pyplot.figure(layout="constrained")
    try:
        return chart(result, figure).axes[0]
    except Exception:
        pyplot.close(figure)
        raise


def as_latex(result: Any) -> str:
    found = view(_concrete(result))
    assert found is not None
    return grids.as_latex([table.filled() for table in found.tables], found.notes) + "\n"


def index_columns(shape: Sequence[int], name: str) -> dict[str, np.ndarray]:
    """Each entry's place in an array, as one flat column for each axis."""
    names = [name] if len(shape) == 1 else [f"{name}_{axis}" for axis in range(len(shape))]
    return {own: places.ravel() for own, places in zip(names, np.indices(shape), strict=True)}


def _concrete(result: Any) -> Any:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(result)):
        raise InputError(
            f"This {type(result).__name__} is being traced, so it has no values yet. Return it "
            "from the transformed function first."
        )
    return result


def _readable(result: Any) -> View | None:
    # A pytree may hold anything: tracers, a batch of tables, shapes, or the axes of a `vmap`.
    # Debuggers and JAX's error messages print those too, so a `repr` must not fail on them.
    try:
        with jax.core.eval_context():
            return view(_concrete(result))
    except Exception:
        return None


def _led(table: Grid) -> Grid:
    leading = range(len(table.rows))[: grids.MOST_ROWS] if table.leading is None else table.leading
    return Grid(table.header, table.rows, table.labels, leading=leading)


def _outlined(result: Any) -> str:
    # Lines break between parts, never inside one.
    text = outline(result).replace(" ", "\xa0").replace(",\xa0", ", ")
    lines = textwrap.wrap(text, WIDTH, subsequent_indent="    ", max_lines=HEIGHT, placeholder=" …")
    return "\n".join(lines).replace("\xa0", " ")


def _wrapped(sentences: Sequence[str]) -> list[str]:
    lines = []
    for sentence in map(grids.one_line, sentences):
        room = next(
            room
            for room in range(WIDTH, 0, -10)
            if all(grids.width(line) <= WIDTH for line in textwrap.wrap(sentence, room))
        )
        lines += textwrap.wrap(sentence, room)
    return lines

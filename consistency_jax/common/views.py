"""A result's one description, which the terminal, pages, notebooks and LaTeX all draw."""

import functools
import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from rich.console import Console

from . import page, typesetting
from .cli.terminal import show_view
from .errors import InputError
from .grids import Grid, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH, HEIGHT = 100, 40
"""The screen that a `repr` fits, in characters."""


class Section(NamedTuple):
    title: str = ""
    text: str = ""
    """How to read the table."""
    table: Grid | None = None
    charts: Sequence[Callable[..., "Figure"]] = ()
    """Each takes where to draw. A page shows them all, and `plot` a view's first."""


class View(NamedTuple):
    findings: Sequence[str]
    sections: Sequence[Section] = ()
    notes: Sequence[str] = ()
    frame: Callable[[], pd.DataFrame] | None = None
    """Makes a new data frame. By default it holds the result's fields."""


@functools.singledispatch
def view(result: Any, **details: Any) -> View:
    """Each package's `report` registers its results. Any other shows the shapes of its parts."""
    return _shapes(result)


def as_text(result: Any) -> str:
    text = io.StringIO()
    plain: dict[str, Any] = {"force_jupyter": False, "color_system": None, "emoji": False}
    show_view(_named_view(result), console=Console(file=text, width=WIDTH, markup=False, **plain))
    lines = [line.rstrip() for line in text.getvalue().rstrip().splitlines()]
    return "\n".join(lines if len(lines) <= HEIGHT else [*lines[: HEIGHT - 1], "…"])


def as_html(result: Any) -> str:
    return page.fragment(_named_view(result))


def as_frame(result: Any) -> pd.DataFrame:
    if frame := view(_concrete(result)).frame:
        return frame()
    parts = _parts(result)
    if all(np.isscalar(part) or getattr(part, "shape", None) == () for part in parts.values()):
        return pd.DataFrame([{name: np.asarray(part).item() for name, part in parts.items()}])
    return pd.DataFrame({"part": list(parts), "holds": map(_shape, parts.values())})


def as_plot(result: Any, ax: "Axes | None") -> "Axes":
    charts = [chart for section in view(_concrete(result)).sections for chart in section.charts]
    if not charts:
        raise InputError(f"This {type(result).__name__} has no figures to plot.")
    if ax is None:
        from matplotlib import pyplot

        return charts[0](pyplot.figure(layout="constrained")).axes[0]
    charts[0](ax)
    return ax


def as_latex(result: Any, label: str | None) -> str:
    label = label or f"tab:{type(result).__name__.lower()}"
    return typesetting.latex(view(_concrete(result)), label)


def _concrete(result: Any) -> Any:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(result)):
        raise InputError(
            f"This {type(result).__name__} is being traced, so it has no values yet. Return it "
            "from the transformed function first."
        )
    return result


def _named_view(result: Any) -> View:
    # A pytree may hold anything: tracers, a batch of tables, shapes, or the axes of a `vmap`.
    # Debuggers and JAX's error messages print those too, so a `repr` must not fail on them.
    try:
        with jax.core.eval_context():
            shown = view(_concrete(result))
    except Exception:
        shown = _shapes(result)
    first, *others = shown.findings
    return shown._replace(findings=[f"{type(result).__name__}: {first}", *others])


def _shapes(result: Any) -> View:
    rows = [(name, _shape(part)) for name, part in _parts(result).items()]
    table = Grid(("Part", "Holds"), rows, 2, range(HEIGHT))
    return View([f"{len(rows):,} parts."], [Section(table=table)])


def _parts(result: Any) -> dict[str, Any]:
    fields = result._asdict() if hasattr(result, "_asdict") else vars(result)
    fields = {name: field for name, field in fields.items() if not name.startswith("_")}
    leaves = jax.tree.leaves_with_path(fields, is_leaf=lambda part: type(part) is tuple)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _shape(part: Any) -> str:
    is_traced = isinstance(part, jax.core.Tracer)
    has_value = isinstance(part, jax.Array) and not (is_traced or part.is_deleted())
    if np.isscalar(part) or (has_value and not part.shape):
        return shortened(str(part))
    if not hasattr(part, "shape"):
        return type(part).__name__
    return f"{'traced ' * is_traced}{getattr(part, 'dtype', '')}{list(part.shape)}"

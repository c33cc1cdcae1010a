"""What every result can do: print briefly, show in a notebook, and become a frame or a plot.

A result's class only inherits from here. Its package's `report/views.py` says how it looks, and
is imported on first use, so the numerical core loads neither pandas nor Matplotlib.
"""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_Class = TypeVar("_Class", bound=type)


class Result:
    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # `dataclass` writes a `__repr__` unless the class itself holds one.
        if "__repr__" not in vars(cls):
            cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return _views(self).as_text(self)

    def _repr_html_(self) -> str:
        return _views(self).as_html(self)

    def to_frame(self) -> "pd.DataFrame":
        """The result as a new data frame."""
        return _views(self).as_frame(self)


class PlottedResult(Result):
    __slots__ = ()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw on `ax`, or on a new figure, and return the axes."""
        return _views(self).as_plot(self, ax)


class TypesetResult(PlottedResult):
    __slots__ = ()

    def to_latex(self, label: str | None = None) -> str:
        """Its tables with all their rows, as LaTeX that needs no package.

        The first has the `label`, such as `tab:comparison`, and later ones add `-2`, `-3`, ….
        """
        return _views(self).as_latex(self, label)


def acts_as(kind: type[Result]) -> Callable[[_Class], _Class]:
    """Gives the methods of `kind` to a named tuple, which cannot inherit them."""

    def extended(cls: _Class) -> _Class:
        for name in ("__repr__", "_repr_html_", "to_frame", "plot", "to_latex"):
            if hasattr(kind, name):
                setattr(cls, name, getattr(kind, name))
        return cls

    return extended


def _views(result: object) -> Any:
    packages = {base.__module__.partition(".")[0] for base in type(result).__mro__}
    for package in packages & {"consistency_jax", "protomf_jax"}:
        importlib.import_module(f"{package}.report.views")
    return importlib.import_module("consistency_jax.common.views")

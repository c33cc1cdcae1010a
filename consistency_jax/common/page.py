"""A view as HTML: a page, or a notebook's output. All text is escaped."""

import base64
import functools
import io
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2
    from matplotlib.figure import Figure

    from .views import View


def render(title: str, view: "View") -> bytes:
    """A page that needs no network."""
    page = _templates().get_template("page.html").render(title=title, view=view)
    return page.encode(errors="replace")


def fragment(view: "View") -> str:
    """Without charts. It takes its style from the notebook around it."""
    return _templates().get_template("view.html").render(view=view)


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    templates.filters["embedded"] = _embedded
    return templates


def _embedded(figure: "Figure") -> str:
    """The browser draws the text, so that any script shows."""
    import matplotlib as mpl

    drawn = io.BytesIO()
    with (
        mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "page"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(drawn, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"

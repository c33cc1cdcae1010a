"""Plain text, tables and figures as HTML: a page, or a notebook's output. All text is escaped."""

import base64
import dataclasses
import functools
import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .grids import Grid
from .margins import MEANING

if TYPE_CHECKING:
    import jinja2
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True)
class Card:
    title: str
    remark: str
    lines: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    text: str
    figures: Sequence["Figure"] = ()
    table: Grid | None = None
    cards: Sequence[Card] = ()
    more_cards: Sequence[Card] = ()
    """Folded away."""
    more: Sequence[Grid] = ()
    """Further tables."""


def render(
    title: str, findings: Sequence[str], sections: Sequence[Section], key: str = MEANING
) -> bytes:
    """The findings lead. `key`, beneath them, says what ± means."""
    template = _templates().get_template("page.html")
    page = template.render(title=title, findings=findings, sections=sections, key=key)
    return page.encode(errors="replace")


def render_view(title: str, **parts: Any) -> str:
    """A fragment that takes its style from the notebook around it."""
    return _templates().get_template("view.html").render(title=title, **parts)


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

"""A page of plain text, tables and figures as one HTML file. All text is escaped."""

import base64
import dataclasses
import io
import warnings
from collections.abc import Sequence

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many columns hold text. The others hold figures."""
    summary: str | None = None
    """If given, the table is folded under this line."""


@dataclasses.dataclass(frozen=True)
class Card:
    title: str
    remark: str
    lines: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    text: str
    figures: Sequence[Figure] = ()
    table: Grid | None = None
    cards: Sequence[Card] = ()
    more_cards: Sequence[Card] = ()
    """Folded away."""


def render(title: str, findings: Sequence[str], sections: Sequence[Section]) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    templates.filters["embedded"] = _embedded
    page = templates.get_template("page.html").render(
        title=title, findings=findings, sections=sections
    )
    return page.encode(errors="replace")


def _embedded(figure: Figure) -> str:
    """The browser draws the text, so that any script shows."""
    drawn = io.BytesIO()
    with (
        mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "page"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(drawn, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"

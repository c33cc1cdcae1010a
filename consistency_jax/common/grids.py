"""Tables of text for people, and their forms in plain text, Markdown and LaTeX."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from .margins import UNKNOWN

MOST_ROWS = 12
"""A longer table is folded: with a finding and a second table, this many fill a screen."""
_LONGEST_CELL, _LONGEST_LIST = 32, 140
_FIGURES_ON_A_PHONE = 36
_NUMBER = re.compile(r"\[?[-+]?\d[-+\d.,%± ]*\]?")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "÷": r"$\div$",
    **{char: "\\" + char for char in "&%$#_{}"},
}


@dataclasses.dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many columns hold text. The others hold figures."""
    summary: str | None = None
    """If given, a page hides the whole table under this line."""
    leading: Sequence[int] | None = None
    """The rows that matter most, which are all that a reader sees at first."""

    @property
    def is_wide(self) -> bool:
        """Whether its figures leave no room for names on a phone."""
        columns = list(zip(self.header, *self.rows, strict=True))[self.labels :]
        widths = [max(map(len, (*name.split(), *cells)), default=0) for name, *cells in columns]
        return sum(widths) + len(widths) > _FIGURES_ON_A_PHONE

    def folded(self) -> "Grid":
        places = range(len(self.rows)) if self.leading is None else sorted(self.leading)
        return Grid(self.header, [self.rows[place] for place in places], self.labels)

    def filled(self) -> "Grid":
        """Without the columns that hold nothing."""
        kept = [
            place
            for place in range(len(self.header))
            if not self.rows or any(row[place] not in ("", UNKNOWN) for row in self.rows)
        ]
        header, *rows = ([row[place] for place in kept] for row in (self.header, *self.rows))
        labels = sum(place < self.labels for place in kept)
        return dataclasses.replace(self, header=header, rows=rows, labels=labels)


def first_rows(*orders: Iterable[int], most: int = MOST_ROWS) -> list[int]:
    """Distinct rows, taken from the head of each order in turn."""
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*orders))
    return [place for place in dict.fromkeys(in_turn) if place is not None][:most]


def spread_rows(count: int) -> list[int]:
    """The first and the last row, and evenly spaced ones between them."""
    return sorted({round(n * (count - 1) / (MOST_ROWS - 1)) for n in range(MOST_ROWS) if count})


def one_line(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def width(text: str) -> int:
    """In the cells of a terminal, of which an ideograph takes two."""
    is_wide = (unicodedata.east_asian_width(c) in "WF" for c in text if not _is_mark(c))
    return sum(1 + wide for wide in is_wide)


def shortened(text: str, most: int) -> str:
    """It loses its middle, since long names often differ only at their ends."""
    if width(text := one_line(text)) <= most:
        return text
    head, tail = text[:most], text[-most:]
    while width(tail) > most // 3:
        tail = tail[1:]
    while width(head) > most - 1 - width(tail):
        head = head[:-1]
    return f"{head}…{tail}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """At most `most` names, and fewer if they are long."""
    shown = [shortened(name, 2 * _LONGEST_CELL) for name in names[:most]]
    while width(", ".join(shown)) > _LONGEST_LIST:
        shown.pop()
    return ", ".join(shown) + f" and {len(names) - len(shown):,} more" * (len(names) > len(shown))


def as_text(grid: Grid, most_width: int) -> list[str]:
    """Aligned lines. The last columns give way to an ellipsis if they do not fit."""
    cells = [[shortened(cell, _LONGEST_CELL) for cell in row] for row in (grid.header, *grid.rows)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    fitting = sum(end <= most_width for end in itertools.accumulate(w + 2 for w in widths))

    def padded(place: int, cell: str) -> str:
        room = " " * (widths[place] - width(cell))
        return cell + room if place < grid.labels else room + cell

    cut = " …" * (fitting < len(widths))
    lines = ("  ".join(itertools.starmap(padded, enumerate(row[:fitting]))) for row in cells)
    return [(line + cut).rstrip() for line in lines]


def as_markdown(grids: Sequence[Grid], notes: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", one_line(text))

    def written(grid: Grid) -> str:
        labels = grid.labels
        rule = ["---"] * labels + ["---:"] * (len(grid.header) - labels)
        body = [[*map(escaped, row[:labels]), *row[labels:]] for row in grid.rows]
        lines = map(escaped, grid.header), rule, *body
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    return "\n\n".join([*map(written, grids), *map(escaped, notes)])


def as_latex(grids: Sequence[Grid], notes: Sequence[str]) -> str:
    """One `table`, with the notes as its caption. It needs no package."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in one_line(text))

    def figure(cell: str) -> str:
        if not _NUMBER.fullmatch(cell):
            return escaped(cell)
        return "$" + re.sub(r",(?=\d)", "{,}", cell).replace("±", r"\pm").replace("%", r"\%") + "$"

    def written(grid: Grid) -> str:
        labels = grid.labels
        body = [[*map(escaped, row[:labels]), *map(figure, row[labels:])] for row in grid.rows]
        top, *lines = (" & ".join(row) + r" \\" for row in (map(escaped, grid.header), *body))
        begin = rf"\begin{{tabular}}{{{'l' * labels}{'r' * (len(grid.header) - labels)}}}"
        return "\n".join([begin, r"\hline", top, r"\hline", *lines, r"\hline", r"\end{tabular}"])

    body = "\n\\par\\medskip\n".join(map(written, grids))
    caption = rf"\caption{{{escaped(' '.join(notes))}}}"
    return "\n".join([r"\begin{table}", caption, body, r"\end{table}"])


def _is_mark(char: str) -> bool:
    return unicodedata.category(char) in ("Mn", "Me")

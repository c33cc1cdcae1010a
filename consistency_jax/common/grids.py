"""Tables of text for people, and how they fold to fit a screen or a page."""

import dataclasses
import itertools
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from .margins import UNKNOWN

MOST_ROWS = 12
"""A longer table is folded: with a finding and a second table, this many fill a screen."""
HEADER_WIDTH = 10
"""A longer heading wraps."""
_NAME_WIDTH, _LONGEST_NAME, _LONGEST_LIST = 20, 60, 140


class Best(str):
    """A cell that is set in bold."""

    is_best = True


@dataclasses.dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many columns hold text. The others hold figures."""
    leading: Iterable[int] = range(MOST_ROWS)
    """The rows that matter most, which are all that a reader sees at first."""

    def folded(self) -> "Grid":
        leading = set(self.leading)
        rows = [row for place, row in enumerate(self.rows) if place in leading]
        return dataclasses.replace(self, rows=rows)

    def abridged(self) -> "Grid":
        rows = [[shortened(cell) for cell in row] for row in self.rows]
        return dataclasses.replace(self, rows=rows)

    def widths(self, name_width: float = _NAME_WIDTH) -> list[int]:
        """The characters that each column needs. Names wrap beyond `name_width`."""
        widths = []
        for place, (name, *cells) in enumerate(zip(self.header, *self.rows, strict=True)):
            lines = textwrap.wrap(name, HEADER_WIDTH, break_long_words=False)
            width = max(map(cell_len, (*lines, *cells)), default=0)
            widths.append(int(min(width, name_width)) if place < self.labels else width)
        return widths

    def pieces(self, width: int, name_width: float = _NAME_WIDTH) -> list["Grid"]:
        """Without empty columns, and cut to `width` characters. Each piece repeats the names."""
        places, needs = range(len(self.header)), [needed + 2 for needed in self.widths(name_width)]
        filled = [n for n in places if any(row[n] not in ("", UNKNOWN) for row in self.rows)]
        names = [place for place in filled if place < max(self.labels, 1)]
        pieces = [names] if filled else []
        for place in filled[len(names) :]:
            if pieces[-1] != names and sum(needs[n] for n in (*pieces[-1], place)) - 2 > width:
                pieces.append(names)
            pieces[-1] = [*pieces[-1], place]
        return list(map(self._columns, pieces))

    def _columns(self, places: Sequence[int]) -> "Grid":
        header, *rows = ([row[place] for place in places] for row in (self.header, *self.rows))
        return Grid(header, rows, sum(place < self.labels for place in places), self.leading)


def first_rows(*orders: Iterable[int], most: int = MOST_ROWS) -> list[int]:
    """Distinct rows, taken from the head of each order in turn."""
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*orders))
    return [place for place in dict.fromkeys(in_turn) if place is not None][:most]


def one_line(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shortened(text: str, most: int = _LONGEST_NAME) -> str:
    """It loses its middle, since long names often differ only at their ends."""
    if cell_len(text := one_line(text)) <= most:
        return text
    head, tail = text[:most], text[-most:]
    while cell_len(tail) > most // 3:
        tail = tail[1:]
    while cell_len(head) > most - 1 - cell_len(tail):
        head = head[:-1]
    return f"{head}…{tail}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """At most `most` names, and fewer if they are long."""
    shown = list(map(shortened, names[:most]))
    while cell_len(", ".join(shown)) > _LONGEST_LIST:
        shown.pop()
    return ", ".join(shown) + f" and {len(names) - len(shown):,} more" * (len(names) > len(shown))

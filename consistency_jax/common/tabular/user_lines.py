"""Logs without a header: one line per user, `user item item …`, and bare pairs."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .delimited import WHOLE_LINE, Header
from .options import ROW_ORDER, ReadOptions
from .table import Table

NAMES = ["user", "item..."]
"""As `columns` names this layout."""
_REMEDY = (
    "Name its columns, as in `columns='user,item,rating,time'`, or give `columns='user,item...'` "
    "if each line lists a user's items."
)
_WORD = "[^ \t,;]+"
# As in `user:item`, `item:rating` or `[1, 2]`. An address such as spotify:track:7 has two colons.
_MARKED = re.compile(r"""[^:]*:[^:]*$|[-:=>]+$|.*[\[\]{}|"=]|\(.*[^)]$|'.*'$""")
_RATED = re.compile(r"(?i)|[-−][\d.,].*|\d{0,2}[.,]\d+(e.*)?|[0-5]|nan?|true|false")


def find_lines(lines: Sequence[str], name: str, options: ReadOptions) -> Header | None:
    """Where such lines start, if nothing else could explain the top of a file."""
    rows = {n: words for n, line in enumerate(lines) if (words := re.findall(_WORD, line))}
    numbered = {n: row for n, row in rows.items() if all(re.search(r"\d", word) for word in row)}
    # Above ids with digits, a line of words is a title.
    is_numbered = bool(numbered) and all(n in numbered for n in rows if n > min(numbered))
    rows = numbered if is_numbered else rows
    header, lengths = Header(NAMES, WHOLE_LINE, min(rows)), set(map(len, rows.values()))
    if options.names == NAMES or options.is_renamed:
        return header if options.names == NAMES else None
    # Papers on sequences share their logs as bare `user item` lines.
    if options.asks(ROW_ORDER) and all(re.fullmatch(r"(\d+ \d+ *)?", line) for line in lines):
        return Header(("user", "item"), " ")
    if _is_matrix([line for line in lines if line][1:]):
        raise InputError(
            f"{name} has no header, and looks like a matrix of ratings or vectors. A log has a row "
            f"for each user and item that met, as from frame.stack(). {_REMEDY}"
        )
    is_spaced = not any(re.search("[,;]" if is_numbered else "[,;\t]", lines[n]) for n in rows)
    # Short lines of equal length could be ratings with their times.
    if is_numbered + is_spaced + (len(lengths) > 1) < 2 or lengths in ({1}, {3}, {4}, {5}):
        return None
    marked = [next(filter(_MARKED.match, row), "") for row in rows.values()]
    if 2 * sum(map(bool, marked)) > len(marked):
        raise InputError(f"{name}: {max(marked)[:50]!r} may be more than an id. {_REMEDY}")
    return header


def _is_matrix(lines: Sequence[str]) -> bool:
    """Whether lines of equal width mostly hold what ids do not: gaps, fractions or stars."""
    # Between semicolons, a comma is decimal.
    gap = ";" if all(";" in line for line in lines) else " *[,;\t] *| +"
    rows = [re.split(gap, line.strip(" "))[1:] for line in lines]
    has_gaps = 4 * sum("\t\t" in "\t".join(row).strip("\t") for row in rows) > len(rows)
    cells = [cell for row in rows for cell in row if cell]
    is_rated = 4 * sum(bool(_RATED.fullmatch(cell)) for cell in cells) > 3 * len(cells)
    return len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and (has_gaps or is_rated)


def load_lines(table: Table) -> None:
    """As a column of users, and one of lists."""
    table.load(0)
    table.layout, table.columns = "one line per user", ["user", "item"]
    words = table.sql(f"regexp_extract_all(v, '{_WORD}')", table.values[0])
    table.values = {0: table.sql("v[1]", words), 1: table.sql("v[2:]", words)}
    is_first = np.zeros(len(words), bool)
    is_first[np.unique(table.codes(table.values[0])[1], return_index=True)[1]] = True
    if table.options.names != NAMES:
        table.refuse_any(~is_first, 0, "a new user, as each line needs", _REMEDY)

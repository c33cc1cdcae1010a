"""One line per user: `user item item …`."""

import itertools
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .delimited import EMPTY_ROW
from .files import chunks_of, lines_of
from .options import Reading
from .table import Table

COLUMNS = ("user", "item...")
"""As `columns` names this layout."""
LAYOUT = "one line per user"
_WIDTHS_OF_A_LOG = (3, 4, 5)
_GAPS = " \t,;"
# As in `user:item`, `item:rating` or `[1, 2]`. An address such as spotify:track:7 has two colons.
_MARKED = re.compile(r"""[^:]*:[^:]*$|[-:=>]+$|.*[\[\]{}|"=]|\(.*[^)]$|'.*'$""")
_MEASURED = re.compile(r"[-−][\d.,].*|\d{0,2}[.,]\d*[1-9]\d*([eE].*)?|\d[\d.]*[eE]-\d+")
_RATED = re.compile(r"(?i)(\d|10)([.,]0+(e\+00)?)?|nan?|true|false")
MATRIX = (
    "It looks like a matrix, with ratings or a vector on each line. A log has a row for each "
    "user and item that met, as from frame.stack()."
)


def first_user_line(lines: Sequence[str], is_expected: bool) -> int | None:
    """Where such lines start, if nothing else could explain the top of a file."""
    rows = {n: words for n, line in enumerate(lines) if (words := _words(line))}
    numbered = {n: row for n, row in rows.items() if all(re.search(r"\d", word) for word in row)}
    # Above ids with digits, a line of words is a title.
    is_numbered = bool(numbered) and all(n in numbered for n in rows if n > min(numbered))
    rows = numbered if is_numbered else rows
    is_spaced = not any(re.search("[,;]" if is_numbered else "[,;\t]", lines[n]) for n in rows)
    lengths = set(map(len, rows.values()))
    signs = is_numbered + is_spaced + (len(lengths) > 1)
    # Lines of equal length could be ratings with their times.
    if len(lengths) == 1 and max(lengths) in _WIDTHS_OF_A_LOG and not is_expected:
        return None
    if (
        signs + is_expected < 2
        or not rows
        or max(lengths) < 2
        or len({row[0] for row in rows.values()}) < len(rows)
    ):
        return None
    return min(rows)


def is_matrix(lines: Sequence[str]) -> bool:
    """Whether lines of equal width hold what ids do not: gaps, fractions, or a few low numbers."""
    # Between semicolons, a comma is decimal.
    gap = ";" if all(";" in line for line in lines if line) else " *[,;\t] *| +"
    rows = [re.split(gap, line.strip(" "))[1:] for line in lines if line]
    width = statistics.mode(map(len, reversed(rows))) if rows else 0
    # The first line may be a title, or word2vec's sizes.
    if width < 2 or 10 * sum(len(row) != width for row in rows[1:]) > len(rows):
        return False
    if 4 * sum("\t\t" in "\t".join(row).strip("\t") for row in rows) > len(rows):
        return True
    rows = [list(filter(None, row)) for row in rows[len(rows) > 1 :]]
    cells = list(itertools.chain(*rows))
    measured, rated = (sum(map(bool, map(kind.fullmatch, cells))) for kind in (_MEASURED, _RATED))
    repeats = len(cells) - sum(len(set(row)) for row in rows)
    return 2 * (measured + rated) > len(cells) and 4 * (measured + repeats) > len(cells)


def check_plain(name: object, lines: Sequence[str]) -> None:
    """Marks could separate ids, or belong to them."""
    if is_matrix(lines):
        raise InputError(
            f"{name} has no header. {MATRIX} If each line does list a user's items, give "
            f"`columns='{','.join(COLUMNS)}'`."
        )
    marked = [next(filter(_MARKED.match, _words(line)), "") for line in lines if line]
    if 2 * sum(map(bool, marked)) > len(marked):
        raise InputError(
            f"{name} seems to have one line per user, but {max(marked)[:50]!r} may be more than an "
            "id. Leave only ids and spaces, or if the marks belong to the ids, give "
            f"`columns='{','.join(COLUMNS)}'`."
        )


class UserLines(Table):
    def __init__(
        self, path: Path, skip: int, scratch: Path, reading: Reading, name: object
    ) -> None:
        super().__init__(name, LAYOUT, ("user", "item"), scratch, reading)
        self.kinds, self.title_lines = ["text", "list"], skip
        self._path = path

    def _fill(self, columns: Sequence[int]) -> None:
        blocks = []
        for text in chunks_of(self._path, self.reading.encoding, self.title_lines):
            lines = pa.array(itertools.filterfalse(EMPTY_ROW.fullmatch, text.split("\n")), "string")
            words = pc.split_pattern_regex(pc.utf8_trim(lines, _GAPS), f"[{_GAPS}]+")
            blocks.append(
                pa.table({"c0": pc.list_element(words, 0), "c1": pc.list_slice(words, 1)})
            )
        self._lend(blocks)
        repeats = self.database.sql(
            """FROM fields SELECT rowid, c0
            QUALIFY row_number() OVER (PARTITION BY c0 ORDER BY rowid) > 1 ORDER BY 1 LIMIT 1"""
        )
        for row, user in [] if self.reading.columns else repeats.fetchall():
            raise InputError(
                f"{self.where(row)}: user {user!r} has a second line, and the file has "
                "no header. Name its columns, as in `columns='user,item,rating,time'`, or give "
                f"`columns='{','.join(COLUMNS)}'` if each line lists a user's items."
            )

    def _place(self, row: int) -> str:
        lines = enumerate(lines_of(self._path, self.reading.encoding), 1)
        numbers = (n for n, line in lines if n > self.title_lines and not EMPTY_ROW.fullmatch(line))
        return f"line {next(itertools.islice(numbers, row, None))}"


def _words(line: str) -> list[str]:
    return re.findall(f"[^{_GAPS}]+", line)

"""One line per user: `user item item …`."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from .files import lines_of
from .limits import LONGEST_LINE
from .options import Reading
from .plain_copy import PlainCopy
from .table import Table, literal

COLUMNS = ("user", "item...")
"""As `columns` names this layout."""
LAYOUT = "one line per user"
_WIDTHS_OF_A_LOG = (3, 4, 5)
_GAP = r"[ \t,;]+"
# As in `user:item`, `item:rating` or `[1, 2]`. An address such as spotify:track:7 has two colons.
_MARKED = re.compile(r"""[^:]*:[^:]*$|[-:=>]+$|.*[\[\]{}|"=]|\(.*[^)]$|'.*'$""")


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


def check_plain(name: object, lines: Sequence[str]) -> None:
    """Marks could separate ids, or belong to them."""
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
        self._copy = PlainCopy.from_file(path, scratch / "rows.txt", reading.encoding, skip=skip)

    def _fill(self, columns: Sequence[int]) -> None:
        self.database.execute(
            f"""CREATE TABLE fields AS SELECT words[1] AS c0, words[2:] AS c1 FROM (
                SELECT regexp_split_to_array(trim(line, $gaps), '{_GAP}') AS words
                FROM read_csv($path, columns = {{line: 'VARCHAR'}}, delim = $none, quote = '',
                    escape = '', header = false, auto_detect = false, hive_partitioning = false,
                    max_line_size = {LONGEST_LINE})
                WHERE line <> '')""",
            {"path": literal(self._copy.path), "gaps": " \t,;", "none": "\x01"},
        )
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
        numbers = (number for number, line in enumerate(lines_of(self._copy.path), 1) if line)
        return f"line {next(itertools.islice(numbers, row, None))}"


def _words(line: str) -> list[str]:
    return [word for word in re.split(_GAP, line) if word]

"""A text file rewritten in the one form that DuckDB reads strictly, line numbers unchanged."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .files import check_expansion, lines_of, open_text
from .limits import LONGEST_LINE, check_rows

# Spreadsheets save an empty row as its separators.
EMPTY_ROW = r'[ \t,;|"\xa0]{2,}|[ \t,;|\xa0]'
_EMPTY_ROWS = re.compile(rf"\n(?:{EMPTY_ROW})(?=\n)")
_IS_MARK = np.isin(np.arange(256), list(' \t,;|"\xa0'.encode()))
_GAPS, _MARGINS = re.compile("  +"), re.compile(" ?\n ?")
_ESCAPED = re.compile(r'\\(["\\])')
_CHUNK = 2**22


@dataclasses.dataclass(frozen=True)
class PlainCopy:
    path: Path
    has_quotes: bool
    has_escapes: bool
    ends_mid_line: bool
    has_padding: bool

    @classmethod
    def from_file(
        cls,
        source: Path,
        target: Path,
        encoding: str | None,
        *,
        skip: int = 0,
        separator: str = ",",
    ) -> "PlainCopy":
        """The first `skip` lines become empty. Runs of a separating space become one."""
        has_quotes = has_escapes = ends_mid_line = has_padding = False
        lines = characters = 0
        check_expansion(source)
        with (
            open_text(source, encoding) as file,
            target.open("w", 2**20, "utf-8", newline="") as out,
        ):
            for _ in range(skip):
                file.readline(LONGEST_LINE)
                out.write("\n")
            while chunk := file.read(_CHUNK):
                chunk += file.readline(LONGEST_LINE)
                lines, characters = lines + chunk.count("\n"), characters + len(chunk)
                if len(chunk) >= _CHUNK:
                    check_rows(source, lines * max(1, source.stat().st_size / characters))
                ends_mid_line, has_quotes = chunk[-1] != "\n", has_quotes or '"' in chunk
                has_escapes = has_escapes or (has_quotes and '\\"' in chunk)
                # Files joined end to end repeat their byte order mark.
                chunk = "\n" + chunk.replace("\ufeff", "") + "\n" * ends_mid_line
                if separator == " ":
                    chunk = _MARGINS.sub("\n", _GAPS.sub(" ", chunk))
                has_padding = has_padding or _is_padded(chunk, separator)
                out.write((_EMPTY_ROWS.sub("\n", chunk) if _may_be_empty(chunk) else chunk)[1:])
        return cls(target, has_quotes, has_escapes, ends_mid_line, has_padding)

    def mend_quotes(self, separator: str, width: int) -> None:
        """Requote `"Weird Al" Yankovic`, and the `"a \\"b\\""` of Spark and MySQL."""
        mark, mended = re.escape(separator), self.path.with_suffix(".mended")
        field = re.compile(rf'(?:^|{mark})(?:( *"(?:[^"]|"")*" *(?={mark}|$))|([^{mark}]*))')

        def requoted(line: str, is_plain: Callable[[str], bool]) -> str | None:
            fields = field.findall(line)
            if len(fields) != width or not all(is_plain(plain) for _, plain in fields):
                return None
            return separator.join(q or '"' + plain.replace('"', '""') + '"' for q, plain in fields)

        with mended.open("w", encoding="utf-8", newline="") as out:
            for line in lines_of(self.path):
                if '"' in line:
                    doubled = _ESCAPED.sub(lambda found: found[1].replace('"', '""'), line)
                    line = (
                        requoted(line, lambda plain: '"' not in plain)
                        or requoted(doubled, lambda plain: '"' not in plain)
                        or requoted(line, lambda plain: plain.count('"') % 2 == 0)
                        or line
                    )
                out.write(f"{line}\n")
        mended.replace(self.path)


def _may_be_empty(text: str) -> bool:
    """Whether any line starts with a mark. This is five times as fast as the pattern."""
    codes = np.frombuffer(text.encode(), np.uint8)
    return bool(_IS_MARK[codes[1:][codes[:-1] == ord("\n")]].any())


def _is_padded(text: str, separator: str) -> bool:
    """Whether any field may need trimming, which takes as long as parsing."""
    if not text.isascii() or ("\t" in text and separator != "\t"):
        return True
    edges = (separator, "\n", '"')
    return " " in text and any(f"{edge} " in text or f" {edge}" in text for edge in edges)

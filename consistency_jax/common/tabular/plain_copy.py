"""A text file rewritten in the one form that DuckDB reads strictly, line numbers unchanged."""

import dataclasses
import re
from pathlib import Path

from .files import lines_of, open_text
from .limits import LONGEST_LINE, check_rows

# Spreadsheets save an empty row as its separators.
EMPTY_ROW = r'[ \t,;|"\xa0]{2,}|[ \t,;|\xa0]'
_EMPTY_ROWS = re.compile(rf"\n(?:{EMPTY_ROW})(?=\n)")
_GAPS, _MARGINS = re.compile("  +"), re.compile(" ?\n ?")
_CHUNK = 2**22


@dataclasses.dataclass(frozen=True)
class PlainCopy:
    path: Path
    has_quotes: bool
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
        has_quotes = ends_mid_line = has_padding = False
        lines = characters = 0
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
                # Files joined end to end repeat their byte order mark.
                chunk = "\n" + chunk.replace("\ufeff", "") + "\n" * ends_mid_line
                if separator == " ":
                    chunk = _MARGINS.sub("\n", _GAPS.sub(" ", chunk))
                has_padding = has_padding or _is_padded(chunk, separator)
                out.write(_EMPTY_ROWS.sub("\n", chunk)[1:])
        return cls(target, has_quotes, ends_mid_line, has_padding)

    def mend_quotes(self, separator: str, width: int) -> None:
        """Quote the fields that only start with a quotation, as in `"Weird Al" Yankovic`."""
        mark, mended = re.escape(separator), self.path.with_suffix(".mended")
        field = re.compile(rf'(?:^|{mark})(?:( *"(?:[^"]|"")*" *(?={mark}|$))|([^{mark}]*))')
        with mended.open("w", encoding="utf-8", newline="") as out:
            for line in lines_of(self.path):
                fields = field.findall(line) if '"' in line else []
                if len(fields) == width and all(plain.count('"') % 2 == 0 for _, plain in fields):
                    quoted = (
                        whole or '"' + plain.replace('"', '""') + '"' for whole, plain in fields
                    )
                    line = separator.join(quoted)
                out.write(f"{line}\n")
        mended.replace(self.path)


def _is_padded(text: str, separator: str) -> bool:
    """Whether any field may need trimming, which takes as long as parsing."""
    if not text.isascii() or ("\t" in text and separator != "\t"):
        return True
    edges = (separator, "\n", '"')
    return " " in text and any(f"{edge} " in text or f" {edge}" in text for edge in edges)

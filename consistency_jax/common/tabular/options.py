"""What a user can say about a file that does not explain itself."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import InputError, warn

_WITHOUT_ENCODING = ("Parquet", "Excel", "data frame")


@dataclasses.dataclass(frozen=True)
class Reading:
    columns: tuple[str, ...] | None = None
    """The names for a file without a header."""
    encoding: str | None = None
    """A name for all files, `file=name` for one, or several of these between commas."""
    time_format: str | None = None
    skip_bad_rows: bool | None = False
    """None where skipping is not on offer."""
    expects_lines: bool = False
    """Whether a file beside this one had one line per user."""

    def __post_init__(self) -> None:
        for name in self._encodings().values():
            try:
                "".encode(name)
            except LookupError:
                raise InputError(
                    f"Unknown encoding {name!r}. Usual ones: utf-8, utf-16, cp1252, latin-1."
                ) from None

    @property
    def offer(self) -> str:
        return "`skip_bad_rows=True` leaves such rows out." if self.skip_bad_rows is False else ""

    def encoding_of(self, path: Path, known: str | None = None) -> str | None:
        """What is `known` of a public file yields only to a choice for that very file."""
        chosen = self._encodings()
        return chosen.get(path.name) or known or chosen.get("")

    def warn_if_unused(self, sources: Iterable[dict[str, Any]]) -> None:
        """`sources` describe all the files that were read."""
        texts = {s["file"] for s in sources if not s["layout"].startswith(_WITHOUT_ENCODING)}
        for file in self._encodings():
            if not texts or (file and file not in texts):
                warn(f"`encoding` has no effect: no text file {file or 'at all'} was read.")

    def _encodings(self) -> dict[str, str]:
        parts = (part.rpartition("=") for part in (self.encoding or "").split(",") if part)
        return {Path(file.strip()).name: name.strip() for file, _, name in parts}

    def for_other_files(self) -> "Reading":
        """The names of the log's columns do not hold for the files beside it."""
        return dataclasses.replace(self, columns=None)

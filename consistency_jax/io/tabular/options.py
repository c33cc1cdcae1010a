"""What a user can say about a file that does not explain itself."""

import dataclasses

from ...errors import InputError


@dataclasses.dataclass(frozen=True)
class Reading:
    columns: tuple[str, ...] | None = None
    """The names for a file without a header."""
    encoding: str | None = None
    time_format: str | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"Unknown encoding {self.encoding!r}. Usual ones: utf-8, utf-16, cp1252, latin-1."
            ) from None

    def for_other_files(self) -> "Reading":
        """The names of the log's columns do not hold for the files beside it."""
        return dataclasses.replace(self, columns=None)

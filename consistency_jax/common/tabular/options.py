"""What a user can say about a file that does not explain itself."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, unknown_name

NO_TIMES, ROW_ORDER = "none", "order"
NO_SEPARATOR, ALL_EVENTS = "none", "all"
MISSING, NAME = "missing", "name"


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """As the arguments of `load_dataset`. None leaves a choice to the file."""

    user_column: str | None = None
    item_column: str | None = None
    time_column: str | None = None
    rating_column: str | None = None
    weight_column: str | None = None
    min_rating: float | None = None
    count_repeats: bool | None = None
    events: str | None = None
    nulls: str | None = None
    item_separator: str | None = None
    group_separator: str | None = None
    columns: str | None = None
    encoding: str | None = None
    time_format: str | None = None
    skip_bad_rows: bool | None = False
    """None where skipping is not on offer."""
    distinct_ids: bool | None = None
    """Whether ids that respell known ones are new. None outside an update."""
    inherited: frozenset[str] = frozenset()
    """The options that come from an earlier file."""
    is_lenient: bool = False
    """Whether the file may lack the ratings, and the columns that an earlier file had."""

    def __post_init__(self) -> None:
        if self.nulls not in (None, MISSING, NAME):
            raise unknown_name("value of `nulls`", self.nulls, (MISSING, NAME))
        for name in self._encodings().values():
            try:
                "".encode(name)
            except LookupError:
                raise InputError(
                    f"Unknown encoding {name!r}. Usual ones: utf-8, utf-16, cp1252, latin-1."
                ) from None

    def following(self, earlier: Mapping[str, Any]) -> "ReadOptions":
        """With what is not given here taken from the `options` of an earlier file's source."""
        taken = {name: v for name, v in earlier.items() if getattr(self, name, "") is None}
        return dataclasses.replace(self, **taken, inherited=self.inherited.union(taken))

    def asks(self, times: str) -> bool:
        return (self.time_column or "").casefold() == times

    def may_lack(self, option: str) -> bool:
        """Whether the column that an option names is only a preference."""
        return option in self.inherited and (self.is_lenient or self.is_renamed)

    @property
    def is_renamed(self) -> bool:
        """Whether the user gave `columns` for this very file."""
        return bool(self.columns) and "columns" not in self.inherited

    @property
    def names(self) -> list[str]:
        return [name.strip() for name in self.columns.split(",")] if self.columns else []

    @property
    def offer(self) -> str:
        return "`skip_bad_rows=True` leaves such rows out." if self.skip_bad_rows is False else ""

    def encoding_of(self, path: Path, known: str | None = None) -> str | None:
        """What is `known` of a public file yields only to a choice for that very file."""
        chosen = self._encodings()
        return chosen.get(path.name) or known or chosen.get("")

    def _encodings(self) -> dict[str, str]:
        parts = (part.rpartition("=") for part in (self.encoding or "").split(",") if part)
        return {Path(file.strip()).name: name.strip() for file, _, name in parts}

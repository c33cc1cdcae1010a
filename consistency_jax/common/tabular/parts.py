"""A table that a warehouse wrote as a folder of parts."""

import re
from pathlib import Path

from ..claims import claim_inputs
from ..errors import InputError
from .files import chunks_of, format_suffix, head

# Their logs say which of the files still count.
_TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
# As Spark, Dask, Hive, BigQuery, Snowflake, DuckDB and the Million Playlists name them.
_NUMBERED = re.compile(r"part[-_.]?(\w-)?\d|\d+\.part|\d{6}_\d|.*\d{12}|data_\d|mpd\.slice")


def is_parquet(path: Path) -> bool:
    if format_suffix(path) in (".parquet", ".pq"):
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def find_parts(folder: Path) -> list[Path]:
    """The Parquet files below a folder, or else its numbered parts of text."""
    inner = [path for path in folder.glob("*") if path.is_dir()]
    outer = [
        path.parent
        for path in (folder.resolve(), *folder.resolve().parents)
        if "=" in path.name or path.name == "data"
    ]
    for place in (folder, *inner, *outer):
        for name in (name for sign, name in _TABLE_FORMATS.items() if any(place.glob(sign))):
            raise InputError(
                f"{place} is a table of the {name} format, which keeps deleted rows in its files. "
                "Read it with its own library, and save it as plain Parquet."
            )
    # Spark keeps unfinished parts under such names.
    shown = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and all(name[0] not in "._" for name in path.relative_to(folder).parts)
    )
    numbered = [path for path in shown if _NUMBERED.match(path.name) and path.stat().st_size]
    bare = [path for path in shown if path.suffix in ("", ".parquet", ".pq", ".parq")]
    parts = sorted(filter(is_parquet, {*bare, *numbered})) or numbered
    claim_inputs(parts)
    # part-2 comes before part-10.
    return sorted(
        parts, key=lambda p: [re.sub(r"\d+", lambda n: n[0].zfill(20), q) for q in p.parts]
    )


def join_text(
    parts: list[Path], target: Path, encoding: str | None, *, is_json: bool, has_header: bool
) -> None:
    """Into one file in UTF-8. A header that repeats is left out when the rows are read."""
    starts = [head(part, encoding).partition("\n")[0] for part in parts]
    with target.open("w", encoding="utf-8") as out:
        for part, start in zip(parts, starts, strict=True):
            if part.parent != parts[0].parent:
                raise InputError(
                    f"{part.parent} is one of several folders of text, whose names would be lost. "
                    "Save the table as Parquet, or as one file."
                )
            if has_header and not is_json and start not in ("", starts[0]):
                raise InputError(
                    f"{part} starts with {start[:100]!r}, unlike the first part's "
                    f"{starts[0][:100]!r}. If the parts have no header, give `columns`."
                )
            text = "\n"
            for text in chunks_of(part, encoding, is_json=is_json):
                out.write(text)
            out.write("\n" * (not text.endswith("\n")))

"""Public data sets: the files in their folders, and the columns of those without a header."""

import dataclasses
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from .delimited import Header
from .files import head
from .parts import find_parts

ML_100K_GENRES = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance"),
    *("Sci-Fi", "Thriller", "War", "Western"),
)
MUSIC = ("HetRec", "LFM-2b")
_RATINGS = ("user_id", "item_id", "rating", "timestamp")
_HEADERLESS = (
    (r"movies\.dat", "::", ("item_id", "title", "genres")),
    (r"users\.dat", "::", ("user_id", "gender", "age", "occupation", "zip_code")),
    (r"ratings.*\.dat|r\w\.(train|test)", "::", _RATINGS),
    (r"u\.data|u\w\.(base|test)", "\t", _RATINGS),
    (r"u\.item", "|", ("item_id", "title", "release", "video_release", "url", *ML_100K_GENRES)),
    (r"u\.user", "|", ("user_id", "age", "gender", "occupation", "zip_code")),
)


class _Known(NamedTuple):
    family: str
    log: str
    items: str = ""
    users: str = ""
    start: str = ""
    """How the log starts, where its name is too common to tell."""


_PART = r"(.*[._-])?({})(-\d+-of-\d+)?\.\w+"
# MovieTweetings has the same files, and ratings up to 10.
_UP_TO_5_STARS = r"(?s)(?!.*\d::\d+::([6-9]|10)::).*\d::"
_MOVIELENS_HEADER = r"(?im)(.*\n)*?\W*user.?id\W+movie.?id\W+rating\W+timestamp\W*$"
_FOLDERS = (
    _Known("MovieLens", r"ratings\.dat", r"movies\.dat", r"users\.dat", _UP_TO_5_STARS),
    _Known("MovieLens", r"ratings\.csv", r"movies\.csv", "", _MOVIELENS_HEADER),
    _Known("MovieLens", r"u\.data", r"u\.item", r"u\.user"),
    _Known("HetRec", r"user_artists\.dat", r"artists\.dat"),
    _Known("LFM-2b", r"listening[-_]counts\.tsv", r"tracks\.tsv", r"users\.tsv"),
    _Known("LFM-2b", r"listening[-_]events\.tsv", r"tracks\.tsv", r"users\.tsv"),
    _Known("given", _PART.format("train"), r".*\.item", r".*\.user"),
    _Known("RecBole", r".*\.inter", r".*\.item", r".*\.user"),
)
_HELD_OUT = _PART.format("val|valid|validation|dev"), _PART.format("test")


@dataclasses.dataclass(frozen=True)
class Folder:
    """Paths, or data frames in their place."""

    log: Any
    family: str | None = None
    items: Any = None
    users: Any = None
    validation: Any = None
    test: Any = None


def find_files(path: Path) -> Folder:
    """The files of a folder, or of the music data set that a single file belongs to."""
    if not path.is_dir():
        for known in (k for k in _FOLDERS if k.family in MUSIC):
            if _is_named(path, known.log) and path.is_file():
                beside = (_one(path.parent, pattern) for pattern in (known.items, known.users))
                return Folder(path, known.family, *beside)
        return Folder(path)
    for known in _FOLDERS:
        if log := _one(path, known.log):
            others = known.items, known.users, *(_HELD_OUT if known.family == "given" else ())
            is_so = not known.start or re.match(known.start, _ascii_head(log))
            family = known.family if is_so else None
            return Folder(log, family, *(_one(path, pattern) for pattern in others))
    if find_parts(path):
        return Folder(path)
    raise InputError(
        f"{path} is not a folder of MovieLens, HetRec, LFM-2b, RecBole or numbered files, and has "
        "no train and test files. Give the path of the interactions file."
    )


def known_encoding(path: Path) -> str | None:
    """MovieLens is in Latin-1 up to 1M. The 10M set, the first with tags, is in UTF-8."""
    is_old = _is_named(path, r"movies\.dat|u\.item") and not _one(path.parent, r"tags\.dat")
    if _is_named(path, r"artists\.dat|(tracks|users)\.tsv") and any(
        _one(path.parent, k.log) for k in _FOLDERS if k.family in MUSIC
    ):
        return "utf-8-sig"
    return "latin-1" if is_old else None


def known_header(path: Path, first_line: str) -> Header | None:
    for pattern, separator, names in _HEADERLESS:
        if _is_named(path, pattern) and re.match(rf"\s*\d+\s*{re.escape(separator)}", first_line):
            return Header(names, separator)
    return None


def _ascii_head(path: Path) -> str:
    """In any encoding, UTF-16 too."""
    return re.sub(r"[^\n -~\t]", "", head(path, "latin-1"))


def _is_named(path: Path, pattern: str) -> bool:
    return bool(re.fullmatch(rf"({pattern})(\.(gz|bz2|xz|zst))?", path.name, re.IGNORECASE))


def _one(folder: Path, pattern: str) -> Path | None:
    found = sorted(p for p in folder.iterdir() if p.name[0] != "." and _is_named(p, pattern))
    # A file may lie beside its own archive.
    if others := [path for path in found if not path.name.startswith(found[0].name)]:
        raise InputError(f"{folder} holds both {found[0].name} and {others[0].name}. Name one.")
    return found[0] if found else None

"""Ids that name a known user or item in another way."""

import collections
import contextlib
import decimal
import re
import unicodedata
from collections.abc import Sequence

from ..errors import InputError

NEW_INDEED = "If they are new indeed, give `distinct_ids=True`."
_NUMBER = re.compile(r"\+?\d+(\.\d*)?(e\+?\d{1,2})?")
# As in `spotify:track:4uLU`, `item-7` and `u7`.
_PREFIX = re.compile(r"\S*[:/](?=\w+$)|[^\W\d]+[-#]?(?=\d+$)|")


def spelled_as(
    known: Sequence[str],
    ids: Sequence[str],
    file: str = "",
    distinct: bool | None = True,
    kind: str = "",
) -> list[str]:
    """`ids`, with their accents composed as in `known`.

    Any other respelling is refused unless it is `distinct`, which is None where no option can say
    so. A log gives the `kind` of its ids. In any other file, two spellings are two things.
    """
    pairs = _respelled(known, [name for name in ids if not (distinct and name.isascii())])
    given = set(() if kind else ids)
    same = {new: old for new, old in pairs.items() if _composed(new) == _composed(old)}
    odd = [(new, old) for new, old in pairs.items() if new not in same and old not in given]
    if odd and not distinct:
        alike = "Spell them alike." if kind else "Spell them alike, or give each a row."
        raise InputError(
            f"{file}: {len(odd):,} of its {len(ids):,} {kind or 'ids'} spell a known one "
            f"otherwise, such as {odd[0][0]!r} for {odd[0][1]!r}. "
            f"{alike if distinct is None else NEW_INDEED}"
        )
    return [same.get(name, name) for name in ids]


def _respelled(known: Sequence[str], ids: Sequence[str]) -> dict[str, str]:
    """New ids that differ from a known one in case, encoding, number format or a new prefix.

    >>> _respelled(["70", "8", "Abba"], ["7.0e1", "track:8", "ABBA", "9", "Blink 8"])
    {'7.0e1': '70', 'track:8': '8', 'ABBA': 'Abba'}
    """
    if not known or not ids or not (new := set(ids).difference(known)):
        return {}
    plain = {_plain(name): name for name in known}
    # A spreadsheet keeps 15 digits of a number, and writes zeros after them.
    plain = {k[:15].ljust(len(k), "0"): name for k, name in plain.items() if k.isdecimal()} | plain
    prefixes = collections.Counter(map(_prefix, plain))
    usual, pairs = prefixes.most_common(1)[0][0], dict[str, str]()
    for name in filter(new.__contains__, ids):
        if (prefix := _prefix(key := _plain(name))) not in prefixes:
            key = _plain(usual + key.removeprefix(prefix))
        pairs |= {name: plain[key]} if key in plain else {}
    return pairs


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _prefix(name: str) -> str:
    return match[0] if (match := _PREFIX.match(name)) else ""


def _plain(name: str) -> str:
    # UTF-8 that was opened as Windows text.
    with contextlib.suppress(UnicodeError):
        name = name if name.isascii() else name.encode("cp1252").decode()
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    # As spreadsheets mark digits as text: '007 and ="007".
    name = re.sub(r"""^'|^="(.*)"$""", r"\1", name)
    digits = re.sub(r",(?=\d{3}\b)", "", name).replace(",", ".")
    number = decimal.Decimal(digits) if _NUMBER.fullmatch(digits) else None
    return f"{number:.0f}" if number is not None and number == number.to_integral() else name

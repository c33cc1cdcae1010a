"""Ids that name a known user or item in another way."""

import collections
import re
import unicodedata
from collections.abc import Sequence

from consistency_jax.common.errors import InputError

_NUMBER = re.compile(r"\+?0*(\d+?)(\.0*)?")
# As in `spotify:track:4uLU`, `item-7` and `u7`.
_PREFIX = re.compile(r"\S*[:/](?=\w+$)|[^\W\d]+[-#]?(?=\d+$)|")


def check_spelling(
    known: Sequence[str],
    ids: Sequence[str],
    file: str,
    kind: str,
    owner: str,
    remedy: str,
    *,
    may_have_both: bool = False,
) -> None:
    """With `may_have_both`, two spellings that are both in `ids` are two things."""
    both = set(ids if may_have_both else ())
    if pairs := [pair for pair in _respelled(known, ids) if pair[1] not in both]:
        raise InputError(
            f"{file}: {len(pairs):,} of its {len(ids):,} {kind} ids spell one of the {owner}'s "
            f"otherwise, such as {pairs[0][0]!r} for {pairs[0][1]!r}. {remedy}"
        )


def _respelled(known: Sequence[str], ids: Sequence[str]) -> list[tuple[str, str]]:
    """New ids that differ from a known one in case, spacing, number format or a new prefix.

    >>> _respelled(["7", "8", "Abba"], ["7.0", "track:8", "ABBA", "9", "Blink 7"])
    [('7.0', '7'), ('track:8', '8'), ('ABBA', 'Abba')]
    """
    own = set(known)
    if not own or not (new := [name for name in ids if name not in own]):
        return []
    plain = {_plain(name): name for name in known}
    prefixes = collections.Counter(map(_prefix, plain))
    usual, found = prefixes.most_common(1)[0][0], []
    for name in new:
        if (prefix := _prefix(key := _plain(name))) not in prefixes:
            key = _plain(usual + key.removeprefix(prefix))
        if key in plain:
            found.append((name, plain[key]))
    return found


def _prefix(name: str) -> str:
    return found[0] if (found := _PREFIX.match(name)) else ""


def _plain(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    return number[1] if (number := _NUMBER.fullmatch(name)) else name

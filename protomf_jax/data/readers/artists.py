"""Give items the groups of their artists, by name."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np


def join_by_name(
    artists: Sequence[str], demand: np.ndarray, groups_of: Mapping[str, list[str]], source: dict
) -> list[list[str]]:
    """Each item's groups. The artist file's `source` gets the counts of what matched.

    An exact name wins. Otherwise case and spacing are ignored, unless that joins names with
    different groups.
    """
    folded = defaultdict(set)
    for name, groups in groups_of.items():
        if name and groups:
            folded[_folded(name)].add(frozenset(groups))
    found, ambiguous = {}, 0
    for name in set(artists) - {""}:
        choices = [groups_of[name]] if groups_of.get(name) else folded.get(_folded(name), ())
        ambiguous += len(choices) > 1
        found[name] = sorted(next(iter(choices))) if len(choices) == 1 else []
    lists = [found.get(name, []) for name in artists]
    is_matched = np.array(list(map(bool, lists)))
    source["skipped"] |= {"ambiguous name": ambiguous} if ambiguous else {}
    source["matched"] = {
        "artists": [sum(map(bool, found.values())), len(found)],
        "items": [int(is_matched.sum()), len(lists)],
        "interactions": [int(demand[is_matched].sum()), int(demand.sum())],
    }
    return lists


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())

"""Names for prototypes, from what the item file says of their typical items."""

import collections
import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.grids import shortened

from ..data.groups import Groups
from .terms import typical_matrix

# A label is telling if this share of the typical items have it, and many more than of all items.
_LEAST_SHARE = {"group": 0.5, "artist": 0.2, "word": 0.25}
_LEAST_LIFT = {"group": 1.5, "artist": 5.0, "word": 10.0}
_WORD = re.compile(r"[^\W\d_][\w'’]{2,}")
_MOST_TITLES, _LONGEST_TITLE = 3, 40


def prototype_names(
    typical: Sequence[np.ndarray],
    titles: Sequence[str],
    groups: Groups | None,
    artists: Groups | None,
) -> list[str]:
    """Distinct names, such as `BR: Legião Urbana` or `Horror: like Halloween`. None has a comma.

    Each has its telling groups, and then its artist, or else words, or else the leading artists
    or titles.
    """
    items = typical_matrix(typical, len(titles))
    labels = {"group": groups, "artist": artists, "word": _words(titles, items)}
    telling = {kind: _telling(items, own, kind) for kind, own in labels.items()}
    names: dict[str, None] = {}
    for number, members in enumerate(typical):
        group, artist, word = (telling[kind][number][:2] for kind in labels)
        leading = [titles[item] for item in members[:_MOST_TITLES]]
        if artists is not None and len(made_by := artists.membership[members].indices):
            leading = [*dict.fromkeys(artists.names[n] for n in made_by)][:_MOST_TITLES]
        leading = [shortened(name, _LONGEST_TITLE) for name in leading]
        word.sort(key=" ".join(titles[item] for item in members).find)
        theme = " and ".join(artist) or " ".join(word)
        likes = (f"{theme} like {' and '.join(leading[:n])}" for n in range(1, len(leading) + 1))
        for detail in (*filter(None, [theme]), *likes, f"{theme} no. {number}"):
            name = ": ".join(filter(None, [" ".join(group), detail.strip()])).replace(",", "")
            if name not in names:
                break
        names[name] = None
    return list(names)


def named_prototype(asked: int | str, names: Sequence[str]) -> int:
    """By its number, or by its name in any case."""
    if (text := str(asked).strip()).isdecimal():
        if int(text) >= len(names):
            raise InputError(f"The prototypes are numbered from 0 to {len(names) - 1}, not {text}.")
        return int(text)
    folded = [name.casefold() for name in names]
    if text.casefold() not in folded:
        advice = str(unknown_name("prototype", text, names)).partition(" Valid:")[0]
        raise InputError(f"{advice} `protomf prototypes` lists their names and numbers.")
    return names.index(text) if text in names else folded.index(text.casefold())


def commonest(shares: np.ndarray, names: Sequence[str], most: int = 3) -> list[str]:
    return [names[n] for n in np.argsort(-shares, kind="stable")[:most] if shares[n] > 0]


def _telling(items: sparse.csr_array, labels: Groups | None, kind: str) -> list[list[str]]:
    """For each row of `items`, with the label that says most first."""
    if labels is None:
        return [[]] * items.shape[0]
    counts, usual = items.astype(float) @ labels.membership, labels.membership.mean(0)
    rows = []
    for number, size in enumerate(items.sum(1)):
        at = slice(*counts.indptr[number : number + 2])
        shares, columns = counts.data[at] / size, counts.indices[at]
        lifts = shares / usual[columns]
        is_telling = (
            (shares >= _LEAST_SHARE[kind]) & (lifts >= _LEAST_LIFT[kind]) & (counts.data[at] > 1)
        )
        order = np.argsort(-shares * np.log(lifts), kind="stable")
        rows.append([labels.names[columns[n]] for n in order if is_telling[n]])
    return rows


def _words(titles: Sequence[str], items: sparse.csr_array) -> Groups:
    """Of the typical items' titles, each as it is most often written."""
    words = {item: _WORD.findall(titles[item]) for item in np.unique(items.indices).tolist()}
    written = collections.Counter(word for found in words.values() for word in found)
    usual = {word.casefold(): word for word, _ in reversed(written.most_common())}
    labels = {
        str(item): [usual[word.casefold()] for word in found] for item, found in words.items()
    }
    return Groups.from_labels([*map(str, range(len(titles)))], labels)

"""word2vec's and GloVe's text: a word and its numbers on each line."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.tabular.files import lines_of
from .base import Embeddings

_SIZES = re.compile(r"\s*(\d+) +(\d+)\s*")


def is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True


def has_words(lines: Sequence[str]) -> bool:
    """Whether a file starts with word2vec's sizes, or with GloVe's words."""
    rows = [line.strip(" ").split(" ") for line in lines if line]
    if len(rows) > 1 and _SIZES.fullmatch(" ".join(rows[0])) and len(rows[1]) > 2:
        return True
    if (
        len(rows[0]) < 2
        or "\t" in rows[0][0]
        or any("," in n or not is_number(n) for n in rows[0][1:])
    ):
        return False
    is_header = rows[0][1:] == [str(number) for number in range(len(rows[0]) - 1)]
    return not is_header and not all(is_number(row[0]) for row in rows)


def read_words(path: Path, encoding: str | None) -> Embeddings:
    lines = (
        (n, line.rstrip()) for n, line in enumerate(lines_of(path, encoding), 1) if line.strip()
    )
    number, first = next(lines)
    sizes = _SIZES.fullmatch(first) if number == 1 else None
    width = int(sizes[2]) if sizes else first.count(" ")
    words: list[str] = []

    def numbers() -> Iterator[str]:
        nonlocal number
        for number, line in lines if sizes else itertools.chain([(number, first)], lines):  # noqa: B020
            # GloVe has a few words with spaces in them.
            *word, rest = line.split(" ", max(1, line.count(" ") + 1 - width))
            if rest.count(" ") != width - 1 or not word or any(map(is_number, word[1:])):
                raise InputError(
                    f"{path}, line {number}: {line[:40]!r}… has {line.count(' ')} numbers, not "
                    f"{width}. The file may be cut."
                )
            words.append(" ".join(word))
            yield rest

    try:
        vectors = np.loadtxt(numbers(), np.float32, comments=None, ndmin=2)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}, line {number}: {str(error).split(' at row')[0]}.") from None
    if sizes and len(words) != int(sizes[1]):
        raise InputError(f"{path} announces {sizes[1]} words on line 1, and holds {len(words)}.")
    return Embeddings(vectors, tuple(words))

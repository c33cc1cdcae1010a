"""word2vec's and GloVe's text: a word and its numbers on each line."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.tabular.files import lines_of
from .base import Embeddings, check_size

_SIZES = re.compile(r"\s*(\d+) +(\d+)\s*")
_ENTRY = re.compile(r"[-−]\d[\d.e-]*|0\.\d+|\d+\.\d\d+(e.*)?")
_SAMPLE = 100


def is_number(text: str) -> bool:
    try:
        float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return False
    return True


def has_words(lines: Sequence[str]) -> bool:
    """Whether a file starts with word2vec's sizes, or with GloVe's words."""
    rows = [line.strip(" ").split(" ") for line in lines if line]
    if len(rows) > 1 and _SIZES.fullmatch(" ".join(rows[0])) and len(rows[1]) > 2:
        return True
    numbers = rows[0][-(width := _width(lines)) :]
    if not 0 < width < len(rows[0]) or "\t" in rows[0][0]:
        return False
    if any("," in number or not is_number(number) for number in numbers):
        return False
    is_header = numbers == [str(number) for number in range(width)]
    return not is_header and not all(is_number(row[0]) for row in rows)


def _width(lines: Sequence[str]) -> int:
    """Most words have no space in them."""
    return statistics.mode(line.strip().count(" ") for line in lines if line.strip())


def read_words(path: Path, encoding: str | None) -> Embeddings:
    lines = (
        (n, line.rstrip()) for n, line in enumerate(lines_of(path, encoding), 1) if line.strip()
    )
    top = list(itertools.islice(lines, _SAMPLE))
    number, first = top[0]
    sizes = _SIZES.fullmatch(first) if number == 1 else None
    top = top[bool(sizes) :]
    width = int(sizes[2]) if sizes else _width([line for _, line in top])
    check_size(path, (int(sizes[1]) if sizes else 0, width), 4)
    words: list[str] = []

    def numbers() -> Iterator[str]:
        nonlocal number
        for number, line in itertools.chain(top, lines):
            *word, rest = line.split(" ", max(1, line.count(" ") + 1 - width))
            # A word may have spaces, and even be `Route 9` or `Web 2.0`.
            if rest.count(" ") != width - 1 or not word or any(map(_ENTRY.fullmatch, word[1:])):
                raise InputError(
                    f"{path}, line {number}: {line[:40]!r}… has {line.count(' ')} numbers, not "
                    f"{width}." + " The file may be cut." * (line.count(" ") < width)
                )
            words.append(" ".join(word))
            yield rest.replace("−", "-")

    try:
        vectors = np.loadtxt(numbers(), np.float32, comments=None, ndmin=2)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}, line {number}: {str(error).split(' at row')[0]}.") from None
    if sizes and len(words) != int(sizes[1]):
        raise InputError(f"{path} announces {sizes[1]} words on line 1, and holds {len(words)}.")
    if all(" " in word and is_number(word.rpartition(" ")[2]) for word in words):
        raise InputError(f"{path} announces {width} numbers for each word, and holds more.")
    return Embeddings(vectors, tuple(words))

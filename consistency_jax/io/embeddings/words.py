"""word2vec's and GloVe's text: a word and its numbers on each line."""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.tabular.delimited import WHOLE_LINE, Header
from ...common.tabular.options import ReadOptions
from ...common.tabular.sources import open_table
from .base import Embeddings
from .columns import is_number, stacked

_SIZES = re.compile(r"\s*(\d+) +(\d+)\s*")
# A word may have spaces, and even be `Route 9` or `Web 2.0`. These end no word.
_ENTRY = r".* ([-−]\d[\d.e-]*|0\.\d+|\d+\.\d\d+(e.*)?)"


def has_words(lines: Sequence[str]) -> bool:
    """Whether a file starts with word2vec's sizes, or with GloVe's words."""
    rows = [line.split() for line in lines if line]
    if len(rows) > 1 and _SIZES.fullmatch(lines[0]) and len(rows[1]) > 2:
        return True
    numbers = rows[0][1 - statistics.mode(map(len, rows)) :] if rows else []
    is_plain = all(re.fullmatch(r"[-−+\d.e]+", n) for n in numbers) and "\t" not in "".join(lines)
    is_header = numbers == [str(number) for number in range(len(numbers))]
    return is_plain and not is_header and not all(is_number(row[0]) for row in rows)


def read_words(path: Path, lines: Sequence[str], options: ReadOptions) -> Embeddings:
    sizes = _SIZES.fullmatch(lines[0])
    width = int(sizes[2]) if sizes else statistics.mode(len(n.split()) - 1 for n in lines if n)
    header = Header(["word and numbers"], WHOLE_LINE, bool(sizes))
    with open_table(path, options, otherwise=lambda lines, name: header) as table:
        table.load(0)
        fields = table.sql("string_split(rtrim(v), ' ')", table.values[0])
        words = table.sql(f"array_to_string(v[:{-width - 1}], ' ')", fields).to_pylist()
        is_odd = np.array([not word or bool(re.fullmatch(_ENTRY, word)) for word in words])
        table.refuse_any(is_odd, 0, f"a word and {width} numbers", "Is the file cut?")
        vectors = stacked(table, 0, table.sql(f"v[{-width}:]", fields))
    if sizes and len(words) != int(sizes[1]):
        raise InputError(f"{path} announces {sizes[1]} words on line 1, and holds {len(words)}.")
    return Embeddings(vectors, tuple(words))

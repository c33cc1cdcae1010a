"""Generated tables inside hand-written pages."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from .records import write_text


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def filled(text: str, blocks: Mapping[str, str]) -> str:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`."""
    pattern = re.compile(r"(<!-- (?!end)([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return pattern.sub(lambda match: f"{match[1]}{blocks[match[2]]}\n{match[3]}", text)


def fill(page: Path, blocks: Mapping[str, str]) -> None:
    write_text(page, filled(page.read_text(encoding="utf-8"), blocks))
    print(f"Wrote {page}")

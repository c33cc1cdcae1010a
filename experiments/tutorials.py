"""Run the manual's tutorials, and put what they print and draw into their pages."""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import typer

from .records import write_text

PICTURE = re.compile(r"\]\(\.\./figures/(.+?)\)")
_STEP = re.compile(r"(```python\n(.*?)```\n)(?:\n```text\n.*?```\n)?", re.DOTALL)


def main(pages: list[Path]) -> None:
    """Rewrite the output under each block of code, and the pictures."""
    for page in pages:
        with tempfile.TemporaryDirectory() as folder:
            text, _ = followed(page.read_text("utf-8"), Path(folder))
            for picture in PICTURE.findall(text):
                shutil.copy(Path(folder, picture), page.parents[1] / "figures")
        write_text(page, text)


def followed(text: str, folder: Path) -> tuple[str, dict[str, Any]]:
    """Run a page's blocks in `folder`. Gives the page with their output, and their variables."""
    names: dict[str, Any] = {"__name__": "__main__"}

    def step(found: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(found[2], names)
        output = "\n".join(line.rstrip() for line in printed.getvalue().rstrip().splitlines())
        return found[1] + (output and f"\n```text\n{output}\n```\n")

    with contextlib.chdir(folder):
        return _STEP.sub(step, text), names


if __name__ == "__main__":
    typer.run(main)

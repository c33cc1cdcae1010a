"""Results on standard output; progress and remarks on standard error. Text is never markup."""

import contextlib
import html
import importlib
import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ..files import write_files
from ..grids import Grid, one_line

if TYPE_CHECKING:
    from ..views import View

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_FRAMES = 5.0, 0.2
_UNWRAPPED_WIDTH, _WIDEST_TABLE = 200, 120


def show(text: str = "") -> None:
    """A line of results."""
    _write(_console(), text)


def say(text: str) -> None:
    """A remark that is not part of the results."""
    _write(_console(stderr=True), text)


def show_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def write_results(out: Path, files: dict[str, Any], overwrite: bool) -> list[str]:
    paths = write_files(out, files, overwrite=overwrite)
    say(f"Wrote {', '.join(files)} to {out}")
    return paths


def records(frame: Any) -> list[dict[str, Any]]:
    """A data frame's rows, with None for NaN."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, labels: int = 0) -> None:
    """A table whose first `labels` columns are text and whose others are figures."""
    _draw(_console(), Grid(header, list(rows), labels))


def show_view(view: "View", *, all_rows: bool = False, console: Console | None = None) -> None:
    """Findings, tables and notes. Long tables and names are folded, unless `all_rows`."""
    hint = "" if console else "; --all-rows shows them"
    console = console or _console()
    _write(console, *view.findings)
    for title, text, table, _ in view.sections:
        _write(console, "", *filter(None, [title]))
        if table:
            _draw(console, shown := table if all_rows else table.folded().abridged())
            if hidden := len(table.rows) - len(shown.rows):
                _write(console, f"… and {hidden:,} more rows{hint}.")
        _write(console, *filter(None, [text]))
    _write(console, *view.notes)


@contextlib.contextmanager
def progress_bar(unit: str = "steps") -> Iterator[Callable[..., None]]:
    """Yield a `progress` for any long call: a bar on a terminal or in a notebook, lines in a log.

    It is called as `progress(done, total, remark="")`, and `unit` says what it counts.
    """
    console = _console(stderr=True)
    if console.is_terminal and not console.is_jupyter:
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, TimeElapsedColumn(), console=console, transient=True) as bar:
            task = bar.add_task("compiling", total=None)
            yield lambda done, total, remark="": bar.update(
                task, completed=done, total=total, description=f"{unit} {remark}"
            )
        return
    write = _notebook_bar() if console.is_jupyter else lambda line, *_: say(line)
    pause = _SECONDS_BETWEEN_FRAMES if console.is_jupyter else _SECONDS_BETWEEN_LINES
    written_at, written, latest = -math.inf, None, None

    def update(done: int, total: int, remark: str = "") -> None:
        nonlocal written_at, written, latest
        latest = f"{done:,} of {total:,} {unit} {remark}".strip(), done, total
        if time.monotonic() - written_at >= pause:
            written_at, written = time.monotonic(), latest
            write(*latest)

    yield update
    if latest and latest[1] < latest[2]:
        # Work may end early, as training does, and must not look as if it still ran.
        write(f"{latest[0]}; finished", 1, 1)
    elif latest and latest != written:
        write(*latest)


def _notebook_bar() -> Callable[[str, int, int], None]:
    """One output that is replaced in place. Rich's own bar would need widgets."""
    display = importlib.import_module("IPython.display").display

    def bundle(line: str, bar: str) -> dict[str, str]:
        return {"text/plain": line, "text/html": f"<progress{bar}></progress> {html.escape(line)}"}

    shown = display(bundle("compiling", ""), raw=True, display_id=True)
    return lambda line, done, total: shown.update(
        bundle(line, f' value="{done}" max="{total}"'), raw=True
    )


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, soft_wrap=True, emoji=False, highlight=False, markup=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    return console


def _write(console: Console, *lines: str) -> None:
    for line in lines:
        console.print(_printable(line, console))


def _draw(console: Console, grid: Grid) -> None:
    lines = box.SIMPLE_HEAD if console.encoding.startswith("utf") else box.ASCII2
    for piece in grid.pieces(min(console.width, _WIDEST_TABLE)):
        table = Table(box=lines, show_edge=False, pad_edge=False, collapse_padding=True)
        for place, (name, width) in enumerate(zip(piece.header, piece.widths(), strict=True)):
            # Names wrap where room is short, and figures never do.
            layout: Any = {} if place < piece.labels else {"justify": "right", "width": width}
            table.add_column(_printable(name, console), overflow="fold", **layout)
        for row in piece.rows:
            table.add_row(*(_printable(cell, console) for cell in row))
        console.print(table, soft_wrap=False)


def _printable(text: str, console: Console) -> str:
    """Escape what would steer the terminal, or what it cannot encode."""
    return one_line(text).encode(console.encoding, "backslashreplace").decode(console.encoding)

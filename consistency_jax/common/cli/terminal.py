"""Results on standard output; progress and remarks on standard error. Text is never markup."""

import contextlib
import html
import importlib
import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ..grids import Grid, shortened

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_FRAMES = 5.0, 0.2
_UNWRAPPED_WIDTH = 200
# A longer name would squeeze the figures beside it.
_LONGEST_NAME = 60


def show(text: str = "") -> None:
    """A line of results."""
    _write(_console(), text)


def say(text: str) -> None:
    """A remark that is not part of the results."""
    _write(_console(stderr=True), text)


def show_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def records(frame: Any) -> list[dict[str, Any]]:
    """A data frame's rows, with None for NaN."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, labels: int = 0) -> None:
    """A table whose first `labels` columns are text and whose others are figures."""
    console, grid = _console(), Grid(header, list(rows), labels).filled()
    is_unicode = console.encoding.startswith("utf")
    table = Table(box=box.SIMPLE_HEAD if is_unicode else box.ASCII2, pad_edge=False)
    for number, name in enumerate(grid.header):
        justify: Any = "left" if number < grid.labels else "right"
        table.add_column(_printable(name, console), justify=justify, overflow="fold")
    for row in grid.rows:
        table.add_row(*(_printable(cell, console) for cell in row))
    console.print(table)


def show_grid(grid: Grid, *, all_rows: bool = False) -> None:
    """A table, folded to the rows that matter most unless `all_rows`."""
    shown = grid if all_rows else grid.folded()
    rows = (row if all_rows else [shortened(c, _LONGEST_NAME) for c in row] for row in shown.rows)
    show_table(grid.header, rows, labels=grid.labels)
    if hidden := len(grid.rows) - len(shown.rows):
        show(f"{hidden:,} more rows are left out; --all-rows shows them.")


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
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    return console


def _write(console: Console, text: str) -> None:
    console.print(_printable(text, console), soft_wrap=True)


def _printable(text: str, console: Console) -> str:
    """Escape what would steer the terminal, or what it cannot encode."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)

"""How every command of both packages starts and fails."""

import atexit
import contextlib
import functools
import gc
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from ..claims import claim_inputs, claims
from ..devices.cluster import has_peers, join
from ..devices.compilations import drop_unreadable, keep_compilations
from ..devices.memory import spare_addresses
from ..errors import InputError
from ..files import write_fault
from ..progress import REMARKS
from ..signals import stoppable
from .sources import text_option
from .terminal import say

_BAD_INPUT, _LOST_PEERS, _BY_SIGNAL = 2, 3, 128
_OF_A_RUN = ("run.json", "arrays-*.safetensors")
_ARGUMENT = re.compile(r"`(\w+)(?:=(?:True|'([^`]*)'))?`")
_SIGNS_OF_A_LOST_PEER = (
    "gloo",
    "nccl",
    "connection",
    "socket",
    "heartbeat",
    "barrier",
    "coordinat",
)


def new_app(description: str) -> typer.Typer:
    app = typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_start)
    return app


def command(
    app: typer.Typer, function: Callable[..., None], example: str, name: str | None = None
) -> None:
    """Add a command whose bad input ends in one message and status 2."""

    @functools.wraps(function)
    def guarded(*args: Any, **options: Any) -> None:
        signals: list[int] = []
        try:
            with stoppable() as signals, claims(), _remarks_shown(app):
                claim_inputs(_inputs(options))
                function(*args, **options)
        except BrokenPipeError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            # Imports and DuckDB turn an interrupt into errors of their own.
            if signals or isinstance(error, KeyboardInterrupt):
                _exit(_BY_SIGNAL + (signals or [signal.SIGINT])[0])
            if (failure := _explained(error, options.get("out"))) is None:
                raise
            _stop(with_flags(failure[0], typer.main.get_command(app)), failure[1])

    # \b keeps the example on one line.
    app.command(name, epilog=f"\b\nExample:\n  {example}")(guarded)


@contextlib.contextmanager
def _remarks_shown(app: typer.Typer) -> Iterator[None]:
    def shown(message: str) -> None:
        say(with_flags(message, typer.main.get_command(app)))

    def warned(message: object, *_: Any, **__: Any) -> None:
        if not drop_unreadable(str(message)):
            shown(f"Warning: {message}")

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            shown(record.getMessage())

    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.showwarning = warned
        stack.callback(REMARKS.setLevel, REMARKS.level)
        stack.callback(REMARKS.removeHandler, handler := Handler())
        REMARKS.setLevel(logging.INFO)
        REMARKS.addHandler(handler)
        # A library may give the root logger a handler, which would repeat each remark.
        stack.callback(setattr, REMARKS, "propagate", REMARKS.propagate)
        REMARKS.propagate = False
        yield


def _inputs(options: dict[str, Any]) -> Iterator[Path]:
    """Every path but `out`. The readers add what they open, as in a `data` folder."""
    for name, value in options.items():
        for path in value if isinstance(value, list | tuple) else [value]:
            if isinstance(path, Path) and name != "out":
                yield path
                if name != "data":
                    yield from (file for pattern in _OF_A_RUN for file in path.glob(pattern))


def _explained(error: Exception, out: Path | None) -> tuple[str, int] | None:
    """The message and status for an error that is not a fault of the program."""
    if isinstance(error, InputError):
        return str(error), _BAD_INPUT
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}.", _BAD_INPUT
    if number := write_fault(error):
        return f"Cannot write {out or 'the results'}: {os.strerror(number)}.", _BAD_INPUT
    if isinstance(error, OSError):
        return str(error), _BAD_INPUT
    # JAX reports these through several types.
    cause = str(error).partition("\n")[0][:300]
    if has_peers() and any(sign in str(error).lower() for sign in _SIGNS_OF_A_LOST_PEER):
        remedy = "Start all again; with --resume, a training goes on from its checkpoint."
        return f"This process lost its peers ({cause}). {remedy}", _LOST_PEERS
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in cause:
        return f"Out of memory ({cause}). Lower the sizes that you gave.", _BAD_INPUT
    return None


def with_flags(message: str, group: Any) -> str:
    """The core names an argument. Where some command has a flag of that name, show the flag."""
    flags = {f for own in (group, *group.commands.values()) for p in own.params for f in p.opts}

    def as_flag(found: re.Match[str]) -> str:
        flag = "--" + found[1].replace("_", "-")
        return " ".join(filter(None, (flag, found[2]))) if flag in flags else found[0]

    return _ARGUMENT.sub(as_flag, message)


def _stop(message: str, status: int) -> NoReturn:
    say(f"Error: {message}")
    _exit(status)


def _exit(status: int) -> NoReturn:
    if has_peers():
        # An orderly exit would wait minutes for peers that may never come.
        sys.stderr.flush()
        os._exit(status)
    raise typer.Exit(status)


def _start(
    context: typer.Context,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Join the other hosts of a Slurm job or a TPU pod.")
    ] = False,
    coordinator: Annotated[str | None, text_option("HOST:PORT", "Elsewhere: process 0's.")] = None,
    processes: Annotated[int | None, text_option("N", "How many processes join.")] = None,
    process_id: Annotated[int | None, text_option("I", "This one's number, from 0.")] = None,
) -> None:
    spare_addresses()
    atexit.register(gc.freeze)  # The last collections would take most of a second.
    if cluster or (coordinator, processes, process_id) != (None, None, None):
        try:
            join(coordinator, processes, process_id)
        except InputError as error:
            _stop(with_flags(str(error), context.command), _BAD_INPUT)
    else:
        # Only the first host fills a cache, and GPUs that tune a program together wait for it.
        keep_compilations()

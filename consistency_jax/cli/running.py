"""How every command of both packages starts and fails."""

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import platformdirs
import typer

from ..errors import InputError
from .terminal import say

_BAD_INPUT = 2


def new_app(description: str) -> typer.Typer:
    app = typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_keep_compilations)
    return app


def command(
    app: typer.Typer, function: Callable[..., None], example: str, name: str | None = None
) -> None:
    """Add a command whose bad input ends in one message and status 2."""

    @functools.wraps(function)
    def guarded(*args: Any, **options: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
                function(*args, **options)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            say(f"Error: {error}")
            raise typer.Exit(_BAD_INPUT) from None

    # \b keeps the example on one line.
    app.command(name, epilog=f"\b\nExample:\n  {example}")(guarded)


def _keep_compilations() -> None:
    # JAX reads this when it is imported. JAX_ENABLE_COMPILATION_CACHE=false turns it off.
    folder = platformdirs.user_cache_path("embedding-recommenders-jax")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))

"""Ctrl-C, and SIGTERM made to act like it."""

import _thread
import contextlib
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from .devices.cluster import has_peers, request_stop

# Slurm and Kubernetes kill 30 s after their SIGTERM.
_SECONDS_TO_AGREE = 15.0
# `timeout` and schedulers signal a process and then its group, which must not cut the cleanup.
_SECONDS_OF_ECHO = 2.0
_SECONDS_TO_RETRY = 0.05


@contextlib.contextmanager
def stoppable() -> Iterator[list[int]]:
    """Both signals raise KeyboardInterrupt. Yields those that have come."""
    received: list[int] = []
    timers: list[threading.Timer] = []
    last, is_deaf = -math.inf, signal.getsignal(signal.SIGINT) == signal.SIG_IGN

    def interrupt_in(seconds: float) -> None:
        timers.append(threading.Timer(seconds, _thread.interrupt_main))
        timers[-1].start()

    def on_interrupt(number: int, _: Any) -> None:
        # A shell's background jobs ignore Ctrl-C.
        if received or not is_deaf:
            received.append(number)
            raise KeyboardInterrupt

    def on_terminate(number: int, _: Any) -> None:
        nonlocal last
        if time.monotonic() - last < _SECONDS_OF_ECHO:
            return
        last = time.monotonic()
        received.append(number)
        if has_peers() and len(received) == 1:
            request_stop(lambda: timers[0].cancel())
            interrupt_in(_SECONDS_TO_AGREE)
        else:
            signal.raise_signal(signal.SIGINT)

    def on_unraisable(event: Any) -> None:
        """Python drops an interrupt that falls into a destructor or JAX's garbage collection."""
        if isinstance(event.exc_value, KeyboardInterrupt):
            interrupt_in(_SECONDS_TO_RETRY)
        else:
            usual(event)

    usual, sys.unraisablehook = sys.unraisablehook, on_unraisable
    try:
        with _handled(signal.SIGINT, on_interrupt), _handled(signal.SIGTERM, on_terminate):
            yield received
    finally:
        sys.unraisablehook = usual
        for timer in timers:
            timer.cancel()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block is done."""
    held: list[int] = []
    with _handled(signal.SIGINT, lambda number, _: held.append(number)):
        yield
    if held:
        signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def _handled(number: int, handler: Callable[[int, Any], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if usual is None else usual)

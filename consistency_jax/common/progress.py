"""How long work says how far it is."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Called with the work done and the work planned so far."""

RemarkedProgress = Callable[[int, int, str], None]
"""As `Progress`, with a remark on the latest step."""

"""How long work says how far it is."""

import logging
from collections.abc import Callable

REMARKS = logging.getLogger("consistency_jax")
"""What the commands show beside their results, and a program may log."""

Progress = Callable[[int, int], None]
"""Called with the work done and the work planned so far."""

RemarkedProgress = Callable[[int, int, str], None]
"""As `Progress`, with a remark on the latest step."""

"""The sizes beyond which input is refused."""

from ..devices.memory import host_bytes
from ..errors import InputError

LONGEST_LINE = 2**23
_MOST_ROWS = 2**31 - 1
_BYTES_PER_ROW = 100


def check_rows(name: object, rows: float) -> None:
    """Refuse a file that could not be held, before the machine starts to swap."""
    memory = host_bytes()
    if rows > (most := min(_MOST_ROWS, memory // _BYTES_PER_ROW)):
        raise InputError(
            f"{name} has about {rows:,.0f} rows or more. With {memory / 1e9:.0f} GB of memory the "
            f"limit is {most:,}. Take a sample of the users."
        )
